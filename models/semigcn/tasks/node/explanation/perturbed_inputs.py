"""Model inputs in which nodes are removed, labels are hidden or features are replaced."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ....data.matrices import DenseOrSparse
from ....io.node_graph import NodeGraph
from ....utils.chunks import split_rows
from ....utils.spill import IN_MEMORY
from ..inputs import GraphInputs
from ..preprocessor_state import PreprocessorState


class PerturbedInputs(GraphInputs):
    """The inputs of an induced subgraph, in memory. Its nodes keep the features that they have in the whole graph.

    Degrees, PageRank and edge aggregates are therefore right at the boundary too. No method modifies its object.

    Args:
        parent: The inputs of the whole graph.
        nodes: The indices in ``parent`` of the subgraph's nodes, in their new order. ``None`` selects all.
        state: The fitted preprocessing, if it is more complete than ``parent.state``.
    """

    def __init__(self, parent: GraphInputs, nodes: np.ndarray | None, state: PreprocessorState | None = None) -> None:
        self._parent = parent
        self._rows = slice(None) if nodes is None else nodes
        self._new_index = np.full(parent.num_nodes + 1, -1)  # the index -1, of an absent node, stays -1
        self._new_index[:-1][self._rows] = np.arange(parent.num_nodes if nodes is None else len(nodes))
        self.adjacency = parent.adjacency
        graph = parent.graph
        if nodes is not None:
            graph = _select_subgraph(graph, nodes, self._new_index)
            self.adjacency = replace(
                parent.adjacency,
                matrix=parent.adjacency.matrix[nodes][:, nodes].sorted_indices(),
                weighted_degree=parent.adjacency.weighted_degree[nodes],
            )
        super().__init__(graph, state or parent.state, parent.device, IN_MEMORY)

    @cached_property
    def features(self) -> DenseOrSparse | None:
        if not self.state.encoder.has_features:
            return None
        assert self._parent.features is not None
        return self._select_rows(self._parent.features)

    @cached_property
    def structural_features(self) -> DenseOrSparse:
        return self._select_rows(self._parent.structural_features)

    @cached_property
    def lacks_reference_edges(self) -> bool:
        return self._parent.lacks_reference_edges

    @cached_property
    def stored_node_index(self) -> np.ndarray:
        return self._new_index[self._parent.stored_node_index]

    @cached_property
    def y(self) -> Tensor:
        return self._parent.y[self._rows]

    @cached_property
    def targets(self) -> Tensor:
        return self._parent.targets[self._rows]

    def replace_matrices(self, features: DenseOrSparse | None, structural_features: DenseOrSparse | None) -> Self:
        """Return a copy with other matrices, except where the argument is ``None``."""
        result = self._copy()
        if features is not None:
            result.features = features
        if structural_features is not None:
            result.structural_features = structural_features
        return result

    def hide_labels(self, nodes: np.ndarray) -> Self:
        """Return a copy in which ``nodes`` are unlabeled."""
        index = torch.as_tensor(nodes, device=self.device)
        result = copy(self)
        result.y = self.y.index_fill(0, index, -1)
        result.targets = self.targets.index_fill(0, index, torch.nan if self.targets.is_floating_point() else -1)
        return result

    def hide_id(self, node: int) -> Self:
        """Return a copy in which the model knows neither the label nor the one-hot id of ``node``."""
        result = self._copy().hide_labels(np.array([node]))
        result.stored_node_index = np.where(self.stored_node_index == node, -1, self.stored_node_index)
        return result

    def _copy(self) -> Self:
        """Return a copy that shares the tensors of the edges, and builds the networks' inputs again."""
        result = copy(self)
        result._x_by_feature_set = {}  # noqa: SLF001 (of the same class)
        return result

    def _select_rows(self, matrix: DenseOrSparse) -> DenseOrSparse:
        return matrix if isinstance(self._rows, slice) else matrix[self._rows]


def replace_entries(
    matrix: DenseOrSparse, rows: np.ndarray, columns: np.ndarray, block: DenseOrSparse
) -> DenseOrSparse:
    """Return a copy of ``matrix`` with ``block``, which is dense if ``matrix`` is, at ``rows`` and ``columns``.

    >>> replace_entries(sparse.csr_array([[1, 2], [3, 4]]), np.array([1]), np.array([0]), np.array([[7]])).toarray()
    array([[1, 2],
           [7, 4]])
    """
    if isinstance(matrix, np.ndarray):
        result = np.array(matrix)
        result[np.ix_(rows, columns)] = block
        return result
    old_entries = matrix.tocoo()
    new_entries = sparse.coo_array(block)
    is_kept = ~(np.isin(old_entries.row, rows, kind="table") & np.isin(old_entries.col, columns, kind="table"))
    values = np.append(old_entries.data[is_kept], new_entries.data)
    row_index = np.append(old_entries.row[is_kept], rows[new_entries.row])
    column_index = np.append(old_entries.col[is_kept], columns[new_entries.col])
    return sparse.csr_array((values, (row_index, column_index)), shape=matrix.shape, dtype=matrix.dtype)


def _select_subgraph(graph: NodeGraph, nodes: np.ndarray, new_index: np.ndarray) -> NodeGraph:
    """Return the ids of ``nodes``, and the edges between them with their directions and types."""
    edges = np.concatenate(
        [
            chunk.start + np.flatnonzero((new_index[graph.edge_index[:, chunk]] >= 0).all(axis=0))
            for chunk in split_rows(graph.edge_index.shape[1], 2)
        ]
    )
    return NodeGraph(
        ids=graph.ids.take(nodes),
        edge_index=new_index[graph.edge_index[:, edges]].astype(graph.edge_index.dtype),
        edge_type=None if graph.edge_type is None else graph.edge_type.take(edges),
        directed=graph.directed,
    )
