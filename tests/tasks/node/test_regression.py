"""``NodeRegressor``, from the label column to the output files."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_regressor
from sklearn.metrics import mean_absolute_error, r2_score
from torch_geometric.data import Data

from semigcn import NodeClassifier, NodeRegressor
from semigcn.errors import InputError, SemigcnWarning
from semigcn.tasks.node.estimators import NodeEstimator

NUM_NODES = 900
RNG = np.random.default_rng(0)
# A ring in which each node is adjacent to the three nearest nodes on each side.
EDGES = pd.DataFrame(
    [(node, (node + offset) % NUM_NODES) for node in range(NUM_NODES) for offset in (1, 2, 3)],
    columns=["source", "target"],
)
FEATURE = RNG.normal(size=NUM_NODES)
NOISE = 0.3 * RNG.normal(size=NUM_NODES)
# No feature explains this term, which is similar for adjacent nodes.
REGIONAL_EFFECT = 1.5 * np.sin(np.arange(NUM_NODES) * 2 * np.pi / 90)
TARGETS = FEATURE + REGIONAL_EFFECT + NOISE
IS_LABELED = RNG.random(NUM_NODES) < 0.5
ALL_NODES = np.full(NUM_NODES, True)


def make_nodes(targets, is_labeled=IS_LABELED):
    return pd.DataFrame({"id": range(NUM_NODES), "feature": FEATURE, "label": pd.Series(targets).where(is_labeled)})


@pytest.fixture(scope="module")
def searched_regressor():
    return NodeRegressor().fit(EDGES, nodes=make_nodes(TARGETS))


def test_the_search_approaches_the_noise_level_and_estimates_its_score(searched_regressor):
    actual = r2_score(TARGETS[~IS_LABELED], searched_regressor.predict()[~IS_LABELED])
    metrics = searched_regressor.metrics_
    assert actual > 0.9  # the noise allows 0.96, and the feature alone 0.45
    assert metrics["r2"] == pytest.approx(actual, abs=0.04)
    assert metrics["baseline"]["r2"] == pytest.approx(0, abs=0.01)
    assert metrics["verdict"].startswith("The graph helps")
    assert searched_regressor.task_.residual_weights
    assert all(candidate["weight"] >= 0 for candidate in metrics["candidates"])


def test_intervals_cover_nine_in_ten_unlabeled_nodes(searched_regressor):
    lower, upper = searched_regressor.predict_interval().T
    is_covered = (lower <= TARGETS) & (upper >= TARGETS)
    assert is_covered[~IS_LABELED].mean() == pytest.approx(0.9, abs=0.04)


def test_a_saved_regressor_predicts_the_same_and_reads_no_new_label(searched_regressor, tmp_path):
    searched_regressor.save(tmp_path / "model")
    loaded = NodeRegressor.load(tmp_path / "model")
    shuffled_nodes = make_nodes(TARGETS[::-1], ALL_NODES).sample(frac=1, random_state=0)
    actual = loaded.answers(EDGES, nodes=shuffled_nodes).to_frame().sort_values("id")
    assert list(actual) == ["id", "prediction", "lower", "upper", "given_value"]
    assert actual["prediction"].to_numpy() == pytest.approx(searched_regressor.predict(), abs=1e-3)
    assert "Mean baseline" in loaded.report()
    with pytest.raises(InputError, match=r"is a regression model.*use NodeRegressor\.load"):
        NodeClassifier.load(tmp_path / "model")


def test_score_leaves_out_the_training_nodes(searched_regressor):
    expected = r2_score(TARGETS[~IS_LABELED], searched_regressor.predict()[~IS_LABELED])
    assert searched_regressor.score(EDGES, nodes=make_nodes(TARGETS, ALL_NODES)) == pytest.approx(expected, abs=1e-5)


def test_a_regressor_refuses_a_stored_classifier():
    with pytest.raises(InputError, match=r"is a classification model.*use NodeClassifier\.load"):
        NodeRegressor.load(Path(__file__).parents[1] / "stored" / "version1.safetensors")


def test_random_targets_get_no_score_from_their_own_residuals():
    metrics = NodeRegressor("root-gcn", epochs=30).fit(EDGES, nodes=make_nodes(NOISE)).metrics_
    assert metrics["r2"] < 0.03


def test_residuals_are_propagated_out_of_core(small_chunks, tmp_path):
    regressor = NodeRegressor("sage", epochs=15, batch_size=128, max_memory=1)
    regressor.fit(EDGES, nodes=make_nodes(TARGETS), workspace=tmp_path)
    assert regressor.task_.residual_weights
    assert r2_score(TARGETS[~IS_LABELED], regressor.predict()[~IS_LABELED]) > 0.8
    in_memory = regressor.set_params(max_memory=None).predict(EDGES, nodes=make_nodes(TARGETS))
    assert in_memory == pytest.approx(regressor.predict(), abs=1e-4)


def test_a_long_tailed_target_is_predicted_on_a_log_scale_unless_the_metric_needs_the_mean():
    log_targets = 5 + 2 * FEATURE + NOISE
    nodes = make_nodes(np.exp(log_targets))
    regressor = NodeRegressor("features").fit(EDGES, nodes=nodes)
    metrics = regressor.metrics_
    assert metrics["headline"]["scale"] == "log(y)"
    assert metrics["transformed"]["rmse"] == pytest.approx(0.3, abs=0.04)
    assert (np.log(regressor.predict()) > log_targets).mean() == pytest.approx(0.5, abs=0.05)
    assert NodeRegressor("majority", metric="rmse").fit(EDGES, nodes=nodes).predict() == pytest.approx(
        nodes["label"].mean()
    )


def test_test_labels_are_scored_and_change_no_prediction():
    nodes = make_nodes(TARGETS, ALL_NODES).assign(split=np.where(IS_LABELED, "train", "test"))
    regressor = NodeRegressor("lp").fit(EDGES, nodes=nodes)
    predictions = regressor.predict()
    assert regressor.metrics_["test"]["mae"] == pytest.approx(
        mean_absolute_error(TARGETS[~IS_LABELED], predictions[~IS_LABELED])
    )
    nodes.loc[~IS_LABELED, "label"] *= 1e6
    assert (clone(regressor).fit(EDGES, nodes=nodes).predict() == predictions).all()


def test_a_column_that_leaks_the_target_is_ignored():
    nodes = make_nodes(TARGETS)
    nodes["final_price"] = 100 * nodes["label"]
    with pytest.warns(SemigcnWarning, match="final_price.*target leakage"):
        assert NodeRegressor("features").fit(EDGES, nodes=nodes).metrics_["r2"] < 0.6


def test_a_search_that_a_time_limit_cuts_short_gives_no_verdict():
    metrics = NodeRegressor(time_limit=1e-9).fit(EDGES, nodes=make_nodes(TARGETS)).metrics_
    assert "too few models ran" in metrics["verdict"]
    assert "graph" not in metrics


def test_negative_integers_in_an_array_are_targets():
    regressor = NodeRegressor("majority").fit(nx.path_graph(4), np.array([-3, -2, 0, 1]))
    assert regressor.predict() == pytest.approx(-1)
    assert "assume normal errors" in regressor.metrics_["warnings"][0]


def test_the_regressor_follows_the_conventions_of_scikit_learn():
    regressor = clone(NodeRegressor("lp", seed=3, time_limit=9))
    assert is_regressor(regressor)
    assert (regressor.seed, regressor.time_limit) == (3, 9)
    assert {"balanced", "task"}.isdisjoint(regressor.get_params())


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, ["red", "blue", "red", "blue"], "'red' is not a finite number.*NodeClassifier"),
        ({}, [2.0, 2.0, 2.0, None], "every label is 2"),
        ({}, [1.0, 2.0, None, None], "only 2 nodes have a label"),
        ({}, [1.0, None, None, None], "only 1 node has a label"),
        ({}, [1e-200, 2e-200, 3e-200, None], "differ by less than 1e-38"),
        ({}, np.arange(-4.0, 4).reshape(4, 2), r"shape \[4, 2\], but regression needs one number"),
        ({}, np.eye(4), r"shape \[4, 4\], but regression needs one number"),
        ({}, pd.DataFrame({"a": [1, 0, 1, 0], "b": 1}), r"shape \[4, 2\], but regression needs one number"),
        ({}, [[1, 2]] * 4, "has a list or several columns of labels"),
        ({}, [1.0, 2.0, 3.0, np.inf], "'inf' is not a finite number"),
        ({"metric": "accuracy"}, [1, 2, 3, 4], "not a metric for regression"),
        ({"time_limit": 0}, [1, 2, 3, 4], "time_limit=0` is not a positive number"),
    ],
)
def test_invalid_input_is_refused(options, labels, message):
    with pytest.raises(InputError, match=message):
        NodeRegressor(**options).fit(nx.path_graph(4), labels)


@pytest.mark.parametrize(
    "select_targets",
    [
        lambda nodes: nodes[["price"]].abs(),
        lambda nodes: nodes["price"].to_numpy(np.float32),
        lambda nodes: dict(zip(nodes["id"][::2], nodes["price"][::2], strict=True)),
    ],
    ids=["frame", "array", "dict"],
)
def test_the_column_that_y_is_taken_from_is_not_a_feature(select_targets):
    nodes = pd.DataFrame({"id": range(NUM_NODES), "feature": FEATURE, "price": TARGETS})
    regressor = NodeRegressor("lp").fit(EDGES, select_targets(nodes), nodes=nodes)
    assert [column["column"] for column in regressor.metrics_["columns"]] == ["feature"]


def test_a_data_object_with_several_target_columns_is_refused():
    data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), y=torch.eye(4), num_nodes=4)
    with pytest.raises(InputError, match=r"shape \[4, 4\], but regression needs one number"):
        NodeRegressor("lp").fit(data)


def test_evaluate_handles_targets_that_cannot_be_scored():
    regressor = NodeRegressor("lp").fit(EDGES, nodes=make_nodes(TARGETS))
    assert regressor.evaluate(EDGES, 1e-200 * TARGETS).metrics["r2"] is None
    with pytest.raises(InputError, match=r"'red' is not a finite number.*select another column with `label`"):
        regressor.evaluate(EDGES, ["red"] * NUM_NODES)


def test_a_store_keeps_the_negative_targets_of_an_array(run_command, tmp_path):
    targets = TARGETS.round().astype(int)
    np.savez(tmp_path / "graph.npz", edge_index=EDGES.to_numpy().T, y=targets)
    store = tmp_path / "store"
    assert run_command("prepare", "--edges", tmp_path / "graph.npz", "--task", "Regression", "--out", store).status == 0
    regressor = NodeRegressor("lp").fit(store)
    assert regressor.metrics_["data"]["labelled_nodes"] == NUM_NODES
    assert regressor.task_.training_mean == pytest.approx(targets.mean())


def test_traffic_counts_are_a_long_tailed_quantity(graphs_directory):
    directory = graphs_directory / "wiki-traffic"
    estimator = NodeEstimator("lp").fit(directory / "edges.csv", nodes=directory / "target.csv", label="target")
    assert estimator.metrics_["task"] == "regression"
    assert estimator.metrics_["transform"] == "log(y)"
    assert 0.87 < estimator.metrics_["coverage"] < 0.93


def test_the_commands_infer_regression_and_load_its_model(run_command, tmp_path):
    prices = [f"${price:,.0f}" for price in 50_000 + 5000 * TARGETS]
    prices[np.flatnonzero(IS_LABELED)[0]] = "$9,999,999"
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    make_nodes(prices).to_csv(tmp_path / "nodes.csv", index=False)
    make_nodes(prices, ~IS_LABELED).to_csv(tmp_path / "new.csv", index=False)
    edges = ["--edges", tmp_path / "edges.csv"]

    fit = run_command("fit", *edges, "--nodes", tmp_path / "nodes.csv", "--model", "lp", "--out", tmp_path / "fit")
    assert "Task: regression." in fit.output
    metrics = json.loads((tmp_path / "fit" / "metrics.json").read_text())
    assert metrics["labels_that_look_wrong"][0]["given"] == pytest.approx(9_999_999, rel=1e-4)
    assert "Possible label errors" in (tmp_path / "fit" / "report.html").read_text()

    for command in ("predict", "evaluate"):
        arguments = [tmp_path / "fit", *edges, "--nodes", tmp_path / "new.csv", "--out", tmp_path / command]
        assert run_command(command, *arguments).status == 0
    predictions = pd.read_csv(tmp_path / "predict" / "predictions.csv")["prediction"]
    expected = mean_absolute_error(50_000 + 5000 * TARGETS[~IS_LABELED], predictions[~IS_LABELED])
    assert json.loads((tmp_path / "evaluate" / "metrics.json").read_text())["mae"] == pytest.approx(expected, abs=1)


def test_given_values_are_numbers_and_invalid_ones_do_not_prevent_prediction():
    edges = pd.DataFrame({"source": list("abcde"), "target": list("bcdef")})
    prices = ["$1,200.50", "$80", "$310.25", None, "$45", "$2,000"]
    nodes = pd.DataFrame({"id": list("abcdef"), "price": prices})
    regressor = NodeRegressor("lp").fit(edges, nodes=nodes, label="price")

    given_values = regressor.answers().to_frame()["given_value"]
    assert given_values.tolist() == pytest.approx([1200.5, 80, 310.25, np.nan, 45, 2000], nan_ok=True)
    predictions = regressor.answers(edges, nodes=nodes.assign(price="to be decided"))
    assert predictions.to_frame()["given_value"].isna().all()
