import json
import sys
from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from semigcn.errors import InputError, SemigcnError
from semigcn.utils.units import parse_byte_size
from semigcn_benchmarks import runtime, runtime_report, runtime_worker
from semigcn_benchmarks.options import parse_edge_counts
from semigcn_benchmarks.runtime_records import CaseResult, RuntimeCase, build_row
from semigcn_benchmarks.runtime_report import fit_power_laws
from semigcn_benchmarks.runtime_worker import create_model_with_inputs, is_out_of_memory

SIGKILL_SELF_SCRIPT = "import os; os.kill(os.getpid(), 9)"


def make_case(num_edges):
    return RuntimeCase(edges=num_edges, device="cpu", implementation="semigcn")


def run_one_epoch(num_edges, max_memory_bytes=None):
    return runtime.run_case(make_case(num_edges), max_epochs=1, max_seconds=0, max_memory_bytes=max_memory_bytes)


def test_semigcn_and_pyg_models_compute_the_same_output_and_gradients():
    semigcn_model, x, edge_index = create_model_with_inputs("semigcn", num_edges=2000)
    pyg_model = create_model_with_inputs("pyg", num_edges=2000).model
    pyg_model.load_state_dict(semigcn_model.state_dict())
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]  # PyG counts duplicate self-loops only once

    actual = semigcn_model(x, edge_index)
    expected = pyg_model(x, edge_index)
    actual.square().sum().backward()
    expected.square().sum().backward()

    assert x.layout is not torch.strided
    assert_close(actual, expected)
    actual_grads = [parameter.grad for parameter in semigcn_model.parameters()]
    expected_grads = [parameter.grad for parameter in pyg_model.parameters()]
    assert_close(actual_grads, expected_grads)


def test_bench_runtime_records_an_allocation_failure_and_continues(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    options = ["--edges", "1k,1e14", "--epochs", 50, "--seconds", 0]
    exit_status, output = run_command("bench", "runtime", *options, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "runtime.json").read_text())["rows"]
    assert [row["status"] for row in rows] == ["ok"] * 2 + ["out-of-memory"] * 2 + ["unavailable"] * 4
    for row in rows[:2]:
        assert row["epochs"] == 3
        assert row["seconds_per_epoch"] > 0
        assert row["peak_bytes"] > 10**8
    assert "allocate" in rows[2]["reason"]
    assert "ran out of memory" in output
    assert (tmp_path / "runtime.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def fake_gpu(monkeypatch):
    """Report a GPU with 100 GB, and return the list of the memory fractions that are set on it."""
    memory_fractions = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Fake GPU")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=10**11))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda value, _: memory_fractions.append(value))
    return memory_fractions


def simulate_epochs(implementation, num_edges, device, max_epochs, max_seconds):
    """Return times that are linear in ``num_edges``. PyG runs out of GPU memory at 100M edges."""
    if implementation == "pyg" and num_edges == 10**8:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 29.80 GiB.\nSee the documentation.")
    seconds_per_edge = (1e-7 if device.type == "cpu" else 1e-9) * (10 if implementation == "pyg" else 1)
    result = CaseResult(status="ok", seconds_per_epoch=1e-3 + num_edges * seconds_per_edge, epochs=3, peak_bytes=10**9)
    if device.type == "cuda":
        result["gpu_seconds_per_epoch"] = num_edges * seconds_per_edge
    return result


def test_figure_2_has_cuda_bars_and_an_out_of_memory_row(run_command, fake_gpu, tmp_path, monkeypatch):
    def run_worker_in_process(request, max_rss_bytes):
        return CompletedProcess([], returncode=0, stdout=json.dumps(runtime_worker.measure_case(request)))

    figures = []
    render_png = runtime_report.render_png
    monkeypatch.setattr(runtime_report, "render_png", lambda figure: figures.append(figure) or render_png(figure))
    monkeypatch.setattr(runtime_worker, "time_epochs", simulate_epochs)
    monkeypatch.setattr(runtime, "_run_worker", run_worker_in_process)

    exit_status, _ = run_command("bench", "runtime", "--max-memory", "80GB", "--out", tmp_path)
    assert exit_status == 0

    assert fake_gpu == [0.8] * 12
    rows = json.loads((tmp_path / "runtime.json").read_text())["rows"]
    assert ["gpu_seconds_per_epoch" in row for row in rows] == [False] * 10 + [True] * 11 + [False]
    markdown = (tmp_path / "runtime.md").read_text()
    assert "| semigcn, CUDA | 100,000,000 | 0.10100 |  | 3 | 1.00 | 0.10000 |" in markdown
    assert "* PyG, CUDA, 100,000,000 edges, ran out of memory: OutOfMemoryError: CUDA out of memory." in markdown

    [axes] = figures[0].axes
    num_bars = {bars.get_label(): sum(bar.get_height() > 0 for bar in bars) for bars in axes.containers}
    assert num_bars == {"semigcn, CPU": 5, "PyG, CPU": 5, "semigcn, CUDA": 6, "PyG, CUDA": 5}
    [marker] = axes.texts
    assert marker.get_text() == "*"
    assert marker.get_position()[0] == pytest.approx(axes.containers[-1][-1].get_center()[0])


def test_worker_is_killed_when_it_exceeds_max_memory():
    row = run_one_epoch(num_edges=10**7, max_memory_bytes=parse_byte_size("1GB"))

    assert row["status"] == "out-of-memory"
    assert row["seconds_per_epoch"] is None
    assert "--max-memory" in row["reason"]


@pytest.mark.parametrize("script", ["raise RuntimeError('a bug')", "import os; os.abort()", SIGKILL_SELF_SCRIPT])
def test_worker_crash_other_than_out_of_memory_raises(monkeypatch, script):
    monkeypatch.setattr(runtime, "WORKER_COMMAND", [sys.executable, "-c", script])

    with pytest.raises(SemigcnError, match="1,000 edges crashed"):
        run_one_epoch(num_edges=1000)


def test_sigkill_is_out_of_memory_if_the_oom_kill_count_increased(monkeypatch):
    oom_kill_counts = iter([4, 5])
    monkeypatch.setattr(runtime, "WORKER_COMMAND", [sys.executable, "-c", SIGKILL_SELF_SCRIPT])
    monkeypatch.setattr(runtime, "read_oom_kill_count", lambda: next(oom_kill_counts))

    assert run_one_epoch(num_edges=1000)["status"] == "out-of-memory"


def test_only_allocation_failures_are_classified_as_out_of_memory():
    assert is_out_of_memory(torch.OutOfMemoryError("CUDA out of memory"))
    assert is_out_of_memory(RuntimeError("Triton Error [CUDA]: out of memory"))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


def test_power_law_is_fitted_to_the_large_graphs_only():
    rows = []
    for log_edges in range(3, 8):
        seconds = max(1.0, 10 ** (1.5 * log_edges - 7))  # constant overhead below 100,000 edges
        rows.append(build_row(make_case(10**log_edges), CaseResult(status="ok", seconds_per_epoch=seconds)))
    rows.append(build_row(make_case(10**8), CaseResult(status="out-of-memory")))

    [fit] = fit_power_laws(rows)

    assert fit["exponent"] == pytest.approx(1.5)
    assert fit["from_edges"] == 10**5


def test_sizes_with_unit_suffixes_are_parsed():
    assert [parse_byte_size(text) for text in ("2GB", "1.5 gib", "500m", "77")] == [2e9, 1.5 * 2**30, 5e8, 77]
    assert parse_edge_counts("1M, 1000,10k,1e3,2_000") == [1000, 2000, 10_000, 10**6]


@pytest.mark.parametrize("text", ["", "0", "-5", "two", "1,000", "1.5.2"])
def test_invalid_sizes_raise_input_error(text):
    for parse_size in (parse_byte_size, parse_edge_counts):
        with pytest.raises(InputError):
            parse_size(text)
