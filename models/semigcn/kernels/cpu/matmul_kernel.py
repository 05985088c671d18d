"""The Numba kernel for tall-and-skinny matrix products.

It accumulates a *block* of the output in registers: a tuple of :mod:`.row_tile` tiles, one for each of a few rows.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from ..backend import choose_tile_width
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .operands import HAS_AVX512
from .row_tile import (
    REGISTER_BYTES,
    emit_multiply_add,
    emit_relu,
    emit_tile_load,
    emit_tile_store,
    load_tile,
    zero_tile,
)
from .simd import DEFAULT_LANES, emit_element_pointer, hide_from_optimizer, prefetch

# The rows of a block for each number of vectors in its tiles, in order of preference. The accumulators take up to 24
# of AVX-512's 32 registers, or 12 of AVX2's 16.
BLOCK_ROWS_BY_VECTOR_COUNT = {4: 6, 3: 6, 2: 6} if HAS_AVX512 else {2: 6, 3: 4, 5: 2}
NARROW_BLOCK_ROWS = 6  # for tiles of one vector

# All blocks process this many terms of a long reduction before the next ones, so that the operands stay in the cache.
K_CHUNK_SIZE = 64


class BlockShape(NamedTuple):
    """The size of the block that the kernel accumulates: ``num_rows`` tiles of ``num_vectors`` vectors each."""

    num_lanes: int
    num_vectors: int
    num_rows: int


@cache
def choose_block_shape(num_columns: int, itemsize: int) -> BlockShape:
    """Return the shape whose blocks cover ``num_columns`` with the fewest lanes to spare."""
    num_lanes = REGISTER_BYTES // itemsize
    if num_columns <= num_lanes:
        return BlockShape(choose_tile_width(num_columns, num_lanes), 1, NARROW_BLOCK_ROWS)
    total_vectors_by_count = {}
    for num_vectors in BLOCK_ROWS_BY_VECTOR_COUNT:
        num_tiles = -(-num_columns // (num_vectors * num_lanes))
        if num_tiles * (num_vectors - 1) * num_lanes <= num_columns:  # only a tile's last vector can overlap
            total_vectors_by_count[num_vectors] = num_tiles * num_vectors
    num_vectors = min(total_vectors_by_count, key=total_vectors_by_count.__getitem__)
    return BlockShape(num_lanes, num_vectors, BLOCK_ROWS_BY_VECTOR_COUNT[num_vectors])


def _emit_row_pointers(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, location: Sequence[ir.Value]
) -> list[ir.Value]:
    """Emit an address for each row of a block. ``location`` is the array, an offset, the rows and their stride."""
    array, offset, rows, stride = location
    row_offsets = [builder.mul(row, stride) for row in cgutils.unpack_tuple(builder, rows)]
    row_starts = [emit_element_pointer(context, builder, array_type, array, row_offset) for row_offset in row_offsets]
    return [builder.gep(row_start, [offset]) for row_start in row_starts]


@intrinsic(prefer_literal=True)
def _list_rows(typing_context: Any, first: types.Integer, last: types.Integer, count: types.IntegerLiteral) -> Any:
    """Return a tuple of ``count`` consecutive rows. A block that extends beyond the matrix repeats its ``last`` row."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        first_row, last_row, _ = args
        rows = [builder.add(first_row, first_row.type(index)) for index in range(count.literal_value)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
        return cgutils.pack_array(builder, rows)

    return types.UniTuple(types.intp, count.literal_value)(types.intp, types.intp, count), emit_code


@intrinsic
def _take_rows(typing_context: Any, index: types.Array, rows: types.UniTuple) -> Any:
    """Return the tuple of ``index[row]`` for each of ``rows``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        index_value, rows_value = args
        row_values = cgutils.unpack_tuple(builder, rows_value)
        pointers = [emit_element_pointer(context, builder, index, index_value, row) for row in row_values]
        return cgutils.pack_array(builder, [builder.sext(builder.load(item), cgutils.intp_t) for item in pointers])

    return rows(index, rows), emit_code


@intrinsic
def _repeat_tile(typing_context: Any, tile: types.UniTuple, rows: types.UniTuple) -> Any:
    """Return a block that has ``tile`` for each of ``rows``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return cgutils.pack_array(builder, [args[0]] * rows.count)

    return types.UniTuple(tile, rows.count)(tile, rows), emit_code


@intrinsic
def _load_block(
    typing_context: Any, array: types.Array, offset: Any, rows: Any, stride: Any, width: Any, like: types.UniTuple
) -> Any:
    """Load ``width`` elements from ``offset + row * stride`` for each of ``rows``, as tiles of the type of ``like``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        *location, width_value, _ = args
        starts = _emit_row_pointers(context, builder, array, location)
        tiles = [emit_tile_load(context, builder, start, width_value, like) for start in starts]
        return cgutils.pack_array(builder, tiles)

    return types.UniTuple(like, rows.count)(array, types.intp, rows, types.intp, types.intp, like), emit_code


@intrinsic
def _store_block(
    typing_context: Any, array: types.Array, offset: Any, rows: Any, stride: Any, width: Any, block: types.UniTuple
) -> Any:
    """Store the tile of each of ``rows`` as ``width`` elements at ``offset + row * stride``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        *location, width_value, block_value = args
        starts = _emit_row_pointers(context, builder, array, location)
        for start, tile in zip(starts, cgutils.unpack_tuple(builder, block_value), strict=True):
            emit_tile_store(builder, start, width_value, tile, block.dtype)

    return types.void(array, types.intp, rows, types.intp, types.intp, block), emit_code


@intrinsic
def _add_outer_product(
    typing_context: Any, left: types.Array, offset: Any, rows: Any, stride: Any, tile: Any, block: types.UniTuple
) -> Any:
    """Add ``tile`` times the element of ``left`` at ``offset + row * stride`` to the block's tile of each row."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        *location, tile_value, block_value = args
        pointers = _emit_row_pointers(context, builder, left, location)
        pairs = zip(pointers, cgutils.unpack_tuple(builder, block_value), strict=True)
        sums = [emit_multiply_add(builder, builder.load(pointer), tile_value, addend) for pointer, addend in pairs]
        return cgutils.pack_array(builder, sums)

    return block(left, types.intp, rows, types.intp, tile, block), emit_code


@intrinsic
def _relu_block(typing_context: Any, block: types.UniTuple) -> Any:
    """Replace the negative lanes with zero."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        tiles = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [emit_relu(builder, tile) for tile in tiles])

    return block(block), emit_code


@register_jitable(forceinline=True)
def _prefetch_slice(array: np.ndarray, start: int, length: int, slice_index: int, num_slices: int) -> None:
    """Prefetch one of ``num_slices`` equal slices of the ``length`` elements at the flat offset ``start``."""
    slice_length = length // num_slices + 1
    slice_start = start + slice_index * slice_length
    slice_end = start + (slice_index + 1) * slice_length
    for offset in range(slice_start, slice_end, DEFAULT_LANES):
        prefetch(array, offset, DEFAULT_LANES)


@cache
def build_matmul_kernel(shape: BlockShape, gathers_right: bool) -> Callable[..., None]:
    """Build a matrix product kernel that accumulates blocks of ``shape`` in registers.

    The kernel takes ``left`` as ``[num_runs, M, K]`` or, if ``is_left_transposed``, ``[num_runs, K, M]``, and ``right``
    as ``[num_runs, K, N]``. ``out`` is ``[num_runs, num_k_splits, M, N]``: each split reduces its own range of ``K``,
    and the caller adds the splits.

    For one run, int32 index arrays can select the rows of an operand; an unused one is empty. Row ``i`` of the product
    then reads row ``left_index[i]`` of ``left``, or is added to row ``out_index[i]`` of ``out``, which must be
    distinct. With ``gathers_right``, term ``k`` reads row ``right_index[k]`` of ``right``.
    """
    num_lanes, num_vectors, block_rows = shape
    max_width = num_lanes * num_vectors
    min_width = max_width - num_lanes

    @jit_kernel(*shape, gathers_right)
    def matmul_kernel(
        left: np.ndarray,
        is_left_transposed: bool,
        right: np.ndarray,
        bias: np.ndarray,
        relu: bool,
        out: np.ndarray,
        left_index: np.ndarray,
        right_index: np.ndarray,
        out_index: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        """Write the task's blocks of ``left @ right + bias``, with optional ReLU, to ``out[run, k_split]``."""
        if task_index < 0:
            return run_parallel_region(-task_index)
        num_runs, num_k_splits, num_rows, num_columns = out.shape
        if len(out_index):
            num_rows = len(out_index)
        k_size = len(right_index) if gathers_right else right.shape[1]
        num_blocks = (num_rows + block_rows - 1) // block_rows
        num_tiles = (num_columns + max_width - 1) // max_width
        left_row_stride = 1 if is_left_transposed else k_size
        left_k_stride = num_rows if is_left_transposed else 1
        k_chunk_size = K_CHUNK_SIZE if is_left_transposed else k_size + 1
        zero = zero_tile(out, num_lanes, num_vectors)

        # A work item is one block of rows in one matrix of `out`. Each iteration takes the task's blocks of one matrix.
        item = num_runs * num_k_splits * num_blocks * task_index // num_tasks
        end_item = num_runs * num_k_splits * num_blocks * (task_index + 1) // num_tasks
        while item < end_item:
            matrix_index = item // num_blocks
            first_block = item % num_blocks
            run = matrix_index // num_k_splits
            split = matrix_index % num_k_splits
            end_block = min(num_blocks, first_block + end_item - item)
            item += end_block - first_block
            # The offset is zero for an operand with a single run, which is broadcast.
            left_offset = run * num_rows * k_size * (len(left) > 1)
            right_offset = run * k_size * num_columns * (len(right) > 1)
            bias_offset = run * num_columns * (len(bias) > 1)
            out_offset = matrix_index * num_rows * num_columns
            split_start = k_size * split // num_k_splits
            split_end = k_size * (split + 1) // num_k_splits

            # An empty reduction still takes one iteration, to initialize `out`.
            for chunk_start in range(split_start, max(split_end, split_start + 1), k_chunk_size):
                chunk_end = min(chunk_start + k_chunk_size, split_end)
                for block in range(first_block, end_block):
                    if is_left_transposed:  # each block prefetches a slice of the next chunk
                        next_left = left_offset + chunk_end * num_rows
                        _prefetch_slice(left, next_left, K_CHUNK_SIZE * num_rows, block, num_blocks)
                        if gathers_right:
                            for k in range(chunk_end + block, min(chunk_end + K_CHUNK_SIZE, k_size), num_blocks):
                                _prefetch_slice(right, right_index[uint64(k)] * num_columns, num_columns, 0, 1)
                        else:
                            next_right = right_offset + chunk_end * num_columns
                            _prefetch_slice(right, next_right, K_CHUNK_SIZE * num_columns, block, num_blocks)

                    rows = _list_rows(block_rows * block, num_rows - 1, block_rows)
                    left_rows = _take_rows(left_index, rows) if len(left_index) else rows
                    out_rows = _take_rows(out_index, rows) if len(out_index) else rows
                    column = 0
                    for num_later_tiles in range(num_tiles - 1, -1, -1):
                        width = min(max_width, num_columns - column - num_later_tiles * min_width)
                        if chunk_start > split_start or len(out_index):
                            sums = _load_block(out, out_offset + column, out_rows, num_columns, width, zero)
                        elif len(bias):
                            sums = _repeat_tile(load_tile(bias, bias_offset + column, width, zero), rows)
                        else:
                            sums = _repeat_tile(zero, rows)

                        for k in range(chunk_start, chunk_end):
                            right_row = right_index[uint64(k)] if gathers_right else k
                            tile = load_tile(right, right_offset + column + right_row * num_columns, width, zero)
                            # The rows share this index register. LLVM would otherwise advance a pointer for each row,
                            # and spill them, which cost a quarter of the speed.
                            k_offset = hide_from_optimizer(left_offset + k * left_k_stride)
                            sums = _add_outer_product(left, k_offset, left_rows, left_row_stride, tile, sums)

                        if relu and chunk_end == split_end:
                            sums = _relu_block(sums)
                        _store_block(out, out_offset + column, out_rows, num_columns, width, sums)
                        column += width

    return matmul_kernel
