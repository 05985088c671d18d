"""Neighbor sampling: receptive fields in which each node aggregates at most ``fanout`` neighbors."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..errors import InputError
from ..kernels.dropout import compute_rng_offsets, hash_int32
from ..ops.indexing import lengths_to_indptr
from ..ops.sparse_matrix import SparseMatrix
from ..ops.spmm import spmm
from .blocks import Block
from .fused_graph import FusedGraph
from .mapped_graph import MappedGraph
from .normalization import Normalization


class SamplingKey(NamedTuple):
    """The fan-out and the random state of neighbor sampling.

    Like a dropout mask, a node's sample is a hash of the seed, the step, the layer and the node. It therefore depends
    neither on the other nodes in the batch nor on how the batch is divided among processes.
    """

    fanout: int
    seed: int
    step: int
    layer: int = 0

    def sample_uniform(self, nodes: Tensor) -> Tensor:
        """Return a float64 pseudorandom number in ``[0, 1)`` for each node id."""
        seed_sequence = np.random.SeedSequence([self.seed, self.step, self.layer])
        key1, key2 = seed_sequence.generate_state(2).view(np.int32).tolist()
        return hash_int32(compute_rng_offsets(nodes), key1, key2).double() / 2**32 + 0.5


class SampledBlock(Block):
    """The block of one layer with at most one hop, whose only matrix has already been sampled.

    Args:
        graph: The full graph.
        input_nodes: The int32 ids of the input nodes, output nodes first, on the device of ``graph``.
        num_outputs: The number of output nodes.
        normalization: The normalization of ``matrix``, or ``None`` for a layer without a hop.
        matrix: The sampled matrix, shape ``[num_outputs, len(input_nodes)]``, or ``None`` for a layer without a hop.
        device: The device of the layer, to which ``nodes`` and ``matrix`` are copied.
    """

    def __init__(
        self,
        graph: FusedGraph | MappedGraph,
        input_nodes: Tensor,
        num_outputs: int,
        normalization: Normalization | None,
        matrix: SparseMatrix | None,
        device: torch.device,
    ) -> None:
        # This class uses only the graph's dtype and degrees, which a MappedGraph has too.
        super().__init__(cast(FusedGraph, graph), input_nodes.to(device), [num_outputs, len(input_nodes)])
        self.input_nodes = input_nodes
        self._normalization = normalization
        self._matrix = None if matrix is None else matrix.to(device)

    def get_hop_matrices(
        self, normalization: Normalization, num_hops: int, lambda_max: OptTensor = None, batch: OptTensor = None
    ) -> list[SparseMatrix]:
        if num_hops == 0:
            return []
        if self._matrix is None or normalization != self._normalization or lambda_max is not None:
            raise InputError(
                "neighbor sampling requires layers that apply only the matrix of their get_normalization()"
            )
        return [self._matrix] * num_hops

    def get_degree(self) -> Tensor:
        return self.graph.get_degree().index_select(0, self.input_nodes).to(self.nodes.device)

    def get_precomputed_product(self, matrix: SparseMatrix, x: SparseMatrix) -> None:
        """Return ``None``: the block is used once, so precomputing a product saves nothing."""


class NeighborSampler:
    """Samples blocks from a graph. It is not thread-safe, because it reuses a scratch buffer.

    Args:
        graph: The graph to sample from.
        device: The device of the layers that the blocks are for.
    """

    def __init__(self, graph: FusedGraph | MappedGraph, device: torch.device) -> None:
        self._graph = graph
        self._device = device
        self._local_index = torch.empty_like(graph.nodes)

    def sample_blocks(
        self, target_nodes: Tensor, normalizations: Sequence[Normalization | None], key: SamplingKey | None
    ) -> list[SampledBlock]:
        """Sample the block of each layer, first to last, for the outputs of distinct ``target_nodes``.

        ``normalizations`` has one element for each layer. See :meth:`sample_block`.
        """
        blocks = []
        output_nodes = target_nodes.int()
        for layer_index in reversed(range(len(normalizations))):
            layer_key = None if key is None else key._replace(layer=layer_index)
            block = self.sample_block(output_nodes, normalizations[layer_index], layer_key)
            blocks.append(block)
            output_nodes = block.input_nodes
        return blocks[::-1]

    def sample_block(
        self, target_nodes: Tensor, normalization: Normalization | None, key: SamplingKey | None = None
    ) -> SampledBlock:
        """Sample the block of one layer.

        Args:
            target_nodes: The distinct int32 ids of the layer's output nodes.
            normalization: The matrix that the layer applies, or ``None`` for a layer without a hop.
            key: The fan-out and the random state. With ``None``, all neighbors are included.
        """
        if normalization is None:
            return SampledBlock(self._graph, target_nodes, len(target_nodes), None, None, self._device)
        indptr, columns, values = self.sample_rows(target_nodes, normalization, key)
        input_nodes, local_columns = self._relabel_nodes(target_nodes, columns)
        matrix = SparseMatrix.from_csr(indptr, local_columns, values, global_ids=(target_nodes, input_nodes))
        return SampledBlock(self._graph, input_nodes, len(target_nodes), normalization, matrix, self._device)

    def preaggregate_block(
        self, target_nodes: Tensor, normalization: Normalization, x: Tensor, node_to_row: OptTensor
    ) -> tuple[Tensor, SampledBlock]:
        """Aggregate all neighbors of ``target_nodes`` in advance, for a layer that commutes with aggregation.

        In the returned block, each target has one virtual neighbor, whose features are the weighted sum over its real
        neighbors. That avoids relabeling the neighbors and copying their features.

        Args:
            target_nodes: The distinct int32 ids of the layer's output nodes.
            normalization: The matrix that the layer applies.
            x: Features that include those of the targets and their neighbors, shape ``[..., num_rows, num_channels]``.
            node_to_row: The row of each node in ``x``, shape ``[num_nodes]``, or ``None`` if ``x`` has all nodes.

        Returns:
            The block's input, shape ``[..., 2 * num_targets, num_channels]``, and the block.
        """
        indptr, columns, values = self.sample_rows(target_nodes, normalization)
        target_rows = target_nodes
        if node_to_row is not None:
            target_rows = node_to_row[target_nodes]
            columns = node_to_row[columns]
        column_ids = self._graph.nodes[: x.size(-2)]
        aggregated = spmm(SparseMatrix.from_csr(indptr, columns, values, global_ids=(target_nodes, column_ids)), x)

        num_targets = len(target_nodes)
        input_nodes = target_nodes.repeat(2)
        selector_indptr = torch.arange(num_targets + 1, dtype=torch.int32, device=target_nodes.device)
        selector = SparseMatrix.from_csr(
            indptr=selector_indptr,
            indices=selector_indptr[:-1] + num_targets,
            values=values.new_ones(num_targets),
            global_ids=(target_nodes, input_nodes),
        )
        block = SampledBlock(self._graph, input_nodes, num_targets, normalization, selector, self._device)
        return torch.cat([x.index_select(-2, target_rows), aggregated], -2), block

    def sample_rows(
        self, target_nodes: Tensor, normalization: Normalization, key: SamplingKey | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sample entries from the rows ``target_nodes`` of the normalized adjacency matrix.

        Without a ``key``, rows are complete. With one, a row with more than ``fanout`` entries is reduced by systematic
        sampling: evenly spaced entries from a random start. Each entry then has the probability ``fanout / row_nnz``,
        and its value is divided by that probability, so the aggregation is unbiased.

        Returns:
            The row pointers, the global column indices and the values of the sampled rows.
        """
        matrix = self._graph.get_scaled_rows(normalization)
        starts, row_nnz = matrix.get_row_ranges(target_nodes)
        sampled_nnz = row_nnz if key is None else row_nnz.clamp(max=key.fanout)
        indptr = lengths_to_indptr(sampled_nnz)
        local_row = torch.repeat_interleave(sampled_nnz)
        sample_index = torch.arange(len(local_row), dtype=torch.int32, device=local_row.device)
        if key is None:
            entry_index = (starts - indptr[:-1]).index_select(0, local_row).add_(sample_index)
            columns, values = matrix.gather_entries(target_nodes, local_row, entry_index)
            return indptr, columns, values

        # Sample k of a row is its entry floor((k + u) * stride), where k = sample_index - indptr[row]. The uniform u
        # keeps a margin of 1e-6 from 0 and 1, so that rounding cannot leave the row.
        stride = (row_nnz.double() / sampled_nnz.clamp(min=1)).index_select(0, local_row)
        row_shift = 0.999998 * key.sample_uniform(target_nodes) + 1e-6 - indptr[:-1]
        offset_in_row = row_shift.index_select(0, local_row).add_(sample_index).mul_(stride).int()
        entry_index = starts.index_select(0, local_row).add_(offset_in_row)
        columns, values = matrix.gather_entries(target_nodes, local_row, entry_index)
        del entry_index
        return indptr, columns, values * stride.to(values.dtype)

    def _relabel_nodes(self, target_nodes: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct nodes of a block, targets first, and the index of each of ``columns`` among them.

        It takes linear time, because it does not sort.
        """
        local_index = self._local_index
        num_targets = len(target_nodes)
        positions = torch.arange(num_targets + len(columns), dtype=torch.int32, device=target_nodes.device)
        column_positions = positions[num_targets:]
        # Represent each target by its position among the targets, and any other node by its last one in ``columns``.
        local_index.scatter_reduce_(0, columns.long(), column_positions, "amax", include_self=False)
        local_index[target_nodes] = positions[:num_targets]
        nodes = torch.cat([target_nodes, columns[local_index.index_select(0, columns) == column_positions]])
        local_index[nodes] = positions[: len(nodes)]
        return nodes, local_index.index_select(0, columns)
