"""Users' splits, out-of-fold probabilities, and ``evaluate``."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Data

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.tasks.node import folds
from semigcn.tasks.node.splits import extract_split

NUM_NODES = 240
RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=NUM_NODES)
SCORES = LABELS + RNG.normal(size=NUM_NODES)
EDGES = pd.DataFrame({"source": range(NUM_NODES), "target": RNG.integers(NUM_NODES, size=NUM_NODES)})
SUBSETS = np.tile([0, 0, 1, 2], NUM_NODES // 4)
IS_TEST = SUBSETS == 2
NODES = pd.DataFrame(
    {
        "id": range(NUM_NODES),
        "label": np.array(["no", "yes"])[LABELS],
        "score": SCORES,
        "part": np.array(["train", "val", "test"])[SUBSETS],
    }
)


def read_split(columns, name=None):
    nodes = pd.DataFrame({"id": range(NUM_NODES), **columns})
    return extract_split(read_graph(sparse.eye_array(NUM_NODES), nodes, require_labels=False), name)


def name_subsets(*names):
    return np.array(names, object)[SUBSETS]


@pytest.mark.parametrize(
    "columns",
    [
        {"part": name_subsets("train", "valid", "test")},
        {"Usage": name_subsets("Training", "DEV", "Hold-out")},
        {"set": name_subsets(None, None, "test")},
        {"set": name_subsets("train", "validation", None)},
        {"is_test": IS_TEST},
        {"split": name_subsets("tr", "va", "te")},
        {"val": SUBSETS == 1, "test": IS_TEST},
        {"isTrain": np.where(IS_TEST, "no", "yes")},
        {"train_mask": 1.0 * (SUBSETS == 0), "val_mask": SUBSETS == 1, "test_mask": 1 * IS_TEST},
        {"train": SUBSETS == 0, "valid": SUBSETS == 1, "test": IS_TEST},
        {"split_0": name_subsets("train", "val", "test"), "split_1": name_subsets("test", "train", "train")},
    ],
)
def test_a_split_is_recognized_and_is_not_a_feature(columns):
    graph, split = read_split({"score": SCORES, **columns})
    assert list(graph.columns) == ["score"]
    assert split.test_mask.tolist() == IS_TEST.tolist()
    assert split.training_mask.tolist() == (~IS_TEST).tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"vehicle": name_subsets("train", "car", "bus")},
        {"environment": name_subsets("dev", "prod", "test")},
        {"status": name_subsets("valid", "valid", None)},
        {"is_valid": IS_TEST},
        {"train": SCORES > 2, "test": SCORES < -1},
        {"split": name_subsets("2:1", "3:1", None)},
        {"language": name_subsets("tr", "te", "en")},
    ],
)
def test_an_ordinary_column_is_not_a_split(columns):
    graph, split = read_split(columns)
    assert split is None
    assert list(graph.columns) == list(columns)


@pytest.mark.parametrize("values", [1 * IS_TEST, IS_TEST, SUBSETS + 1])
def test_a_split_with_ambiguous_codes_is_refused(values):
    with pytest.raises(InputError, match="do not show which nodes are the test set"):
        read_split({"split": values})
    assert list(read_split({"split": values}, "none")[0].columns) == ["split"]


def test_a_numeric_split_must_be_requested():
    with pytest.raises(InputError, match="could be a split or a feature; pass `split='split'`"):
        read_split({"split": SUBSETS})
    assert read_split({"split": SUBSETS}, "split")[1].test_mask.tolist() == IS_TEST.tolist()
    assert read_split({"split": SUBSETS}, "none")[1] is None


@pytest.mark.parametrize(("name", "expected"), [("absent", "there is no column 'absent'"), ("score", "is not a split")])
def test_an_invalid_split_is_refused(name, expected):
    with pytest.raises(InputError, match=expected):
        read_split({"score": SCORES}, name)


def test_test_labels_are_scored_and_affect_nothing_else():
    classifier = NodeClassifier(epochs=20).fit(EDGES, nodes=NODES)
    changed_labels = np.where(IS_TEST, np.where(LABELS == 1, "no", "other"), NODES.label)
    changed = NodeClassifier(epochs=20).fit(EDGES, nodes=NODES.assign(label=changed_labels))

    np.testing.assert_array_equal(changed.predict_proba(), classifier.predict_proba())
    differing_keys = {key for key, value in classifier.metrics_.items() if changed.metrics_[key] != value}
    assert differing_keys == {"test", "notes"}
    assert classifier.metrics_["data"]["labelled_nodes"] == 180
    for model, labels in [(classifier, NODES.label), (changed, changed_labels)]:
        assert model.metrics_["test"]["accuracy"] == pytest.approx((model.predict() == labels)[IS_TEST].mean())
    np.testing.assert_allclose(
        classifier.predict_proba(EDGES, nodes=NODES.drop(columns="part")), classifier.predict_proba()
    )


def test_split_none_trains_on_all_labels():
    metrics = NodeClassifier("majority").fit(EDGES, nodes=NODES, split="none").metrics_
    assert metrics["data"]["labelled_nodes"] == NUM_NODES
    assert "test" not in metrics
    assert [column["column"] for column in metrics["columns"]] == ["score"]


@pytest.mark.parametrize(("step", "expected_labels"), [(1, 180), (3, 80)])
def test_masks_apply_unless_y_selects_its_own_nodes(step, expected_labels):
    masks = {"train_mask": torch.tensor(~IS_TEST), "test_mask": torch.tensor(IS_TEST)}
    data = Data(edge_index=torch.tensor(EDGES.to_numpy().T), y=torch.tensor(LABELS), num_nodes=NUM_NODES, **masks)
    y = {node: LABELS[node] for node in range(0, NUM_NODES, step)}
    metrics = NodeClassifier("majority").fit(data, y).metrics_
    assert metrics["data"]["labelled_nodes"] == expected_labels
    assert ("test" in metrics) == (step == 1)


@pytest.mark.parametrize(("max_k_fold_labels", "expected_held_out"), [(5000, 180), (100, 36)])
def test_training_nodes_have_out_of_fold_probabilities(monkeypatch, max_k_fold_labels, expected_held_out):
    monkeypatch.setattr(folds, "MAX_K_FOLD_LABELS", max_k_fold_labels)
    monkeypatch.setattr(folds, "MAX_HOLDOUT_LABELS", 40)
    classifier = NodeClassifier("lp").fit(EDGES, nodes=NODES)
    table = classifier.answers().to_frame()
    held_out = table[table.out_of_fold]
    assert len(held_out) == expected_held_out
    assert table.p_yes.notna().tolist() == (table.out_of_fold | IS_TEST).tolist()
    accuracy = ((held_out.p_yes > 0.5) == (held_out.given_label == "yes")).mean()
    assert accuracy == pytest.approx(classifier.metrics_["accuracy"])


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    NodeClassifier("features", epochs=30).fit(EDGES, nodes=NODES).save(path)
    return path


@pytest.mark.parametrize(("columns", "expected_excluded"), [(["part"], 0), ([], 180)])
def test_evaluate_scores_only_nodes_that_were_not_trained_on(
    run_command, tmp_path, model_path, columns, expected_excluded
):
    nodes = NODES[["id", "label", "score", *columns]].copy()
    nodes.loc[3, "label"] = "other"
    nodes[::-1].to_csv(tmp_path / "nodes.csv", index=False)
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    files = ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"]
    result = run_command("evaluate", model_path, *files, "--out", tmp_path / "out")

    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    predictions = pd.read_csv(tmp_path / "out" / "predictions.csv").sort_values("id", ignore_index=True)
    assert metrics["held_out_labels"] == 60
    assert metrics["excluded_training_nodes"] == expected_excluded
    assert metrics["accuracy"] == pytest.approx((predictions.label == nodes.label)[IS_TEST].mean())
    assert predictions.p_yes.notna().tolist() == IS_TEST.tolist()
    assert "Test accuracy" in result.output
    assert "count as errors: other" in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (NODES.assign(part=NODES.part.shift(1, fill_value="test").replace("val", "train")), "trained on all 60"),
        (NODES.assign(label=np.array(["a", "b"])[LABELS]), "none of the model's classes"),
        (NODES.assign(label=NODES.label.where(~IS_TEST)), "no labeled test nodes"),
    ],
)
def test_evaluate_refuses_labels_that_cannot_be_scored(model_path, nodes, expected):
    with pytest.raises(InputError, match=expected):
        NodeClassifier.load(model_path).evaluate(EDGES, nodes=nodes)
