"""The stages of attention for the reference backend: torch operators on chunks of entries.

The stages of the forward pass are differentiable, so every backend uses them for higher derivatives.
:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the arguments and the shapes.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from . import reference_attention
from .attention import AdditiveScore, DynamicScore, EdgeFeatures
from .attention_stages import Entries, EntryGroups, LogitGradients

single_node = None


def iterate_chunks(nnz: int, width: int) -> Iterator[slice]:
    """Yield ranges of entries whose temporaries fit in ``MAX_CHUNK_NUMEL``: at least one, which may be empty."""
    chunk_nnz = max(1, reference_attention.MAX_CHUNK_NUMEL // max(1, width))
    for start in range(0, max(1, nnz), chunk_nnz):
        yield slice(start, start + chunk_nnz)


def _gather_heads(x: Tensor, index: Tensor, num_channels: int) -> Tensor:
    """Return ``x[index]`` with shape ``[len(index), num_heads, num_channels]``, or with one head if they share it."""
    return x.index_select(0, index).view(len(index), x.size(1) // num_channels, num_channels)


def _list_groups(groups: EntryGroups, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the group of each entry of ``groups.csr``, and ``values`` in that order."""
    indptr, indices, _ = groups.csr
    offsets = torch.arange(len(indices), dtype=torch.int32, device=indices.device)
    group_index = torch.searchsorted(indptr, offsets, right=True) - 1
    return group_index, values if groups.entry_index is None else values.index_select(0, groups.entry_index)


def compute_head_dots(
    rows: Tensor, columns: Tensor, left: Tensor, right: Tensor, num_heads: int, addend: Tensor | None
) -> Tensor:
    """Compute ``left[rows] · right[columns] + addend`` for each head."""
    num_channels = left.size(1) // num_heads
    chunks = [
        (_gather_heads(left, rows[chunk], num_channels) * _gather_heads(right, columns[chunk], num_channels)).sum(2)
        for chunk in iterate_chunks(len(rows), left.size(1))
    ]
    return torch.cat(chunks) if addend is None else torch.cat(chunks) + addend


def aggregate_heads(groups: EntryGroups, weights: Tensor, x: Tensor, num_channels: int, bias: Tensor | None) -> Tensor:
    """Sum the weighted rows of ``x`` in each group, by gather and scatter-add."""
    group_index, weights = _list_groups(groups, weights)
    out = x.new_zeros(len(groups.csr.indptr) - 1, weights.size(1) * num_channels)
    for chunk in iterate_chunks(len(weights), out.size(1)):
        messages = weights[chunk, :, None] * _gather_heads(x, groups.csr.indices[chunk], num_channels)
        out.index_add_(0, group_index[chunk], messages.flatten(1))
    return out if bias is None else out + bias


def add_head_sums(entries: Entries, weights: Tensor, left: Tensor, out: Tensor) -> None:
    """Add the weighted sum of the heads of each entry's row of ``left`` to its edge's row of ``out``."""
    for chunk in iterate_chunks(len(weights), left.size(1)):
        sums = (weights[chunk, :, None] * _gather_heads(left, entries.rows[chunk], out.size(1))).sum(1)
        out.index_add_(0, entries.edge_ids[chunk], sums)


def sum_entries(groups: EntryGroups, values: Tensor) -> Tensor:
    """Sum a tensor of entries over each group."""
    out = values.new_zeros(len(groups.csr.indptr) - 1, values.size(1))
    return out.index_add_(0, *_list_groups(groups, values))


def scatter_entries(entries: Entries, values: Tensor, num_edges: int) -> Tensor:
    """Permute a tensor of entries to the order of the edges."""
    return values.new_zeros(num_edges, values.size(1)).index_put_((entries.edge_ids,), values)


def edge_softmax(entries: Entries, scores: Tensor, scale: float) -> Tensor:
    """Compute the softmax of ``scale * scores`` over each row."""
    rows = entries.rows.long()
    zeros = scores.new_zeros(len(entries.csr.indptr) - 1, scores.size(1))
    row_max = zeros.scatter_reduce(0, rows[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    numerators = ((scores - row_max.index_select(0, rows)) * scale).exp()
    return numerators / zeros.index_add(0, rows, numerators).index_select(0, rows)


def edge_softmax_backward(
    entries: Entries, coefficients: Tensor, weights: Tensor, grad_weights: Tensor, scale: float
) -> Tensor:
    """Return the gradient of the scores."""
    products = weights * grad_weights
    delta = sum_entries(EntryGroups(entries.csr), products)
    return (products - coefficients * delta.index_select(0, entries.rows)) * scale


drop_coefficients = reference_attention.drop_coefficients


def compute_additive_scores(
    entries: Entries, score: AdditiveScore, alpha_edge: Tensor | None, grad_scores: Tensor | None
) -> Tensor:
    """Compute the scores of GAT or, from ``grad_scores``, the gradient of LeakyReLU's input."""
    logits = score.alpha_dst.index_select(0, entries.rows) + score.alpha_src.index_select(0, entries.csr.indices)
    if alpha_edge is not None:
        logits = logits + alpha_edge.index_select(0, entries.edge_ids)
    values = logits if grad_scores is None else grad_scores
    return torch.where(logits > 0, values, values * score.negative_slope)


def _compute_logits(entries: Entries, chunk: slice, x_dst: Tensor, x: Tensor, edges: EdgeFeatures | None) -> Tensor:
    """Return the input of GATv2's LeakyReLU for a chunk of entries, shape ``[chunk_nnz, width]``."""
    logits = x_dst.index_select(0, entries.rows[chunk]) + x.index_select(0, entries.csr.indices[chunk])
    if edges is None:
        return logits
    return logits + edges.edge_attr.index_select(0, entries.edge_ids[chunk]) @ edges.weight.T


def compute_dynamic_scores(entries: Entries, score: DynamicScore, x: Tensor, edges: EdgeFeatures | None) -> Tensor:
    """Compute the scores of GATv2."""
    chunks = []
    for chunk in iterate_chunks(len(entries.rows), x.size(1)):
        logits = _compute_logits(entries, chunk, score.x_dst, x, edges)
        activations = torch.nn.functional.leaky_relu(logits, score.negative_slope)
        chunks.append((activations.unflatten(1, score.att.shape[1:]) * score.att).sum(2))
    return torch.cat(chunks)


def dynamic_scores_backward(
    entries: Entries,
    by_source: EntryGroups,
    score: DynamicScore,
    x: Tensor,
    edges: EdgeFeatures | None,
    grad_scores: Tensor,
    needs_grad_edge_attr: bool,
) -> LogitGradients:
    """Backpropagate ``grad_scores`` through :func:`compute_dynamic_scores`."""
    grads = allocate_logit_gradients(torch.zeros_like(score.x_dst), torch.zeros_like(x), edges, needs_grad_edge_attr)
    for chunk in iterate_chunks(len(entries.rows), x.size(1)):
        grad_logits = grad_scores[chunk].repeat_interleave(score.att.size(2), 1)
        is_positive = _compute_logits(entries, chunk, score.x_dst, x, edges) > 0
        grad_logits = torch.where(is_positive, grad_logits, grad_logits * score.negative_slope)
        grads.x_dst.index_add_(0, entries.rows[chunk], grad_logits)
        grads.x.index_add_(0, entries.csr.indices[chunk], grad_logits)
        if edges is not None:
            add_edge_gradients(grads, entries.edge_ids[chunk], grad_logits, score.att, edges)
    return grads


def allocate_logit_gradients(
    grad_x_dst: Tensor, grad_x: Tensor, edges: EdgeFeatures | None, needs_grad_edge_attr: bool
) -> LogitGradients:
    """Complete the gradients of the nodes with zeros for those of the edge features."""
    if edges is None:
        return LogitGradients(grad_x_dst, grad_x, None, None)
    grad_edge_attr = torch.zeros_like(edges.edge_attr) if needs_grad_edge_attr else None
    return LogitGradients(grad_x_dst, grad_x, torch.zeros_like(edges.weight), grad_edge_attr)


def add_edge_gradients(
    grads: LogitGradients, edge_ids: Tensor, grad_logits: Tensor, att: Tensor, edges: EdgeFeatures
) -> None:
    """Add the terms of a chunk of entries to the gradients of the edge features. ``grad_logits`` lacks ``att``."""
    if grads.edge_weight is not None:
        grads.edge_weight.addmm_(grad_logits.T, edges.edge_attr.index_select(0, edge_ids))
    if grads.edge_attr is not None:
        grads.edge_attr.index_put_((edge_ids,), grad_logits @ (att.reshape(-1, 1) * edges.weight))


def apply_att(sums: Tensor, x: Tensor, att: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return ``sums * att + addend``, and the sum of ``sums * x`` over the nodes."""
    grad_att = torch.linalg.vecdot(sums, x, dim=0)
    return sums.mul_(att.flatten()) if addend is None else addend.addcmul(sums, att.flatten()), grad_att


def compute_node_scores(x: Tensor, first_att: Tensor, second_att: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Compute the dot product of each head of ``x`` with each attention vector."""
    heads = x.unflatten(1, first_att.shape[1:])
    return (heads * first_att).sum(2), None if second_att is None else (heads * second_att).sum(2)


def node_scores_backward(
    x: Tensor, first_att: Tensor, second_att: Tensor | None, first_grad: Tensor, second_grad: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Backpropagate through :func:`compute_node_scores`. It is differentiable, and takes batched gradients."""
    heads = x.unflatten(1, first_att.shape[1:])
    grad_heads = first_grad[:, :, None] * first_att
    first_grad_att = (first_grad[:, :, None] * heads).sum(0, keepdim=True)
    if second_att is None or second_grad is None:
        return grad_heads.reshape(x.shape), first_grad_att, None
    grad_heads = grad_heads + second_grad[:, :, None] * second_att
    return grad_heads.reshape(x.shape), first_grad_att, (second_grad[:, :, None] * heads).sum(0, keepdim=True)
