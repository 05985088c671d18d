"""A random graph with three classes, as the tables that a user would pass to ``fit``."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import semigcn


class LabeledGraph(NamedTuple):
    """An edge table, a node table whose column ``kind`` labels a third of the nodes, and every node's class."""

    edges: pd.DataFrame
    nodes: pd.DataFrame
    true_labels: np.ndarray


def make_labeled_graph(num_nodes=600, homophily=0.85, signal=0.5, seed=0):
    """Generate a graph with ``4 * num_nodes`` edges, in which node ``i`` has class ``"xyz"[i % 3]``.

    Args:
        num_nodes: The number of nodes, a multiple of 3.
        homophily: The probability that an edge is forced to stay within a class. Other edges are uniformly random.
        signal: The shift of the class's own column among the standard normal columns ``a``, ``b`` and ``c``.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    y = np.arange(num_nodes) % 3
    true_labels = np.array(["x", "y", "z"])[y]

    num_edges = 4 * num_nodes
    source, random_target = rng.integers(num_nodes, size=(2, num_edges))
    same_class_target = random_target - random_target % 3 + source % 3
    target = np.where(rng.random(num_edges) < homophily, same_class_target, random_target)
    edges = pd.DataFrame({"source": source, "target": target})

    nodes = pd.DataFrame(rng.normal(size=(num_nodes, 3)) + signal * np.eye(3)[y], columns=list("abc"))
    nodes["color"] = rng.choice(["red", "blue"], num_nodes)
    nodes["kind"] = np.where(rng.random(num_nodes) < 1 / 3, true_labels, None)
    return LabeledGraph(edges, nodes, true_labels)


def fit_classifier(edges, nodes, model="auto", **parameters):
    """Fit a ``NodeClassifier`` with the given constructor parameters on the label column ``kind``."""
    return semigcn.NodeClassifier(model, **parameters).fit(edges, nodes=nodes, label="kind")


def compute_unlabeled_accuracy(classifier, nodes, true_labels):
    """Return the accuracy of a fitted classifier on the nodes that have no label in ``nodes``."""
    return (classifier.predict() == true_labels)[nodes.kind.isna()].mean()
