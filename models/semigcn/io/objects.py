"""Convert in-memory graphs, tables, matrices and labels: PyG, networkx, pandas, Arrow, SciPy, NumPy and torch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.utils import is_undirected

from ..data.matrices import to_scipy
from ..errors import InputError
from ..graph.edges import read_edges
from ..utils.chunks import split_rows
from ..utils.spill import SpillContext, concatenate_chunks
from .arrow_objects import import_arrow_table, is_arrow_compatible
from .column_names import UNNAMED_INDEX_COLUMN
from .edge_attributes import add_attribute_array
from .edge_table import parse_edge_weights
from .graph_records import EdgeRecord, GraphRecords, convert_graph_records
from .label_markers import LabelMarkers, resolve_negative_labels
from .label_matrices import convert_label_matrix
from .node_graph import Column, FeatureMatrix, NodeGraph, make_sequential_ids
from .options import ReadOptions
from .split_masks import convert_split_masks
from .table import Table
from .values import to_arrow_array, to_numpy_mask, to_string_array

PYG_EDGE_ATTRIBUTE_KEYS = ("edge_attr", "edge_time")


def _to_numpy(values: Any) -> Any:
    """Convert a dense tensor to a NumPy array, and return any other value unchanged."""
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def _check_no_infinite_values(source_name: str, values: Any) -> None:
    """Raise :class:`InputError`, naming the row, if a dense or CSR matrix contains an infinity."""
    is_sparse = sparse.issparse(values)
    for chunk in [slice(0, None)] if is_sparse else split_rows(*values.shape):
        if np.isinf(values.data if is_sparse else values[chunk]).any():
            row_has_infinity = (abs(values[chunk]) == np.inf).sum(1) > 0
            row = chunk.start + int(row_has_infinity.argmax())
            raise InputError(
                f"row {row} of {source_name} contains an infinite value; replace it, with NaN if it is missing"
            )


def convert_feature_matrix(source_name: str, values: Any, spill: SpillContext) -> FeatureMatrix:
    """Convert a tensor, an array or a SciPy matrix to a float32 feature matrix, which is CSR if the input is sparse.

    Raises:
        InputError: If ``values`` is not numeric, has more than two dimensions, or contains an infinity.
    """
    if isinstance(values, torch.Tensor):
        values = values.float().numpy(force=True) if values.layout is torch.strided else to_scipy(values)
    if not sparse.issparse(values):
        values = np.asarray(values)
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise InputError(
            f"{source_name} must be numeric with one row per node, got {values.dtype} of shape {list(values.shape)}"
        )
    if values.ndim == 1:
        values = values.reshape((-1, 1))

    with np.errstate(over="ignore"):  # an overflow is reported below, as an infinity
        if sparse.issparse(values):
            values = sparse.csr_array(values, dtype=np.float32, copy=True)
            values.check_format()
            values.sum_duplicates()
        elif values.dtype != np.float32:
            chunks = (values[chunk].astype(np.float32) for chunk in split_rows(*values.shape))
            values = concatenate_chunks(chunks, spill)
    _check_no_infinite_values(source_name, values)
    return FeatureMatrix(values)


def _convert_label_values(source_name: str, y: Any) -> pa.Array:
    """Convert a sequence, a table with one column, or a one-hot matrix to an array with one label per node."""
    if is_dataframe(y) and not isinstance(y, pa.Array | pa.ChunkedArray):
        arrays = convert_dataframe(source_name, y, include_index=False).arrays
        if len(arrays) != 1:
            raise InputError(f"{source_name} has {len(arrays)} columns; pass only the column of labels")
        return arrays[0]
    y = _to_numpy(y)
    if not isinstance(y, np.ndarray) or y.ndim != 2:
        return to_arrow_array(y)
    if y.shape[1] == 1:
        return to_arrow_array(y[:, 0])
    return convert_label_matrix(source_name, y)


def convert_labels(source_name: str, y: Any, unlabelled: LabelMarkers = None) -> Column:
    """Convert a sequence of labels, or a one-hot matrix, to a column.

    A negative number marks an unlabeled node, except as :func:`~semigcn.io.label_markers.resolve_negative_labels` says.
    """
    labels = Column(_convert_label_values(source_name, y), lambda node: f"element {node} of {source_name}")
    return resolve_negative_labels(source_name, labels, unlabelled)


def convert_edge_index(
    source_name: str, edge_index: np.ndarray, edge_weight: np.ndarray | None, num_nodes: int, spill: SpillContext
) -> NodeGraph:
    """Validate an ``edge_index`` of shape ``[2, num_edges]``, and build a graph whose ids are the node indices."""
    is_integer = edge_index.dtype.kind in "iu"
    if not is_integer or (edge_index.size and not 0 <= edge_index.min() <= edge_index.max() < num_nodes):
        raise InputError(f"the edge endpoints in {source_name} must be integer node indices from 0 to {num_nodes - 1}")
    if edge_weight is not None:
        edge_weight = parse_edge_weights(
            Column(pa.array(edge_weight.astype(float)), lambda edge: f"edge {edge} of {source_name}")
        )
    chunks = (edge_index.T[chunk].astype(np.int32) for chunk in split_rows(edge_index.shape[1]))
    edges = concatenate_chunks(chunks, spill)
    return NodeGraph(make_sequential_ids(num_nodes), edges.T, edge_weight, has_implicit_ids=True)


def convert_adjacency_matrix(source_name: str, matrix: Any, spill: SpillContext) -> NodeGraph:
    """Convert a dense or sparse square matrix to a graph. A nonzero at ``(i, j)`` is an edge from ``i`` to ``j``."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{source_name} has shape {list(matrix.shape)}; an adjacency matrix must be square")
    coo = sparse.coo_array(matrix, copy=True)
    coo.eliminate_zeros()
    graph = convert_edge_index(source_name, np.stack(coo.coords), coo.data, matrix.shape[0], spill)
    # An undirected graph is often stored as one triangle of its matrix.
    is_asymmetric = (coo != coo.T).nnz > 0
    directed = bool(is_asymmetric and sparse.tril(coo, -1).nnz and sparse.triu(coo, 1).nnz)
    return replace(graph, directed=directed)


def convert_graph_array(source_name: str, array: Any, spill: SpillContext) -> NodeGraph:
    """Convert a dense, non-square array with two rows or columns as an edge list, and any other as an adjacency."""
    if not sparse.issparse(array) and array.ndim == 2 and array.shape[0] != array.shape[1] and 2 in array.shape:
        edge_index = array if len(array) == 2 else array.T
        num_nodes = int(array.max(initial=-1)) + 1
        return convert_edge_index(source_name, edge_index, None, num_nodes, spill)
    return convert_adjacency_matrix(source_name, array, spill)


def _convert_pyg_labels(data: Data, split_columns: dict[str, Column], unlabelled: LabelMarkers) -> Column:
    """Convert ``data.y``. If there are masks, a node that is in no mask of any split is unlabeled."""
    values = _convert_label_values("y", data.y)
    if not split_columns or len(values) != data.num_nodes:
        return convert_labels("y", values, unlabelled)

    split_arrays = [column.values for column in split_columns.values()]
    if unlabelled is None and pa.types.is_signed_integer(values.type):
        is_negative = to_numpy_mask(pc.less(values, 0))
        is_train = to_numpy_mask(pc.equal(split_arrays[0], "train"))
        if not (is_negative & is_train).any():  # a class would have training nodes
            values = pc.if_else(is_negative, None, values)
    labels = convert_labels("y", values, unlabelled)
    is_in_a_mask = np.any([to_numpy_mask(array.is_valid()) for array in split_arrays], axis=0)
    return labels._replace(values=labels.values.take(pa.array(np.arange(len(is_in_a_mask)), mask=~is_in_a_mask)))


def _convert_edge_tensor(values: Any) -> Any:
    """Convert a dense tensor of any precision to a NumPy array, and return any other value unchanged."""
    if not isinstance(values, torch.Tensor) or values.layout is not torch.strided:
        return values
    return _to_numpy(values.float() if values.dtype is torch.bfloat16 else values)


def _is_directed(data: Data) -> bool:
    """Call ``data.is_directed``, which compares ``edge_attr`` too, without an ``edge_attr`` that it cannot index."""
    edge_attr = data.get("edge_attr")
    if isinstance(edge_attr, torch.Tensor) and edge_attr.shape[:1] == data.edge_index.shape[1:]:
        return bool(data.is_directed())
    return not is_undirected(data.edge_index, num_nodes=data.num_nodes)


def convert_pyg_data(data: Data, spill: SpillContext, unlabelled: LabelMarkers = None) -> NodeGraph:
    """Convert a PyG ``Data`` to a graph. Its masks become split columns."""
    edge_index = data.get("edge_index", data.get("adj_t"))
    if edge_index is None:
        raise InputError("the Data object has no edge_index; add one, even if it is empty")
    try:
        source, target, weight, num_nodes = read_edges(
            edge_index, data.edge_weight, data.num_nodes, torch.float32, "source_to_target"
        )
    except IndexError as error:
        raise InputError(str(error)) from error
    graph = convert_edge_index(
        "the Data object", torch.stack([source, target]).numpy(force=True), weight.numpy(force=True), num_nodes, spill
    )
    if "edge_index" in data:
        graph = replace(graph, directed=_is_directed(data))
        for key in PYG_EDGE_ATTRIBUTE_KEYS:
            if key in data:
                graph = add_attribute_array(graph, key, _convert_edge_tensor(data[key]))
    if data.x is not None:
        graph = replace(graph, feature_matrix=convert_feature_matrix("x", data.x, spill))
    if "edge_type" in data:
        graph = replace(graph, edge_type=to_string_array(pa.array(data.edge_type.numpy(force=True))))
    split_columns = convert_split_masks("the Data object", data.keys(), lambda key: _to_numpy(data[key]), num_nodes)
    if data.y is None:
        return replace(graph, columns=split_columns)
    labels = _convert_pyg_labels(data, split_columns, unlabelled)
    return replace(graph, columns={"y": labels, **split_columns}, builtin_label_name="y")


def convert_networkx_graph(source_name: str, nx_graph: Any, options: ReadOptions) -> NodeGraph:
    """Convert a networkx graph. Node attributes become columns, and edge attributes are read as in a table."""
    # The edges may have other objects for their endpoints, such as 1.0 for the node 1.
    id_by_node = {node: str(node) for node in nx_graph}
    records = GraphRecords(
        source_name,
        directed=nx_graph.is_directed(),
        nodes={id_by_node[node]: attributes for node, attributes in nx_graph.nodes(data=True)},
        edges=[
            EdgeRecord(id_by_node[source], id_by_node[target], attributes)
            for source, target, attributes in nx_graph.edges(data=True)
        ],
    )
    if len(records.nodes) < len(id_by_node):
        raise InputError(f"{source_name} has nodes whose ids are equal as strings, such as 1 and '1'; rename them")
    return convert_graph_records(records, options)


def is_pandas_object(value: Any) -> bool:
    """Return whether ``value`` is a DataFrame or a Series, without importing pandas."""
    return hasattr(value, "iloc")


def is_dataframe(value: Any) -> bool:
    """Return whether ``value`` is a table or a column of pandas, Polars, or another library that exports Arrow data."""
    return is_pandas_object(value) or is_arrow_compatible(value)


def convert_dataframe(source_name: str, frame: Any, *, include_index: bool) -> Table:
    """Convert a value for which :func:`is_dataframe` is true to a table.

    With ``include_index``, the first column is the pandas index, or the row numbers of a table that has no index.
    """
    if is_pandas_object(frame):
        if frame.ndim == 1:
            frame = frame.to_frame()
        column_names = [str(name) for name in frame.columns]
        arrays = [to_arrow_array(series) for _, series in frame.items()]
        index_name = frame.index.name
        index = frame.index
    else:
        arrow_table = import_arrow_table(source_name, frame)
        column_names = arrow_table.column_names
        arrays = [to_arrow_array(column) for column in arrow_table.columns]
        index_name = None
        index = np.arange(len(arrow_table))
    if include_index:
        column_names.insert(0, str(index_name or UNNAMED_INDEX_COLUMN))
        arrays.insert(0, to_arrow_array(np.asarray(index)))
    return Table(source_name, arrays, column_names)
