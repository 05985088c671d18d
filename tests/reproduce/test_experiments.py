import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch_geometric.utils import remove_self_loops, to_undirected

from semigcn import GCN, train
from semigcn.training import Settings
from semigcn_reproduce import depth, karate, nell, table3
from semigcn_reproduce.accuracy import compare_with_paper

import oracle
from graphs import make_community_graph


@pytest.fixture
def run_experiment(run_command, tmp_path, monkeypatch):
    """Run ``semigcn reproduce``, and return the rows that it saved and its output on one line."""

    def run_and_read(name, *options, data_directory=None):
        if data_directory:
            monkeypatch.setenv("SEMIGCN_DATA", str(data_directory))
        result = run_command("reproduce", name, "--out", tmp_path, *options)
        assert result.status == 0, result.status
        return json.loads((tmp_path / f"{name}.json").read_text())["rows"], " ".join(result.output.split())

    return run_and_read


def make_simple_undirected_graph():
    data = make_community_graph()
    data.edge_index = to_undirected(remove_self_loops(data.edge_index)[0])
    data.edge_weight = None
    return data


def test_table1_matches_the_published_edge_counts(run_experiment, planetoid_directory):
    rows, output = run_experiment("table1", "--datasets", "citeseer,cora,pubmed", data_directory=planetoid_directory)
    edge_counts = [(row["listed_edges"], row["listed_loops"], row["distinct_edges"]) for row in rows]
    assert edge_counts == [(4732, 124, 4552), (5429, 0, 5278), (44338, 3, 44324)]
    assert output.count("Reproduced") == 3


def test_table3_on_cora(run_experiment, planetoid_directory):
    rows, output = run_experiment("table3", "--datasets", "cora", "--runs", 10, data_directory=planetoid_directory)
    row_by_method = {row["method"]: row for row in rows}
    learned_row = row_by_method.pop("learned-lambda")
    actual = [row["mean"] for row in row_by_method.values()]
    assert actual == pytest.approx([79.5, 81.2, 80, 79.2, 81.5, 80.5, 55.1], abs=2.5)
    assert learned_row["paper"] is None
    assert all(len(weights) == 2 and 1.0 not in weights for weights in learned_row["read"])
    assert "renormalization is the best of the seven on Cora" in output


def test_each_row_of_table3_trains_its_own_formula(monkeypatch):
    """The rows' accuracies are too close to distinguish them."""
    data = make_simple_undirected_graph()
    dataset = SimpleNamespace(name="cora", data=data, num_classes=3)
    monkeypatch.setattr(table3, "evaluate_network", lambda model, *_: model)
    monkeypatch.setattr(table3, "build_accuracy_row", lambda _method, _dataset, _data, model, _paper: {"model": model})

    adjacency = oracle.to_dense_adjacency(data.edge_index, None, 150)
    identity = torch.eye(150, dtype=torch.float64)
    normalized = oracle.normalize_symmetric(adjacency)
    laplacian = identity - normalized
    scaled = 2 * laplacian / torch.linalg.eigvalsh(laplacian)[-1] - identity
    chebyshev_terms = [identity, scaled, 2 * scaled @ scaled - identity, 4 * scaled @ scaled @ scaled - 3 * scaled]
    filters_by_method = {
        "cheb3": chebyshev_terms,
        "cheb2": chebyshev_terms[:3],
        "first-order": [normalized, identity],
        "single-parameter": [identity + normalized],
        "renormalization": [oracle.renormalize(adjacency)],
        "first-order-term": [normalized],
        "mlp": [identity],
        "learned-lambda": [oracle.normalize_symmetric(adjacency + 2 * identity)],
    }
    assert list(filters_by_method) == list(table3.METHOD_TITLES)
    for method, filters in filters_by_method.items():
        conv = table3.compute_cell(method, dataset, [0], torch.device("cpu"), None)["model"].convs[0].double()
        if method == "learned-lambda":
            conv.log_loop_weight.data.fill_(math.log(2))
        weights = [parameter for parameter in conv.parameters() if parameter.dim() == 2]
        expected = sum(matrix @ data.x @ weight.T for matrix, weight in zip(filters, weights, strict=True))
        torch.testing.assert_close(conv(data.x, data.edge_index), expected, atol=1e-3, rtol=0)  # λmax has 4 decimals


def test_chebyshev_rows_train_with_the_largest_eigenvalue():
    data = make_simple_undirected_graph()
    adjacency = oracle.to_dense_adjacency(data.edge_index, None, 150)
    expected_lambda_max = 1 - torch.linalg.eigvalsh(oracle.normalize_symmetric(adjacency))[0].item()
    assert table3.compute_lambda_max(data) == pytest.approx(expected_lambda_max, abs=1e-4)

    def build_layer(in_channels, out_channels, bias):
        return table3.FixedLambdaChebConv(in_channels, out_channels, degree=2, lambda_max=1.5, bias=bias)

    [run] = train(GCN(40, 8, 3, 1, layer=build_layer).double(), data, settings=Settings(3, stopping=None))
    weights = [weight.T for weight in run.weights.values()]
    torch.testing.assert_close(run.logits, oracle.apply_chebyshev_filter(adjacency, data.x, weights, lambda_max=1.5))


@pytest.mark.parametrize(
    ("mean", "standard_error", "expected"),
    [(80.6, 0.1, True), (80.4, 0.1, False), (80.0, 1.0, True), (85.0, None, True)],
)
def test_accuracy_is_reproduced_within_one_point_or_two_standard_errors(mean, standard_error, expected):
    row = {
        "method": "gcn",
        "dataset": "cora",
        "mean": mean,
        "standard_error": standard_error,
        "paper": 81.5,
        "paper_standard_error": None,
        "unpublished_files": [],
    }
    [claim] = compare_with_paper([row], {"gcn": "GCN"})
    assert claim.reproduced == expected


def test_depth_experiment(run_experiment, planetoid_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(depth, "QUICK_DEPTHS", (1, 2, 10))
    rows, output = run_experiment("depth", "--datasets", "cora", "--quick", data_directory=planetoid_directory)
    plain = {row["depth"]: row for row in rows if row["method"] == "plain"}
    residual = {row["depth"]: row for row in rows if row["method"] == "residual"}
    assert plain[2]["accuracies"] == residual[2]["accuracies"]  # two layers have no hidden-to-hidden connection
    assert 85 < plain[2]["mean"] < min(plain[2]["training_accuracies"])
    assert plain[10]["mean"] < residual[10]["mean"]
    assert "Run with --quick" in output
    assert (tmp_path / "depth.png").read_bytes().startswith(b"\x89PNG")


def test_linear_separability():
    corners = np.array([[0, 0], [1, 1], [0, 1], [1, 0.0]])
    assert not karate.is_linearly_separable(corners, np.array([0, 0, 1, 1]))
    assert karate.is_linearly_separable(corners, np.array([0, 1, 2, 3]))


def test_tsne_experiment(run_experiment, planetoid_directory):
    [row], _ = run_experiment("tsne", data_directory=planetoid_directory)
    assert np.shape(row["points"]) == (2708, 2)
    assert row["purity"]["map"] > 70


def test_wl_experiment(run_experiment, planetoid_directory):
    rows, _ = run_experiment("wl", data_directory=planetoid_directory)
    assert [row["colours"] for row in rows] == [1, 27, 2365]
    assert all(row["largest_difference_within_a_colour"] < 1e-12 for row in rows)


def test_karate_experiment_and_self_contained_report(run_experiment, run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(karate, "STEPS_PER_FRAME", 25)
    rows, _ = run_experiment("karate", "--runs", 2)
    assert np.shape(rows[0]["frames"]) == (13, 34, 2)
    with Image.open(tmp_path / "karate-training.gif") as animation:
        assert animation.n_frames == 13

    results_path = tmp_path / "karate.json"
    results = json.loads(results_path.read_text())
    results["environment"]["cpu"] = "<script>"
    results["rows"] = [row | {"separable": False} for row in rows]
    results_path.write_text(json.dumps(results))
    assert run_command("reproduce", "report", "--out", tmp_path).status == 0
    html = (tmp_path / "report.html").read_text()
    assert "0 of 1 claims are reproduced. Not run: table1," in html
    assert '<td class="text">Runs</td><td>2</td>' in html
    assert "<script>" not in html
    assert [link[:5] for link in re.findall(r'(?:src|href)="([^#].*?)"', html)] == ["data:"] * 3

    results_path.write_text('{"rows": []}')
    assert "run semigcn reproduce karate again" in run_command("reproduce", "report", "--out", tmp_path).status
    assert "contains no results" in run_command("reproduce", "report", "--out", tmp_path / "other").status


def test_tuning_experiment(run_experiment, planetoid_directory):
    rows, output = run_experiment("tuning", "--runs", 2, data_directory=planetoid_directory)
    means = {row["method"]: row["mean"] for row in rows}
    assert means["base"] == pytest.approx(81.5, abs=1.5)
    assert means["100% of edges rewired"] < means["perceptron"] < means["25% of edges rewired"] < means["base"]
    assert means["base"] not in (means["PCA to 500"], means["boosted trees"], means["L2 rows"])
    printed_change = re.search(r"perceptron 2 (?:\S+ ± \S+ ){2}(\S+)", output)[1]
    assert float(printed_change) == pytest.approx(means["perceptron"] - means["base"], abs=0.1)


def test_nell_claim_uses_the_ablation_with_the_best_validation_accuracy(
    run_experiment, planetoid_directory, monkeypatch
):
    names = ["The paper's protocol", "No features for entities"]
    monkeypatch.setattr(nell, "ABLATIONS", {name: nell.ABLATIONS[name] for name in names})
    rows, output = run_experiment("nell", "--runs", 2, data_directory=planetoid_directory)
    assert rows[1]["mean"] > rows[0]["mean"] + 5
    assert "the best on validation is 'No features for entities'" in output
