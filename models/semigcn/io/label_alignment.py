"""Match the labels that a Python caller passes as ``y`` to the nodes of a graph."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse

from ..data.matrices import to_scipy
from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .alignment import (
    RowAssignment,
    apply_assignment,
    assign_by_id,
    assign_by_table,
    find_rows,
    make_row_order_error,
)
from .label_matrices import convert_indicator_columns, convert_label_matrix
from .labels import collect_labels_by_id
from .node_graph import Column, NodeGraph
from .node_ids import match_ids
from .objects import convert_dataframe, convert_labels, is_dataframe, is_pandas_object
from .options import ReadOptions
from .values import find_indices, is_list_array, parse_numbers, to_arrow_array, to_numpy_mask, to_string_array

NUM_SAMPLE_EDGES = 100_000
# Another row order casts doubt on the default one if its homophily is this many standard deviations from chance,
# and this many times as far as that of the default order.
MIN_HOMOPHILY_Z_SCORE = 5
MIN_Z_SCORE_RATIO = 2
# Numbers that rarely repeat are compared by quartile, if there are more of them than this.
MIN_REGRESSION_VALUES = 50
# A column is the source of the targets if it equals a sample of them with this many distinct values.
NUM_COMPARED_TARGETS = 200
MIN_DISTINCT_TARGETS = 10
# It allows for a conversion to float32, and is relative to each target or, if that is smaller, to their range.
TARGET_TOLERANCE = 1e-5

_COLLECTION_TYPES = (list, tuple, Set, np.ndarray, torch.Tensor)


def check_label_shape(y: Any, *, is_regression: bool) -> None:
    """Raise :class:`InputError` if ``y`` is a scalar or has too many dimensions, or for regression several columns."""
    shape = tuple(getattr(y, "shape", ()))
    if np.isscalar(y) or getattr(y, "ndim", None) == 0:
        raise InputError(
            f"y is the single value {y!r}; pass one label per node, or name a column with {format_argument('label')}"
        )
    if is_regression and math.prod(shape[1:]) > 1:
        raise InputError(
            f"y has the shape {list(shape)}, but regression needs one number for each node; fit a model for each column"
        )
    if len(shape) > 2:
        raise InputError(
            f"y has the shape {list(shape)}; pass a vector of labels, or a matrix with a row for each node"
        )


def get_label_ids(y: Any) -> pa.Array | None:
    """Return the keys of a dict or the index of a Series as strings, and ``None`` for any other ``y``."""
    if not (isinstance(y, Mapping) or is_pandas_object(y)):
        return None
    keys = y.index.tolist() if is_pandas_object(y) else y
    # A tuple would be converted to an Arrow list, whereas the id of such a networkx node is its string.
    ids = to_string_array(to_arrow_array([str(key) if isinstance(key, tuple) else key for key in keys]))
    return ids.fill_null("")


def _convert_collections(values: Sequence[Any]) -> Sequence[Any]:
    """If some of ``values`` are collections of labels, convert all but the missing ones to lists of one type."""
    if not any(isinstance(value, _COLLECTION_TYPES) and getattr(value, "ndim", 1) for value in values):
        return values

    def to_list(value: Any) -> list[Any] | None:
        if isinstance(value, Set):
            return sorted(value, key=str)
        if isinstance(value, _COLLECTION_TYPES):
            return value.tolist() if hasattr(value, "tolist") else list(value)
        return None if is_missing(value) else [value]

    def is_missing(value: Any) -> bool:
        return value is None or str(value) in ("", "nan", "<NA>")

    lists = [to_list(value) for value in values]
    try:
        return pa.array(lists, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([None if labels is None else list(map(str, labels)) for labels in lists])


def _convert_y(y: Any, options: ReadOptions) -> tuple[Column, list[str]]:
    """Return the labels in ``y``, and the names of its columns if it is a table."""
    column_names: list[str] = []
    if isinstance(y, Mapping):
        y = list(y.values())
    elif isinstance(y, torch.Tensor):
        y = y.numpy(force=True) if y.layout is torch.strided else to_scipy(y)
    is_object_vector = getattr(y, "ndim", None) == 1 and str(getattr(y, "dtype", "")) == "object"
    if isinstance(y, list | tuple) or is_object_vector:
        y = _convert_collections(y)
    elif is_dataframe(y) and not isinstance(y, pa.Array | pa.ChunkedArray):
        table = convert_dataframe("y", y, include_index=False)
        column_names = list(table.column_names or ())
        if table.num_columns > 1:
            y = convert_indicator_columns("y", column_names, table.arrays)
    elif sparse.issparse(y) or (isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] > 1):
        y = convert_label_matrix("y", y, multilabel=options.multilabel)
    return convert_labels("y", y, options.array_markers), column_names


def _assign_label_groups(values: pa.Array) -> np.ndarray:
    """Return an index that is equal for similar labels, or -1: by class, by quartile of a number, or by first label."""
    if is_list_array(values):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        values = to_arrow_array(values.flatten().take(pa.array(lengths.cumsum() - lengths, mask=lengths == 0)))
    is_numeric = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
    if is_numeric and 2 * len(values.unique()) > max(len(values) - values.null_count, MIN_REGRESSION_VALUES):
        numbers = values.to_numpy(zero_copy_only=False)
        return np.where(np.isnan(numbers), -1, np.nanquantile(numbers, [0.25, 0.5, 0.75]).searchsorted(numbers))
    return to_string_array(values).dictionary_encode().indices.fill_null(-1).to_numpy()


def _compute_homophily_z_score(graph: NodeGraph, labels: Column, rows: np.ndarray) -> float:
    """Return by how many standard deviations the number of edges within a class differs from chance, at least 0."""
    label_indices = _assign_label_groups(labels.values)
    step = max(1, graph.edge_index.shape[1] // NUM_SAMPLE_EDGES)
    edges = np.unique(np.sort(graph.edge_index[:, ::step], axis=0), axis=1)
    endpoint_labels = np.append(label_indices, -1)[rows[edges[:, edges[0] != edges[1]]]]
    endpoint_labels = endpoint_labels[:, (endpoint_labels >= 0).all(axis=0)]
    num_edges = endpoint_labels.shape[1]
    chance = np.square(np.bincount(endpoint_labels.ravel()) / max(1, 2 * num_edges)).sum()
    deviation = np.equal(*endpoint_labels).sum() - num_edges * chance
    return float(abs(deviation) / max(1, np.sqrt(num_edges * chance * (1 - chance))))


def _check_default_order(graph: NodeGraph, labels: Column, assignments: Sequence[RowAssignment]) -> None:
    """Raise :class:`InputError` if the labels depend on the edges under a later assignment, but not under the first."""
    default, *alternatives = (assignment.rows for assignment in assignments)
    for rows in alternatives:
        if not np.array_equal(rows, default):
            min_z_score = MIN_Z_SCORE_RATIO * _compute_homophily_z_score(graph, labels, default)
            if _compute_homophily_z_score(graph, labels, rows) > max(min_z_score, MIN_HOMOPHILY_Z_SCORE):
                raise make_row_order_error("y", "and the labels fit the edges far better in the non-default one")


def _assign_sequence(
    graph: NodeGraph, labels: Column, table_ids: pa.Array | None, options: ReadOptions
) -> RowAssignment:
    """Match labels without ids: in node order, else in the order of the node table, else by id."""
    num_labels = len(labels.values)
    # The caller cannot know the order of the nodes that occur only in the edges.
    num_unordered = graph.num_nodes if graph.is_edge_list else graph.num_edge_only_nodes
    is_order_known = num_unordered <= 1 or labels.values[-num_unordered:].null_count == num_unordered
    by_node = None
    if num_labels == graph.num_nodes and (is_order_known or options.row_order == "table"):
        by_node = RowAssignment(np.arange(num_labels))
    by_table = assign_by_table(graph, num_labels, table_ids, options)
    by_id = None if options.row_order == "table" else assign_by_id(graph, num_labels, by_table, options, "y")

    assignments_by_order = {None: [by_node, by_table, by_id], "table": [by_table or by_node], "id": [by_id]}
    assignments = [assignment for assignment in assignments_by_order[options.row_order] if assignment is not None]
    if assignments:
        _check_default_order(graph, labels, assignments)
        return assignments[0]
    if num_labels == graph.num_nodes:
        raise InputError(
            "y is a sequence, but no table lists all nodes in order, and their ids are not its indices; "
            f"pass a dict keyed by node id, or a table as {format_argument('nodes')}"
        )
    raise InputError(
        f"y has {num_labels} labels for {graph.num_nodes} nodes; pass one label per node, or a dict keyed by node id"
    )


def _assign_by_key(graph: NodeGraph, labels: Column, keys: pa.Array, options: ReadOptions) -> RowAssignment:
    """Match labels whose keys are node ids.

    Raises:
        InputError: If a key is not a node id, or has conflicting labels.
    """
    encoded = keys.dictionary_encode()
    nodes = (find_indices if options.exact_ids else match_ids)(encoded.dictionary, graph.ids)
    if (nodes < 0).any():
        unknown_id = encoded.dictionary[int(nodes.argmin())]
        raise InputError(f"y has a label for the node '{unknown_id}', which is not in the graph; use the graph's ids")
    rows = np.full(graph.num_nodes, -1)
    rows[nodes] = find_rows(encoded.dictionary, keys, options.duplicates)
    if len(nodes) < len(keys) and options.duplicates is None:
        values = to_string_array(labels.values).fill_null("")
        row = pc.index(pc.not_equal(values, values.take(find_indices(keys, keys))), True).as_py()
        if row >= 0:
            raise InputError(
                f"y has different labels for the node '{keys[row]}'; remove one, "
                f"or pass {format_argument('duplicates', 'first')} or {format_argument('duplicates', 'last')}, "
                f"or {format_argument('task', 'multilabel')} to keep all"
            )
    return RowAssignment(rows)


def _assign_by_table_index(
    graph: NodeGraph, y: Any, nodes: Any, table_ids: pa.Array, options: ReadOptions
) -> RowAssignment | None:
    """Match a Series as pandas would: its index refers to the index of the node table, by default the row numbers."""
    import pandas as pd

    table_index = nodes.index if is_pandas_object(nodes) else pd.RangeIndex(len(table_ids))
    if y.index.name not in (None, table_index.name):
        return None
    if y.index.equals(table_index):
        table_rows = np.arange(len(y))
    elif table_index.is_unique:
        table_rows = table_index.get_indexer(y.index)
    else:
        return None
    if ((table_rows < 0) | (table_rows >= len(table_ids))).any():
        return None
    return RowAssignment(find_rows(graph.ids, table_ids.take(table_rows), options.duplicates))


def _equals_column(column: Column | None, labels: Column, assignment: RowAssignment) -> bool:
    """Return whether every label is the value of its node in ``column``."""
    if column is None:
        return False
    node_labels = to_string_array(labels.values).take(pa.array(assignment.rows, mask=assignment.rows < 0))
    is_equal = pc.equal(node_labels, to_string_array(column.values))
    return is_equal.true_count == len(node_labels) - node_labels.null_count


def _find_target_columns(graph: NodeGraph, labels: Column) -> list[str]:
    """Return the columns that equal the regression targets, which an array cannot name as a Series does."""
    if is_list_array(labels.values):
        return []
    nodes = np.flatnonzero(to_numpy_mask(labels.values.is_valid()))
    nodes = np.random.default_rng(0).choice(nodes, min(len(nodes), NUM_COMPARED_TARGETS), replace=False)
    targets, _ = parse_numbers(labels.values.take(nodes))
    is_number = np.isfinite(targets)
    nodes = nodes[is_number]
    targets = targets[is_number]
    if len(np.unique(targets)) < MIN_DISTINCT_TARGETS:
        return []
    tolerance = TARGET_TOLERANCE * np.minimum(np.abs(targets), np.ptp(targets))

    def equals_targets(values: pa.Array) -> bool:
        return bool((np.abs(parse_numbers(values.take(nodes))[0] - targets) <= tolerance).all())

    return [
        name
        for name, column in graph.columns.items()
        if not is_list_array(column.values) and equals_targets(column.values)
    ]


def _assign_series(
    graph: NodeGraph, y: Any, labels: Column, nodes: Any, table_ids: pa.Array | None, options: ReadOptions
) -> RowAssignment:
    """Match a Series, whose index may contain node ids, refer to the node table's index, or only count the rows."""
    keys = get_label_ids(y)
    assert keys is not None
    has_default_index = y.index.name is None and np.array_equal(y.index, np.arange(len(y)))
    by_index = None if table_ids is None else _assign_by_table_index(graph, y, nodes, table_ids, options)
    name = y.name if y.ndim == 1 else None
    column = None if name is None else graph.columns.get(str(name))
    is_table_index = is_pandas_object(nodes) and y.index.is_(nodes.index)
    if options.row_order == "table" and (by_index or has_default_index):
        return by_index or _assign_sequence(graph, labels, table_ids, options)
    try:
        by_key = _assign_by_key(graph, labels, keys, options)
    except InputError:
        # Without one of these signs that it comes from the table, an index of integers may be mistyped ids.
        is_from_table = is_table_index or has_default_index or column is not None
        if by_index and options.row_order is None and (is_from_table or (find_indices(keys, graph.ids) < 0).all()):
            return by_index
        if has_default_index:
            return _assign_sequence(graph, labels, table_ids, options)
        raise
    if options.row_order == "id":
        return by_key
    if by_index is None:
        if has_default_index and len(y) == graph.num_nodes and not graph.is_edge_list:
            _check_default_order(graph, labels, [by_key, RowAssignment(np.arange(len(y)))])
        return by_key
    if np.array_equal(by_key.rows, by_index.rows):
        return by_key

    for assignment in (by_index, by_key):
        if _equals_column(column, labels, assignment):
            return assignment
    if is_table_index:
        return by_index
    if name is None and not has_default_index:  # as in a Series made from a dict
        _check_default_order(graph, labels, [by_key, by_index])
        return by_key
    raise make_row_order_error("y", "because its index could contain node ids or refer to the rows of the node table")


def align_labels(
    graph: NodeGraph, y: Any, nodes: Any, table_ids: pa.Array | None, options: ReadOptions, spill: SpillContext
) -> tuple[NodeGraph, Column]:
    """Return the graph, with any nodes that only a sequence numbered by id has, and ``y`` in the order of its nodes.

    Args:
        graph: The graph, with all of its columns.
        y: A dict, a Series, a sequence, or a matrix or table with a column for each label.
        nodes: The node table as the caller passed it, whose index a Series may refer to.
        table_ids: The id in each row of the node table, or ``None`` if there is no table.
        options: The row order and related options, where the user specified them.
        spill: Where large results are stored.

    Raises:
        InputError: If a label belongs to no node, or the labels can be matched in several ways.
    """
    labels, column_names = _convert_y(y, options)
    keys = get_label_ids(y)
    if options.multilabel and options.duplicates is None and keys is not None and len(keys.unique()) < len(keys):
        labels = labels._replace(values=collect_labels_by_id(keys, labels.values))
    if is_pandas_object(y):
        assignment = _assign_series(graph, y, labels, nodes, table_ids, options)
    elif keys is not None:
        assignment = _assign_by_key(graph, labels, keys, options)
    else:
        assignment = _assign_sequence(graph, labels, table_ids, options)
    graph, rows = apply_assignment(graph, assignment, len(labels.values), spill)
    labels = labels.take(rows, spill)
    if options.regression:
        column_names += _find_target_columns(graph, labels)
    # The columns from which the labels were taken would leak them.
    columns = {name: column for name, column in graph.columns.items() if name not in column_names}
    return replace(graph, columns=columns), labels
