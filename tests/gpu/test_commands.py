"""Every command on its default device, compared with the CPU."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from semigcn.zoo.registry import MODELS
from semigcn_reproduce.paper import TABLE2, TABLE3

from graphs import cuda_only
from labeled_graphs import make_labeled_graph

pytestmark = cuda_only


@pytest.fixture
def run_checked(run_command):
    """Run a command, which must succeed with no failed capture, with the CPU as torch's default device."""

    def run_and_check(*arguments):
        with torch.device("cpu"):
            result = run_command(*arguments)
        assert result.status == 0, result
        assert "capture failed" not in result.output

    return run_and_check


@pytest.fixture
def graph_options(tmp_path):
    edges, nodes, _ = make_labeled_graph(signal=1)
    edges["type"] = np.where(edges["source"] % 2, "cites", "follows")
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index_label="id")
    return ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"]


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process


def read_json(path):
    return json.loads(path.read_text())


def assert_same_predictions(actual_directory, expected_directory, tolerance):
    actual = pd.read_csv(actual_directory / "predictions.csv")
    expected = pd.read_csv(expected_directory / "predictions.csv")
    assert (actual["label"] == expected["label"]).mean() >= 1 - tolerance
    assert (actual["confidence"] - expected["confidence"]).abs().mean() <= tolerance


def test_the_demo_prints_nothing_to_standard_error(tmp_path):
    assert run_python("-m", "semigcn", "demo", "--out", tmp_path).stderr == ""
    assert read_json(tmp_path / "metrics.json")["accuracy"] > 0.8


def test_one_process_under_torchrun(run_checked, graph_options, tmp_path):
    fit_arguments = ["fit", *graph_options, "--label", "kind", "--model", "root-gcn", "--epochs", 8, "--fanout", 3]
    torchrun_arguments = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        1,
    ]
    run_python(*torchrun_arguments, "-m", "semigcn", *fit_arguments, "--out", tmp_path / "cuda")
    run_checked(*fit_arguments, "--device", "cpu", "--out", tmp_path / "cpu")
    assert_same_predictions(tmp_path / "cuda", tmp_path / "cpu", tolerance=0.02)


@pytest.mark.parametrize("model", ["auto", *MODELS])
def test_fit_and_predict(run_checked, graph_options, tmp_path, model):
    fit_arguments = ["fit", *graph_options, "--label", "kind", "--edge-type", "type", "--model", model]
    run_checked(*fit_arguments, "--out", tmp_path / "cuda")
    run_checked(*fit_arguments, "--device", "cpu", "--out", tmp_path / "cpu")
    assert_same_predictions(tmp_path / "cuda", tmp_path / "cpu", tolerance=0.02)

    # A model file does not depend on the device that trained it.
    predict_arguments = [*graph_options, "--edge-type", "type"]
    run_checked("predict", tmp_path / "cpu", *predict_arguments, "--out", tmp_path / "cpu-on-cuda")
    run_checked("predict", tmp_path / "cuda", *predict_arguments, "--device", "cpu", "--out", tmp_path / "cuda-on-cpu")
    assert_same_predictions(tmp_path / "cpu-on-cuda", tmp_path / "cpu", tolerance=0.002)
    assert_same_predictions(tmp_path / "cuda-on-cpu", tmp_path / "cuda", tolerance=0.002)


def test_fit_and_predict_on_a_store_out_of_core(run_checked, graph_options, tmp_path):
    run_checked("prepare", *graph_options, "--label", "kind", "--out", tmp_path / "store")
    store_options = ["--edges", tmp_path / "store", "--max-memory", "1kB"]
    run_checked("fit", *store_options, "--epochs", 5, "--model", "sage", "--out", tmp_path / "cuda")
    run_checked("fit", *store_options, "--epochs", 5, "--model", "sage", "--device", "cpu", "--out", tmp_path / "cpu")
    run_checked("predict", tmp_path / "cuda", *store_options, "--out", tmp_path / "predicted")
    assert_same_predictions(tmp_path / "cuda", tmp_path / "cpu", tolerance=0.02)
    assert_same_predictions(tmp_path / "predicted", tmp_path / "cuda", tolerance=0.002)


def test_recommend(run_checked, tmp_path):
    edges, _, _ = make_labeled_graph(homophily=1)
    edges.set_axis(["user", "item"], axis=1).to_csv(tmp_path / "interactions.csv", index=False)
    recommend_arguments = ["recommend", "--interactions", tmp_path / "interactions.csv", "--epochs", 20]
    run_checked(*recommend_arguments, "--out", tmp_path / "cuda")
    run_checked(*recommend_arguments, "--device", "cpu", "--out", tmp_path / "cpu")
    actual = [row["recall"] for row in read_json(tmp_path / "cuda" / "metrics.json")["candidates"]]
    expected = [row["recall"] for row in read_json(tmp_path / "cpu" / "metrics.json")["candidates"]]
    assert actual == pytest.approx(expected, abs=0.02)

    run_checked("recommend", "--model", tmp_path / "cuda" / "model.safetensors", "--out", tmp_path / "loaded")
    loaded = pd.read_csv(tmp_path / "loaded" / "recommendations.csv")
    pd.testing.assert_frame_equal(loaded, pd.read_csv(tmp_path / "cuda" / "recommendations.csv"))


@pytest.fixture
def reproduce_on_both_devices(run_checked, planetoid_directory, tmp_path):
    def reproduce_table(table, *options):
        """Return the mean accuracy of each row on CUDA, and then on the CPU."""
        means = []
        for device in ("auto", "cpu"):
            run_checked(
                "reproduce",
                table,
                *options,
                "--data",
                planetoid_directory,
                "--device",
                device,
                "--out",
                tmp_path / device,
            )
            results = read_json(tmp_path / device / f"{table}.json")
            assert bool(results["environment"]["gpu"]) == (device == "auto")
            means.append([row["mean"] for row in results["rows"]])
        return means

    return reproduce_table


@pytest.mark.parametrize("dataset", ["citeseer", "cora", "pubmed"])
def test_the_gcn_rows_of_table_2_match_the_cpu(reproduce_on_both_devices, dataset):
    actual, expected = reproduce_on_both_devices("table2", "--datasets", dataset, "--methods", "gcn,gcn-random-splits")
    assert actual == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("table", "method"),
    [("table2", method) for method in TABLE2 if not method.startswith("gcn")]
    + [("table3", method) for method in TABLE3],
)
def test_one_run_of_each_other_row(reproduce_on_both_devices, table, method):
    actual, expected = reproduce_on_both_devices(
        table, "--datasets", "cora", "--methods", method, "--quick", "--runs", 1
    )
    assert actual == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    "arguments",
    [
        "reproduce depth --quick --datasets cora",
        "reproduce karate --runs 1",
        "reproduce tsne",
        "reproduce wl",
        "reproduce tuning --quick --runs 1",
        "sweep --set hidden=8,16 --runs 2",
    ],
)
def test_the_other_experiments(run_checked, planetoid_directory, monkeypatch, tmp_path, arguments):
    monkeypatch.setenv("SEMIGCN_DATA", str(planetoid_directory))
    run_checked(*arguments.split(), "--out", tmp_path / "out")
    [results_path] = (tmp_path / "out").glob("*.json")
    results = read_json(results_path)
    assert results["environment"]["gpu"] == torch.cuda.get_device_name()
    assert len(results["rows"]) > 0
