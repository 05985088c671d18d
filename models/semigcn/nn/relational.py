"""The computation of a relational layer (R-GCN) for one run, in the order that is cheapest for the graph."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..graph.relations import EdgeGroups, RelationMatrices
from ..ops.extremum import spmm_extremum
from ..ops.linear import linear, prefers_addmm
from ..ops.segment_matmul import fuses_segment_index, segment_matmul
from ..ops.spmm import spmm

# More weights than this exceed the CPU cache, so one product for each relation is faster than one with all weights.
MAX_CONCATENATED_WEIGHT_NUMEL = 2**18
# Where the kernels skip the (node, relation) pairs without edges for free, they do so below this fraction of pairs.
MIN_DENSE_PAIR_FRACTION = 0.9
# That takes a launch for each relation, which does not pay with fewer groups of edges in each.
MIN_GROUPS_PER_LAUNCH = 500


class RelationalParameters(NamedTuple):
    """The parameters of an ``RGCNConv``, under PyG's names."""

    weight: Tensor
    comp: OptTensor
    root: OptTensor
    bias: OptTensor

    def get_relation_weights(self) -> Tensor:
        """Return the weight of each relation, with a basis decomposition multiplied out."""
        return self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)


def convolve_one_hot(matrices: RelationMatrices, parameters: RelationalParameters) -> Tensor:
    """Compute the layer for one-hot features, whose weights are an embedding table for each relation or basis."""
    weight, comp, root, bias = parameters
    matrix = matrices.embedding_to_target if comp is None else matrices.build_basis_matrix(comp)
    out = spmm(matrix, weight.flatten(0, 1), bias=bias)
    return out if root is None else out + root[: out.size(0)]


def convolve_features(
    matrices: RelationMatrices, x_src: Tensor, x_dst: Tensor, parameters: RelationalParameters, reduction: str | None
) -> Tensor:
    """Compute the layer for dense features. ``reduction`` is ``"max"``, ``"min"``, or ``None`` for a sum or mean."""
    _, _, root, bias = parameters
    weight = parameters.get_relation_weights()
    num_relations, in_channels, out_channels = weight.shape
    transforms_first = in_channels > out_channels and reduction is None
    fuses_index = fuses_segment_index(x_src)
    is_dense = matrices.is_dense and weight.numel() <= MAX_CONCATENATED_WEIGHT_NUMEL and reduction is None
    if is_dense and fuses_index:
        groups = matrices.source_groups if transforms_first else matrices.target_groups
        is_dense = _is_dense_product_cheaper(groups, matrices.num_sources if transforms_first else matrices.num_targets)

    if is_dense and transforms_first:
        # Transform each source by every relation's weight, then aggregate.
        messages = linear(x_src, weight.mT.flatten(0, 1)).view(num_relations * x_src.size(0), out_channels)
        out = spmm(matrices.typed_source_to_target, messages, bias=bias)
    elif is_dense:
        # Aggregate every relation of each target, then transform them in one product.
        aggregated = spmm(matrices.source_to_typed_target, x_src).view(
            matrices.num_targets, num_relations * in_channels
        )
        weight = weight.flatten(0, 1)
        if root is not None and num_relations * in_channels < out_channels:
            # Concatenating the narrow inputs is cheaper than adding the wide outputs.
            return linear(torch.cat([aggregated, x_dst], 1), torch.cat([weight, root]).T, bias)
        out = linear(aggregated, weight.T, bias)
    elif transforms_first and fuses_index:
        # Transform each (relation, source) pair that has edges, then aggregate.
        groups = matrices.source_groups
        messages = segment_matmul(x_src, weight, groups.segments, groups.node_index)
        out = spmm(matrices.source_group_to_target, messages, bias=bias)
    else:
        # Aggregate each (relation, target) pair that has edges, transform by relation, and sum into the targets.
        groups = matrices.target_groups
        matrix = matrices.source_to_target_group
        aggregated = spmm(matrix, x_src) if reduction is None else spmm_extremum(matrix, x_src, reduction == "min")
        if not fuses_index:
            out = spmm(matrices.target_group_to_target, segment_matmul(aggregated, weight, groups.segments), bias=bias)
        else:
            out = segment_matmul(aggregated, weight, groups.segments, groups.node_index, matrices.num_targets)
            if root is not None:
                return out + linear(x_dst, root.T, bias)
            return out if bias is None else out + bias
    if root is None:
        return out
    root_weight = root.T
    return out.addmm_(x_dst, root) if prefers_addmm(out, x_dst, root_weight) else out + linear(x_dst, root_weight)


def _is_dense_product_cheaper(groups: EdgeGroups, num_nodes: int) -> bool:
    """Return whether one product on all (node, relation) pairs beats one for each relation on the ``groups`` alone."""
    num_relations = len(groups.segments.sizes)
    has_few_groups = groups.num_groups < MIN_GROUPS_PER_LAUNCH * num_relations
    return has_few_groups or groups.num_groups >= MIN_DENSE_PAIR_FRACTION * num_relations * num_nodes


def convolve_typed_edges(
    aggregate: Callable[[Tensor, Tensor, int], Tensor],
    x_src: OptTensor,
    x_dst: OptTensor,
    edge_index: Tensor,
    edge_type: Tensor,
    shape: tuple[int, int, int],
    parameters: RelationalParameters,
) -> Tensor:
    """Compute the layer with one aggregation into a row for each target and relation, and no data-dependent shape.

    That suits a trace, ``torch.func`` and an explainer. It takes the memory that PyG's layer does.

    Args:
        aggregate: Called as ``aggregate(x, edge_index, num_targets)``. The edges keep their order.
        x_src: The features of the sources, their indices in an embedding table, or ``None`` for all indices.
        x_dst: The same for the targets.
        edge_index: The source and target of each edge, shape ``[2, num_edges]``.
        edge_type: The relation of each edge, shape ``[num_edges]``.
        shape: The number of relations, of targets and of sources.
        parameters: The parameters. The weights may be block-diagonal.
    """
    num_relations, num_dst, num_src = shape
    _, _, root, bias = parameters
    weight = parameters.get_relation_weights()
    source, target = edge_index.long()
    typed_target = target * num_relations + edge_type
    if x_src is None or not x_src.is_floating_point():
        embeddings = (weight if x_src is None else weight[:, x_src]).flatten(0, 1)
        typed_edges = torch.stack([edge_type * num_src + source, typed_target])
        out = aggregate(embeddings, typed_edges, num_dst * num_relations).unflatten(0, (num_dst, num_relations)).sum(1)
        if root is not None:
            out = out + (root[:num_dst] if x_dst is None else root[x_dst])
    else:
        aggregated = aggregate(x_src, torch.stack([source, typed_target]), num_dst * num_relations)
        if weight.dim() == 3:
            out = aggregated.view(num_dst, num_relations * x_src.size(1)) @ weight.flatten(0, 1)
        else:
            out = torch.einsum("nrbi,rbio->nbo", aggregated.view(num_dst, *weight.shape[:3]), weight).flatten(1)
        if root is not None and x_dst is not None:
            out = out + x_dst @ root
    return out if bias is None else out + bias
