"""Modules that semigcn 0.1.0 pickled whole, and programs that it exported, still load and give the same outputs.

The files in ``stored`` were written by that release with torch 2.15.0, PyG 2.8.1 and Python 3.14, and must never be
regenerated. ``modules.pt`` maps a name to a module in evaluation mode, and ``results.pt`` maps the same name to the
inputs and the output of one call. Each ``.pt2`` file is one of those modules after ``torch.export``.
The oldest supported torch, 2.11, reads all of them.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from semigcn import nn

from graphs import cpu_only

pytestmark = cpu_only

STORED_DIRECTORY = Path(__file__).parent / "stored"
RESULTS = torch.load(STORED_DIRECTORY / "results.pt")
PROGRAM_FILES = {"GCN": "gcn.pt2", "ChebConv": "cheb_conv.pt2", "SAGEConv": "sage_conv.pt2"}

FRESH_PROCESS_SCRIPT = """
import sys
import torch

assert "semigcn" not in sys.modules
modules = torch.load("modules.pt", weights_only=False)
results = torch.load("results.pt")
for name, module in modules.items():
    torch.testing.assert_close(module(*results[name]["inputs"]), results[name]["output"])

# Unpickling has imported semigcn.nn, which registers the operator that an exported program calls.
program = torch.export.load("gcn.pt2").module()
torch.testing.assert_close(program(*results["GCN"]["inputs"]), results["GCN"]["output"])
"""


@pytest.fixture(scope="module")
def modules():
    return torch.load(STORED_DIRECTORY / "modules.pt", weights_only=False)


@pytest.mark.parametrize("name", RESULTS)
def test_pickled_module_gives_the_stored_output_on_the_kernels(modules, name, kernel_calls):
    module = modules[name]
    assert_close(module(*RESULTS[name]["inputs"]), RESULTS[name]["output"])
    if name != "MLPConv":
        assert kernel_calls
    if not name.startswith("accelerated"):
        assert type(module) is getattr(nn, name)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable", "ignore:.*LeafSpec.* is deprecated")
@pytest.mark.parametrize("name", PROGRAM_FILES)
def test_exported_program_gives_the_stored_output_on_the_kernels(name, kernel_calls):
    program = torch.export.load(STORED_DIRECTORY / PROGRAM_FILES[name]).module()
    assert_close(program(*RESULTS[name]["inputs"]), RESULTS[name]["output"])
    assert kernel_calls


def test_files_load_in_a_process_that_has_not_imported_the_package():
    command = [sys.executable, "-c", FRESH_PROCESS_SCRIPT]
    process = subprocess.run(command, cwd=STORED_DIRECTORY, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
