"""The launchers of :mod:`.attention_kernels`, which allocate the outputs and merge the segments of split rows."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..attention import AttentionGradients, AttentionInputs, AttentionMask, AttentionState
from ..backend import Csr, RowSplits, choose_tile_width
from .attention_kernels import build_attention_backward_kernel, build_attention_kernel
from .attention_weights import (
    NUM_STATISTICS,
    ROW_SUM,
    SHIFT,
)
from .buffer_pool import allocate_tensor
from .operands import (
    EMPTY_FLOAT_2D,
    EMPTY_FLOAT_3D,
    EMPTY_INT32_1D,
    MAX_MASKED_TILE_BYTES,
    MAX_TILE_BYTES,
    count_cache_lines_per_row,
    to_array,
)
from .parallel import parallel_for

MIN_LANES = 8  # all narrower heads share one specialization
WORK_PER_WEIGHT = 4  # the cost of a weight, in the unit of `parallel_for`

NO_SEGMENTS = np.empty((3, 0), np.int32)


@cache
def choose_head_tiling(num_channels: int, itemsize: int, max_tile_bytes: int) -> tuple[int, bool]:
    """Return the number of lanes in a tile, and whether the last tile of a head may be partial."""
    if num_channels <= MIN_LANES:
        return MIN_LANES, True
    num_lanes = choose_tile_width(num_channels, max_tile_bytes // itemsize)
    if num_channels % num_lanes:
        num_lanes = min(num_lanes, MAX_MASKED_TILE_BYTES // itemsize)
    return num_lanes, num_channels % num_lanes != 0


def get_mask_arguments(mask: AttentionMask | None) -> tuple[Any, ...]:
    """Return the kernels' arguments from ``dst_ids`` to ``scale``."""
    if mask is None:
        return EMPTY_INT32_1D, EMPTY_INT32_1D, EMPTY_INT32_1D, EMPTY_INT32_1D, 0, 0, 1.0
    dropout = mask.dropout
    dst_ids = EMPTY_INT32_1D if mask.dst_ids is None else to_array(mask.dst_ids)
    src_ids = EMPTY_INT32_1D if mask.src_ids is None else to_array(mask.src_ids)
    seeds = to_array(dropout.seeds)
    steps = to_array(dropout.steps)
    return dst_ids, src_ids, seeds, steps, dropout.layer, dropout.threshold, dropout.scale


class _Pass(NamedTuple):
    """One pass of a kernel over a matrix: a call for its rows and, if some are split, a call for their segments.

    Attributes:
        work: The cost of each call, for ``parallel_for``.
        arrays: The kernels' arguments from ``indptr`` to ``segment_ptr``.
        segments: The start, end and row of each segment, shape ``[3, num_segments]``, or ``None``.
    """

    work: int
    arrays: tuple[np.ndarray, ...]
    segments: Tensor | None

    @staticmethod
    def from_matrix(csr: Csr, values: Tensor, x: Tensor, num_heads: int) -> "_Pass":
        arrays = (csr.indptr.numpy(), csr.indices.numpy(), to_array(values))
        work = (len(arrays[1]) + 2 * len(arrays[0])) * (count_cache_lines_per_row(x) + WORK_PER_WEIGHT * num_heads)
        if not isinstance(csr.schedule, RowSplits):
            return _Pass(work, (*arrays, EMPTY_INT32_1D), None)
        segment_ptr, segment_bounds = csr.schedule
        rows = torch.searchsorted(csr.indptr, segment_bounds[:1], right=True, out_int32=True) - 1
        return _Pass(work, (*arrays, segment_ptr.numpy()), torch.cat([segment_bounds, rows]))


def _merge_segments(
    rows: Tensor, segment_out: Tensor, segment_statistics: Tensor, out: Tensor, statistics: Tensor
) -> None:
    """Rescale the sums of each segment to the largest shift in its row, normalize them, and add them to that row."""
    segment_shift = segment_statistics[:, SHIFT]
    is_empty = segment_shift == -torch.inf
    row_shift = statistics[:, SHIFT].scatter_reduce_(0, rows[:, None].expand_as(segment_shift), segment_shift, "amax")
    rescale = (segment_shift - row_shift.index_select(0, rows)).exp().masked_fill_(is_empty, 0)
    row_sum = statistics[:, ROW_SUM].index_add_(0, rows, rescale * segment_statistics[:, ROW_SUM])
    factors = (rescale / row_sum.index_select(0, rows)).masked_fill_(is_empty, 0)
    out.index_add_(0, rows, (segment_out.unflatten(1, (factors.size(1), -1)) * factors[..., None]).flatten(1))


def attention(
    csr: Csr, values: Tensor, inputs: AttentionInputs, bias: Tensor | None, save_state: bool
) -> tuple[Tensor, AttentionState]:
    """Aggregate ``inputs.x`` with the softmax of the scores over each row."""
    (alpha_dst, alpha_src, negative_slope), x, mask = inputs
    if x.dtype is not values.dtype:  # half precision
        out, state = attention(csr, values, inputs._replace(x=x.float()), bias, save_state)
        return out.to(x.dtype), state
    num_dst, num_heads = alpha_dst.shape
    width = x.size(1)
    itemsize = x.element_size()
    kernel = build_attention_kernel(*choose_head_tiling(width // num_heads, itemsize, MAX_TILE_BYTES))
    work, arrays, segments = _Pass.from_matrix(csr, values, x, num_heads)
    operands = (to_array(alpha_dst), to_array(alpha_src), negative_slope, to_array(x))
    mask_arguments = get_mask_arguments(mask)

    def aggregate(segments: np.ndarray, bias: Tensor | None, out: Tensor, statistics: Tensor | None) -> None:
        bias_array = EMPTY_FLOAT_2D[itemsize] if bias is None else to_array(bias)[None]
        outputs = (out.numpy(), EMPTY_FLOAT_3D[itemsize] if statistics is None else statistics.numpy())
        parallel_for(kernel, work, *arrays, segments, *operands, bias_array, *outputs, *mask_arguments)

    out = allocate_tensor(x, num_dst, width)
    if segments is None and not save_state:
        aggregate(NO_SEGMENTS, bias, out, statistics=None)
        return out, ()

    statistics = allocate_tensor(x, num_dst, NUM_STATISTICS, num_heads)
    aggregate(NO_SEGMENTS, bias, out, statistics)
    if segments is not None and num_dst:
        segment_out = allocate_tensor(x, segments.size(1), width)
        segment_statistics = allocate_tensor(x, segments.size(1), NUM_STATISTICS, num_heads)
        aggregate(segments.numpy(), None, segment_out, segment_statistics)
        _merge_segments(segments[2].clamp(max=num_dst - 1).long(), segment_out, segment_statistics, out, statistics)
    return out, (statistics,) if save_state else ()


def attention_backward(
    csr: Csr,
    values: Tensor,
    transposed_csr: Csr,
    transposed_values: Tensor,
    inputs: AttentionInputs,
    state: AttentionState,
    grad_out: Tensor,
) -> AttentionGradients:
    """Backpropagate through the :func:`attention` call that returned ``state``."""
    (_, alpha_src, negative_slope), x, mask = inputs
    if x.dtype is not values.dtype:  # half precision
        float_inputs = inputs._replace(x=x.float())
        grads = attention_backward(
            csr, values, transposed_csr, transposed_values, float_inputs, state, grad_out.float()
        )
        return grads._replace(x=grads.x.to(x.dtype))
    [statistics] = state
    num_src, num_heads = alpha_src.shape
    width = x.size(1)
    itemsize = x.element_size()
    kernel = build_attention_backward_kernel(*choose_head_tiling(width // num_heads, itemsize, MAX_TILE_BYTES // 2))
    statistics_array = to_array(statistics)
    alpha_src_array = to_array(alpha_src)
    x_array = to_array(x)
    grad_out_array = to_array(grad_out)
    mask_arguments = get_mask_arguments(mask)
    no_array = EMPTY_FLOAT_2D[itemsize]

    def run_pass(
        csr: Csr, values: Tensor, delta: np.ndarray, own: np.ndarray, gathered: np.ndarray, out: Tensor | None
    ) -> tuple[Tensor, ...]:
        """Run the kernel on one matrix, and return its three terms."""
        work, arrays, segments = _Pass.from_matrix(csr, values, x, num_heads)
        operands = (statistics_array, delta, alpha_src_array, negative_slope, own, gathered)
        terms = allocate_tensor(x, 3, len(own), num_heads)
        out_array = no_array if out is None else out.numpy()
        parallel_for(kernel, work, *arrays, NO_SEGMENTS, *operands, out_array, terms.numpy(), *mask_arguments)
        if segments is not None and len(own):
            rows = segments[2].clamp(max=len(own) - 1).long()
            segment_out = allocate_tensor(x, 0 if out is None else len(rows), width)
            segment_terms = allocate_tensor(x, 3, len(rows), num_heads)
            outputs = (segment_out.numpy(), segment_terms.numpy())
            parallel_for(kernel, work, *arrays, segments.numpy(), *operands, *outputs, *mask_arguments)
            terms.index_add_(1, rows, segment_terms)
            if out is not None:
                out.index_add_(0, rows, segment_out)
        return terms.unbind()

    delta, slope_dot, correction = run_pass(csr, values, no_array, grad_out_array, x_array, out=None)
    grad_alpha_dst = torch.addcmul(slope_dot, delta, correction, value=-1)
    grad_x = allocate_tensor(x, num_src, width)
    _, slope_dot, correction = run_pass(
        transposed_csr, transposed_values, delta.numpy(), x_array, grad_out_array, grad_x
    )
    return AttentionGradients(grad_x, grad_alpha_dst, slope_dot - correction)
