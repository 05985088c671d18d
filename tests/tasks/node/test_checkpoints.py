"""Which fits resume from a checkpoint. The constants here come from version 0.1.0 and must never change."""

import logging

import numpy as np
import pytest
from scipy import sparse

from semigcn import NodeClassifier
from semigcn.tasks.node.folds import assign_stratified_folds

from labeled_graphs import make_labeled_graph


@pytest.mark.usefixtures("small_chunks")
def test_only_a_fit_with_the_same_data_and_options_resumes(tmp_path, caplog):
    def fit_and_check_resumed(edges, nodes, epochs=2):
        caplog.clear()
        classifier = NodeClassifier(epochs=epochs)
        with caplog.at_level(logging.INFO, "semigcn"):
            classifier.fit(edges, nodes=nodes, label="kind", workspace=tmp_path, checkpoint_seconds=0)
        return "Resuming" in caplog.text

    edges, nodes, _ = make_labeled_graph(300, signal=1)
    assert not fit_and_check_resumed(edges, nodes)
    assert fit_and_check_resumed(edges, nodes)
    assert not fit_and_check_resumed(edges[1:], nodes)
    assert not fit_and_check_resumed(edges, nodes.assign(a=-nodes.a))
    assert not fit_and_check_resumed(edges, nodes.assign(kind=nodes.kind[1:].shift()))
    assert not fit_and_check_resumed(edges, nodes, epochs=3)


def test_checkpoint_paths_are_those_of_earlier_releases(tmp_path):
    adjacency = sparse.eye_array(12, k=1).tocsr()
    x = np.arange(24, dtype=np.float32).reshape(12, 2)
    classifier = NodeClassifier("root-gcn", epochs=1)
    classifier.fit(adjacency, [0, 1, None] * 4, features=x, workspace=tmp_path, checkpoint_seconds=0)
    assert classifier.checkpoints_ == tmp_path / "checkpoints" / "753c411cc8184ce4"
    actual = sorted(path.name for path in classifier.checkpoints_.iterdir())
    assert actual == [f"root-gcn-ed9d7765-{run_index}.safetensors" for run_index in range(9)]


def test_folds_are_those_of_earlier_releases():
    actual = assign_stratified_folds(np.arange(12) % 3, num_folds=5, seed=0)
    assert actual.tolist() == [1, 2, 3, 2, 0, 4, 3, 4, 1, 0, 1, 0]
