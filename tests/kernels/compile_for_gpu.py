"""Compile the kernels of the CUDA launchers for a compute capability, without a GPU and without running them.

Usage: ``PYTHONPATH=tests python tests/kernels/compile_for_gpu.py CAPABILITY [CASE ...]``. It prints a JSON list with
one object for each compiled specialization.

A case is a file in ``gpu_cases`` whose function ``launch_kernels`` calls launchers on small CPU tensors. Its optional
``SHARED_MEMORY_KERNELS`` names the kernels whose loops need shared memory, as those with ``tl.dot`` do.
"""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

from fake_driver import activate_fake_driver

CASES_DIRECTORY = Path(__file__).with_name("gpu_cases")

# LLVM starts each basic block with a label or a comment, and notes in comments on it which loop it belongs to.
BASIC_BLOCK_START = re.compile(r"^(?=\$L__BB\d+_\d+:|// %bb\.\d+:)", re.MULTILINE)
LOOP_COMMENT = re.compile(r"//.*(Loop Header|in Loop)")


def extract_loops(ptx):
    """Return the PTX of the basic blocks that are inside a loop."""
    return "".join(block for block in BASIC_BLOCK_START.split(ptx) if LOOP_COMMENT.search(block))


def read_resource_usage(cubin):
    """Return the resources that ptxas allocated for each thread, such as ``REG``, ``STACK`` and ``LOCAL``."""
    from triton import knobs

    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        report = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name], text=True)
    return {name: int(value) for name, value in re.findall(r"\b([A-Z]+):(\d+)", report)}


def summarize_kernel(compiled_kernel, shared_memory_kernels):
    ptx = compiled_kernel.asm["ptx"]
    loops = extract_loops(ptx)
    resources = read_resource_usage(compiled_kernel.asm["cubin"])
    return {
        "name": compiled_kernel.name,
        "signature": " ".join(compiled_kernel.src.signature.values()).replace("constexpr", "_"),
        "constants": str([value for value in compiled_kernel.src.constants.values() if value is not None]),
        "registers": resources["REG"],
        "spill_bytes": resources["STACK"] + resources["LOCAL"],
        "has_atomics": bool(re.search(r"\s(atom|red)\.", ptx)),
        "loop_loads": len(re.findall(r"\sld\.global", loops)),
        "loop_barriers": len(re.findall(r"\s(bar|barrier)\.", loops)),
        "loop_shared_accesses": len(re.findall(r"\.shared\b", loops)),
        "needs_shared_memory": compiled_kernel.name in shared_memory_kernels,
    }


def main(capability, case_names):
    driver = activate_fake_driver(capability)
    case_paths = [CASES_DIRECTORY / f"{name}.py" for name in case_names] or sorted(CASES_DIRECTORY.glob("*.py"))
    shared_memory_kernels = set()
    for path in case_paths:
        case = runpy.run_path(str(path))
        case["launch_kernels"]()
        shared_memory_kernels.update(case.get("SHARED_MEMORY_KERNELS", ()))
    summaries = [summarize_kernel(kernel, shared_memory_kernels) for kernel in driver.compiled_kernels]
    print("[" + ",\n".join(map(json.dumps, summaries)) + "]")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
