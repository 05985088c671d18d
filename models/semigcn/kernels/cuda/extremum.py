"""Triton kernels for the maximum or minimum of weighted neighbor features and for its gradients, and their launchers.

A minimum is the negated maximum of the negated messages. The kernels use the schedule and the tiles of SpMM, with half
its unroll factor, because they keep twice as many values per entry in registers.
"""

from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from ..backend import Csr, Extrema, SegmentSchedule, choose_tile_width
from ..entry_chunks import indptr_to_index
from . import sparse
from .grid import TILE_NUMEL, ceil_div
from .launcher import BoundKernel
from .schedule import get_schedule, load_destinations, load_entry_ranges, load_split_row, select_segments
from .split_rows import MAX_BLOCK_CHANNELS, SLOTS_PER_ITERATION, reduce_split_rows


@triton.jit
def _merge_maxima(
    maximum: tl.tensor, tie_count: tl.tensor, other: tl.tensor, other_tie_count: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the larger of two maxima, which is NaN if either is, and how often it is attained."""
    merged_tie_count = tl.where(other > maximum, 0.0, tie_count) + tl.where(other < maximum, 0.0, other_tie_count)
    return tl.where((other > maximum) | (other != other), other, maximum), merged_tie_count


@triton.jit
def _store_extrema(
    maximum: tl.tensor,
    tie_count: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    out_ptr: tl.tensor,
    tie_counts_ptr: tl.tensor,
    SIGN: tl.constexpr,
) -> None:
    """Store the extrema of complete rows and, unless ``tie_counts_ptr`` is ``None``, their tie counts."""
    extremum = tl.where(tie_count > 0, maximum * SIGN, 0.0)
    tl.store(out_ptr + offsets, extremum, mask)
    if tie_counts_ptr is not None:
        tie_count = tl.where(extremum == 0, tie_count + 1, tie_count)
        tl.store(tie_counts_ptr + offsets, tl.where(extremum != extremum, extremum, tie_count), mask)


@triton.jit(do_not_specialize=["num_segments"])
def extremum_kernel(
    indptr_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    num_segments: tl.int32,
    workspace_ptr: tl.tensor,
    out_ptr: tl.tensor,
    tie_counts_ptr: tl.tensor,
    SIGN: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_SEGMENTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Reduce ``BLOCK_SEGMENTS`` segments in ``BLOCK_CHANNELS`` channels. ``SIGN`` is -1 for a minimum, and else 1.

    A segment of a split row writes its maximum and tie count to ``workspace_ptr``, of shape ``[num_slots, 2,
    NUM_CHANNELS]``.
    """
    segments = tl.program_id(0).to(tl.int64) * BLOCK_SEGMENTS + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    segment_mask = segments < num_segments
    channel_mask = channels < NUM_CHANNELS
    starts, lengths = load_entry_ranges(indptr_ptr, segments_ptr, segments, segment_mask)
    maximum = tl.full([BLOCK_SEGMENTS, BLOCK_CHANNELS], float("-inf"), x_ptr.dtype.element_ty)
    tie_count = tl.zeros([BLOCK_SEGMENTS, BLOCK_CHANNELS], x_ptr.dtype.element_ty)

    offset = 0
    max_length = tl.max(lengths)
    while offset < max_length:
        for unroll_index in tl.static_range(UNROLL):
            index_in_segment = offset + unroll_index
            entry_mask = index_in_segment < lengths
            columns = tl.load(indices_ptr + starts + index_in_segment, entry_mask, 0).to(tl.int64)
            weights = tl.load(values_ptr + starts + index_in_segment, entry_mask, 0.0) * SIGN
            sources = tl.load(x_ptr + columns * NUM_CHANNELS + channels, entry_mask & channel_mask, 0.0)
            messages = tl.where(entry_mask, weights * sources, float("-inf"))
            maximum, tie_count = _merge_maxima(maximum, tie_count, messages, entry_mask.to(tie_count.dtype))
        offset += UNROLL

    rows, slots = load_destinations(segments_ptr, segments, segment_mask)
    if workspace_ptr is not None:
        workspace_pointers = workspace_ptr + slots * (2 * NUM_CHANNELS) + channels
        tl.store(workspace_pointers, maximum, (slots >= 0) & channel_mask)
        tl.store(workspace_pointers + NUM_CHANNELS, tie_count, (slots >= 0) & channel_mask)
    out_mask = segment_mask & (slots < 0) & channel_mask
    _store_extrema(maximum, tie_count, rows * NUM_CHANNELS + channels, out_mask, out_ptr, tie_counts_ptr, SIGN)


@triton.jit
def merge_split_extrema_kernel(
    split_rows_ptr: tl.tensor,
    workspace_ptr: tl.tensor,
    out_ptr: tl.tensor,
    tie_counts_ptr: tl.tensor,
    SIGN: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Merge the partial maxima and tie counts of one split row in ``BLOCK_CHANNELS`` channels."""
    row, first_slot, end_slot = load_split_row(split_rows_ptr, tl.program_id(0))
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    channel_mask = channels < NUM_CHANNELS
    maxima = tl.full([BLOCK_SLOTS, BLOCK_CHANNELS], float("-inf"), out_ptr.dtype.element_ty)
    tie_counts = tl.zeros([BLOCK_SLOTS, BLOCK_CHANNELS], out_ptr.dtype.element_ty)
    while first_slot < end_slot:
        slots = first_slot + tl.arange(0, BLOCK_SLOTS)[:, None]
        mask = (slots < end_slot) & channel_mask[None, :]
        pointers = workspace_ptr + slots.to(tl.int64) * (2 * NUM_CHANNELS) + channels[None, :]
        slot_maxima = tl.load(pointers, mask, float("-inf"))
        maxima, tie_counts = _merge_maxima(maxima, tie_counts, slot_maxima, tl.load(pointers + NUM_CHANNELS, mask, 0.0))
        first_slot += BLOCK_SLOTS

    # tl.max ignores NaN, so a sum propagates it.
    is_nan = maxima != maxima
    maximum = tl.max(tl.where(is_nan, float("-inf"), maxima), 0) + tl.sum(tl.where(is_nan, maxima, 0.0), 0)
    tie_count = tl.sum(tl.where(maxima < maximum[None, :], 0.0, tie_counts), 0)
    _store_extrema(maximum, tie_count, row * NUM_CHANNELS + channels, channel_mask, out_ptr, tie_counts_ptr, SIGN)


@cache
def _bind_extremum_kernel(num_channels: int, tile: sparse.SpMMTile, sign: int) -> BoundKernel:
    return sparse.bind_half_unrolled_kernel(extremum_kernel, num_channels, tile, SIGN=sign)


@cache
def _bind_merge_kernel(num_channels: int, block_channels: int, sign: int) -> BoundKernel:
    return BoundKernel(
        merge_split_extrema_kernel,
        SIGN=sign,
        NUM_CHANNELS=num_channels,
        BLOCK_SLOTS=SLOTS_PER_ITERATION,
        BLOCK_CHANNELS=block_channels,
        num_warps=1,
    )


def _merge_split_extrema(schedule: SegmentSchedule, workspace: Tensor, extrema: Extrema, sign: int) -> None:
    """Write the extrema of the split rows, from the partial results in ``workspace``."""
    assert schedule.split_rows is not None
    num_channels = extrema.out.size(1)
    block_channels = choose_tile_width(num_channels, MAX_BLOCK_CHANNELS)
    grid = (schedule.split_rows.size(0), ceil_div(num_channels, block_channels))
    _bind_merge_kernel(num_channels, block_channels, sign).launch(grid, schedule.split_rows, workspace, *extrema)


def spmm_extremum(csr: Csr, values: Tensor, x: Tensor, is_minimum: bool, count_ties: bool) -> Extrema:
    """Compute the maximum or minimum of ``A[i, j] * x[j]`` over the entries of each row ``i``."""
    schedule = get_schedule(csr)
    num_channels = x.size(1)
    tile = sparse.choose_spmm_tile(num_channels)
    sign = -1 if is_minimum else 1
    shape = (csr.indptr.size(0) - 1, num_channels)
    extrema = Extrema(x.new_empty(shape), x.new_empty(shape) if count_ties else None)
    workspace = x.new_empty((schedule.num_slots, 2, num_channels)) if schedule.num_slots else None
    _bind_extremum_kernel(num_channels, tile, sign).launch(
        tile.compute_grid(schedule.num_segments, num_channels),
        csr.indptr,
        csr.indices,
        values.contiguous(),
        x.contiguous(),
        select_segments(schedule, num_channels),
        schedule.num_segments,
        workspace,
        *extrema,
    )
    if workspace is not None:
        _merge_split_extrema(schedule, workspace, extrema, sign)
    return extrema


@triton.jit
def _select_gradients(
    messages: tl.tensor, extrema_ptr: tl.tensor, grad_per_tie_ptr: tl.tensor, offsets: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Load the gradient of each message: zero unless it equals the extremum at ``offsets``, or that is NaN."""
    extrema = tl.load(extrema_ptr + offsets, mask, 0.0)
    return tl.where((messages < extrema) | (messages > extrema), 0.0, tl.load(grad_per_tie_ptr + offsets, mask, 0.0))


@triton.jit(do_not_specialize=["num_segments"])
def extremum_grad_x_kernel(
    indptr_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x_ptr: tl.tensor,
    extrema_ptr: tl.tensor,
    grad_per_tie_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    num_segments: tl.int32,
    workspace_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_SEGMENTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum the gradients of the messages in ``BLOCK_SEGMENTS`` segments of the transposed matrix."""
    segments = tl.program_id(0).to(tl.int64) * BLOCK_SEGMENTS + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    segment_mask = segments < num_segments
    channel_mask = channels < NUM_CHANNELS
    starts, lengths = load_entry_ranges(indptr_ptr, segments_ptr, segments, segment_mask)
    rows, slots = load_destinations(segments_ptr, segments, segment_mask)
    sources = tl.load(x_ptr + rows * NUM_CHANNELS + channels, segment_mask & channel_mask, 0.0)
    accumulator = tl.zeros([BLOCK_SEGMENTS, BLOCK_CHANNELS], x_ptr.dtype.element_ty)

    offset = 0
    max_length = tl.max(lengths)
    while offset < max_length:
        for unroll_index in tl.static_range(UNROLL):
            index_in_segment = offset + unroll_index
            entry_mask = index_in_segment < lengths
            targets = tl.load(indices_ptr + starts + index_in_segment, entry_mask, 0).to(tl.int64)
            weights = tl.load(values_ptr + starts + index_in_segment, entry_mask, 0.0)
            offsets = targets * NUM_CHANNELS + channels
            mask = entry_mask & channel_mask
            accumulator += weights * _select_gradients(weights * sources, extrema_ptr, grad_per_tie_ptr, offsets, mask)
        offset += UNROLL

    if workspace_ptr is not None:
        tl.store(workspace_ptr + slots * NUM_CHANNELS + channels, accumulator, (slots >= 0) & channel_mask)
    tl.store(grad_x_ptr + rows * NUM_CHANNELS + channels, accumulator, segment_mask & (slots < 0) & channel_mask)


@triton.jit(do_not_specialize=["nnz"])
def extremum_grad_values_kernel(
    sources_ptr: tl.tensor,
    targets_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x_ptr: tl.tensor,
    extrema_ptr: tl.tensor,
    grad_per_tie_ptr: tl.tensor,
    grad_values_ptr: tl.tensor,
    nnz: tl.int32,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_ENTRIES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Write the dot product of the source's features and the message's gradient for one block of COO entries."""
    entries = tl.program_id(0).to(tl.int64) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)[:, None]
    entry_mask = entries < nnz
    channels = tl.arange(0, BLOCK_CHANNELS)[None, :]
    weights = tl.load(values_ptr + entries, entry_mask, 0.0)
    source_offsets = tl.load(sources_ptr + entries, entry_mask, 0).to(tl.int64) * NUM_CHANNELS + channels
    target_offsets = tl.load(targets_ptr + entries, entry_mask, 0).to(tl.int64) * NUM_CHANNELS + channels
    accumulator = tl.zeros([BLOCK_ENTRIES, BLOCK_CHANNELS], x_ptr.dtype.element_ty)
    first_channel = 0
    while first_channel < NUM_CHANNELS:
        mask = entry_mask & (first_channel + channels < NUM_CHANNELS)
        sources = tl.load(x_ptr + source_offsets + first_channel, mask, 0.0)
        offsets = target_offsets + first_channel
        accumulator += sources * _select_gradients(weights * sources, extrema_ptr, grad_per_tie_ptr, offsets, mask)
        first_channel += BLOCK_CHANNELS
    tl.store(grad_values_ptr + entries, tl.sum(accumulator, 1)[:, None], entry_mask)


@cache
def _bind_grad_x_kernel(num_channels: int, tile: sparse.SpMMTile) -> BoundKernel:
    return sparse.bind_half_unrolled_kernel(extremum_grad_x_kernel, num_channels, tile)


@cache
def _bind_grad_values_kernel(num_channels: int, block_entries: int, block_channels: int) -> BoundKernel:
    return BoundKernel(
        extremum_grad_values_kernel,
        NUM_CHANNELS=num_channels,
        BLOCK_ENTRIES=block_entries,
        BLOCK_CHANNELS=block_channels,
    )


def spmm_extremum_backward(
    transposed_csr: Csr,
    transposed_values: Tensor,
    x: Tensor,
    extrema: Extrema,
    grad_out: Tensor,
    compute_grad_values: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`spmm_extremum` for ``x`` and, optionally, for ``transposed_values``."""
    assert extrema.tie_counts is not None
    schedule = get_schedule(transposed_csr)
    num_channels = x.size(1)
    tile = sparse.choose_spmm_tile(num_channels)
    grad_per_tie = (grad_out / extrema.tie_counts).contiguous()
    operands = (transposed_csr.indices, transposed_values.contiguous(), x.contiguous(), extrema.out, grad_per_tie)

    grad_x = x.new_empty(x.shape)
    workspace = x.new_empty((schedule.num_slots, num_channels)) if schedule.num_slots else None
    _bind_grad_x_kernel(num_channels, tile).launch(
        tile.compute_grid(schedule.num_segments, num_channels),
        transposed_csr.indptr,
        *operands,
        select_segments(schedule, num_channels),
        schedule.num_segments,
        workspace,
        grad_x,
    )
    if workspace is not None:
        reduce_split_rows(schedule, workspace, grad_x)
    if not compute_grad_values:
        return grad_x, None

    nnz = transposed_values.size(0)
    block_channels = choose_tile_width(num_channels, sparse.MAX_SDDMM_BLOCK_CHANNELS)
    block_entries = TILE_NUMEL // 2 // block_channels  # three tiles are loaded, where SDDMM loads two
    grad_values = x.new_empty(nnz)
    _bind_grad_values_kernel(num_channels, block_entries, block_channels).launch(
        (ceil_div(nnz, block_entries),), indptr_to_index(transposed_csr), *operands, grad_values, nnz
    )
    return grad_x, grad_values
