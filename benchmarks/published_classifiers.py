"""The test accuracy of GAT and GraphSAGE on Cora, and of R-GCN on AIFB."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, final

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from semigcn import NodeClassifier, RGCNConv, train
from semigcn.baselines import GAT, GraphSAGE
from semigcn.data import load_planetoid
from semigcn.utils.seeding import fork_rng

from .public_graphs import GraphFiles, encode_graph_labels

AIFB_TRIPLES = "aifb/aifb_stripped.nt.gz"
AIFB_TRAIN_LABELS = "aifb/trainingSet.tsv"
AIFB_TEST_LABELS = "aifb/testSet.tsv"
AIFB_LABEL_COLUMN = "label_affiliation"
RGCN_HIDDEN_CHANNELS = 16
RGCN_NUM_EPOCHS = 50


@final
class ClassifierRow(TypedDict):
    """A row of ``further-models.json``: a model's test accuracy in percent in each run."""

    model: str
    accuracies: list[float]


class _RelationalGraph(NamedTuple):
    """A graph with inverse relations added. In ``y_train`` and ``y_test``, nodes outside the split have class -1."""

    edge_index: Tensor
    edge_type: Tensor
    num_relations: int
    y_train: Tensor
    y_test: Tensor


def _compute_accuracy_percent(logits: Tensor, y: Tensor, mask: Tensor) -> float:
    return 100 * (logits.argmax(dim=1) == y)[mask].float().mean().item()


def _evaluate_transductive(method: GAT | GraphSAGE, data: Data, seeds: Sequence[int]) -> list[float]:
    """Train ``method`` on the full graph once per seed, and return the test accuracies."""
    return method.fit(data, seeds, data.test_mask).compute_accuracies(data.y[data.test_mask])


def _evaluate_inductive_graphsage(data: Data, num_classes: int, seeds: Sequence[int]) -> list[float]:
    """Train GraphSAGE on the subgraph without the test nodes, and return its test accuracies on the full graph."""
    model, data, settings = GraphSAGE().prepare_training(data, num_classes)
    dense_data = data.clone()
    dense_data.x = data.x.to_dense()
    accuracies = []
    for run in train(model, dense_data.subgraph(~data.test_mask), seeds, settings):
        model.eval().load_state_dict(run.weights)
        accuracies.append(_compute_accuracy_percent(model(data.x, data.edge_index), data.y, data.test_mask))
    return accuracies


def _load_aifb(graphs_directory: Path) -> _RelationalGraph:
    """Read AIFB with its standard train/test split, and add the inverse of every relation."""
    graph = GraphFiles(AIFB_TRIPLES, AIFB_TRAIN_LABELS, label_column=AIFB_LABEL_COLUMN).read_graph(graphs_directory)
    test_graph = GraphFiles(AIFB_TRIPLES, AIFB_TEST_LABELS, label_column=AIFB_LABEL_COLUMN).read_graph(graphs_directory)
    _, y_train = encode_graph_labels(graph)
    _, y_test = encode_graph_labels(test_graph)
    # The node order depends on the label file.
    test_graph_index = {node_id: index for index, node_id in enumerate(test_graph.ids.to_pylist())}
    y_test = y_test[[test_graph_index[node_id] for node_id in graph.ids.to_pylist()]]

    assert graph.edge_type is not None
    edge_index = torch.tensor(graph.edge_index).long()
    edge_type = torch.tensor(graph.edge_type.dictionary_encode().indices.to_numpy())
    return _RelationalGraph(
        edge_index=torch.cat([edge_index, edge_index.flip(0)], dim=1),
        edge_type=torch.cat([2 * edge_type, 2 * edge_type + 1]),
        num_relations=2 * (int(edge_type.max()) + 1),
        y_train=torch.tensor(y_train),
        y_test=torch.tensor(y_test),
    )


def _evaluate_rgcn(graph: _RelationalGraph, seed: int) -> float:
    """Train the two-layer R-GCN of Schlichtkrull et al. on one-hot node features, and return its test accuracy."""
    num_nodes = len(graph.y_train)
    num_classes = int(graph.y_train.max()) + 1
    with fork_rng(seed):
        conv1 = RGCNConv(num_nodes, RGCN_HIDDEN_CHANNELS, graph.num_relations)
        conv2 = RGCNConv(RGCN_HIDDEN_CHANNELS, num_classes, graph.num_relations)

    def compute_logits() -> Tensor:
        hidden = conv1(None, graph.edge_index, graph.edge_type).relu()
        return conv2(hidden, graph.edge_index, graph.edge_type)

    optimizer = torch.optim.Adam([*conv1.parameters(), *conv2.parameters()], lr=0.01, fused=True)
    for _ in range(RGCN_NUM_EPOCHS):
        optimizer.zero_grad()
        cross_entropy(compute_logits(), graph.y_train, ignore_index=-1).backward()
        optimizer.step()
    return _compute_accuracy_percent(compute_logits(), graph.y_test, graph.y_test >= 0)


def _evaluate_rgcn_classifier(graphs_directory: Path, seeds: Sequence[int]) -> list[float]:
    """Fit ``NodeClassifier("rgcn")`` on AIFB once per seed, and return the test accuracies."""
    test_labels = pd.read_csv(graphs_directory / AIFB_TEST_LABELS, sep="\t", index_col="person")[AIFB_LABEL_COLUMN]
    triples_path = graphs_directory / AIFB_TRIPLES
    train_labels_path = graphs_directory / AIFB_TRAIN_LABELS
    accuracies = []
    for seed in seeds:
        classifier = NodeClassifier("rgcn", seed=seed, device="cpu")
        predictions = classifier.fit(triples_path, nodes=train_labels_path, label=AIFB_LABEL_COLUMN).answers()
        predicted_labels = pd.Series(predictions.labels, index=predictions.ids)[test_labels.index]
        accuracies.append(100 * float((predicted_labels == test_labels).mean()))
    return accuracies


def evaluate_classifiers(graphs_directory: Path, seeds: Sequence[int]) -> Iterator[ClassifierRow]:
    """Train each node classifier once per seed, and yield its test accuracies."""
    cora = load_planetoid("cora", graphs_directory / "planetoid")
    yield ClassifierRow(model="GAT on Cora", accuracies=_evaluate_transductive(GAT(), cora.data, seeds))
    yield ClassifierRow(model="GraphSAGE on Cora", accuracies=_evaluate_transductive(GraphSAGE(), cora.data, seeds))
    yield ClassifierRow(
        model="GraphSAGE on Cora, test nodes absent in training",
        accuracies=_evaluate_inductive_graphsage(cora.data, cora.num_classes, seeds),
    )
    aifb = _load_aifb(graphs_directory)
    yield ClassifierRow(model="R-GCN on AIFB", accuracies=[_evaluate_rgcn(aifb, seed) for seed in seeds])
    yield ClassifierRow(model="fit --model rgcn on AIFB", accuracies=_evaluate_rgcn_classifier(graphs_directory, seeds))
