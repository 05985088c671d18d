"""A vectorized exponential function for the softmax kernels."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from .simd import DEFAULT_LANES, exp2_integer, load, rint, store, zero_where

TAYLOR_COEFFICIENTS = np.array([1 / math.factorial(power) for power in range(14)])
LN2_HIGH = 0.693359375  # the leading bits of log(2): few enough that its integer multiples are exact


@register_jitable(forceinline=True)
def _compute_exp(x: Any, degree: int) -> Any:
    """Compute ``exp(x)`` for a vector ``x <= 80``, as a power of two times a Taylor polynomial of ``degree``.

    Results below ``exp(-80)``, about 1e-34, are flushed to zero.
    """
    exponent = rint(x * (1 / math.log(2)))
    remainder = x - exponent * LN2_HIGH - exponent * (math.log(2) - LN2_HIGH)
    polynomial = remainder * TAYLOR_COEFFICIENTS[degree] + TAYLOR_COEFFICIENTS[degree - 1]
    for term in range(2, degree + 1):
        polynomial = polynomial * remainder + TAYLOR_COEFFICIENTS[degree - term]
    return zero_where(x < -80, polynomial * exp2_integer(exponent))


@register_jitable(forceinline=True)
def exponentiate_in_place(values: np.ndarray, start: int, end: int) -> None:
    """Apply ``exp`` to the elements of ``values`` at the flat offsets ``start:end``, which must not exceed 80."""
    degree = 7 if np.finfo(values.dtype).bits == 32 else 13  # enough for the dtype; `itemsize` is not a constant
    for offset in range(start, end, DEFAULT_LANES):
        num_active = min(DEFAULT_LANES, end - offset)
        store(values, offset, num_active, _compute_exp(load(values, offset, num_active, DEFAULT_LANES), degree))
