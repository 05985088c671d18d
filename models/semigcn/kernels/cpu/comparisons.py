"""Comparisons of SIMD vectors that are defined by their result for NaN, which ``<`` and ``>`` cannot express."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .simd import Vector


def _create_comparison(emit_comparison: Callable[..., ir.Value], predicate: str) -> Any:
    """Create a Numba intrinsic that compares two floating-point vectors lane by lane, in one instruction."""

    @intrinsic
    def compare_lanes(typing_context: Any, left: Vector, right: Vector) -> Any:
        def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
            return emit_comparison(builder, predicate, *args)

        return Vector(types.boolean, left.num_lanes)(left, left), emit_code

    return compare_lanes


is_unordered = _create_comparison(ir.IRBuilder.fcmp_unordered, "uno")  # true if either operand is NaN
is_less_or_greater = _create_comparison(ir.IRBuilder.fcmp_ordered, "!=")  # false if either operand is NaN
is_less_or_equal = _create_comparison(ir.IRBuilder.fcmp_ordered, "<=")  # false if either operand is NaN
