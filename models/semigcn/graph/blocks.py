"""Receptive fields: the subgraph on which the outputs of some target nodes depend, as one block per layer."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..ops.checks import check_index_range
from ..ops.indexing import gather_rows
from ..ops.sparse_matrix import SparseMatrix
from . import norm_kinds
from .fused_graph import FusedGraph, FusedGraphView
from .normalization import Normalization


class Block(FusedGraphView):
    """The subgraph that one layer reads to compute its output nodes, which are a prefix of its input nodes.

    Its matrices are submatrices of the full graph's normalized matrices, so its outputs are exact.

    Args:
        graph: The full graph.
        nodes: The int32 ids of the input nodes, ordered by distance from the output nodes. Any beyond the last hop are
            ignored.
        num_nodes_by_hop: For each ``k`` from 0 to the layer's number of hops, the number of nodes within ``k`` hops of
            the output nodes.
    """

    def __init__(self, graph: FusedGraph, nodes: Tensor, num_nodes_by_hop: Sequence[int]) -> None:
        self.graph = graph
        self.num_nodes_by_hop = num_nodes_by_hop
        self.num_nodes = num_nodes_by_hop[-1]
        self.nodes = nodes[: self.num_nodes]
        self.dtype = graph.dtype
        self._submatrices: dict[SparseMatrix, list[SparseMatrix]] = {}
        self._products: dict[tuple[SparseMatrix, SparseMatrix], SparseMatrix | None] = {}

    def get_matrix(
        self, normalization: Normalization, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> SparseMatrix:
        return self.get_hop_matrices(normalization, 1, lambda_max, batch)[0]

    def get_hop_matrices(
        self, normalization: Normalization, num_hops: int, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> list[SparseMatrix]:
        full_matrix = self.graph.get_matrix(normalization, lambda_max, batch)
        submatrices = self._submatrices.get(full_matrix)
        if submatrices is None:
            submatrices = [
                full_matrix.select_rows(
                    rows=self.nodes[: self.num_nodes_by_hop[hop]], columns=self.nodes[: self.num_nodes_by_hop[hop + 1]]
                )
                for hop in range(num_hops)
            ]
            if full_matrix.is_constant:
                self._submatrices[full_matrix] = submatrices
        return submatrices

    def get_degree(self) -> Tensor:
        return self.graph.get_degree().index_select(0, self.nodes)

    def select_dst(self, x: Tensor, hop: int = 0) -> Tensor:
        return x[..., : self.num_nodes_by_hop[hop], :]

    def get_precomputed_product(self, matrix: SparseMatrix, x: SparseMatrix) -> SparseMatrix | None:
        if not (matrix.is_constant and x.is_constant):
            return None
        if (matrix, x) not in self._products:
            self._products[matrix, x] = matrix.spgemm(x)
        return self._products[matrix, x]


def build_receptive_field(graph: FusedGraph, target_nodes: Tensor, hops_per_layer: Sequence[int]) -> list[Block]:
    """Build the blocks on which a stack of layers computes the exact outputs of ``target_nodes``.

    Nodes are ordered by their distance from ``target_nodes``, so each layer's outputs are a prefix of its inputs.

    Args:
        graph: The full graph.
        target_nodes: Distinct node indices, shape ``[num_targets]``.
        hops_per_layer: The number of hops of each layer, first to last.

    Returns:
        One block for each layer, first to last.

    Raises:
        IndexError: If a target node is out of range.
    """
    check_index_range("target_nodes", target_nodes, graph.num_nodes)
    csr = graph.get_matrix(Normalization(norm_kinds.ADJACENCY)).pattern.csr

    # Breadth-first search against the direction of the edges.
    frontiers = [target_nodes.int()]
    is_visited = torch.zeros_like(graph.nodes, dtype=torch.bool)
    for _ in range(sum(hops_per_layer)):
        is_visited[frontiers[-1]] = True
        entry_index = gather_rows(csr.indptr, frontiers[-1])[1]
        is_neighbor = torch.zeros_like(is_visited)
        is_neighbor[csr.indices[entry_index]] = True
        del entry_index
        frontiers.append(graph.nodes[is_neighbor & ~is_visited])
    nodes = torch.cat(frontiers)
    num_nodes_by_hop = list(accumulate(map(len, frontiers)))

    blocks = []
    for layer_index, num_hops in enumerate(hops_per_layer):
        output_hop = sum(hops_per_layer[layer_index + 1 :])
        blocks.append(Block(graph, nodes, num_nodes_by_hop[output_hop : output_hop + num_hops + 1]))
    return blocks
