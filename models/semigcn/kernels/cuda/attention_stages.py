"""The launchers of :mod:`.attention_stage_kernels`. Elementwise stages on tensors of entries use torch's operators.

:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the arguments and the shapes.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..attention import AttentionMask, DynamicScore, EdgeFeatures
from ..attention_stages import Entries, EntryGroups, LogitGradients
from ..reference_attention_stages import add_edge_gradients, allocate_logit_gradients, iterate_chunks
from ..reference_attention_stages import add_head_sums as add_head_sums
from ..reference_attention_stages import apply_att as apply_att
from ..reference_attention_stages import compute_additive_scores as compute_additive_scores
from ..reference_attention_stages import compute_node_scores as compute_node_scores
from ..reference_attention_stages import node_scores_backward as node_scores_backward
from ..reference_attention_stages import scatter_entries as scatter_entries
from .attention_stage_kernels import (
    aggregate_heads_kernel,
    drop_coefficients_kernel,
    dynamic_backward_kernel,
    dynamic_scores_kernel,
    head_dots_kernel,
    reduce_entries_kernel,
)
from .fused_attention import ENTRIES_PER_ITERATION, TiledKernel, choose_head_tile, get_mask_arguments
from .grid import ceil_div
from .launcher import BoundKernel
from .schedule import get_schedule, select_segments
from .split_rows import reduce_split_rows

PAIR_KERNEL_WARPS = 4
DROPOUT_BLOCK_PAIRS = 512

single_node = None


@cache
def _bind_pair_kernel(kernel: Any, num_heads: int, num_channels: int, **constants: int) -> TiledKernel:
    """Bind a kernel that takes a block of pairs of an entry and a head, and all their channels."""
    block_rows, block_channels = choose_head_tile(num_channels)
    block_rows *= PAIR_KERNEL_WARPS
    bound_kernel = BoundKernel(
        kernel,
        num_warps=PAIR_KERNEL_WARPS,
        NUM_HEADS=num_heads,
        NUM_CHANNELS=num_channels,
        BLOCK_ROWS=block_rows,
        BLOCK_CHANNELS=block_channels,
        **constants,
    )
    return TiledKernel(bound_kernel, block_rows, ())


@cache
def _bind_segment_kernel(kernel: Any, num_heads: int, num_channels: int, **constants: int) -> TiledKernel:
    """Bind a kernel that takes a block of segments, one head and a block of its channels."""
    block_rows, block_channels = choose_head_tile(num_channels)
    bound_kernel = BoundKernel(
        kernel,
        num_warps=1,
        NUM_HEADS=num_heads,
        NUM_CHANNELS=num_channels,
        BLOCK_ROWS=block_rows,
        BLOCK_CHANNELS=block_channels,
        UNROLL=1 if constants.get("EDGE_DIM") else ENTRIES_PER_ITERATION,
        **constants,
    )
    return TiledKernel(bound_kernel, block_rows, (num_heads, ceil_div(num_channels, block_channels)))


@cache
def _bind_reduction_kernel(num_heads: int, is_maximum: bool) -> TiledKernel:
    block_rows, block_heads = choose_head_tile(num_heads)
    bound_kernel = BoundKernel(
        reduce_entries_kernel,
        num_warps=1,
        NUM_HEADS=num_heads,
        IS_MAXIMUM=is_maximum,
        BLOCK_ROWS=block_rows,
        BLOCK_CHANNELS=block_heads,
        UNROLL=ENTRIES_PER_ITERATION,
    )
    return TiledKernel(bound_kernel, block_rows, (ceil_div(num_heads, block_heads),))


@cache
def _bind_dropout_kernel(num_heads: int) -> TiledKernel:
    bound_kernel = BoundKernel(drop_coefficients_kernel, NUM_HEADS=num_heads, BLOCK_ROWS=DROPOUT_BLOCK_PAIRS)
    return TiledKernel(bound_kernel, DROPOUT_BLOCK_PAIRS, ())


def _sum_groups(kernel: TiledKernel, groups: EntryGroups, like: Tensor, width: int, *operands: object) -> Tensor:
    """Launch a kernel that sums over segments, add up the split rows, and return shape ``[num_groups, width]``.

    ``operands`` are the kernel's arguments between ``entry_index_ptr`` and ``out_ptr``.
    """
    csr = groups.csr
    schedule = get_schedule(csr)
    out = like.new_empty(csr.indptr.size(0) - 1, width)
    workspace = like.new_empty(schedule.num_slots, width) if schedule.num_slots else None
    pattern = (csr.indptr, select_segments(schedule, width), groups.entry_index)
    kernel.launch(schedule.num_segments, *pattern, *operands, out, workspace, schedule.num_segments)
    if workspace is not None:
        reduce_split_rows(schedule, workspace, out)
    return out


def compute_head_dots(
    rows: Tensor, columns: Tensor, left: Tensor, right: Tensor, num_heads: int, addend: Tensor | None
) -> Tensor:
    """Compute ``left[rows] · right[columns] + addend`` for each head."""
    num_channels = left.size(1) // num_heads
    addend = None if addend is None else addend.contiguous()
    out = left.new_empty(rows.size(0), num_heads) if addend is None else addend
    kernel = _bind_pair_kernel(head_dots_kernel, num_heads, num_channels, RIGHT_HEADS=right.size(1) // num_channels)
    kernel.launch(out.numel(), rows, columns, left.contiguous(), right.contiguous(), addend, out, out.numel())
    return out


def aggregate_heads(groups: EntryGroups, weights: Tensor, x: Tensor, num_channels: int, bias: Tensor | None) -> Tensor:
    """Sum the rows of ``x`` in each group, with the weight of each entry and head."""
    num_heads = weights.size(1)
    kernel = _bind_segment_kernel(aggregate_heads_kernel, num_heads, num_channels, X_HEADS=x.size(1) // num_channels)
    out = _sum_groups(
        kernel, groups, x, num_heads * num_channels, groups.csr.indices, weights.contiguous(), x.contiguous()
    )
    return out if bias is None else out.add_(bias)


def sum_entries(groups: EntryGroups, values: Tensor) -> Tensor:
    """Sum a tensor of entries over each group."""
    num_heads = values.size(1)
    return _sum_groups(_bind_reduction_kernel(num_heads, False), groups, values, num_heads, values.contiguous())


def _compute_row_maxima(entries: Entries, scores: Tensor) -> Tensor:
    """Return the maximum of a contiguous tensor of entries in each row, shape ``[num_dst, num_heads]``."""
    indptr = entries.csr.indptr
    num_segments, segments = get_schedule(entries.csr)[:2]
    num_heads = scores.size(1)
    maxima = scores.new_empty(num_segments, num_heads)
    kernel = _bind_reduction_kernel(num_heads, True)
    kernel.launch(num_segments, indptr, segments, None, scores, maxima, None, num_segments)
    if segments is None:
        return maxima
    row_maxima = scores.new_full((indptr.size(0) - 1, num_heads), -torch.inf)
    return row_maxima.scatter_reduce_(0, segments[:, 2:3].long().expand_as(maxima), maxima, "amax")


def edge_softmax(entries: Entries, scores: Tensor, scale: float) -> Tensor:
    """Replace ``scores`` with the softmax of ``scale * scores`` over each row."""
    scores = scores.contiguous()
    scores.sub_(_compute_row_maxima(entries, scores).index_select(0, entries.rows))
    numerators = (scores if scale == 1 else scores.mul_(scale)).exp_()
    return numerators.div_(sum_entries(EntryGroups(entries.csr), numerators).index_select(0, entries.rows))


def edge_softmax_backward(
    entries: Entries, coefficients: Tensor, weights: Tensor, grad_weights: Tensor, scale: float
) -> Tensor:
    """Replace ``grad_weights`` with the gradient of the scores."""
    products = grad_weights.mul_(weights)
    delta = sum_entries(EntryGroups(entries.csr), products)
    grad_scores = products.addcmul_(coefficients, delta.index_select(0, entries.rows), value=-1)
    return grad_scores if scale == 1 else grad_scores.mul_(scale)


def drop_coefficients(rows: Tensor, columns: Tensor, coefficients: Tensor, mask: AttentionMask) -> Tensor:
    """Return a copy of ``coefficients`` with dropout."""
    out = coefficients.new_empty(coefficients.shape)
    operands = (rows, columns, coefficients.contiguous(), out, out.numel())
    _bind_dropout_kernel(out.size(1)).launch(out.numel(), *operands, *get_mask_arguments(mask))
    return out


def _get_edge_arguments(entries: Entries, edges: EdgeFeatures | None) -> tuple[Tensor | None, ...]:
    """Return the kernels' arguments ``edge_ids_ptr``, ``edge_attr_ptr`` and ``projection_ptr``."""
    if edges is None:
        return None, None, None
    return entries.edge_ids, edges.edge_attr.contiguous(), edges.weight.T.contiguous()


def _launch_dynamic_scores(
    entries: Entries,
    score: DynamicScore,
    x: Tensor,
    edges: EdgeFeatures | None,
    grad_scores: Tensor | None,
    first_entry: int,
    out: Tensor,
) -> Tensor:
    """Fill ``out``, which has a row for each entry from ``first_entry`` on, with :func:`dynamic_scores_kernel`."""
    _, num_heads, num_channels = score.att.shape
    edge_dim = 0 if edges is None else edges.weight.size(1)
    _bind_pair_kernel(dynamic_scores_kernel, num_heads, num_channels, EDGE_DIM=edge_dim).launch(
        out.size(0) * num_heads,
        entries.rows,
        entries.csr.indices,
        score.x_dst.contiguous(),
        x.contiguous(),
        score.att.contiguous(),
        *_get_edge_arguments(entries, edges),
        grad_scores,
        out,
        first_entry * num_heads,
        (first_entry + out.size(0)) * num_heads,
        score.negative_slope,
    )
    return out


def compute_dynamic_scores(entries: Entries, score: DynamicScore, x: Tensor, edges: EdgeFeatures | None) -> Tensor:
    """Compute the scores of GATv2."""
    out = x.new_empty(entries.rows.size(0), score.att.size(1))
    return _launch_dynamic_scores(entries, score, x, edges, grad_scores=None, first_entry=0, out=out)


def dynamic_scores_backward(
    entries: Entries,
    by_source: EntryGroups,
    score: DynamicScore,
    x: Tensor,
    edges: EdgeFeatures | None,
    grad_scores: Tensor,
    needs_grad_edge_attr: bool,
) -> LogitGradients:
    """Backpropagate through :func:`compute_dynamic_scores`. cuBLAS sums the terms of the edges, chunk by chunk."""
    _, num_heads, num_channels = score.att.shape
    x = x.contiguous()
    score = score._replace(x_dst=score.x_dst.contiguous())
    edges = None if edges is None else edges._replace(edge_attr=edges.edge_attr.contiguous())
    grad_scores = grad_scores.contiguous()
    width = x.size(1)
    edge_dim = 0 if edges is None else edges.weight.size(1)
    kernel = _bind_segment_kernel(dynamic_backward_kernel, num_heads, num_channels, EDGE_DIM=edge_dim)
    operands = (grad_scores, *_get_edge_arguments(entries, edges), score.negative_slope)

    by_target = EntryGroups(entries.csr)
    grad_x_dst = _sum_groups(kernel, by_target, x, width, entries.csr.indices, score.x_dst, x, *operands)
    grad_x = _sum_groups(kernel, by_source, x, width, by_source.csr.indices, x, score.x_dst, *operands)
    grads = allocate_logit_gradients(grad_x_dst, grad_x, edges, needs_grad_edge_attr)
    if edges is not None:
        for chunk in iterate_chunks(entries.rows.size(0), width):
            edge_ids = entries.edge_ids[chunk]
            grad_logits = x.new_empty(edge_ids.size(0), width)
            _launch_dynamic_scores(entries, score, x, edges, grad_scores, chunk.start, grad_logits)
            add_edge_gradients(grads, edge_ids, grad_logits, score.att, edges)
    return grads
