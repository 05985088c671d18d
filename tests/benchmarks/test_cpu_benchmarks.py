"""End-to-end tests of the benchmarks that run on the CPU only."""

import json

import pytest

from semigcn_benchmarks import neighbor_sampling


@pytest.fixture
def run_benchmark(run_command, tmp_path):
    """Return a function that runs ``semigcn bench NAME OPTIONS...`` and returns the rows of its JSON file."""

    def run_and_read_rows(name, *options):
        exit_status, _ = run_command("bench", name, "--out", tmp_path, *options)
        assert exit_status == 0
        return json.loads((tmp_path / f"{name}.json").read_text())["rows"]

    return run_and_read_rows


def test_published_classifiers_are_accurate_and_lightgcn_recall_matches_pyg(run_benchmark, graphs_directory):
    rows = run_benchmark("further-models", "--graphs", graphs_directory, "--runs", 1, "--epochs", 3)
    *classifier_rows, _, _, semigcn_row, pyg_csr_row, pyg_edge_index_row = rows

    for row, min_accuracy in zip(classifier_rows, (80, 78, 76, 85, 80), strict=True):
        assert row["accuracies"][0] > min_accuracy, row["model"]
    assert pyg_csr_row["recalls"] == pytest.approx(semigcn_row["recalls"], abs=1e-3)
    assert pyg_edge_index_row["recalls"] == pytest.approx(semigcn_row["recalls"], abs=1e-3)


def test_sampled_accuracy_matches_full_batch_accuracy(run_benchmark, graphs_directory, monkeypatch):
    monkeypatch.delitem(neighbor_sampling.GRAPHS, "facebook")
    monkeypatch.setattr(neighbor_sampling, "NUM_TIMED_EPOCHS", 1)

    [row] = run_benchmark("sampling", "--graphs", graphs_directory, "--runs", 1)

    assert row["sampled"] == pytest.approx(row["full"], abs=1)


def test_bench_interfaces_times_every_layer_and_api_workload(run_benchmark):
    rows = run_benchmark("interfaces", "--ways", "layer,python", "--shapes", "classes", "--sizes", "small")

    num_timings = {key: sum(row.get(key, 0) > 0 for row in rows) for key in ("cold", "warm", "peer_warm")}
    assert num_timings == {"cold": 12, "warm": 12, "peer_warm": 8}


def test_roofline_bound_includes_every_dense_matmul(run_benchmark, tmp_path):
    rows = run_benchmark("limits", "--graphs", tmp_path, "--most-entries", 10**5)

    wide_layer_row = rows[0]  # 10,000 nodes, 256 input and 256 output channels
    flops_per_matmul = 2 * 10_000 * 256 * 256
    num_matmuls = 3  # one in the forward pass and two in the backward pass
    assert wide_layer_row["least_seconds"] * wide_layer_row["arithmetic"] >= num_matmuls * flops_per_matmul


def test_bench_large_prepares_fits_and_predicts(run_benchmark):
    _, one_epoch_fit_row, predict_row, default_fit_row = run_benchmark("large", "--nodes", 10_000)

    assert predict_row["accuracy"] == one_epoch_fit_row["accuracy"]
    assert default_fit_row["accuracy"] > 90  # chance is 10%
