"""The launchers of :mod:`.attention_kernels`, which choose the tiles and allocate the outputs."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..attention import AttentionGradients, AttentionInputs, AttentionMask, AttentionState
from ..backend import Csr, choose_tile_width
from .attention_kernels import (
    attention_backward_kernel,
    attention_kernel,
    attention_merge_kernel,
    attention_row_terms_kernel,
)
from .dropout import get_dropout_arguments
from .grid import ceil_div
from .launcher import BoundKernel
from .schedule import get_schedule, select_segments
from .split_rows import reduce_split_rows

# One warp, with four channels for each thread and four entries in each iteration, was the fastest on an H200 for
# 10M nonzeros and 4 heads of 32 channels.
WARP_SIZE = 32
MAX_CHANNELS_PER_THREAD = 4
MAX_BLOCK_CHANNELS = 128
ENTRIES_PER_ITERATION = 4
SLOTS_PER_ITERATION = 16
MAX_MERGE_CHANNELS = 32
ROW_TERMS_TILE_NUMEL = 1024
MAX_REGISTERS = 255  # of one thread


class TiledKernel(NamedTuple):
    """A bound kernel, the number of rows that one program takes, and the other dimensions of its grid."""

    kernel: BoundKernel
    block_rows: int
    inner_grid: tuple[int, ...]

    def launch(self, num_rows: int, *args: object) -> None:
        self.kernel.launch((ceil_div(num_rows, self.block_rows), *self.inner_grid), *args)


class _Kernels(NamedTuple):
    """The four kernels, bound to one layout of the operands."""

    forward: TiledKernel
    merge: TiledKernel
    row_terms: TiledKernel
    backward: TiledKernel


def choose_head_tile(num_channels: int) -> tuple[int, int]:
    """Return the numbers of rows and of channels in the tile of one warp."""
    block_channels = choose_tile_width(num_channels, MAX_BLOCK_CHANNELS)
    # Triton gives a thread only channels that one aligned load covers. A larger tile would give it several rows.
    channels_per_thread = math.gcd(num_channels, MAX_CHANNELS_PER_THREAD)
    return max(1, WARP_SIZE * channels_per_thread // block_channels), block_channels


@cache
def _bind_kernels(
    num_heads: int, num_channels: int, dst_stride: int, src_stride: int, dtype: torch.dtype, has_node_ids: bool
) -> _Kernels:
    """Bind the kernels to a shape of the heads, to the row strides of the scores and to the accumulation dtype."""
    shape = {"NUM_HEADS": num_heads, "NUM_CHANNELS": num_channels}
    lowest = torch.finfo(dtype).min
    block_rows, block_channels = choose_head_tile(num_channels)
    tile = {"BLOCK_ROWS": block_rows, "BLOCK_CHANNELS": block_channels, "UNROLL": ENTRIES_PER_ITERATION}
    inner_grid = (num_heads, ceil_div(num_channels, block_channels))
    merge_channels = min(block_channels, MAX_MERGE_CHANNELS)
    block_pairs = ROW_TERMS_TILE_NUMEL // max(block_channels, 8)
    # With Triton 3.6, ptxas spills in these two cases to stay within its default number of registers.
    max_registers = MAX_REGISTERS if has_node_ids or dtype is torch.float64 else None

    forward = BoundKernel(
        attention_kernel,
        num_warps=1,
        maxnreg=max_registers,
        **shape,
        **tile,
        DST_STRIDE=dst_stride,
        SRC_STRIDE=src_stride,
        LOWEST=lowest,
    )
    merge = BoundKernel(
        attention_merge_kernel,
        num_warps=1,
        **shape,
        LOWEST=lowest,
        BLOCK_SLOTS=SLOTS_PER_ITERATION,
        BLOCK_CHANNELS=merge_channels,
    )
    row_terms = BoundKernel(
        attention_row_terms_kernel,
        num_warps=4,
        **shape,
        DST_STRIDE=dst_stride,
        BLOCK_PAIRS=block_pairs,
        BLOCK_CHANNELS=block_channels,
    )
    backward = BoundKernel(attention_backward_kernel, num_warps=1, **shape, **tile, SRC_STRIDE=src_stride)
    return _Kernels(
        forward=TiledKernel(forward, block_rows, inner_grid),
        merge=TiledKernel(merge, 1, (num_heads, ceil_div(num_channels, merge_channels))),
        row_terms=TiledKernel(row_terms, block_pairs, ()),
        backward=TiledKernel(backward, block_rows, inner_grid),
    )


def _prepare_operands(inputs: AttentionInputs) -> tuple[_Kernels, Tensor, Tensor, Tensor]:
    """Return the kernels for ``inputs``, and ``alpha_dst``, ``alpha_src`` and ``x`` in the layouts that they read."""
    alpha_dst, alpha_src = [alpha if alpha.stride(1) == 1 else alpha.contiguous() for alpha in inputs.score[:2]]
    num_heads = alpha_src.size(1)
    num_channels = inputs.x.size(1) // num_heads
    has_node_ids = inputs.mask is not None and inputs.mask.dst_ids is not None
    kernels = _bind_kernels(
        num_heads, num_channels, alpha_dst.stride(0), alpha_src.stride(0), alpha_src.dtype, has_node_ids
    )
    return kernels, alpha_dst, alpha_src, inputs.x.contiguous()


def get_mask_arguments(mask: AttentionMask | None) -> tuple[object, ...]:
    """Return the kernels' arguments from ``dst_ids_ptr`` to ``scale``."""
    if mask is None or mask.dst_ids is None or mask.src_ids is None:
        return None, None, *get_dropout_arguments(mask.dropout if mask else None)
    return mask.dst_ids.contiguous(), mask.src_ids.contiguous(), *get_dropout_arguments(mask.dropout)


def attention(
    csr: Csr, values: Tensor, inputs: AttentionInputs, bias: Tensor | None, save_state: bool
) -> tuple[Tensor, AttentionState]:
    """Aggregate ``inputs.x`` with the softmax of the scores over each row."""
    kernels, alpha_dst, alpha_src, x = _prepare_operands(inputs)
    num_dst, num_heads = alpha_dst.shape
    num_src, width = x.shape
    schedule = get_schedule(csr)
    bias = None if bias is None else bias.contiguous()

    def allocate_sums(num_rows: int) -> tuple[Tensor, Tensor]:
        return values.new_empty(num_rows, 2 * width), values.new_empty(num_rows, 3 * num_heads)

    out = x.new_empty(num_dst, width)
    state = allocate_sums(num_dst) if save_state else ()
    outputs = (out, *(state or (None, None)))
    workspace = allocate_sums(schedule.num_slots) if schedule.num_slots else (None, None)
    kernels.forward.launch(
        schedule.num_segments,
        csr.indptr,
        select_segments(schedule, width),
        csr.indices,
        values.contiguous(),
        alpha_dst,
        alpha_src,
        x,
        bias,
        *outputs,
        *workspace,
        schedule.num_segments,
        num_dst,
        num_src,
        inputs.score.negative_slope,
        *get_mask_arguments(inputs.mask),
    )
    if schedule.split_rows is not None:
        kernels.merge.launch(schedule.split_rows.size(0), schedule.split_rows, *workspace, bias, *outputs, num_dst)
    return out, state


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
    kernels, alpha_dst, alpha_src, x = _prepare_operands(inputs)
    num_dst, num_heads = alpha_dst.shape
    num_src, width = x.shape
    grad_out = grad_out.contiguous()
    sums, statistics = [tensor.contiguous() for tensor in state]

    num_pairs = num_dst * num_heads
    row_terms = values.new_empty(num_pairs, 4)
    grad_alpha_dst = values.new_empty(num_dst, num_heads)
    kernels.row_terms.launch(num_pairs, grad_out, sums, statistics, alpha_dst, row_terms, grad_alpha_dst, num_pairs)

    schedule = get_schedule(transposed_csr)
    num_channel_blocks = kernels.backward.inner_grid[1]
    # `reduce_split_rows` also writes the split rows beyond `num_src`.
    num_rows = transposed_csr.indptr.size(0) - 1 if schedule.num_slots else num_src
    grad_x = x.new_empty(num_rows, width)
    grad_alpha_src = values.new_empty(num_rows, num_heads * num_channel_blocks)
    slot_grad_x = slot_grad_alpha_src = None
    if schedule.num_slots:
        slot_grad_x = values.new_empty(schedule.num_slots, width)
        slot_grad_alpha_src = values.new_empty(schedule.num_slots, num_heads * num_channel_blocks)
    kernels.backward.launch(
        schedule.num_segments,
        transposed_csr.indptr,
        select_segments(schedule, width),
        transposed_csr.indices,
        transposed_values.contiguous(),
        row_terms,
        alpha_src,
        x,
        grad_out,
        grad_x,
        grad_alpha_src,
        slot_grad_x,
        slot_grad_alpha_src,
        schedule.num_segments,
        num_dst,
        num_src,
        inputs.score.negative_slope,
        *get_mask_arguments(inputs.mask),
    )
    if slot_grad_x is not None and slot_grad_alpha_src is not None:
        reduce_split_rows(schedule, slot_grad_x, grad_x)
        reduce_split_rows(schedule, slot_grad_alpha_src, grad_alpha_src)

    if num_rows != num_src:
        grad_x = grad_x[:num_src]
        grad_alpha_src = grad_alpha_src[:num_src]
    if num_channel_blocks > 1:
        grad_alpha_src = grad_alpha_src.view(num_src, num_heads, num_channel_blocks).sum(2)
    return AttentionGradients(grad_x, grad_alpha_dst, grad_alpha_src)
