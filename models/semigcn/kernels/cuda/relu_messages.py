"""A Triton kernel for the sum of the messages ``relu(x[j] + edge_attr[e])`` and for its gradients, and its launchers.

No message is stored: the backward pass recomputes its sign. The kernel uses the schedule and the tiles of SpMM.
"""

from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from ..backend import Csr, Residual
from . import sparse
from .epilogue import add_residual, create_epilogue, get_residual_arguments
from .launcher import BoundKernel
from .schedule import get_schedule, load_destinations, load_entry_ranges, select_segments
from .split_rows import reduce_split_rows


@triton.jit(do_not_specialize=["num_segments"])
def relu_messages_kernel(
    indptr_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    edge_ids_ptr: tl.tensor,
    x_ptr: tl.tensor,
    edge_attr_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    grad_edge_attr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    num_segments: tl.int32,
    workspace_ptr: tl.tensor,
    out_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    residual_weight: tl.float64,
    sum_weight: tl.float64,
    NUM_CHANNELS: tl.constexpr,
    BLOCK_SEGMENTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum the messages of ``BLOCK_SEGMENTS`` segments in ``BLOCK_CHANNELS`` channels.

    With ``grad_out_ptr``, the matrix is the transpose and the kernel sums the gradients of the messages instead. It
    also stores each of them, unless ``grad_edge_attr_ptr`` is ``None``.
    """
    segments = tl.program_id(0).to(tl.int64) * BLOCK_SEGMENTS + tl.arange(0, BLOCK_SEGMENTS)[:, None]
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    segment_mask = segments < num_segments
    channel_mask = channels < NUM_CHANNELS
    starts, lengths = load_entry_ranges(indptr_ptr, segments_ptr, segments, segment_mask)
    rows, slots = load_destinations(segments_ptr, segments, segment_mask)
    row_offsets = rows * NUM_CHANNELS + channels
    if grad_out_ptr is not None:
        row_sources = tl.load(x_ptr + row_offsets, segment_mask & channel_mask, 0.0)
    accumulator = tl.zeros([BLOCK_SEGMENTS, BLOCK_CHANNELS], x_ptr.dtype.element_ty)

    offset = 0
    max_length = tl.max(lengths)
    while offset < max_length:
        for unroll_index in tl.static_range(UNROLL):
            index_in_segment = offset + unroll_index
            entry_mask = index_in_segment < lengths
            mask = entry_mask & channel_mask
            columns = tl.load(indices_ptr + starts + index_in_segment, entry_mask, 0).to(tl.int64)
            edge_ids = tl.load(edge_ids_ptr + starts + index_in_segment, entry_mask, 0).to(tl.int64)
            column_offsets = columns * NUM_CHANNELS + channels
            edge_offsets = edge_ids * NUM_CHANNELS + channels
            edge_features = tl.load(edge_attr_ptr + edge_offsets, mask, 0.0)
            if grad_out_ptr is None:
                messages = tl.load(x_ptr + column_offsets, mask, 0.0) + edge_features
                accumulator += tl.where(messages < 0, 0.0, messages)
            else:
                grad_targets = tl.load(grad_out_ptr + column_offsets, mask, 0.0)
                grad_messages = tl.where(row_sources + edge_features <= 0, 0.0, grad_targets)
                accumulator += grad_messages
                if grad_edge_attr_ptr is not None:
                    tl.store(grad_edge_attr_ptr + edge_offsets, grad_messages, mask)
        offset += UNROLL

    if workspace_ptr is not None:
        tl.store(workspace_ptr + slots * NUM_CHANNELS + channels, accumulator, (slots >= 0) & channel_mask)
    out_mask = segment_mask & (slots < 0) & channel_mask
    accumulator = add_residual(accumulator, row_offsets, out_mask, residual_ptr, eps_ptr, residual_weight, sum_weight)
    tl.store(out_ptr + row_offsets, accumulator, out_mask)


@cache
def _bind_relu_messages_kernel(num_channels: int, tile: sparse.SpMMTile) -> BoundKernel:
    return sparse.bind_half_unrolled_kernel(relu_messages_kernel, num_channels, tile)


def _launch_relu_messages(
    csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    residual: Residual | None,
    grad_out: Tensor | None = None,
    grad_edge_attr: Tensor | None = None,
) -> Tensor:
    """Run :func:`relu_messages_kernel`, add up the split rows, and return one sum for each row of ``csr``."""
    schedule = get_schedule(csr)
    num_channels = x.size(1)
    tile = sparse.choose_spmm_tile(num_channels)
    out = x.new_empty((csr.indptr.size(0) - 1, num_channels))
    workspace = x.new_empty((schedule.num_slots, num_channels)) if schedule.num_slots else None
    _bind_relu_messages_kernel(num_channels, tile).launch(
        tile.compute_grid(schedule.num_segments, num_channels),
        csr.indptr,
        csr.indices,
        edge_ids,
        x.contiguous(),
        edge_attr.contiguous(),
        grad_out,
        grad_edge_attr,
        select_segments(schedule, num_channels),
        schedule.num_segments,
        workspace,
        out,
        *get_residual_arguments(residual),
    )
    if workspace is not None:
        reduce_split_rows(schedule, workspace, out, create_epilogue(None, None, False, residual))
    return out


def sum_relu_messages(csr: Csr, edge_ids: Tensor, x: Tensor, edge_attr: Tensor, residual: Residual | None) -> Tensor:
    """Sum ``relu(x[j] + edge_attr[e])`` over the entries of each row, and add the residual."""
    return _launch_relu_messages(csr, edge_ids, x, edge_attr, residual)


def sum_relu_messages_backward(
    transposed_csr: Csr,
    edge_ids: Tensor,
    x: Tensor,
    edge_attr: Tensor,
    grad_out: Tensor,
    residual: Residual | None,
    compute_grad_edge_attr: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradients of :func:`sum_relu_messages` for ``x``, plus the residual, and for ``edge_attr``."""
    grad_edge_attr = x.new_empty(edge_attr.shape) if compute_grad_edge_attr else None
    grad_out = grad_out.contiguous()
    grad_x = _launch_relu_messages(transposed_csr, edge_ids, x, edge_attr, residual, grad_out, grad_edge_attr)
    return grad_x, grad_edge_attr
