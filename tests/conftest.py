import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

DEVICE = os.environ.get("SEMIGCN_TEST_DEVICE", "cpu")
# Triton reads this when it is imported, which PyG does through torch's compiler.
os.environ["TRITON_INTERPRET"] = str(int(DEVICE == "cpu"))
if DEVICE == "cpu":  # otherwise the commands would select a GPU, and run its kernels in the interpreter
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import torch  # noqa: E402

from semigcn import kernels  # noqa: E402
from semigcn.kernels.backend import choose_tile_width  # noqa: E402

if "SEMIGCN_TEST_DEVICE" in os.environ:
    torch.set_default_device(DEVICE)

PLANETOID_DIRECTORY = Path(os.environ.get("SEMIGCN_DATA") or Path(__file__).parents[2] / "shared/data/planetoid")
BACKEND_MODULES = {"numba": ".cpu", "reference": ".reference", "triton": ".cuda"}
NATIVE_BACKENDS = ["numba" if DEVICE == "cpu" else "triton", "reference"]
SMALL_CHUNK_SIZES = {
    "utils.chunks.CHUNK_NUMEL": 3000,
    "utils.spill.MAX_IN_MEMORY_BYTES": 100,
    "io.files.CHUNK_CHARACTERS": 700,
    "io.arrow_spill.MAX_IN_MEMORY_COLUMN_BYTES": 100,
    "io.adjacency.MAX_BUCKET_ENDPOINTS": 300,
    "io.edge_table.MIN_PENDING_EDGES": 50,
    "training.inference.MAX_CHUNK_NNZ": 1000,
}


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    """Seed torch, and keep the test away from the user's cache, data directory and proxies."""
    torch.manual_seed(0)
    monkeypatch.setenv("SEMIGCN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("SEMIGCN_DATA", raising=False)


def speed_up_interpreter(monkeypatch):
    """Reduce the number of operations that Triton's interpreter runs. Their size hardly affects its time."""
    from triton.runtime.interpreter import interpreter_builder

    from semigcn.kernels.cuda import sparse

    def choose_large_tile(num_channels):
        return sparse.SpMMTile(128, choose_tile_width(num_channels, 128), unroll=2, num_warps=1)

    monkeypatch.setattr(sparse, "choose_spmm_tile", choose_large_tile)
    # Outside debug mode, the interpreter computes an overflow check for each int32 operation and discards the result.
    monkeypatch.setattr(interpreter_builder, "options", replace(interpreter_builder.options, sanitize_overflow=False))


def use_backend(request, monkeypatch):
    if request.param == "triton":
        pytest.importorskip("triton")
    backend_module = import_module(BACKEND_MODULES[request.param], "semigcn.kernels")
    monkeypatch.setattr(kernels, f"_load_{DEVICE}_backend", lambda: backend_module)
    if request.param == "triton" and DEVICE == "cpu":
        speed_up_interpreter(monkeypatch)
    with np.errstate(all="ignore"):  # Triton's interpreter computes with NumPy
        yield backend_module


# `backend` is each backend of the device. On the CPU, `any_backend` adds the Triton kernels in the slow interpreter.
backend = pytest.fixture(use_backend, params=NATIVE_BACKENDS, name="backend")
any_backend = pytest.fixture(use_backend, params=list(dict.fromkeys([*NATIVE_BACKENDS, "triton"])), name="any_backend")


@pytest.fixture
def short_segments(monkeypatch):
    """Split the rows with more than 9 entries, in the matrices that are built from now on."""
    monkeypatch.setattr("semigcn.kernels.cpu.sparse.MAX_ROW_NNZ", 9)
    if find_spec("triton"):
        monkeypatch.setattr("semigcn.kernels.cuda.schedule.choose_segment_size", lambda nnz: 9)


@pytest.fixture
def launched_kernels(monkeypatch):
    """Return a list that receives the name of each Triton kernel that is launched."""
    pytest.importorskip("triton")
    from semigcn.kernels.cuda.launcher import BoundKernel

    kernel_names = []
    run_kernel = BoundKernel._run

    def record_and_run(bound_kernel, grid, args):
        kernel_names.append(bound_kernel.kernel.fn.__name__)
        run_kernel(bound_kernel, grid, args)

    monkeypatch.setattr(BoundKernel, "_run", record_and_run)
    return kernel_names


@pytest.fixture
def set_num_threads(monkeypatch):
    """Set torch's thread count for one test, and parallelize even the smallest kernel call."""
    original_num_threads = torch.get_num_threads()
    monkeypatch.setattr("semigcn.kernels.cpu.parallel.MIN_WORK_PER_TASK", 1)
    monkeypatch.setattr("semigcn.kernels.cpu.parallel.MIN_WORK_PER_PYTHON_TASK", 1)
    yield torch.set_num_threads
    torch.set_num_threads(original_num_threads)


@pytest.fixture
def small_chunks(monkeypatch):
    """Lower the chunk sizes, so that a graph of a few hundred nodes takes the out-of-core code paths."""
    for name, size in SMALL_CHUNK_SIZES.items():
        monkeypatch.setattr(f"semigcn.{name}", size)


@pytest.fixture(scope="session")
def planetoid_directory():
    if not PLANETOID_DIRECTORY.is_dir():
        pytest.skip("needs the Planetoid files: set SEMIGCN_DATA to a directory of ind.* files")
    return PLANETOID_DIRECTORY


@pytest.fixture(scope="session")
def graphs_directory(planetoid_directory):
    directory = Path(os.environ.get("SEMIGCN_GRAPHS") or planetoid_directory.parent)
    if not (directory / "polbooks").is_dir():
        pytest.skip("needs the public graphs: set SEMIGCN_GRAPHS to their directory")
    return directory


@pytest.fixture(scope="session")
def cora(planetoid_directory, tmp_path_factory):
    from semigcn.data import load_planetoid

    with pytest.MonkeyPatch.context() as patch, torch.device("cpu"):
        patch.setenv("SEMIGCN_CACHE", str(tmp_path_factory.mktemp("cache")))
        dataset = load_planetoid("cora", planetoid_directory)
    dataset.data.to(DEVICE)
    return dataset


class CommandResult(NamedTuple):
    """``status`` is the exit status or the error message, and ``output`` is standard output and standard error."""

    status: int | str
    output: str


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Run the ``semigcn`` command in this process."""
    from semigcn.cli import main

    def run_main(*arguments):
        monkeypatch.setattr("sys.argv", ["semigcn", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, "".join(capsys.readouterr()))

    return run_main
