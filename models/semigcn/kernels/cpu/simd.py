"""A SIMD vector type for Numba, which keeps a kernel's accumulators in registers.

A vector has a fixed number of lanes, which LLVM maps to the registers of the processor. Arithmetic operators work
lane by lane, and broadcast a scalar operand. Arrays are addressed by flat offset, without bounds checks.

The intrinsics can be called only from compiled code, which omits their first parameter. As with any Numba intrinsic,
the Python function receives the *types* of the arguments, and returns a signature and a code generator.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .operands import CACHE_LINE_BYTES

INT32 = ir.IntType(32)
DEFAULT_LANES = 16  # for kernels that are not specialized by width: one cache line of float32
TRANSPOSE_BLOCK_SIZE = 8

# Emits one instruction, given the builder and the two operands.
BinaryEmitter = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


class Vector(types.Type):
    """The Numba type of a SIMD vector with ``num_lanes`` elements of ``dtype``."""

    def __init__(self, dtype: types.Type, num_lanes: int) -> None:
        self.dtype = dtype
        self.num_lanes = num_lanes
        super().__init__(f"Vector({dtype}x{num_lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represents a :class:`Vector` as an LLVM vector."""

    def __init__(self, model_manager: Any, vector_type: Vector) -> None:
        element_type = model_manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(model_manager, vector_type, ir.VectorType(element_type, vector_type.num_lanes))


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, num_lanes: int) -> ir.Value:
    """Emit a vector that has ``scalar`` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, num_lanes), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(vector, undefined, ir.Constant(ir.VectorType(INT32, num_lanes), None))


def _emit_cast_to_vector(
    context: Any, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type, vector_type: Vector
) -> ir.Value:
    """Cast a scalar operand to the element type of ``vector_type`` and broadcast it. A vector is returned as it is."""
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    return emit_broadcast(builder, scalar, vector_type.num_lanes)


def _create_lane_indices(num_lanes: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(INT32, num_lanes), list(range(num_lanes)))


def _emit_lane_mask(builder: ir.IRBuilder, num_active_lanes: ir.Value, num_lanes: int) -> ir.Value:
    """Emit a boolean vector that is true in the first ``num_active_lanes`` lanes."""
    limit = emit_broadcast(builder, builder.trunc(num_active_lanes, INT32), num_lanes)
    return builder.icmp_signed("<", _create_lane_indices(num_lanes), limit)


def emit_element_pointer(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, offset: ir.Value
) -> ir.Value:
    """Emit a pointer to the element of a Numba array at the flat ``offset``."""
    array_struct = context.make_array(array_type)(context, builder, array)
    return builder.gep(array_struct.data, [offset])


def _emit_llvm_intrinsic_call(
    builder: ir.IRBuilder,
    name_template: str,
    vector_type: Vector,
    return_type: ir.Type,
    operands: Sequence[ir.Value],
    fastmath: tuple[str, ...] = (),
) -> ir.Value:
    """Emit a call to an overloaded LLVM intrinsic. ``{}`` in ``name_template`` becomes a suffix such as ``v16f32``."""
    type_prefix = "f" if isinstance(vector_type.dtype, types.Float) else "i"
    name = name_template.format(f"v{vector_type.num_lanes}{type_prefix}{vector_type.dtype.bitwidth}")
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands, fastmath=fastmath)


def emit_masked_load(
    context: Any, builder: ir.IRBuilder, pointer: ir.Value, num_active_lanes: ir.Value, vector_type: Vector
) -> ir.Value:
    """Emit the load of ``num_active_lanes`` elements from ``pointer`` into a vector whose other lanes are zero."""
    llvm_type = context.get_value_type(vector_type)
    alignment = INT32(1)
    mask = _emit_lane_mask(builder, num_active_lanes, vector_type.num_lanes)
    operands = [builder.bitcast(pointer, llvm_type.as_pointer()), alignment, mask, ir.Constant(llvm_type, None)]
    return _emit_llvm_intrinsic_call(builder, "llvm.masked.load.{}.p0", vector_type, llvm_type, operands)


def emit_masked_store(
    builder: ir.IRBuilder, pointer: ir.Value, num_active_lanes: ir.Value, vector: ir.Value, vector_type: Vector
) -> None:
    """Emit the store of the first ``num_active_lanes`` lanes of ``vector`` at ``pointer``."""
    pointer = builder.bitcast(pointer, vector.type.as_pointer())
    alignment = INT32(1)
    mask = _emit_lane_mask(builder, num_active_lanes, vector_type.num_lanes)
    is_full = builder.icmp_signed("==", num_active_lanes, num_active_lanes.type(vector_type.num_lanes))
    with builder.if_else(is_full) as (full_branch, partial_branch):
        with full_branch:  # AVX2's masked store takes many cycles on AMD processors
            builder.store(vector, pointer, align=1)
        with partial_branch:
            operands = [vector, pointer, alignment, mask]
            _emit_llvm_intrinsic_call(builder, "llvm.masked.store.{}.p0", vector_type, ir.VoidType(), operands)


def _register_binary_operator(
    python_operator: Callable[[Any, Any], Any],
    *,
    emit_float: BinaryEmitter | None = None,
    emit_integer: BinaryEmitter | None = None,
    is_comparison: bool = False,
) -> None:
    """Implement a Python operator in Numba for two vectors, or for a vector and a scalar.

    Args:
        python_operator: A function of the ``operator`` module.
        emit_float: Emits the instruction for floating-point lanes, if the operator supports them.
        emit_integer: Emits the instruction for integer lanes, if the operator supports them.
        is_comparison: Whether the result is a boolean vector.
    """

    @type_callable(python_operator)
    def create_typer(context: Any) -> Callable[[types.Type, types.Type], Vector | None]:
        def infer_result_type(left_type: types.Type, right_type: types.Type) -> Vector | None:
            vector_type = left_type if isinstance(left_type, Vector) else right_type
            if not isinstance(vector_type, Vector):
                return None
            return Vector(types.boolean, vector_type.num_lanes) if is_comparison else vector_type

        return infer_result_type

    @lower_builtin(python_operator, Vector, Vector)
    @lower_builtin(python_operator, Vector, types.Number)
    @lower_builtin(python_operator, types.Number, Vector)
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        left_type, right_type = signature.args
        vector_type = left_type if isinstance(left_type, Vector) else right_type
        left = _emit_cast_to_vector(context, builder, args[0], left_type, vector_type)
        right = _emit_cast_to_vector(context, builder, args[1], right_type, vector_type)
        emit_instruction = emit_float if isinstance(vector_type.dtype, types.Float) else emit_integer
        if emit_instruction is None:
            raise TypeError(f"operator.{python_operator.__name__} is not defined for {vector_type}")
        return emit_instruction(builder, left, right)


# "contract" allows fused multiply-adds. It allows no reassociation, and NaN and infinity keep their semantics.
FMA_FLAGS = ("contract",)

_register_binary_operator(
    operator.add,
    emit_float=lambda builder, left, right: builder.fadd(left, right, flags=FMA_FLAGS),
    emit_integer=ir.IRBuilder.add,
)
_register_binary_operator(
    operator.sub,
    emit_float=lambda builder, left, right: builder.fsub(left, right, flags=FMA_FLAGS),
    emit_integer=ir.IRBuilder.sub,
)
_register_binary_operator(
    operator.mul,
    emit_float=lambda builder, left, right: builder.fmul(left, right, flags=FMA_FLAGS),
    emit_integer=ir.IRBuilder.mul,
)
_register_binary_operator(operator.truediv, emit_float=ir.IRBuilder.fdiv)
_register_binary_operator(operator.xor, emit_integer=ir.IRBuilder.xor)
_register_binary_operator(operator.and_, emit_integer=ir.IRBuilder.and_)
_register_binary_operator(operator.rshift, emit_integer=ir.IRBuilder.ashr)
_register_binary_operator(
    operator.lt,
    emit_float=lambda builder, left, right: builder.fcmp_ordered("<", left, right),
    emit_integer=lambda builder, left, right: builder.icmp_signed("<", left, right),
    is_comparison=True,
)
_register_binary_operator(
    operator.gt, emit_float=lambda builder, left, right: builder.fcmp_ordered(">", left, right), is_comparison=True
)


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, like: types.Array, num_lanes: types.IntegerLiteral) -> Any:
    """Return a vector of zeros with the dtype of the array ``like``."""
    vector_type = Vector(like.dtype, num_lanes.literal_value)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return ir.Constant(context.get_value_type(vector_type), None)

    return vector_type(like, num_lanes), emit_code


@intrinsic(prefer_literal=True)
def arange(typing_context: Any, num_lanes: types.IntegerLiteral) -> Any:
    """Return the int32 vector ``0, 1, ..., num_lanes - 1``."""
    vector_type = Vector(types.int32, num_lanes.literal_value)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return _create_lane_indices(vector_type.num_lanes)

    return vector_type(num_lanes), emit_code


@intrinsic(prefer_literal=True)
def load(
    typing_context: Any,
    array: types.Array,
    offset: types.Integer,
    num_active_lanes: types.Integer,
    num_lanes: types.IntegerLiteral,
) -> Any:
    """Load ``num_active_lanes`` elements from ``offset`` into a vector whose other lanes are zero.

    LLVM removes the mask if ``num_active_lanes`` is the constant ``num_lanes``.
    """
    vector_type = Vector(array.dtype, num_lanes.literal_value)

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        array_value, offset_value, num_active_value, _ = args
        pointer = emit_element_pointer(context, builder, array, array_value, offset_value)
        return emit_masked_load(context, builder, pointer, num_active_value, vector_type)

    return vector_type(array, types.intp, types.intp, num_lanes), emit_code


@intrinsic
def store(
    typing_context: Any, array: types.Array, offset: types.Integer, num_active_lanes: types.Integer, vector: Vector
) -> Any:
    """Store the first ``num_active_lanes`` lanes of ``vector`` at ``offset``."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        array_value, offset_value, num_active_value, vector_value = args
        pointer = emit_element_pointer(context, builder, array, array_value, offset_value)
        emit_masked_store(builder, pointer, num_active_value, vector_value, vector)

    return types.void(array, types.intp, types.intp, vector), emit_code


@intrinsic(prefer_literal=True)
def prefetch(typing_context: Any, array: types.Array, offset: types.Integer, num_lanes: types.IntegerLiteral) -> Any:
    """Prefetch the cache lines of ``num_lanes`` elements at ``offset``, which may be out of bounds."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        array_value, offset_value, _ = args
        pointer = emit_element_pointer(context, builder, array, array_value, offset_value)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access = INT32(0)
        max_locality = INT32(3)
        data_cache = INT32(1)
        num_bytes = num_lanes.literal_value * array.dtype.bitwidth // 8
        for byte_offset in range(0, num_bytes, CACHE_LINE_BYTES):
            builder.call(function, [builder.gep(pointer, [INT32(byte_offset)]), read_access, max_locality, data_cache])

    return types.void(array, types.intp, num_lanes), emit_code


@intrinsic
def transpose_block(
    typing_context: Any,
    source: types.Array,
    source_offset: types.Integer,
    source_stride: types.Integer,
    out: types.Array,
    out_offset: types.Integer,
    out_stride: types.Integer,
) -> Any:
    """Transpose a square block with ``TRANSPOSE_BLOCK_SIZE`` rows from ``source`` into ``out``, in registers.

    Interleaving the upper half of the rows with the lower half, log₂(size) times, transposes the block.
    """
    size = TRANSPOSE_BLOCK_SIZE
    half_size = size // 2

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
        row_type = context.get_value_type(Vector(source.dtype, size))
        source_args = args[:3]
        out_args = args[3:]

        def emit_row_pointer(array_type: types.Array, array_args: Sequence[ir.Value], row: int) -> ir.Value:
            array, block_offset, stride = array_args
            row_offset = builder.add(block_offset, builder.mul(stride, stride.type(row)))
            pointer = emit_element_pointer(context, builder, array_type, array, row_offset)
            return builder.bitcast(pointer, row_type.as_pointer())

        # The two masks interleave the low lanes, and the high lanes, of two vectors.
        shuffle_masks = []
        for first_lane in (0, half_size):
            lanes = [first_lane + lane // 2 + lane % 2 * size for lane in range(size)]
            shuffle_masks.append(ir.Constant(ir.VectorType(INT32, size), lanes))

        vectors = [builder.load(emit_row_pointer(source, source_args, row), align=1) for row in range(size)]
        for _ in range(half_size.bit_length()):
            vectors = [
                builder.shuffle_vector(vectors[row], vectors[row + half_size], shuffle_mask)
                for row in range(half_size)
                for shuffle_mask in shuffle_masks
            ]
        for row, vector in enumerate(vectors):
            builder.store(vector, emit_row_pointer(out, out_args, row), align=1)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit_code


@intrinsic
def zero_where(typing_context: Any, condition: Vector, vector: Vector) -> Any:
    """Return ``vector`` with zeros in the lanes where ``condition`` is true."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        condition_value, vector_value = args
        return builder.select(condition_value, ir.Constant(vector_value.type, None), vector_value)

    return vector(condition, vector), emit_code


@intrinsic
def where(typing_context: Any, condition: Vector, if_true: Vector, if_false: Vector) -> Any:
    """Return the lanes of ``if_true`` where ``condition`` is true, and those of ``if_false`` elsewhere."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return builder.select(*args)

    return if_true(condition, if_true, if_true), emit_code


def _create_unary_intrinsic(name_template: str) -> Any:
    """Create a Numba intrinsic that calls an elementwise LLVM intrinsic on one vector."""

    @intrinsic
    def apply_elementwise(typing_context: Any, vector: Vector) -> Any:
        def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
            return _emit_llvm_intrinsic_call(builder, name_template, vector, args[0].type, args)

        return vector(vector), emit_code

    return apply_elementwise


sqrt = _create_unary_intrinsic("llvm.sqrt.{}")
fabs = _create_unary_intrinsic("llvm.fabs.{}")
rint = _create_unary_intrinsic("llvm.rint.{}")


@intrinsic
def exp2_integer(typing_context: Any, exponent: Vector) -> Any:
    """Compute ``2 ** exponent`` for floating-point lanes that hold integers. The result must be a normal number."""
    bit_width = exponent.dtype.bitwidth
    mantissa_bits = {32: 23, 64: 52}[bit_width]
    exponent_bias = {32: 127, 64: 1023}[bit_width]
    num_lanes = exponent.num_lanes

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        [exponent_value] = args
        float_type = exponent_value.type
        integer_type = ir.VectorType(ir.IntType(bit_width), num_lanes)
        # After this addition, the lowest bits of the mantissa hold the biased exponent.
        addend = emit_broadcast(builder, float_type.element(2.0**mantissa_bits + exponent_bias), num_lanes)
        biased_exponent = builder.fadd(exponent_value, addend)
        shift = emit_broadcast(builder, integer_type.element(mantissa_bits), num_lanes)
        return builder.bitcast(builder.shl(builder.bitcast(biased_exponent, integer_type), shift), float_type)

    return exponent(exponent), emit_code


@intrinsic
def reduce_sum(typing_context: Any, vector: Vector) -> Any:
    """Sum the lanes of ``vector`` by a tree reduction."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        [vector_value] = args
        element_type = vector_value.type.element
        operands = [element_type(0), vector_value]
        return _emit_llvm_intrinsic_call(
            builder, "llvm.vector.reduce.fadd.{}", vector, element_type, operands, fastmath=("reassoc",)
        )

    return vector.dtype(vector), emit_code


@intrinsic
def hide_from_optimizer(typing_context: Any, value: types.Integer) -> Any:
    """Return ``value`` through an empty assembly statement, so that LLVM cannot derive other values from it.

    A loop whose counter is hidden is not unrolled. For a few iterations, unrolling adds more branches than it removes.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return builder.asm(ir.FunctionType(cgutils.intp_t, [cgutils.intp_t]), "", "=r,0", args, side_effect=False)

    return types.intp(types.intp), emit_code
