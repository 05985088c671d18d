"""The on-disk cache of compiled Numba kernels."""

import os
import runpy
import subprocess
import sys

from numba.extending import intrinsic

from semigcn.kernels.cpu.compiler import jit_kernel

# Prints, for each dtype, a kernel's result and the number of compilations so far.
KERNEL_SCRIPT = """
import sys, torch
from semigcn.kernels import cpu
from semigcn.kernels.cpu.csr_construction import coo_to_csr_kernel

for dtype_name in sys.argv[1:]:
    rows = torch.tensor([1, 0, 1], dtype=getattr(torch, dtype_name))
    print(cpu.coo_to_csr(rows, rows, 2, False)[2].tolist(), sum(coo_to_csr_kernel.stats.cache_misses.values()))
"""


def test_concurrent_processes_share_the_cache_and_repair_a_corrupt_entry(tmp_path):
    def start_process(*dtype_names):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        arguments = [sys.executable, "-c", KERNEL_SCRIPT, *dtype_names]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True)

    processes = [start_process("int32"), start_process("int64")]
    assert [process.communicate()[0] for process in processes] == ["[1, 0, 2] 1\n"] * 2

    corrupt_entry, _ = tmp_path.rglob("coo_to_csr*")
    corrupt_entry.write_bytes(corrupt_entry.read_bytes()[:-200])
    output, _ = start_process("int32", "int64").communicate()
    assert output.endswith("\n[1, 0, 2] 1\n")


def test_kernel_is_recompiled_after_a_constant_changes(tmp_path):
    module_path = tmp_path / "module.py"
    for factor in (2, 3):
        module_path.write_text(f"def scale_value(x):\n    return {factor} * x\n")
        function = runpy.run_path(str(module_path), run_name=__name__)["scale_value"]
        assert jit_kernel()(function)(5) == 5 * factor


def test_kernel_that_closes_over_an_intrinsic_is_loaded_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def build_kernel():
        @intrinsic  # each one is pickled with a random id
        def copy_value(typing_context, value):
            return value(value), lambda context, builder, signature, args: args[0]

        return jit_kernel()(lambda value: copy_value(value) + 1)

    kernels = [build_kernel(), build_kernel()]
    assert [kernel(1) for kernel in kernels] == [2, 2]
    assert [len(kernel.stats.cache_hits) for kernel in kernels] == [0, 1]
