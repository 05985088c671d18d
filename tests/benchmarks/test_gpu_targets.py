"""``semigcn bench targets`` on fake results that meet every target by a small margin."""

import json

import pytest
import torch

from semigcn.utils.environment import collect_environment
from semigcn_benchmarks.gpu_suite import GRAPHS, LAYER_WIDTHS, SPMM_WIDTHS, list_gpu_layer_cases
from semigcn_benchmarks.runtime_records import CaseResult, RuntimeCase, build_row

SPEEDUPS_OVER_PYG = {"GCNConv": 5.1, "SAGEConv": 4.1, "GATConv": 10.1, "RGCNConv": 1.3}


def make_spmm_rows():
    return [
        {"graph": graph, "width": width, "implementation": implementation, "seconds": 9, "gpu_seconds": gpu_seconds}
        for graph in GRAPHS
        for width in SPMM_WIDTHS
        for implementation, gpu_seconds in {"semigcn": 1, "torch-matmul": 3, "torch-addmm": 2.1}.items()
    ]


def make_layer_rows():
    rows = []
    for case in list_gpu_layer_cases(list(LAYER_WIDTHS), {name: None for name in GRAPHS if name != "dense"}):
        seconds = {"semigcn": 1, "pyg": SPEEDUPS_OVER_PYG[case.layer_name], "pyg-csr": 0.5}
        if case.layer_name == "GCNConv":
            seconds |= {"cusparse": 2, "cusparse-addmm": 1.6}
        for implementation in seconds:
            row = {
                "layer": case.layer_name,
                "graph": case.graph_name,
                "widths": [case.in_channels, case.out_channels],
                "implementation": implementation,
                "seconds": seconds[implementation],
                "gpu_seconds": 0.1 if implementation == "semigcn" else 0.7,
                "peak_bytes": {"semigcn": 100, "pyg": 510}.get(implementation),
            }
            rows.append(row)
    return rows


def make_training_rows():
    return [
        {"dataset": dataset, "implementation": implementation, "runs": runs, "seconds_per_epoch": seconds}
        for dataset in ("cora", "citeseer", "pubmed")
        for implementation, runs, seconds in (("semigcn", 100, 1), ("tuned-pytorch", 1, 11), ("stock-pyg", 1, 310))
    ]


def make_runtime_rows():
    semigcn_case = RuntimeCase(edges=10**8, device="cuda", implementation="semigcn")
    pyg_case = RuntimeCase(edges=10**8, device="cuda", implementation="pyg")
    return [
        build_row(semigcn_case, CaseResult(status="ok", peak_bytes=79 * 10**9)),
        build_row(pyg_case, CaseResult(status="out-of-memory")),
    ]


@pytest.fixture
def results():
    return {
        "spmm": make_spmm_rows(),
        "layers-gpu": make_layer_rows(),
        "training": make_training_rows(),
        "runtime": make_runtime_rows(),
    }


def write_results(directory, name, rows, gpu_name="Fake GPU"):
    environment = collect_environment(torch.device("cpu")) | {"gpu": gpu_name}
    (directory / f"{name}.json").write_text(json.dumps({"environment": environment, "rows": rows}))


@pytest.fixture
def evaluate_targets(run_command, results, tmp_path):
    """Return a function that saves ``results``, runs the command, and returns the rows of its JSON file."""

    def run_and_read_rows():
        for name, rows in results.items():
            write_results(tmp_path, name, rows)
        assert run_command("bench", "targets", "--out", tmp_path).status == 0
        return json.loads((tmp_path / "targets.json").read_text())["rows"]

    return run_and_read_rows


def list_unmet_targets(rows):
    return [(row["comparison"], row["verdict"]) for row in rows if row["verdict"] != "met"]


def test_each_target_is_evaluated_on_its_own_baseline_and_clock(evaluate_targets):
    rows = evaluate_targets()

    assert [(row["target"], row["measured"], row["cases"]) for row in rows] == [
        ("2× (1.1)", "2.10× (2.10)", "42/42"),
        ("1.5× (1.0)", "1.60× (1.60)", "12/12"),
        ("5×", "5.10× (5.10)", "12/12"),
        ("4×", "4.10× (4.10)", "6/6"),
        ("10×", "10.10× (10.10)", "2/2"),
        ("5×", "5.10× (5.10)", "2/2"),
        ("(1.2)", "4.26× (1.30)", "30/30"),
        ("300×", "310.00× (310.00)", "3/3"),
        ("10×", "11.00× (11.00)", "3/3"),
        ("80 GB", "79.0 GB", "1/1"),
    ]
    assert [row["other_clock"] for row in rows[:2]] == ["wall time: 1.00× (1.00)", "GPU time: 7.00× (7.00)"]
    assert list_unmet_targets(rows) == []


def test_one_slow_case_misses_the_bound_on_the_lowest_speedup(results, evaluate_targets):
    results["spmm"][0]["gpu_seconds"] = 2

    assert list_unmet_targets(evaluate_targets()) == [("SpMM kernel over cuSPARSE, GPU time", "missed")]


def test_missing_measurements_never_meet_a_target(results, evaluate_targets):
    results["spmm"][-1]["gpu_seconds"] = None
    results["training"][0]["runs"] = 10
    del results["runtime"]

    assert list_unmet_targets(evaluate_targets()) == [
        ("SpMM kernel over cuSPARSE, GPU time", "incomplete"),
        ("100 runs over stock PyG", "incomplete"),
        ("100 runs over tuned PyTorch in a CUDA graph", "incomplete"),
        ("Peak memory of an epoch on 100M edges", "not measured"),
    ]


def test_failed_capture_and_out_of_memory_affect_only_their_rows(results, evaluate_targets):
    results["training"][1]["capture_error"] = "operation not permitted"
    results["runtime"][0] |= {"status": "out-of-memory", "peak_bytes": None}

    assert list_unmet_targets(evaluate_targets()) == [
        ("100 runs over tuned PyTorch in a CUDA graph", "capture failed"),
        ("Peak memory of an epoch on 100M edges", "missed"),
    ]


def test_missing_mixed_and_malformed_results_are_input_errors(run_command, tmp_path):
    assert "contains none of spmm.json" in run_command("bench", "targets", "--out", tmp_path).status

    write_results(tmp_path, "spmm", make_spmm_rows())
    write_results(tmp_path, "training", make_training_rows(), gpu_name="Another GPU")
    assert "from different hardware or versions" in run_command("bench", "targets", "--out", tmp_path).status

    (tmp_path / "training.json").write_text("[]")
    assert "training.json is not a result file" in run_command("bench", "targets", "--out", tmp_path).status
