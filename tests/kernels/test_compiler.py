"""Invalidation of the disk cache of the Numba kernels."""

import inspect
from pathlib import Path

from numba.core.dispatcher import Dispatcher

from semigcn.kernels import backend, cpu
from semigcn.kernels.cpu import compiler


def list_kernel_functions():
    dispatchers = [
        cpu.spmm_kernel.build_spmm_kernel(0, cpu.row_tile.choose_row_tiling(16, 4), False, 0),
        cpu.matmul_kernel.build_matmul_kernel(cpu.matmul_kernel.choose_block_shape(16, 4), False),
        cpu.extremum.build_extremum_kernel(16, True),
        cpu.relu_messages.build_relu_messages_kernel(16),
    ]
    for _, module in inspect.getmembers(cpu, inspect.ismodule):
        dispatchers += [value for value in vars(module).values() if isinstance(value, Dispatcher)]
    return [dispatcher.py_func for dispatcher in dispatchers]


def collect_source_paths(function):
    """Return the source files of ``function`` and of the package's functions and intrinsics that it calls."""
    paths = {Path(inspect.getfile(function))}
    for name in function.__code__.co_names:
        callee = inspect.unwrap(function.__globals__.get(name))
        if inspect.isfunction(callee) and callee.__module__.startswith("semigcn."):
            paths |= collect_source_paths(callee)
    return paths


def test_kernel_names_depend_on_every_source_file_that_is_inlined():
    inlined_paths = {Path(backend.__file__)}  # it defines constants only
    for function in list_kernel_functions():
        assert function.__qualname__.endswith(compiler.SHARED_SOURCE_HASH)
        inlined_paths |= collect_source_paths(function)
    assert {"dropout.py", "exponential.py", "openmp.py", "simd.py"} <= {path.name for path in inlined_paths}
    assert inlined_paths <= set(compiler.SHARED_SOURCE_PATHS)


def test_source_hash_changes_with_each_file(tmp_path):
    paths = [tmp_path / "first.py", tmp_path / "second.py"]
    for path in paths:
        path.write_text("SIZE = 1\n")
    hashes = {compiler.hash_source_files(paths)}
    for path in paths:
        path.write_text("SIZE = 2\n")
        hashes.add(compiler.hash_source_files(paths))
    assert len(hashes) == 3
