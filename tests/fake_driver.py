"""A Triton driver without a GPU. Kernels are really compiled, and their launches are recorded instead of run.

It needs a process in which Triton was imported with ``TRITON_INTERPRET=0``; see :func:`run_without_interpreter`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

TESTS_DIRECTORY = Path(__file__).parent
MAX_SHARED_MEMORY_BYTES = 99 * 1024  # on sm_86 and sm_89, which have the least
MAX_THREADS_PER_BLOCK = 1024


class LoadedKernel(NamedTuple):
    """The function handle that the fake driver returns for a compiled kernel."""

    name: str
    cubin: bytes
    device_index: int


class Launch(NamedTuple):
    """One call of the low-level launcher. ``args`` includes the ``tl.constexpr`` arguments."""

    kernel: LoadedKernel
    grid: tuple[int, int, int]
    stream: int
    metadata: tuple
    args: tuple


class FakeDriver:
    """The part of Triton's driver interface that a launch uses.

    Attributes:
        device_index: The current device, which a test can set.
        stream: The current stream of device 0, which a test can set. Device ``i`` has ``stream + i``.
        launches: Every launch so far.
        compiled_kernels: Triton's ``CompiledKernel`` for every compilation so far, also if the disk cache had it.
    """

    def __init__(self, capability):
        self.capability = capability
        self.device_index = 0
        self.stream = 0
        self.launches = []
        self.compiled_kernels = []
        self.utils = SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": MAX_SHARED_MEMORY_BYTES},
            load_binary=self.load_binary,
            unload_module=lambda _: None,
        )

    def get_current_device(self):
        return self.device_index

    def get_current_stream(self, device_index):
        return self.stream + device_index

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.capability, warp_size=32)

    def load_binary(self, name, cubin, shared_bytes, device_index):
        """Return the module, the function, the numbers of registers and spills, and the maximum number of threads."""
        return name, LoadedKernel(name, cubin, device_index), 0, 0, MAX_THREADS_PER_BLOCK

    def launcher_cls(self, source, metadata):
        return self.record_launch

    def record_launch(self, x, y, z, stream, function, metadata, launch_metadata, enter_hook, exit_hook, *args):
        self.launches.append(Launch(function, (x, y, z), stream, metadata, args))


def activate_fake_driver(capability):
    """Make a :class:`FakeDriver` for a compute capability such as 90 the driver of this process, and return it."""
    import triton
    from triton.compiler import CompiledKernel

    driver = FakeDriver(capability)
    triton.runtime.driver.set_active(driver)
    initialize = CompiledKernel.__init__

    def initialize_and_record(compiled_kernel, *args):
        initialize(compiled_kernel, *args)
        driver.compiled_kernels.append(compiled_kernel)

    CompiledKernel.__init__ = initialize_and_record
    return driver


def run_without_interpreter(script, *arguments, cache_directory):
    """Run a script that can import this module, with Triton's compiler, and return the JSON that it prints."""
    python_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS_DIRECTORY)]))
    overrides = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(cache_directory), "PYTHONPATH": python_path}
    command = [sys.executable, script, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | overrides, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
