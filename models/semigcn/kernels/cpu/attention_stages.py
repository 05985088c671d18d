"""The launchers of the stages of attention, which allocate the outputs.

:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the arguments and the shapes.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..attention import AdditiveScore, AttentionMask, DynamicScore, EdgeFeatures
from ..attention_stages import Entries, EntryGroups, LogitGradients
from . import attention_entry_kernels as entry_kernels
from . import attention_single_node
from .attention_dynamic_kernels import TILE_ROWS, build_dynamic_backward_kernel, build_dynamic_scores_kernel
from .attention_head_kernels import NARROW_LANES, build_aggregate_heads_kernel, build_head_dots_kernel, head_sums_kernel
from .attention_node_kernels import apply_att_kernel, node_scores_backward_kernel, node_scores_kernel
from .buffer_pool import allocate_tensor
from .fused_attention import WORK_PER_WEIGHT, get_mask_arguments
from .operands import CACHE_LINE_BYTES, EMPTY_FLOAT_2D, EMPTY_FLOAT_3D, EMPTY_INT32_1D, to_array
from .parallel import parallel_for
from .row_tile import RowTiling, choose_row_tiling
from .simd import DEFAULT_LANES

# A sum over all entries or all nodes has a partial sum for each chunk of this many, up to the maximum.
CHUNK_SIZE = 256
MAX_CHUNKS = 128

single_node = attention_single_node


@cache
def _choose_tiling(num_channels: int, itemsize: int) -> RowTiling:
    """Return the tiling of a head. All narrow heads share one, and so one compilation."""
    if num_channels <= NARROW_LANES:
        return RowTiling(NARROW_LANES, num_vectors=1, has_single_tile=True)
    return choose_row_tiling(num_channels, itemsize)._replace(is_exact=False)


def _count_chunks(size: int) -> int:
    return min(1 + size // CHUNK_SIZE, MAX_CHUNKS)


def _estimate_work(entry_values: np.ndarray, width: int) -> int:
    """Return the cost for ``parallel_for`` of a pass over ``width`` channels of each entry of a tensor of entries."""
    nnz, num_heads = entry_values.shape
    return nnz * (width * entry_values.itemsize // CACHE_LINE_BYTES + WORK_PER_WEIGHT * num_heads)


def _get_entry_index(groups: EntryGroups) -> np.ndarray:
    return EMPTY_INT32_1D if groups.entry_index is None else groups.entry_index.numpy()


def compute_head_dots(
    rows: Tensor, columns: Tensor, left: Tensor, right: Tensor, num_heads: int, addend: Tensor | None
) -> Tensor:
    """Compute ``left[rows] · right[columns] + addend`` for each head."""
    out = allocate_tensor(left, rows.shape[0], num_heads) if addend is None else addend.contiguous()
    out_array = out.numpy()
    width = left.shape[1]
    kernel = build_head_dots_kernel(_choose_tiling(width // num_heads, out_array.itemsize))
    operands = (rows.numpy(), columns.numpy(), to_array(left), to_array(right))
    parallel_for(kernel, _estimate_work(out_array, width), *operands, addend is not None, out_array)
    return out


def aggregate_heads(groups: EntryGroups, weights: Tensor, x: Tensor, num_channels: int, bias: Tensor | None) -> Tensor:
    """Sum the rows of ``x`` in each group, with the weight of each entry and head."""
    indptr = groups.csr.indptr.numpy()
    weights_array = to_array(weights)
    itemsize = weights_array.itemsize
    width = weights_array.shape[1] * num_channels
    out = allocate_tensor(x, len(indptr) - 1, width)
    bias_array = EMPTY_FLOAT_2D[itemsize] if bias is None else to_array(bias)[None]
    kernel = build_aggregate_heads_kernel(_choose_tiling(num_channels, itemsize))
    operands = (indptr, groups.csr.indices.numpy(), _get_entry_index(groups), weights_array, to_array(x), bias_array)
    parallel_for(kernel, _estimate_work(weights_array, width), *operands, out.numpy())
    return out


def add_head_sums(entries: Entries, weights: Tensor, left: Tensor, out: Tensor) -> None:
    """Add the weighted sum of the heads of each entry's row of ``left`` to its edge's row of ``out``."""
    weights_array = to_array(weights)
    operands = (entries.rows.numpy(), entries.edge_ids.numpy(), weights_array, to_array(left))
    parallel_for(head_sums_kernel, _estimate_work(weights_array, left.shape[1]), *operands, out.numpy())


def sum_entries(groups: EntryGroups, values: Tensor) -> Tensor:
    """Sum a tensor of entries over each group."""
    indptr = groups.csr.indptr.numpy()
    nnz, num_heads = values.shape
    out = allocate_tensor(values, len(indptr) - 1, num_heads)
    kernel = entry_kernels.build_sum_entries_kernel(num_heads)
    parallel_for(kernel, nnz * WORK_PER_WEIGHT, indptr, _get_entry_index(groups), to_array(values), out.numpy())
    return out


def scatter_entries(entries: Entries, values: Tensor, num_edges: int) -> Tensor:
    """Permute a tensor of entries to the order of the edges."""
    nnz, num_heads = values.shape
    out = allocate_tensor(values, num_edges, num_heads)
    if nnz < num_edges:
        out.zero_()
    kernel = entry_kernels.build_scatter_entries_kernel(num_heads)
    parallel_for(kernel, nnz * WORK_PER_WEIGHT, entries.edge_ids.numpy(), to_array(values), out.numpy())
    return out


def edge_softmax(entries: Entries, scores: Tensor, scale: float) -> Tensor:
    """Replace ``scores`` with the softmax of ``scale * scores`` over each row."""
    scores_array = scores.numpy()
    kernel = entry_kernels.build_softmax_kernel(scores_array.shape[1])
    parallel_for(kernel, _estimate_work(scores_array, 0), entries.csr.indptr.numpy(), scale, scores_array)
    return scores


def edge_softmax_backward(
    entries: Entries, coefficients: Tensor, weights: Tensor, grad_weights: Tensor, scale: float
) -> Tensor:
    """Replace ``grad_weights`` with the gradient of the scores."""
    grad = grad_weights.contiguous()
    nnz, num_heads = grad.shape
    kernel = entry_kernels.build_softmax_backward_kernel(num_heads)
    operands = (entries.csr.indptr.numpy(), to_array(coefficients), to_array(weights), scale)
    parallel_for(kernel, nnz * WORK_PER_WEIGHT, *operands, grad.numpy())
    return grad


def drop_coefficients(rows: Tensor, columns: Tensor, coefficients: Tensor, mask: AttentionMask) -> Tensor:
    """Return a copy of ``coefficients`` with dropout."""
    nnz, num_heads = coefficients.shape
    out = allocate_tensor(coefficients, nnz, num_heads)
    kernel = entry_kernels.build_dropout_kernel(num_heads)
    operands = (rows.numpy(), columns.numpy(), to_array(coefficients), out.numpy())
    parallel_for(kernel, nnz * WORK_PER_WEIGHT, *operands, *get_mask_arguments(mask))
    return out


def compute_additive_scores(
    entries: Entries, score: AdditiveScore, alpha_edge: Tensor | None, grad_scores: Tensor | None
) -> Tensor:
    """Compute the scores of GAT, or replace ``grad_scores`` with the gradient of LeakyReLU's input."""
    rows = entries.rows.numpy()
    alpha_src = to_array(score.alpha_src)
    num_heads = alpha_src.shape[1]
    out = allocate_tensor(score.alpha_src, len(rows), num_heads) if grad_scores is None else grad_scores
    parallel_for(
        entry_kernels.build_additive_scores_kernel(num_heads),
        len(rows) * WORK_PER_WEIGHT,
        rows,
        entries.csr.indices.numpy(),
        entries.edge_ids.numpy(),
        to_array(score.alpha_dst),
        alpha_src,
        EMPTY_FLOAT_2D[alpha_src.itemsize] if alpha_edge is None else to_array(alpha_edge),
        score.negative_slope,
        grad_scores is not None,
        out.numpy(),
    )
    return out


def _pad_columns(matrix: Tensor) -> np.ndarray:
    """Return ``matrix`` with columns of zeros up to a multiple of ``DEFAULT_LANES``."""
    return to_array(torch.constant_pad_nd(matrix, (0, -matrix.shape[1] % DEFAULT_LANES)))


def _get_edge_arrays(edges: EdgeFeatures | None, itemsize: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the dynamic kernels' arguments ``edge_attr`` and ``projection``."""
    if edges is None:
        return EMPTY_FLOAT_2D[itemsize], EMPTY_FLOAT_2D[itemsize]
    return to_array(edges.edge_attr), _pad_columns(edges.weight.T)


def compute_dynamic_scores(entries: Entries, score: DynamicScore, x: Tensor, edges: EdgeFeatures | None) -> Tensor:
    """Compute the scores of GATv2."""
    rows = entries.rows.numpy()
    att = to_array(score.att)[0]
    num_heads, num_channels = att.shape
    out = allocate_tensor(x, len(rows), num_heads)
    out_array = out.numpy()
    edge_attr, projection = _get_edge_arrays(edges, att.itemsize)
    parallel_for(
        build_dynamic_scores_kernel(_choose_tiling(num_channels, att.itemsize), edges is not None),
        _estimate_work(out_array, 2 * att.size + projection.size),
        rows,
        entries.csr.indices.numpy(),
        to_array(score.x_dst),
        to_array(x),
        att,
        score.negative_slope,
        entries.edge_ids.numpy(),
        edge_attr,
        projection,
        out_array,
    )
    return out


def dynamic_scores_backward(
    entries: Entries,
    by_source: EntryGroups,
    score: DynamicScore,
    x: Tensor,
    edges: EdgeFeatures | None,
    grad_scores: Tensor,
    needs_grad_edge_attr: bool,
) -> LogitGradients:
    """Backpropagate through :func:`compute_dynamic_scores`, with a pass by target node and a pass by source node."""
    grad_array = to_array(grad_scores)
    itemsize = grad_array.itemsize
    nnz, num_heads = grad_array.shape
    width = x.shape[1]
    x_array = to_array(x)
    x_dst_array = to_array(score.x_dst)
    edge_attr, projection = _get_edge_arrays(edges, itemsize)
    tiling = _choose_tiling(width // num_heads, itemsize)
    kernel = build_dynamic_backward_kernel(tiling, edges is not None)
    work = _estimate_work(grad_array, 2 * width + projection.size)
    num_chunks = _count_chunks(nnz)

    def run_pass(groups: EntryGroups, own: np.ndarray, gathered: np.ndarray, *edge_outputs: np.ndarray) -> Tensor:
        """Sum over ``groups``. ``edge_outputs`` are the kernel's arguments from ``att_weight`` on, except ``out``."""
        edge_ids = entries.edge_ids
        if edges is not None and groups.entry_index is not None:
            edge_ids = edge_ids.index_select(0, groups.entry_index)
        out = allocate_tensor(x, len(own), width)
        pattern = (groups.csr.indptr.numpy(), groups.csr.indices.numpy(), _get_entry_index(groups))
        operands = (
            own,
            gathered,
            grad_array,
            score.negative_slope,
            num_chunks,
            edge_ids.numpy(),
            edge_attr,
            projection,
        )
        parallel_for(kernel, work, *pattern, *operands, *edge_outputs, out.numpy())
        return out

    no_array = EMPTY_FLOAT_2D[itemsize]
    no_edge_outputs = (no_array, EMPTY_FLOAT_3D[itemsize], no_array)
    grad_x = run_pass(by_source, x_array, x_dst_array, *no_edge_outputs)
    by_target = EntryGroups(entries.csr)
    if edges is None:
        return LogitGradients(run_pass(by_target, x_dst_array, x_array, *no_edge_outputs), grad_x, None, None)

    edge_dim, padded_width = projection.shape
    grad_projections = allocate_tensor(x, num_chunks, edge_dim + -edge_dim % TILE_ROWS, padded_width).zero_()
    grad_edge_attr = None
    att_weight = grad_edge_array = no_array
    if needs_grad_edge_attr:
        grad_edge_attr = allocate_tensor(x, *edge_attr.shape).zero_()
        grad_edge_array = grad_edge_attr.numpy()
        att_weight = _pad_columns(score.att.reshape(width, 1) * edges.weight)
    grad_x_dst = run_pass(by_target, x_dst_array, x_array, att_weight, grad_projections.numpy(), grad_edge_array)
    return LogitGradients(grad_x_dst, grad_x, grad_projections.sum(0)[:edge_dim, :width].T, grad_edge_attr)


def apply_att(sums: Tensor, x: Tensor, att: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor]:
    """Replace ``sums`` with ``sums * att + addend``, and return it with the sum of ``sums * x`` over the nodes."""
    x_array = to_array(x)
    grad_att = allocate_tensor(x, _count_chunks(len(x_array)), x_array.shape[1])
    addend_array = EMPTY_FLOAT_2D[x_array.itemsize] if addend is None else to_array(addend)
    work = 4 * x_array.nbytes // CACHE_LINE_BYTES
    parallel_for(apply_att_kernel, work, sums.numpy(), x_array, to_array(att), addend_array, grad_att.numpy())
    return sums, grad_att.sum(0)


def compute_node_scores(x: Tensor, first_att: Tensor, second_att: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Compute the dot product of each head of ``x`` with each attention vector."""
    x_array = to_array(x)
    first_array = to_array(first_att)
    first_out = allocate_tensor(x, len(x_array), first_array.shape[1])
    second_out = None
    second_array = EMPTY_FLOAT_3D[x_array.itemsize]
    second_out_array = EMPTY_FLOAT_2D[x_array.itemsize]
    if second_att is not None:
        second_out = allocate_tensor(x, len(x_array), first_array.shape[1])
        second_array = to_array(second_att)
        second_out_array = second_out.numpy()
    work = 4 * x_array.nbytes // CACHE_LINE_BYTES
    parallel_for(node_scores_kernel, work, x_array, first_array, second_array, first_out.numpy(), second_out_array)
    return first_out, second_out


def node_scores_backward(
    x: Tensor, first_att: Tensor, second_att: Tensor | None, first_grad: Tensor, second_grad: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Backpropagate through :func:`compute_node_scores`."""
    x_array = to_array(x)
    num_nodes, width = x_array.shape
    grad_x = allocate_tensor(x, num_nodes, width)
    grad_atts = allocate_tensor(x, 1 if second_att is None else 2, _count_chunks(num_nodes), *first_att.shape[1:])
    grad_att_arrays = grad_atts.numpy()
    no_att = EMPTY_FLOAT_3D[x_array.itemsize]
    parallel_for(
        node_scores_backward_kernel,
        4 * x_array.nbytes // CACHE_LINE_BYTES,
        x_array,
        to_array(first_att),
        no_att if second_att is None else to_array(second_att),
        to_array(first_grad),
        EMPTY_FLOAT_2D[x_array.itemsize] if second_grad is None else to_array(second_grad),
        False,  # accumulate
        grad_x.numpy(),
        grad_att_arrays[0],
        no_att if second_att is None else grad_att_arrays[1],
    )
    grad_atts = grad_atts.sum(1, keepdim=True)
    return grad_x, grad_atts[0], None if second_att is None else grad_atts[1]
