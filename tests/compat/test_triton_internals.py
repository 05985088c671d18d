"""Each test fails if Triton or torch changes something that ``_compat.triton_internals`` relies on.

The functions that launch compiled kernels need a driver, and are tested in ``tests/kernels/test_launcher.py``.
"""

from typing import Any

import pytest
import torch

from semigcn._compat import triton_internals

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


def double_value(x: Any) -> Any:
    return x + x


def quadruple_value(x: Any) -> Any:
    return double_value(double_value(x))


quadruple_on_device = triton_internals.jit_device_function(
    quadruple_value, double_value=triton_internals.jit_device_function(double_value)
)


@triton.jit
def quadruple_kernel(x_ptr):
    tl.store(x_ptr, quadruple_on_device(tl.load(x_ptr)))


def test_kernel_can_call_a_device_function_and_its_callee():
    x = torch.tensor([3], dtype=torch.int32)
    quadruple_kernel[(1,)](x)
    assert x.item() == 12


def test_has_triton_returns_a_bool():
    assert isinstance(triton_internals.has_triton(), bool)


def test_triton_is_usable_exactly_if_there_is_a_gpu():
    assert triton_internals.is_triton_usable() == torch.cuda.is_available()


def test_parameter_names_are_in_order():
    assert triton_internals.get_parameter_names(quadruple_kernel) == ["x_ptr"]


def test_only_a_launch_outside_the_interpreter_returns_a_compiled_kernel():
    result = quadruple_kernel[(1,)](torch.tensor([3], dtype=torch.int32))
    assert triton_internals.supports_direct_launch(quadruple_kernel) == (result is not None)
