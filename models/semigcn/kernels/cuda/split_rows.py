"""A Triton kernel that adds the partial sums of split rows in a fixed order, and its launcher."""

from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from ..backend import SegmentSchedule, choose_tile_width
from .epilogue import NO_EPILOGUE, UNSPECIALIZED_PARAMETERS, Epilogue, store_rows
from .grid import ceil_div
from .launcher import BoundKernel
from .schedule import load_split_row

SLOTS_PER_ITERATION = 16
MAX_BLOCK_CHANNELS = 32


@triton.jit(do_not_specialize=["num_split_rows", "num_slots", *UNSPECIALIZED_PARAMETERS])
def reduce_split_rows_kernel(
    split_rows_ptr: tl.tensor,
    num_split_rows: tl.int32,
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
    BLOCK_SLOTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Add the partial sums of one split row of one run in ``BLOCK_CHANNELS`` channels, and apply the epilogue."""
    run = (tl.program_id(0) // num_split_rows).to(tl.int64)
    row, first_slot, end_slot = load_split_row(split_rows_ptr, tl.program_id(0) % num_split_rows)
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)

    accumulator = tl.zeros([BLOCK_SLOTS, BLOCK_CHANNELS], workspace_ptr.dtype.element_ty)
    while first_slot < end_slot:
        slots = first_slot + tl.arange(0, BLOCK_SLOTS)[:, None]
        offsets = (run * num_slots + slots) * NUM_CHANNELS + channels[None, :]
        accumulator += tl.load(workspace_ptr + offsets, (slots < end_slot) & (channels[None, :] < NUM_CHANNELS), 0.0)
        first_slot += BLOCK_SLOTS

    store_rows(
        tl.sum(accumulator, 0),
        run,
        row,
        True,  # row_mask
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
def _bind_reduction_kernel(num_channels: int, block_channels: int, dropout_target: int, relu: bool) -> BoundKernel:
    return BoundKernel(
        reduce_split_rows_kernel,
        DROPOUT_TARGET=dropout_target,
        RELU=relu,
        NUM_CHANNELS=num_channels,
        BLOCK_SLOTS=SLOTS_PER_ITERATION,
        BLOCK_CHANNELS=block_channels,
        num_warps=1,
    )


def reduce_split_rows(
    schedule: SegmentSchedule, workspace: Tensor, out: Tensor, epilogue: Epilogue = NO_EPILOGUE
) -> None:
    """Write the sum of each split row's slots to ``out``. The other rows of ``out`` do not change.

    Args:
        schedule: A schedule that has split rows.
        workspace: The partial sums, contiguous, shape ``[num_runs, num_slots, num_channels]``.
        out: Contiguous, shape ``[num_runs, num_rows, num_channels]``. The run dimension is optional in both tensors.
        epilogue: Applied to each sum.
    """
    assert schedule.split_rows is not None
    num_split_rows = schedule.split_rows.size(0)
    *run_shape, num_rows, num_channels = out.shape
    num_runs = run_shape[0] if run_shape else 1
    block_channels = choose_tile_width(num_channels, MAX_BLOCK_CHANNELS)
    _bind_reduction_kernel(num_channels, block_channels, epilogue.dropout_target, epilogue.relu).launch(
        (num_runs * num_split_rows, ceil_div(num_channels, block_channels)),
        schedule.split_rows,
        num_split_rows,
        workspace,
        schedule.num_slots,
        out,
        num_rows,
        *epilogue.arguments,
    )
