"""Graph views whose ``aggregate`` takes the maximum, the minimum or the mean of the weighted messages.

Such a reduction depends on the individual messages and not only on their sum. A matrix of these views therefore has
exactly one entry for each message that PyG would send: no entry for a removed self-loop, and one self-loop per node.
"""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels.dropout import Dropout
from ..ops.extremum import reduce_as_matrix, spmm_extremum
from ..ops.sparse_matrix import SparseMatrix
from ..ops.sparsity_pattern import SparsityPattern
from . import norm_kinds
from .cache import put_entry
from .edges import Edges
from .fused_graph import FusedGraph
from .normalization import Normalization, merge_diagonal, normalize_edges
from .traced_extremum import trace_extremum
from .traced_graph import TracedGraph
from .views import FullGraphView

Reduction = Literal["sum", "mean", "max", "min"]


def list_messages(
    graph: FullGraphView, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
) -> Edges:
    """Normalize a graph into one weighted edge for each message, in the order of PyG's ``gcn_norm``."""
    graph.check_normalization(normalization)
    edges = graph.get_edges()
    return merge_diagonal(edges, *normalize_edges(edges, normalization, graph.flow, lambda_max, batch))


def _add_bias_and_relu(out: Tensor, bias: OptTensor, relu: bool) -> Tensor:
    if bias is not None:
        out = out + bias.unsqueeze(-2)
    return out.relu() if relu else out


class FusedReductionGraph(FusedGraph):
    """A full graph whose messages the kernels reduce with ``reduction``. ``args`` are those of :class:`FusedGraph`.

    The ``pattern.permutation`` of a matrix gives the index of each entry among the results of :func:`list_messages`.
    """

    is_linear = False

    def __init__(self, reduction: Reduction, *args: Any) -> None:
        super().__init__(*args)
        self.reduction = reduction

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> SparseMatrix:
        is_mean = self.reduction == "mean"
        if normalization.kind == norm_kinds.ADJACENCY:
            return super().get_matrix(Normalization(norm_kinds.MEAN) if is_mean else normalization)
        if self._requires_autograd or lambda_max is not None or batch is not None:
            return self._build_message_matrix(normalization, lambda_max, batch)
        key = ("messages", normalization, is_mean, self.num_nodes, self.num_dst, self.flow, self.dtype)
        matrix = self._matrix_cache.get(key)
        if matrix is None:
            matrix = self._build_cacheable(self._build_message_matrix, normalization, None, None)
            put_entry(self._matrix_cache, key, matrix)
        return matrix

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        if self.reduction in ("sum", "mean"):
            return super().aggregate(matrix, x, dropout, bias, relu)
        out = spmm_extremum(matrix, self.apply_dropout(x, dropout), is_minimum=self.reduction == "min")
        return _add_bias_and_relu(out, bias, relu)

    def get_precomputed_product(self, matrix: SparseMatrix, x: SparseMatrix) -> SparseMatrix | None:
        return None

    def _build_message_matrix(
        self, normalization: Normalization, lambda_max: OptTensor, batch: OptTensor
    ) -> SparseMatrix:
        """Build the matrix of the normalized messages. For a mean, each row is divided by its number of entries."""
        messages = list_messages(self, normalization, lambda_max, batch)
        weight = messages.weight
        if self.reduction == "mean":
            weight, _ = normalize_edges(messages, Normalization(norm_kinds.MEAN), self.flow)
        pattern = SparsityPattern.from_coo(messages.target, messages.source, (self.num_dst, self.num_nodes))
        return SparseMatrix(pattern, weight.index_select(0, pattern.permutation))


class TracedReductionGraph(TracedGraph):
    """The counterpart of :class:`FusedReductionGraph` in a trace. A matrix is represented by a view of its messages."""

    is_linear = False

    def __init__(self, reduction: Reduction, *args: Any) -> None:
        super().__init__(*args)
        self.reduction = reduction

    def get_matrix(self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None) -> Any:
        if normalization.kind == norm_kinds.ADJACENCY:
            return TracedGraph(self.edge_index, self.edge_weight, self.num_nodes, self.dtype, self.flow, self.num_dst)
        source, target, weight, _ = list_messages(self, normalization, lambda_max, batch)
        return TracedGraph(torch.stack([source, target]), weight, self.num_nodes, self.dtype, num_dst=self.num_dst)

    def aggregate(
        self, matrix: Any, x: Tensor, dropout: Dropout | None = None, bias: OptTensor = None, relu: bool = False
    ) -> Tensor:
        messages: TracedGraph = matrix
        if self.reduction in ("sum", "mean"):
            kind = norm_kinds.MEAN if self.reduction == "mean" else norm_kinds.ADJACENCY
            return messages.aggregate(messages.get_matrix(Normalization(kind)), x, dropout, bias, relu)
        reduce_rows = partial(
            trace_extremum,
            edge_index=messages.edge_index,
            edge_weight=messages.edge_weight,
            flow=messages.flow,
            num_dst=self.num_dst,
            is_minimum=self.reduction == "min",
        )
        return _add_bias_and_relu(reduce_as_matrix(reduce_rows, self.apply_dropout(x, dropout)), bias, relu)
