import json

from semigcn_benchmarks import small_graphs


def test_bench_small_graphs_times_each_workload_against_pyg(run_command, tmp_path, monkeypatch):
    workloads = {name: spec._replace(layers=("SAGEConv",)) for name, spec in small_graphs.WORKLOADS.items()}
    monkeypatch.setattr(small_graphs, "WORKLOADS", workloads)
    monkeypatch.setattr(small_graphs, "NUM_BATCHES", 1)
    options = ["--rounds", 1, "--seconds", 0.001, "--device", "cpu"]
    exit_status, _ = run_command("bench", "small-graphs", *options, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "small-graphs.json").read_text())["rows"]
    expected = [(workload, implementation) for workload in workloads for implementation in ("semigcn", "pyg")]
    assert [(row["workload"], row["implementation"]) for row in rows if row["seconds"] > 0] == expected
