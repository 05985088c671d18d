"""A row tile: a tuple of SIMD vectors that covers any number of consecutive channels.

The vectors are adjacent, except that the last one ends at the tile's last channel, and so may overlap its predecessor.
Overlapping lanes hold equal values, which are stored twice. AVX2's masked stores take some 20 cycles on AMD processors,
and its masked loads would each take a register from the accumulators. Only a tile of one vector is masked.

The intrinsics can be called only from compiled code; see :mod:`.simd`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .operands import HAS_AVX512
from .simd import FMA_FLAGS, Vector, emit_broadcast, emit_element_pointer, emit_masked_load, emit_masked_store

REGISTER_BYTES = 64 if HAS_AVX512 else 32
# AVX2 has 16 registers, of which a kernel needs two for a weight and a message.
MAX_TILE_VECTORS = 14
# A row that consists of whole tiles of this many vectors is read in whole cache lines.
ALIGNED_TILE_VECTORS = 8


class RowTiling(NamedTuple):
    """How tiles cover a row. The last tile of several ends at the last channel, like the last vector of a tile.

    Attributes:
        num_lanes: The number of lanes in a vector.
        num_vectors: The number of vectors in a tile.
        has_single_tile: Whether one tile covers the row.
        is_exact: Whether it does so without overlap. The row's width is then a constant, which saves up to a quarter.
    """

    num_lanes: int
    num_vectors: int
    has_single_tile: bool
    is_exact: bool = False


@cache
def choose_row_tiling(num_channels: int, itemsize: int) -> RowTiling:
    """Cover a row with the fewest tiles of the widest vectors that fit in it."""
    num_lanes = 1 << (max(1, min(num_channels, REGISTER_BYTES // itemsize)).bit_length() - 1)
    num_row_vectors = max(1, -(-num_channels // num_lanes))
    if num_row_vectors <= MAX_TILE_VECTORS:
        return RowTiling(
            num_lanes, num_row_vectors, has_single_tile=True, is_exact=num_channels == num_lanes * num_row_vectors
        )
    if num_row_vectors % ALIGNED_TILE_VECTORS == 0:
        return RowTiling(num_lanes, ALIGNED_TILE_VECTORS, has_single_tile=False)
    num_tiles = -(-num_row_vectors // MAX_TILE_VECTORS)
    return RowTiling(num_lanes, -(-num_row_vectors // num_tiles), has_single_tile=False)


def _emit_vector_pointers(
    builder: ir.IRBuilder, start: ir.Value, width: ir.Value, tile_type: types.UniTuple
) -> list[ir.Value]:
    """Emit the address of each vector of the tile that covers ``width`` elements from the address ``start``."""
    num_lanes = tile_type.dtype.num_lanes
    offsets = [width.type(index * num_lanes) for index in range(tile_type.count)]
    if tile_type.count > 1:
        offsets[-1] = builder.sub(width, width.type(num_lanes))
    return [builder.gep(start, [offset]) for offset in offsets]


def emit_tile_load(
    context: Any, builder: ir.IRBuilder, start: ir.Value, width: ir.Value, tile_type: types.UniTuple
) -> ir.Value:
    """Emit the load of ``width`` elements from the address ``start``."""
    if tile_type.count == 1:
        return cgutils.pack_array(builder, [emit_masked_load(context, builder, start, width, tile_type.dtype)])
    pointer_type = context.get_value_type(tile_type.dtype).as_pointer()
    pointers = _emit_vector_pointers(builder, start, width, tile_type)
    vectors = [builder.load(builder.bitcast(pointer, pointer_type), align=1) for pointer in pointers]
    return cgutils.pack_array(builder, vectors)


def emit_tile_store(
    builder: ir.IRBuilder, start: ir.Value, width: ir.Value, tile: ir.Value, tile_type: types.UniTuple
) -> None:
    """Emit the store of a tile as ``width`` elements from the address ``start``."""
    vectors = cgutils.unpack_tuple(builder, tile)
    if tile_type.count == 1:
        emit_masked_store(builder, start, width, vectors[0], tile_type.dtype)
        return
    for vector, pointer in zip(vectors, _emit_vector_pointers(builder, start, width, tile_type), strict=True):
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def emit_multiply_add(builder: ir.IRBuilder, factor: ir.Value, tile: ir.Value, addend: ir.Value) -> ir.Value:
    """Emit ``factor * tile + addend`` for a scalar ``factor``."""
    factors = emit_broadcast(builder, factor, tile.type.element.count)
    pairs = zip(cgutils.unpack_tuple(builder, tile), cgutils.unpack_tuple(builder, addend), strict=True)
    sums = [builder.fadd(builder.fmul(factors, left, flags=FMA_FLAGS), right, flags=FMA_FLAGS) for left, right in pairs]
    return cgutils.pack_array(builder, sums)


def emit_relu(builder: ir.IRBuilder, tile: ir.Value) -> ir.Value:
    """Emit a tile with zero in place of the negative lanes. NaN stays NaN."""
    zero = ir.Constant(tile.type.element, None)
    vectors = cgutils.unpack_tuple(builder, tile)
    results = [builder.select(builder.fcmp_ordered("<", vector, zero), zero, vector) for vector in vectors]
    return cgutils.pack_array(builder, results)


@intrinsic(prefer_literal=True)
def zero_tile(
    typing_context: Any, like: types.Array, num_lanes: types.IntegerLiteral, num_vectors: types.IntegerLiteral
) -> Any:
    """Return a tile of zeros with the dtype of the array ``like``."""
    tile_type = types.UniTuple(Vector(like.dtype, num_lanes.literal_value), num_vectors.literal_value)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return ir.Constant(context.get_value_type(tile_type), None)

    return tile_type(like, num_lanes, num_vectors), emit_code


@intrinsic
def load_tile(
    typing_context: Any, array: types.Array, offset: types.Integer, width: types.Integer, like: types.UniTuple
) -> Any:
    """Load ``width`` elements from the flat ``offset``, as a tile of the type of ``like``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        array_value, offset_value, width_value, _ = args
        start = emit_element_pointer(context, builder, array, array_value, offset_value)
        return emit_tile_load(context, builder, start, width_value, like)

    return like(array, types.intp, types.intp, like), emit_code


@intrinsic
def store_tile(
    typing_context: Any, array: types.Array, offset: types.Integer, width: types.Integer, tile: types.UniTuple
) -> Any:
    """Store a tile as ``width`` elements at the flat ``offset``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        array_value, offset_value, width_value, tile_value = args
        start = emit_element_pointer(context, builder, array, array_value, offset_value)
        emit_tile_store(builder, start, width_value, tile_value, tile)

    return types.void(array, types.intp, types.intp, tile), emit_code


@intrinsic
def multiply_add(typing_context: Any, factor: types.Number, tile: types.UniTuple, addend: types.UniTuple) -> Any:
    """Return ``factor * tile + addend``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return emit_multiply_add(builder, *args)

    return tile(tile.dtype.dtype, tile, addend), emit_code


@intrinsic
def relu_tile(typing_context: Any, tile: types.UniTuple) -> Any:
    """Replace the negative lanes with zero."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return emit_relu(builder, *args)

    return tile(tile), emit_code
