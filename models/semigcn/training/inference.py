"""Exact layer-wise inference in bounded memory, for models that train with neighbor sampling."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph.csr_rows import CsrRows
from ..graph.fused_graph import FusedGraph
from ..graph.mapped_graph import MappedGraph
from ..graph.mapped_tensors import concatenate_tensors
from ..graph.neighbor_sampler import NeighborSampler
from ..graph.normalization import Normalization
from ..nn import GCN
from ..nn.label_inputs import LabeledFeatures
from ..nn.models.gcn import NetworkInput
from .sampling import get_layer_normalizations, select_feature_rows

# The approximate limit on the adjacency nonzeros plus rows of one chunk. A row is never split.
MAX_CHUNK_NNZ = 2**18
# For a dense input with more channels than this, the chunks are proportionally smaller.
MAX_FULL_CHUNK_CHANNELS = 128


def _count_dense_channels(x: NetworkInput | CsrRows, model: GCN) -> int:
    """Return the number of dense channels that a layer reads from a row of ``x``."""
    if isinstance(x, LabeledFeatures):
        return _count_dense_channels(x.features, model) + model.out_channels
    return x.size(-1) if isinstance(x, Tensor) else 0


@dataclass(frozen=True)
class LayerwiseInference:
    """Computes exact outputs one layer at a time, in chunks of nodes.

    Only the input and output of one layer, and one chunk of the graph, are in memory at a time.

    Args:
        x: The features of all nodes, ``[num_nodes, in_channels]``.
        graph: The full graph. The outputs on a :class:`MappedGraph` are stored through its ``spill`` context.
        nodes: The indices of the nodes whose logits are needed, or ``None`` for all nodes.
        device: The device of the model.
    """

    x: NetworkInput | CsrRows
    graph: FusedGraph | MappedGraph
    nodes: Tensor | None
    device: torch.device

    def compute_logits(self, model: GCN) -> Tensor:
        """Return the logits of ``nodes``, in their order."""
        for logits in self.iter_activations(model):  # noqa: B007 (a list would keep every layer's output in memory)
            pass
        if self.nodes is None:
            return logits
        _, output_rows = self.nodes.unique(return_inverse=True)
        return logits.index_select(-2, output_rows.to(logits.device)).to(self.device)

    @torch.no_grad()
    def iter_activations(self, model: GCN) -> Iterator[Tensor]:
        """Yield each layer's output on the nodes that later layers need, in ascending node order.

        The outputs on a :class:`MappedGraph` are on the CPU.
        """
        normalizations = get_layer_normalizations(model, self.graph)
        sampler = NeighborSampler(self.graph, self.device)
        x = self.x
        node_to_row = None  # each node's row in `x`, or None if `x` has all nodes

        def apply_layer_to_chunk(layer_index: int, chunk: Tensor) -> Tensor:
            normalization = normalizations[layer_index]
            if normalization and isinstance(x, Tensor) and model.layers[layer_index].commutes_with_aggregation():
                aggregated_x, block = sampler.preaggregate_block(chunk, normalization, x, node_to_row)
                return model.apply_layer(layer_index, aggregated_x.to(self.device), block)
            block = sampler.sample_block(chunk, normalization)
            input_rows = block.input_nodes if node_to_row is None else node_to_row[block.input_nodes]
            return model.apply_layer(layer_index, select_feature_rows(x, input_rows).to(self.device), block)

        for layer_index, output_nodes in enumerate(self._find_output_nodes(normalizations, sampler)):
            num_channels = _count_dense_channels(x, model)
            chunks = self._split_nodes(output_nodes, normalizations[layer_index], num_channels)
            x = self._concatenate_outputs(apply_layer_to_chunk(layer_index, chunk) for chunk in chunks)
            node_to_row = self._build_node_to_row(output_nodes)
            yield x

    def _find_output_nodes(self, normalizations: list[Normalization | None], sampler: NeighborSampler) -> list[Tensor]:
        """Return, for each layer, the sorted nodes at which its output is in the receptive field of ``nodes``."""
        all_nodes = self.graph.nodes
        nodes = all_nodes if self.nodes is None else self.nodes.unique().to(all_nodes)
        nodes_by_layer = [nodes]
        for normalization in reversed(normalizations[1:]):
            if normalization is not None and len(nodes) < len(all_nodes):
                is_needed = torch.zeros_like(all_nodes, dtype=torch.bool).index_fill_(0, nodes.long(), True)
                for chunk in self._split_nodes(nodes, normalization):
                    neighbors = sampler.sample_rows(chunk, normalization)[1]
                    is_needed[neighbors] = True
                nodes = all_nodes[is_needed]
            nodes_by_layer.insert(0, nodes)
        return nodes_by_layer

    def _split_nodes(
        self, nodes: Tensor, normalization: Normalization | None, num_channels: int = 0
    ) -> tuple[Tensor, ...]:
        """Split ``nodes`` into at least one chunk, so that each has about ``MAX_CHUNK_NNZ`` nonzeros at most."""
        if normalization is None:
            row_costs = torch.ones_like(nodes)
        else:
            row_costs = self.graph.get_scaled_rows(normalization).get_row_ranges(nodes)[1] + 1
        max_chunk_cost = max(1, MAX_CHUNK_NNZ * MAX_FULL_CHUNK_CHANNELS // max(MAX_FULL_CHUNK_CHANNELS, num_channels))
        chunk_index = row_costs.cumsum(0) // max_chunk_cost
        _, chunk_sizes = chunk_index.unique_consecutive(return_counts=True)
        return nodes.split(chunk_sizes.tolist()) or (nodes,)

    def _concatenate_outputs(self, chunk_outputs: Iterator[Tensor]) -> Tensor:
        """Concatenate the outputs of all chunks along the node dimension, -2."""
        if isinstance(self.graph, MappedGraph):
            # A spilled tensor can grow only along its first dimension.
            node_major_outputs = (output.movedim(-2, 0) for output in chunk_outputs)
            return concatenate_tensors(node_major_outputs, self.graph.spill).movedim(0, -2)
        return torch.cat(list(chunk_outputs), dim=-2)

    def _build_node_to_row(self, nodes: Tensor) -> Tensor | None:
        """Map each of the sorted ``nodes`` to its index among them. Return ``None`` if they are all nodes."""
        all_nodes = self.graph.nodes
        if len(nodes) == len(all_nodes):
            return None
        return torch.empty_like(all_nodes).index_put_((nodes,), all_nodes[: len(nodes)])
