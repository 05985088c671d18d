"""View a tensor's memory as an array from compiled code, given its address.

``Tensor.data_ptr`` takes a tenth of the time of ``Tensor.numpy``, which matters for kernels of a few microseconds. An
address keeps no tensor alive, so a kernel that takes one cannot be recorded for a replay.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable


@intrinsic
def _to_pointer(typing_context: Any, address: types.Integer) -> Any:
    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.intp), emit_code


@register_jitable
def view_matrix(address: int, num_rows: int, num_columns: int, dtype: Any) -> np.ndarray:
    """View a contiguous matrix. The address 0 stands for an absent operand, and gives a matrix without rows."""
    return carray(_to_pointer(address), (num_rows if address else 0, num_columns), dtype)


@register_jitable
def view_vector(address: int, length: int, dtype: Any) -> np.ndarray:
    """View a contiguous vector. The address 0 stands for an absent operand, and gives an empty vector."""
    return carray(_to_pointer(address), (length if address else 0,), dtype)
