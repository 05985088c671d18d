"""Triton kernels for SpMM and SDDMM on CSR matrices, and their launchers.

Each output element is written by one program, so there are no atomic operations and the results are deterministic.
All offsets are int64. The loops are ``while`` loops, which Triton's interpreter can also run.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..backend import Csr, Residual, choose_tile_width
from ..dropout import DropoutMask
from ..reference import indptr_to_index
from .dropout import DROP_INPUT, DROP_VALUES, apply_dropout, derive_key
from .epilogue import UNSPECIALIZED_PARAMETERS, create_epilogue, store_rows
from .grid import THREADS_PER_WARP, TILE_NUMEL, ceil_div
from .launcher import BoundKernel
from .schedule import get_schedule, load_destinations, load_entry_ranges, select_segments
from .split_rows import reduce_split_rows

MAX_SPMM_BLOCK_CHANNELS = 64
MAX_SDDMM_BLOCK_CHANNELS = 128


class SpMMTile(NamedTuple):
    """The segments and channels of one program, the unroll factor of its loop over entries, and its warps."""

    block_segments: int
    block_channels: int
    unroll: int
    num_warps: int

    def compute_grid(self, num_segments: int, num_channels: int) -> tuple[int, int]:
        """Return the number of programs for the segments of one run, and for the channels."""
        return ceil_div(num_segments, self.block_segments), ceil_div(num_channels, self.block_channels)


@cache
def choose_spmm_tile(num_channels: int) -> SpMMTile:
    """Return the fastest tile in float32 on an H200, where 7, 16, 40, 64, 128 and 256 channels were timed."""
    if num_channels <= 8:
        elements_per_thread, unroll, num_warps = 1, 8, 4
    elif num_channels <= 64:
        elements_per_thread, unroll, num_warps = 4, 8, 1
    else:
        elements_per_thread, unroll, num_warps = 8, 4, 1
    block_channels = choose_tile_width(num_channels, MAX_SPMM_BLOCK_CHANNELS)
    block_segments = elements_per_thread * THREADS_PER_WARP * num_warps // block_channels
    return SpMMTile(block_segments, block_channels, unroll, num_warps)


def bind_half_unrolled_kernel(
    kernel: triton.KernelInterface, num_channels: int, tile: SpMMTile, **constants: object
) -> BoundKernel:
    """Bind a kernel that loops over segments as SpMM does, but keeps twice as many values per entry in registers."""
    return BoundKernel(
        kernel,
        **constants,
        NUM_CHANNELS=num_channels,
        BLOCK_SEGMENTS=tile.block_segments,
        BLOCK_CHANNELS=tile.block_channels,
        UNROLL=tile.unroll // 2,
        num_warps=tile.num_warps,
    )


@triton.jit(do_not_specialize=["x_rows_per_run", "num_segments", "num_slots", *UNSPECIALIZED_PARAMETERS])
def spmm_kernel(
    indptr_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x_ptr: tl.tensor,
    x_rows_per_run: tl.int32,
    segments_ptr: tl.tensor,
    num_segments: tl.int32,
    workspace_ptr: tl.tensor,
    num_slots: tl.int32,
    out_ptr: tl.tensor,
    num_rows: tl.int32,
    residual_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    residual_weight: tl.float64,
    sum_weight: tl.float64,
    bias_ptr: tl.tensor,
    bias_rows_per_run: tl.int32,
    rng_offsets_ptr: tl.tensor,
    seeds_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    layer: tl.int32,
    threshold: tl.int32,
    scale: tl.float64,
    DROPOUT_TARGET: tl.constexpr,
    RELU: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_SEGMENTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum ``BLOCK_SEGMENTS`` segments of one run's SpMM in ``BLOCK_CHANNELS`` channels, in the order of the entries.

    A complete row gets the epilogue and goes to ``out_ptr``. A segment of a split row goes to ``workspace_ptr``.
    """
    num_blocks = tl.cdiv(num_segments, BLOCK_SEGMENTS)
    run = (tl.program_id(0) // num_blocks).to(tl.int64)
    segments = (tl.program_id(0) % num_blocks).to(tl.int64) * BLOCK_SEGMENTS + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    segment_mask = segments < num_segments
    channel_mask = channels < NUM_CHANNELS
    starts, lengths = load_entry_ranges(indptr_ptr, segments_ptr, segments, segment_mask)
    x_ptr += run * x_rows_per_run * NUM_CHANNELS
    accumulator = tl.zeros([BLOCK_SEGMENTS, BLOCK_CHANNELS], values_ptr.dtype.element_ty)
    if DROPOUT_TARGET != 0:
        key1, key2 = derive_key(tl.load(seeds_ptr + run), tl.load(steps_ptr + run), layer)
        dropout_scale = tl.full([], scale, accumulator.dtype)

    offset = 0
    max_length = tl.max(lengths)
    while offset < max_length:
        for unroll_index in tl.static_range(UNROLL):
            index_in_segment = offset + unroll_index
            entry_mask = index_in_segment < lengths
            columns = tl.load(indices_ptr + starts + index_in_segment, entry_mask, 0).to(tl.int64)
            weights = tl.load(values_ptr + starts + index_in_segment, entry_mask, 0.0)
            messages = tl.load(x_ptr + columns * NUM_CHANNELS + channels, entry_mask & channel_mask, 0.0)
            messages = messages.to(accumulator.dtype)
            if DROPOUT_TARGET == DROP_VALUES:
                counters = tl.load(rng_offsets_ptr + starts + index_in_segment, entry_mask, 0)
                weights = apply_dropout(weights, counters, key1, key2, threshold, dropout_scale)
            if DROPOUT_TARGET == DROP_INPUT:
                counters = tl.load(rng_offsets_ptr + columns, entry_mask, 0) + channels
                messages = apply_dropout(messages, counters, key1, key2, threshold, dropout_scale)
            accumulator += weights * messages
        offset += UNROLL

    rows, slots = load_destinations(segments_ptr, segments, segment_mask)
    if workspace_ptr is not None:
        workspace_offsets = (run * num_slots + slots) * NUM_CHANNELS + channels
        tl.store(workspace_ptr + workspace_offsets, accumulator, (slots >= 0) & channel_mask)
    store_rows(
        accumulator,
        run,
        rows,
        segment_mask & (slots < 0),
        channels,
        out_ptr,
        num_rows,
        residual_ptr,
        eps_ptr,
        residual_weight,
        sum_weight,
        bias_ptr,
        bias_rows_per_run,
        rng_offsets_ptr,
        seeds_ptr,
        steps_ptr,
        layer,
        threshold,
        scale,
        DROPOUT_TARGET,
        RELU,
        NUM_CHANNELS,
    )


@cache
def _bind_spmm_kernel(num_channels: int, tile: SpMMTile, dropout_target: int, relu: bool) -> BoundKernel:
    return BoundKernel(
        spmm_kernel,
        DROPOUT_TARGET=dropout_target,
        RELU=relu,
        NUM_CHANNELS=num_channels,
        BLOCK_SEGMENTS=tile.block_segments,
        BLOCK_CHANNELS=tile.block_channels,
        UNROLL=tile.unroll,
        num_warps=tile.num_warps,
    )


def _get_rows_per_run(x: Tensor) -> int:
    """Return the stride of the run dimension of a contiguous operand in rows, or 0 if it is broadcast to all runs."""
    return x.size(1) if x.dim() == 3 and x.size(0) > 1 else 0


def _broadcast_run_shapes(x: Tensor, mask: DropoutMask | None, bias: Tensor | None) -> tuple[int, ...]:
    """Return ``(num_runs,)``, or an empty tuple if no operand of an SpMM has a run dimension."""
    run_sizes = [*x.shape[:-2]]
    if bias is not None:
        run_sizes += bias.shape[:-1]
    if mask is not None:
        run_sizes += mask.dropout.seeds.shape
    if not run_sizes:
        return ()
    return (next((size for size in run_sizes if size != 1), 1),)


def spmm(
    csr: Csr,
    values: Tensor,
    x: Tensor,
    mask: DropoutMask | None,
    bias: Tensor | None,
    relu: bool,
    residual: Residual | None = None,
) -> Tensor:
    """Compute ``A @ x`` for a CSR matrix ``A``, with fused dropout, residual, bias and ReLU."""
    schedule = get_schedule(csr)
    epilogue = create_epilogue(mask, bias, relu, residual)
    run_shape = _broadcast_run_shapes(x, mask, bias)
    num_runs = run_shape[0] if run_shape else 1
    num_rows = csr.indptr.size(0) - 1
    num_channels = x.size(-1)
    tile = choose_spmm_tile(num_channels)

    out = x.new_empty((*run_shape, num_rows, num_channels))
    workspace = values.new_empty((num_runs, schedule.num_slots, num_channels)) if schedule.num_slots else None
    _bind_spmm_kernel(num_channels, tile, epilogue.dropout_target, relu).launch(
        (num_runs * ceil_div(schedule.num_segments, tile.block_segments), ceil_div(num_channels, tile.block_channels)),
        csr.indptr,
        csr.indices,
        values.contiguous(),
        x.contiguous(),
        _get_rows_per_run(x),
        select_segments(schedule, num_channels),
        schedule.num_segments,
        workspace,
        schedule.num_slots,
        out,
        num_rows,
        *epilogue.arguments,
    )
    if workspace is not None:
        reduce_split_rows(schedule, workspace, out, epilogue)
    return out


@triton.jit(do_not_specialize=["nnz", "num_runs"])
def sddmm_kernel(
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    out_ptr: tl.tensor,
    nnz: tl.tensor,
    num_runs: tl.tensor,
    left_run_stride: tl.int64,
    right_run_stride: tl.int64,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_ENTRIES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Write the dot product of ``left[:, i]`` and ``right[:, j]`` for one block of COO entries ``(i, j)``."""
    entries = tl.program_id(0).to(tl.int64) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)[:, None]
    entry_mask = entries < nnz
    channels = tl.arange(0, BLOCK_CHANNELS)[None, :]
    # Computing these full tiles inside the loop would convert their layout through shared memory in each iteration.
    left_pointers = left_ptr + tl.load(rows_ptr + entries, entry_mask, 0).to(tl.int64) * NUM_CHANNELS + channels
    right_pointers = right_ptr + tl.load(columns_ptr + entries, entry_mask, 0).to(tl.int64) * NUM_CHANNELS + channels
    accumulator = tl.zeros([BLOCK_ENTRIES, BLOCK_CHANNELS], out_ptr.dtype.element_ty)
    run = 0
    while run < num_runs:
        first_channel = 0
        while first_channel < NUM_CHANNELS:
            mask = entry_mask & (first_channel + channels < NUM_CHANNELS)
            left = tl.load(left_pointers + (run * left_run_stride + first_channel), mask, 0.0)
            right = tl.load(right_pointers + (run * right_run_stride + first_channel), mask, 0.0)
            accumulator += left.to(accumulator.dtype) * right.to(accumulator.dtype)
            first_channel += BLOCK_CHANNELS
        run += 1
    tl.store(out_ptr + entries, tl.sum(accumulator, 1)[:, None], entry_mask)


@cache
def _bind_sddmm_kernel(num_channels: int, block_entries: int, block_channels: int) -> BoundKernel:
    return BoundKernel(
        sddmm_kernel, NUM_CHANNELS=num_channels, BLOCK_ENTRIES=block_entries, BLOCK_CHANNELS=block_channels
    )


def sddmm(csr: Csr, left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.mT``, summed over the runs, at the entries of ``csr``."""
    nnz = len(csr.indices)
    num_runs, _, num_channels = left.shape
    block_channels = choose_tile_width(num_channels, MAX_SDDMM_BLOCK_CHANNELS)
    block_entries = TILE_NUMEL // block_channels
    out = left.new_empty(nnz, dtype=torch.promote_types(left.dtype, torch.float32))
    _bind_sddmm_kernel(num_channels, block_entries, block_channels).launch(
        (ceil_div(nnz, block_entries),),
        indptr_to_index(csr),
        csr.indices,
        left.contiguous(),
        right.contiguous(),
        out,
        nnz,
        num_runs,
        _get_rows_per_run(left) * num_channels,
        _get_rows_per_run(right) * num_channels,
    )
    return out
