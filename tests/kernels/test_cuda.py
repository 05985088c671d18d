"""Compilation of the Triton kernels. The tests that take the ``any_backend`` fixture check their results."""

import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

from fake_driver import run_without_interpreter

triton = pytest.importorskip("triton")

COMPILATION_SCRIPT = Path(__file__).with_name("compile_for_gpu.py")


def list_kernel_names():
    """Return the names of the backend's kernels. Its other ``triton.jit`` functions are inlined into them."""
    package = import_module("semigcn.kernels.cuda")
    modules = [import_module(f".{module.name}", package.__name__) for module in pkgutil.iter_modules(package.__path__)]
    return {
        name
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, triton.KernelInterface) and name.endswith("_kernel")
    }


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_without_atomics_spills_or_barriers_in_loops(capability, tmp_path):
    kernels = run_without_interpreter(COMPILATION_SCRIPT, capability, cache_directory=tmp_path)
    assert {kernel["name"] for kernel in kernels} == list_kernel_names()
    assert [kernel for kernel in kernels if kernel["has_atomics"]] == []
    assert [kernel for kernel in kernels if kernel["spill_bytes"]] == []

    # These two assertions fail if the script no longer recognizes the loops or the barriers in PTX.
    assert all(kernel["loop_loads"] for kernel in kernels if kernel["name"] == "spmm_kernel")
    assert any(kernel["loop_barriers"] and kernel["loop_shared_accesses"] for kernel in kernels)

    register_kernels = [kernel for kernel in kernels if not kernel["needs_shared_memory"]]
    assert [kernel for kernel in register_kernels if kernel["loop_barriers"] or kernel["loop_shared_accesses"]] == []
