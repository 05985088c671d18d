"""Numba kernels for the score function of GATv2, whose logits are the input of its LeakyReLU.

Edge features are projected in blocks of ``BLOCK_SIZE`` entries, into a task's scratch arrays. An unused array is empty.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from .attention_entry_kernels import get_entry, get_task_range
from .attention_head_kernels import NARROW_LANES, prefetch_row, should_prefetch, store_head_tile
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .row_tile import RowTiling, load_tile, multiply_add, store_tile, zero_tile
from .simd import DEFAULT_LANES, emit_broadcast, load, prefetch, reduce_sum, store, where, zeros
from .spmm_kernel import PREFETCH_DISTANCE, find_first_row

BLOCK_SIZE = 64
TILE_ROWS = 4  # of `multiply_block`, whose tile has DEFAULT_LANES columns


@intrinsic
def select_by_sign(typing_context: Any, tile: types.UniTuple, if_positive: types.Float, otherwise: types.Float) -> Any:
    """Return a row tile with ``if_positive`` in the lanes where ``tile`` is positive, and ``otherwise`` elsewhere."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        tile_value, *scalars = args
        choices = [emit_broadcast(builder, scalar, tile.dtype.num_lanes) for scalar in scalars]
        zero = ir.Constant(tile_value.type.element, None)
        conditions = [builder.fcmp_ordered(">", vector, zero) for vector in cgutils.unpack_tuple(builder, tile_value)]
        return cgutils.pack_array(builder, [builder.select(condition, *choices) for condition in conditions])

    return tile(tile, tile.dtype.dtype, tile.dtype.dtype), emit_code


@register_jitable(forceinline=True)
def _apply_leaky_relu(logits: Any, negative_slope: float) -> Any:
    return where(logits > 0, logits, logits * negative_slope)


@jit_kernel()
def multiply_block(
    left: np.ndarray, transpose_left: bool, num_rows: int, inner_size: int, right: np.ndarray, out: np.ndarray
) -> None:
    """Write ``left @ right`` to ``out``, or add ``left.T @ right`` to it, for the leading block of ``left``.

    The shape of ``out`` must be a multiple of the tile. Its rows beyond ``num_rows`` get arbitrary values.
    """
    row_stride = 1 if transpose_left else left.shape[1]
    inner_stride = left.shape[1] if transpose_left else 1
    elements = left.ravel()
    width = out.shape[1]
    for row in range(0, num_rows, TILE_ROWS):
        offset0 = row * row_stride
        offset1 = min(row + 1, num_rows - 1) * row_stride
        offset2 = min(row + 2, num_rows - 1) * row_stride
        offset3 = min(row + 3, num_rows - 1) * row_stride
        for column in range(0, width, DEFAULT_LANES):
            out_offset = row * width + column
            total0 = total1 = total2 = total3 = zeros(out, DEFAULT_LANES)
            if transpose_left:
                total0 = load(out, out_offset, DEFAULT_LANES, DEFAULT_LANES)
                total1 = load(out, out_offset + width, DEFAULT_LANES, DEFAULT_LANES)
                total2 = load(out, out_offset + 2 * width, DEFAULT_LANES, DEFAULT_LANES)
                total3 = load(out, out_offset + 3 * width, DEFAULT_LANES, DEFAULT_LANES)
            for inner in range(inner_size):
                tile = load(right, inner * right.shape[1] + column, DEFAULT_LANES, DEFAULT_LANES)
                total0 = total0 + elements[uint64(offset0 + inner * inner_stride)] * tile
                total1 = total1 + elements[uint64(offset1 + inner * inner_stride)] * tile
                total2 = total2 + elements[uint64(offset2 + inner * inner_stride)] * tile
                total3 = total3 + elements[uint64(offset3 + inner * inner_stride)] * tile
            store(out, out_offset, DEFAULT_LANES, total0)
            store(out, out_offset + width, DEFAULT_LANES, total1)
            store(out, out_offset + 2 * width, DEFAULT_LANES, total2)
            store(out, out_offset + 3 * width, DEFAULT_LANES, total3)


@jit_kernel()
def gather_block(edge_ids: np.ndarray, start: int, end: int, edge_attr: np.ndarray, block_attr: np.ndarray) -> None:
    """Copy the features of the edges ``edge_ids[start:end]`` to ``block_attr``, whose rows have room for a vector."""
    edge_dim = edge_attr.shape[1]
    for offset in range(start, end):
        prefetch_row(edge_attr, edge_ids, offset)
        for channel in range(0, edge_dim, NARROW_LANES):
            num_active = min(NARROW_LANES, edge_dim - channel)
            vector = load(edge_attr, edge_ids[uint64(offset)] * edge_dim + channel, num_active, NARROW_LANES)
            store(block_attr, (offset - start) * block_attr.shape[1] + channel, NARROW_LANES, vector)


@cache
def build_dynamic_scores_kernel(tiling: RowTiling, has_edges: bool) -> Callable[..., None]:
    """Build the kernel that writes the scores. ``projection`` is the transposed edge weight, padded to full tiles."""
    num_lanes, num_vectors, has_single_tile, _ = tiling
    tile_size = num_lanes * num_vectors

    @jit_kernel(*tiling, has_edges)
    def dynamic_scores_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        x_dst: np.ndarray,
        x: np.ndarray,
        att: np.ndarray,
        negative_slope: float,
        edge_ids: np.ndarray,
        edge_attr: np.ndarray,
        projection: np.ndarray,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_heads = out.shape[1]
        width = x.shape[1]
        num_channels = width // num_heads
        last_channel = tile_size - num_lanes if has_single_tile else (num_channels - 1) // num_lanes * num_lanes
        num_active = num_channels - last_channel
        use_prefetch = should_prefetch(x)
        if has_edges:
            edge_dim, padded_width = projection.shape
            block_attr = np.empty((BLOCK_SIZE, edge_dim + NARROW_LANES), x.dtype)
            edge_terms = np.empty((BLOCK_SIZE, padded_width), x.dtype)

        task_entries = get_task_range(len(rows), task_index, num_tasks)
        for block_start in range(task_entries.start, task_entries.stop, BLOCK_SIZE):
            block_end = min(block_start + BLOCK_SIZE, task_entries.stop)
            if has_edges:
                gather_block(edge_ids, block_start, block_end, edge_attr, block_attr)
                multiply_block(block_attr, np.bool_(False), block_end - block_start, edge_dim, projection, edge_terms)
            for entry in range(block_start, block_end):
                if use_prefetch:
                    prefetch_row(x, columns, entry)
                dst_offset = rows[uint64(entry)] * width
                src_offset = columns[uint64(entry)] * width
                term_offset = (entry - block_start) * padded_width if has_edges else 0
                for head in range(num_heads):
                    feature = head * num_channels + last_channel
                    logits = load(x_dst, dst_offset + feature, num_active, num_lanes)
                    logits = logits + load(x, src_offset + feature, num_active, num_lanes)
                    if has_edges:
                        logits = logits + load(edge_terms, term_offset + feature, num_active, num_lanes)
                    total = _apply_leaky_relu(logits, negative_slope) * load(att, feature, num_active, num_lanes)
                    for channel in range(0, last_channel, num_lanes):
                        feature = head * num_channels + channel
                        logits = load(x_dst, dst_offset + feature, num_lanes, num_lanes)
                        logits = logits + load(x, src_offset + feature, num_lanes, num_lanes)
                        if has_edges:
                            logits = logits + load(edge_terms, term_offset + feature, num_lanes, num_lanes)
                        activations = _apply_leaky_relu(logits, negative_slope)
                        total = total + activations * load(att, feature, num_lanes, num_lanes)
                    out[uint64(entry), uint64(head)] = reduce_sum(total)

    return dynamic_scores_kernel


@cache
def build_dynamic_backward_kernel(tiling: RowTiling, has_edges: bool) -> Callable[..., None]:
    """Build the kernel that sums the gradients of the logits, without the factor ``att``, over each group of entries.

    ``own`` holds the features of the groups' nodes, and ``gathered`` those of their neighbors. The groups are divided
    into ``num_chunks`` chunks, each of which adds to its own transposed gradient of the edge weight in
    ``grad_projections``, so that the sum does not depend on the number of tasks. ``att_weight`` is ``att`` times the
    edge weight, padded to full tiles, and gives ``grad_edge_attr``.
    """
    num_lanes, num_vectors, has_single_tile, _ = tiling
    tile_size = num_lanes * num_vectors

    @jit_kernel(*tiling, has_edges)
    def dynamic_backward_kernel(
        indptr: np.ndarray,
        indices: np.ndarray,
        entry_index: np.ndarray,
        own: np.ndarray,
        gathered: np.ndarray,
        grad_scores: np.ndarray,
        negative_slope: float,
        num_chunks: int,
        edge_ids: np.ndarray,
        edge_attr: np.ndarray,
        projection: np.ndarray,
        att_weight: np.ndarray,
        grad_projections: np.ndarray,
        grad_edge_attr: np.ndarray,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_heads = grad_scores.shape[1]
        width = own.shape[1]
        num_channels = width // num_heads
        tile_width = num_channels if has_single_tile else tile_size
        slope = own.dtype.type(negative_slope)
        use_prefetch = should_prefetch(gathered)
        if has_edges:
            edge_dim, padded_width = projection.shape
            block_attr = np.empty((BLOCK_SIZE, edge_dim + NARROW_LANES), own.dtype)
            edge_terms = np.empty((BLOCK_SIZE, padded_width), own.dtype)
            carry = np.empty(width, own.dtype)  # the sum of the part of a row that is in earlier blocks
            grad_logits = np.zeros((BLOCK_SIZE, padded_width + num_lanes), own.dtype)
            block_grad_attr = np.empty((BLOCK_SIZE, att_weight.shape[1]), own.dtype)

        for chunk in get_task_range(num_chunks, task_index, num_tasks):
            row = find_first_row(indptr, chunk, num_chunks)
            end_row = find_first_row(indptr, chunk + 1, num_chunks)
            start = np.int64(indptr[row])
            while row < end_row:
                block_start = start
                block_end = np.int64(indptr[end_row])
                if has_edges:
                    block_end = min(block_end, block_start + BLOCK_SIZE)
                    block_nnz = block_end - block_start
                    gather_block(edge_ids, block_start, block_end, edge_attr, block_attr)
                    multiply_block(block_attr, np.bool_(False), block_nnz, edge_dim, projection, edge_terms)

                while row < end_row:
                    end = min(np.int64(indptr[uint64(row + 1)]), block_end)
                    for head in range(num_heads):
                        for tile_start in range(0, tile_size if has_single_tile else num_channels, tile_size):
                            channel = 0 if has_single_tile else min(tile_start, num_channels - tile_size)
                            feature = head * num_channels + channel
                            total = zero_tile(out, num_lanes, num_vectors)
                            own_tile = load_tile(own, row * width + feature, tile_width, total)
                            if has_edges:
                                if start > indptr[uint64(row)]:
                                    total = load_tile(carry, feature, tile_width, total)
                            for offset in range(start, end):
                                if use_prefetch:
                                    later_offset = min(offset + PREFETCH_DISTANCE, len(indices) - 1)
                                    later_start = indices[uint64(later_offset)] * width + feature
                                    prefetch(gathered, later_start, tile_size)
                                    prefetch(gathered, later_start + tile_width - 1, 1)
                                    prefetch(grad_scores, get_entry(entry_index, later_offset) * num_heads + head, 1)
                                logits = load_tile(
                                    gathered, indices[uint64(offset)] * width + feature, tile_width, total
                                )
                                logits = multiply_add(1, own_tile, logits)
                                if has_edges:
                                    term_offset = (offset - block_start) * padded_width + feature
                                    logits = multiply_add(
                                        1, load_tile(edge_terms, term_offset, tile_width, total), logits
                                    )
                                grad_score = grad_scores[uint64(get_entry(entry_index, offset)), uint64(head)]
                                grad = select_by_sign(logits, grad_score, grad_score * slope)
                                total = multiply_add(1, grad, total)
                                if has_edges:
                                    grad_offset = (offset - block_start) * grad_logits.shape[1] + feature
                                    store_tile(
                                        grad_logits, grad_offset, tile_size if num_vectors == 1 else tile_width, grad
                                    )
                            store_head_tile(out, row * width + feature, tile_width, total, tile_size, end_row * width)
                    start = end
                    if has_edges:
                        if end < indptr[uint64(row + 1)]:
                            for feature in range(width):
                                carry[feature] = out[row, feature]
                            break
                    row += 1

                if has_edges:
                    if len(grad_projections):
                        grad_projection = grad_projections[chunk]
                        multiply_block(block_attr, np.bool_(True), edge_dim, block_nnz, grad_logits, grad_projection)
                    if len(grad_edge_attr):
                        multiply_block(grad_logits, np.bool_(False), block_nnz, width, att_weight, block_grad_attr)
                        for index in range(block_nnz):
                            edge_id = uint64(edge_ids[uint64(block_start + index)])
                            for channel in range(edge_dim):
                                grad_edge_attr[edge_id, uint64(channel)] = block_grad_attr[index, uint64(channel)]

    return dynamic_backward_kernel
