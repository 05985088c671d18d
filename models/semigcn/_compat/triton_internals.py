"""Undocumented behavior of Triton, and torch's private check for it. Triton is imported only inside the functions."""

from collections.abc import Callable, Hashable
from functools import cache
from itertools import repeat
from subprocess import CalledProcessError
from types import FunctionType
from typing import Any, NamedTuple

from torch.utils._triton import has_triton


def is_triton_usable() -> bool:
    """Return whether Triton is installed, can initialize its driver and supports the GPU."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # needs a C compiler
    except (ImportError, RuntimeError, OSError, CalledProcessError):
        return False
    return has_triton()


def jit_device_function(function: Callable[..., Any], **callees: Any) -> Any:
    """Apply ``triton.jit`` to a copy of a Python function whose own module does not import Triton.

    Args:
        function: A function that reads no globals other than ``callees`` and the annotation ``Any``.
        callees: The Triton versions of the functions that it calls, by name.
    """
    import triton
    import triton.language as tl

    # Triton also resolves the annotations in the function's globals.
    function_globals = {"__name__": __name__, "tl": tl, "Any": tl.constexpr(0), **callees}
    return triton.jit(FunctionType(function.__code__, function_globals))


def get_parameter_names(kernel: Any) -> list[str]:
    """Return the parameter names of a ``triton.jit`` function, compiled or interpreted."""
    return list(kernel.arg_names)


def supports_direct_launch(kernel: Any) -> bool:
    """Return whether launching a ``triton.jit`` function returns a compiled kernel, unlike in the interpreter."""
    import triton

    return isinstance(kernel, triton.JITFunction)


class _LaunchRuntime(NamedTuple):
    """Triton's driver configuration, its compiler backend, and its function that specializes one argument."""

    driver: Any
    backend: Any
    specialize: Callable[..., Hashable]


@cache
def _load_launch_runtime() -> _LaunchRuntime:
    from triton.compiler import make_backend
    from triton.runtime import driver
    from triton.runtime.jit import native_specialize_impl

    return _LaunchRuntime(driver, make_backend(driver.active.get_current_target()), native_specialize_impl)


def get_current_device() -> int:
    """Return the index of the device that Triton compiles for and launches on."""
    device_index: int = _load_launch_runtime().driver.active.get_current_device()
    return device_index


def compute_specialization_key(args: tuple[Any, ...]) -> Hashable:
    """Return a key that differs for two lists of kernel arguments whenever Triton's specializations of them do.

    Triton's own function classifies each argument: by dtype and alignment, as ``None``, or by integer width, equality
    to 1 and divisibility. The key ignores ``do_not_specialize``, so several keys can share one compiled kernel.
    """
    _, backend, specialize = _load_launch_runtime()
    # The flags are `is_const`, `specialize_value` and `align`.
    return tuple(map(specialize, repeat(backend), args, repeat(False), repeat(True), repeat(True)))


def launch_compiled_kernel(
    compiled_kernel: Any, device_index: int, grid: tuple[int, ...], args: tuple[Any, ...]
) -> None:
    """Launch the result of an earlier launch on the current stream. ``args`` includes the ``tl.constexpr`` ones."""
    stream = _load_launch_runtime().driver.active.get_current_stream(device_index)
    compiled_kernel[(*grid, 1, 1)[:3]](*args, stream=stream)
