"""Launch Triton kernels without binding their arguments on every call."""

from collections.abc import Hashable
from typing import Any

import torch
from triton import KernelInterface

from ..._compat.triton_internals import (
    compute_specialization_key,
    get_current_device,
    get_parameter_names,
    launch_compiled_kernel,
    supports_direct_launch,
)
from ..replay import launch


class BoundKernel:
    """A Triton kernel with fixed ``tl.constexpr`` arguments and options. Create it once, in a cached function.

    The first launch of each specialization goes through Triton, which compiles it. Later launches call the compiled
    kernel directly, so they do not see a change to Triton's debug settings.

    Args:
        kernel: A ``triton.jit`` function whose ``tl.constexpr`` parameters come last.
        keywords: Every ``tl.constexpr`` argument, and options such as ``num_warps``.
    """

    def __init__(self, kernel: KernelInterface, **keywords: Any) -> None:
        self.kernel = kernel
        self._keywords = {"enable_fp_fusion": True, **keywords}  # not the default from Triton 3.10 on
        parameter_names = get_parameter_names(kernel)
        constant_names = [name for name in parameter_names if name in keywords]
        if constant_names != parameter_names[len(parameter_names) - len(constant_names) :]:
            raise TypeError(f"the bound parameters {constant_names} must be the last ones of {parameter_names}")
        self._constants = tuple(keywords[name] for name in constant_names)
        self._supports_direct_launch = supports_direct_launch(kernel)
        self._compiled_kernels: dict[Hashable, Any] = {}

    def launch(self, grid: tuple[int, ...], *args: Any) -> None:
        """Launch the kernel on the current stream of the device of ``args[0]``, unless ``grid`` is empty.

        Args:
            grid: The number of programs in each of one to three dimensions.
            args: The arguments that are not bound. The first must be a tensor.
        """
        if all(grid):
            launch(self._run, grid, args)

    def _run(self, grid: tuple[int, ...], args: tuple[Any, ...]) -> None:
        if not self._supports_direct_launch:
            with torch.cuda.device_of(args[0]):
                self.kernel[grid](*args, **self._keywords)
            return
        device_index = get_current_device()
        if args[0].get_device() in (device_index, -1):  # Triton rejects a CPU tensor, whose index is -1
            self._run_on_current_device(device_index, grid, args)
        else:
            with torch.cuda.device_of(args[0]):
                self._run_on_current_device(get_current_device(), grid, args)

    def _run_on_current_device(self, device_index: int, grid: tuple[int, ...], args: tuple[Any, ...]) -> None:
        key = (device_index, compute_specialization_key(args))
        compiled_kernel = self._compiled_kernels.get(key)
        if compiled_kernel is None:
            self._compiled_kernels[key] = self.kernel[grid](*args, **self._keywords)
        else:
            launch_compiled_kernel(compiled_kernel, device_index, grid, args + self._constants)
