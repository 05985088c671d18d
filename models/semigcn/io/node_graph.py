"""The result of reading a graph: node ids, edges, raw columns and labels, before any preprocessing."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from ..errors import InputError
from ..utils.chunks import split_rows
from ..utils.spill import SpillContext, concatenate_chunks
from .adjacency import Adjacency
from .arrow_spill import spill_array
from .values import LocationFormatter


class FeatureMatrix(NamedTuple):
    """Numeric node features.

    Args:
        values: A NumPy array or SciPy CSR array, shape ``[num_nodes, num_features]``.
        names: The name of each feature, or ``None`` if features are identified by their column index.
    """

    values: Any
    names: list[str] | None = None

    def take(self, rows: np.ndarray | slice, spill: SpillContext) -> "FeatureMatrix":
        """Select rows by index. The index -1 gives a row of NaN in a dense matrix, and of zeros in a sparse one."""
        values = self.values
        num_rows, num_features = values.shape
        if isinstance(rows, slice):
            return FeatureMatrix(values[rows], self.names)
        if np.array_equal(rows, np.arange(num_rows)):
            return self
        if sparse.issparse(values):
            if (rows < 0).any():
                values = sparse.vstack([values, sparse.csr_array((1, num_features))], format="csr", dtype=np.float32)
            return FeatureMatrix(values[rows], self.names)
        if num_rows == 0:
            values = np.empty((1, num_features), dtype=np.float32)  # so that -1 is a valid index
        chunks = (
            np.where(rows[chunk, None] < 0, np.nan, values[rows[chunk]])
            for chunk in split_rows(len(rows), num_features)
        )
        return FeatureMatrix(concatenate_chunks(chunks, spill), self.names)


class Column(NamedTuple):
    """One column of a table.

    Args:
        values: One value per row, null where it is missing.
        format_location: Formats the origin of a row's value, such as its file and line, for error messages.
    """

    values: pa.Array
    format_location: LocationFormatter

    def take(self, rows: np.ndarray | slice, spill: SpillContext) -> "Column":
        """Select rows by index. The index -1 gives a null."""
        format_location = self.format_location  # the closures must not keep self.values alive
        if isinstance(rows, slice):
            return Column(self.values[rows], lambda row: format_location(rows.start + row))
        values = spill_array(self.values.take(pa.array(rows, mask=rows < 0)), spill)
        return Column(values, lambda row: format_location(int(rows[row])))


class EdgeAttribute(NamedTuple):
    """A numeric or date column of the edges.

    Args:
        name: The name of the column.
        values: One float per edge, which is NaN if it is missing, shape ``[num_edges]``.
        is_date: Whether the values were dates. They are then days since 1970.
    """

    name: str
    values: np.ndarray
    is_date: bool = False


@dataclass(frozen=True, eq=False)
class NodeGraph:
    """An immutable graph with its raw node attributes. A node's index is its position in ``ids``.

    Args:
        ids: The node ids as strings, shape ``[num_nodes]``.
        edge_index: The edges, including duplicates and self-loops, shape ``[2, num_edges]``.
        edge_weight: The float32 edge weights, shape ``[num_edges]``.
        edge_type: The edge types as strings, which may be dictionary-encoded, shape ``[num_edges]``.
        directed: Whether the edges are directed.
        columns: The node attributes by column name.
        feature_matrix: The features that were given as a matrix or as a table in long format.
        builtin_label_name: The column that the input format itself defines as the label, such as ``y`` in PyG.
        has_implicit_ids: Whether ``ids`` are only the row numbers of a matrix.
        has_integer_ids: Whether the user supplied the ids with an integer type, which text files do not have. If so,
            every element of ``ids`` is the decimal string of an int64.
        is_edge_list: Whether the nodes are only the endpoints in a table of edges, so that no input has yet fixed their
            order or the spelling of their ids.
        weight_name: The column or attribute that supplied ``edge_weight``, or ``None`` if it has no name.
        edge_type_name: The same for ``edge_type``.
        ignored_edge_columns: The columns or attributes of the edges that were not read.
        labels: The raw label of each node, once it has been moved out of ``columns``.
        label_name: The name of the label column in the input.
        num_edge_only_nodes: The number of nodes that occur in the edges but not in the node table.
        notes: Messages for the user on how the input was interpreted.
        adjacency: The adjacency, if it was read from a store or set by :meth:`attach_adjacency`.
        edge_attributes: The further numeric and date columns of the edges.
        are_edge_attributes_requested: Whether the user has chosen ``edge_attributes``.
        is_weight_requested: Whether the user has chosen the column of ``edge_weight``.
        is_direction_declared: Whether the user or the format has set ``directed``, which is otherwise a guess.
    """

    ids: pa.Array
    edge_index: np.ndarray
    edge_weight: np.ndarray | None = None
    edge_type: pa.Array | None = None
    directed: bool = False
    columns: Mapping[str, Column] = field(default_factory=dict)
    feature_matrix: FeatureMatrix | None = None
    builtin_label_name: str | None = None
    has_implicit_ids: bool = False
    has_integer_ids: bool = False
    is_edge_list: bool = False
    weight_name: str | None = None
    edge_type_name: str | None = None
    ignored_edge_columns: tuple[str, ...] = ()
    labels: Column | None = None
    label_name: str | None = None
    num_edge_only_nodes: int = 0
    notes: tuple[str, ...] = ()
    adjacency: Adjacency | None = None
    edge_attributes: tuple[EdgeAttribute, ...] = ()
    are_edge_attributes_requested: bool = False
    is_weight_requested: bool = False
    is_direction_declared: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def num_nodes(self) -> int:
        return len(self.ids)

    @property
    def num_dense_columns(self) -> int:
        """The number of table columns, plus the number of columns of the feature matrix if that is dense."""
        if self.feature_matrix is None or sparse.issparse(self.feature_matrix.values):
            return len(self.columns)
        return len(self.columns) + self.feature_matrix.values.shape[1]

    @property
    def other_edge_columns(self) -> tuple[str, ...]:
        """The columns of the edges, read or not, that are neither endpoints, weights nor types."""
        return (*(attribute.name for attribute in self.edge_attributes), *self.ignored_edge_columns)

    def check_not_empty(self) -> None:
        """Raise :class:`InputError` if the graph has no nodes."""
        if self.num_nodes == 0:
            raise InputError("the graph has no nodes; check that the input files are correct")

    def build_adjacency(self, spill: SpillContext) -> Adjacency:
        """Build the symmetric adjacency, or return ``self.adjacency`` if that is set. The result is not cached."""
        if self.adjacency is not None:
            return self.adjacency
        return Adjacency.from_edges(self.edge_index, self.edge_weight, self.num_nodes, spill)

    def attach_adjacency(self, spill: SpillContext) -> Self:
        """Return this graph with ``adjacency`` set, so that later calls of :meth:`build_adjacency` reuse it."""
        if self.adjacency is not None:
            return self
        return replace(self, adjacency=self.build_adjacency(spill))

    def remap_edges(self, new_index: np.ndarray, spill: SpillContext) -> np.ndarray:
        """Return ``edge_index`` with each node index replaced by its element of ``new_index``."""
        new_index = new_index.astype(np.int32, copy=False)
        edges = self.edge_index.T
        return concatenate_chunks((new_index[edges[chunk]] for chunk in split_rows(len(edges))), spill).T

    def add_notes(self, *notes: str) -> Self:
        """Return a copy of this graph with ``notes`` appended to its notes."""
        return replace(self, notes=(*self.notes, *notes))

    def drop_columns(self) -> Self:
        """Return a copy of this graph without ``columns``, whose memory is freed when the original is released."""
        return replace(self, columns={})

    def declare_direction(self, *, directed: bool) -> Self:
        """Return a copy of this graph whose direction is not left to validation."""
        return replace(self, directed=directed, is_direction_declared=True)

    def encode_edge_types(self) -> tuple[np.ndarray, list[str]]:
        """Encode the edge types as integers. A missing type has the empty string as its name.

        Returns:
            The type index of each edge, shape ``[num_edges]``, and the name of each type.
        """
        assert self.edge_type is not None
        encoded = self.edge_type
        if not pa.types.is_dictionary(encoded.type):
            encoded = encoded.fill_null("").dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    def select_nodes(self, rows: np.ndarray | slice, spill: SpillContext) -> "NodeGraph":
        """Return an edgeless graph with the ids, columns and feature matrix of the nodes at the indices ``rows``."""
        return NodeGraph(
            ids=self.ids[rows] if isinstance(rows, slice) else self.ids.take(rows),
            edge_index=self.edge_index[:, :0],
            columns={name: column.take(rows, spill) for name, column in self.columns.items()},
            feature_matrix=None if self.feature_matrix is None else self.feature_matrix.take(rows, spill),
        )


def make_sequential_ids(num_nodes: int, first_id: int = 0) -> pa.Array:
    """Return ``num_nodes`` consecutive integers from ``first_id``, as strings."""
    return pa.array(np.arange(first_id, first_id + num_nodes)).cast(pa.string())
