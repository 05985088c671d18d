import json

import pytest
import torch

from semigcn.errors import SemigcnError
from semigcn.reporting.tables import TextTable
from semigcn_benchmarks.case_runner import CaseBenchmark, run_cases


class RecordingBenchmark:
    """Three cases. Each call is recorded with the number of rows that were saved before it."""

    def __init__(self, output_directory, failing_call=None):
        self.output_directory = output_directory
        self.failing_call = failing_call
        self.calls = []

    def read_rows(self):
        path = self.output_directory / "example.json"
        return json.loads(path.read_text())["rows"] if path.exists() else []

    def record_call(self, call):
        self.calls.append((call, len(self.read_rows())))
        if call == self.failing_call:
            raise RuntimeError("injected failure\nwith a second line")

    def time_case(self, case):
        self.record_call(f"time {case}")
        return [{"case": case}]

    def profile_case(self, case, rows):
        self.record_call(f"profile {case}")
        rows[0]["gpu_seconds"] = 1

    def run(self, device_name):
        def build_table(rows_by_case, notes):
            return TextTable("Example table", ["Case"], [[rows[0]["case"]] for rows in rows_by_case], notes)

        benchmark = CaseBenchmark("example", ["a", "b", "c"], self.time_case, self.profile_case, build_table)
        run_cases(benchmark, torch.device(device_name), self.output_directory)


@pytest.fixture(autouse=True)
def fake_gpu_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Fake GPU")


@pytest.mark.parametrize(("device_name", "profiled_cases"), [("cpu", ""), ("cuda", "abc")])
def test_every_case_is_timed_and_saved_before_any_is_profiled(tmp_path, capsys, device_name, profiled_cases):
    benchmark = RecordingBenchmark(tmp_path)

    benchmark.run(device_name)

    timing_calls = [("time a", 0), ("time b", 1), ("time c", 2)]
    assert benchmark.calls == timing_calls + [(f"profile {case}", 3) for case in profiled_cases]
    assert capsys.readouterr().out.count("Example table") == 1


@pytest.mark.parametrize(
    ("failing_call", "message", "expected_rows"),
    [
        ("time b", "Timing b failed: RuntimeError: injected failure", []),
        ("profile b", "Profiling b failed: RuntimeError: injected failure", [{"case": "b"}]),
    ],
)
def test_failed_case_is_reported_and_the_others_are_saved(tmp_path, failing_call, message, expected_rows):
    benchmark = RecordingBenchmark(tmp_path, failing_call)

    with pytest.raises(SemigcnError, match=f"^{message}$"):
        benchmark.run("cuda")

    assert benchmark.read_rows() == [{"case": "a", "gpu_seconds": 1}, *expected_rows, {"case": "c", "gpu_seconds": 1}]
    assert message in (tmp_path / "example.md").read_text()
