import json
from functools import partial

import pytest
import torch

from semigcn.errors import SemigcnError
from semigcn_benchmarks import spmm
from semigcn_benchmarks.agreement import check_agreement
from semigcn_benchmarks.layer_cases import generate_random_graph
from semigcn_benchmarks.spmm_report import SpmmRow, build_table

TINY_OPTIONS = ["--most-entries", 1000, "--rounds", 1, "--seconds", 0]


def test_bench_spmm_times_every_width_and_lists_the_skipped_graphs(run_command, tiny_gpu_suite, tmp_path):
    exit_status, output = run_command("bench", "spmm", *TINY_OPTIONS, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "spmm.json").read_text())["rows"]
    assert [row["width"] for row in rows if row["implementation"] == "semigcn"] == [7, 16, 40, 64, 128, 256]
    assert all(row["seconds"] > 0 and "gpu_seconds" not in row for row in rows)
    assert "over MKL" in output
    assert "Skipped: facebook, tolokers, arxiv, hubs, uniform, dense." in output


def test_wrong_result_is_reported_and_not_timed(run_command, tiny_gpu_suite, tmp_path, monkeypatch):
    correct_spmm = spmm.spmm
    monkeypatch.setattr(spmm, "spmm", lambda matrix, x: correct_spmm(matrix, x, relu=x.size(1) == 40))

    exit_status, _ = run_command("bench", "spmm", *TINY_OPTIONS, "--out", tmp_path)

    assert "SpMM of width 40 on small failed" in exit_status
    assert "the results of semigcn and torch-matmul differ" in exit_status
    rows = json.loads((tmp_path / "spmm.json").read_text())["rows"]
    assert {row["width"] for row in rows} == {7, 16, 64, 128, 256}


def test_skipping_every_graph_is_an_input_error(run_command, tmp_path, monkeypatch):
    monkeypatch.delenv("SEMIGCN_GRAPHS", raising=False)

    exit_status, _ = run_command("bench", "spmm", *TINY_OPTIONS, "--out", tmp_path)

    assert "raise --most-entries above 1,000, or pass --graphs" in exit_status


@pytest.mark.parametrize("wrong_value", [1.1, float("nan")])
def test_agreement_check_detects_one_wrong_element(wrong_value):
    expected = torch.ones(100_000, 4)
    expected[0] = 0  # an isolated node
    actual = expected + 1e-6
    check_agreement("results", actual, expected)

    actual[123, 2] = wrong_value

    with pytest.raises(SemigcnError, match="results differ"):
        check_agreement("results", actual, expected)


def test_profiling_adds_a_gpu_time_to_every_row(profile_cpu_operators):
    case = spmm.SpmmCase("hubs", partial(generate_random_graph, 1000, power_law=True), width=7)
    rows = spmm.time_case(case, torch.device("cpu"), num_rounds=1, seconds_per_round=0)

    spmm.profile_case(case, rows, torch.device("cpu"))

    assert [row["gpu_seconds"] > 0 for row in rows] == [True] * 3


def test_table_compares_with_the_faster_baseline_in_gpu_time_and_wall_time():
    rows_by_case = []
    for width, addmm_gpu_seconds in ((7, 8), (16, 2)):
        gpu_seconds = {"semigcn": 1, "torch-matmul": 10, "torch-addmm": addmm_gpu_seconds}
        rows = [
            SpmmRow(graph="hubs", nodes=9, nnz=90, width=width, implementation=name, seconds=20, gpu_seconds=seconds)
            for name, seconds in gpu_seconds.items()
        ]
        rows_by_case.append(rows)

    table = build_table(rows_by_case, "cuSPARSE", notes=[])

    assert table.rows[1] == ["hubs", "90", "8.00×", "2.00×", "4.00×"]
    assert table.rows[4] == ["hubs", "90", "1.00×", "1.00×", "1.00×"]
    assert table.notes[0].endswith("of 2 cases: 4.00× (2.00); over matrix @ x alone: 10.00× (10.00).")
