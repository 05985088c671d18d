"""The workloads of ``semigcn bench interfaces``: each feature as a user calls it, with a PyG baseline if one exists."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pandas as pd
import torch
from torch.nn.functional import cross_entropy
from torch_geometric import nn as pyg
from torch_geometric.data import Data

from semigcn import GCN, NodeClassifier, Recommender, nn, prepare, train
from semigcn.baselines import LabelPropagation
from semigcn.training import Sampling, Settings

from .interface_graphs import LabeledGraph
from .python_process import PYG_FIT_SCRIPT_PATH, PythonArguments

HIDDEN_CHANNELS = 16
NUM_EPOCHS = 30
NUM_RECOMMENDER_EPOCHS = 5
NUM_ITEMS = 1000
NUM_HEADS = 2
NUM_RELATIONS = 4
CHEBYSHEV_ORDER = 3
LAYER_NAMES = ("GCNConv", "ChebConv", "SAGEConv", "GATConv", "RGCNConv", "LGConv")
_EXTRA_LAYER_KWARGS = {
    "ChebConv": {"K": CHEBYSHEV_ORDER},
    "GATConv": {"heads": NUM_HEADS},
    "RGCNConv": {"num_relations": NUM_RELATIONS},
}

type TimedCall = Callable[[], object]
# Does the untimed setup, and returns a call whose caches are empty.
type CallFactory = Callable[[], TimedCall]


class InProcessWorkload(NamedTuple):
    """A layer or a Python API function, which is timed in this process."""

    name: str
    create_semigcn_call: CallFactory
    create_pyg_call: CallFactory | None = None


class CommandWorkload(NamedTuple):
    """A command, which is timed in a subprocess. The arguments are those of the Python interpreter."""

    name: str
    semigcn_arguments: PythonArguments
    pyg_arguments: PythonArguments | None = None


def _count_classes(data: Data) -> int:
    return int(data.y.max()) + 1


def _create_layer_call(package: ModuleType, layer_name: str, data: Data) -> TimedCall:
    """Create a forward and backward pass of a new layer from ``package``, on a new copy of the graph.

    The layer has one output channel per class, and at least ``HIDDEN_CHANNELS``.
    """
    x = data.x.clone().requires_grad_()
    graph_arguments = [data.edge_index.clone()]
    layer_class = getattr(package, layer_name)
    if layer_name == "LGConv":
        out_channels = x.size(1)
        layer = layer_class()
    else:
        out_channels = max(HIDDEN_CHANNELS, _count_classes(data))
        layer = layer_class(x.size(1), out_channels, **_EXTRA_LAYER_KWARGS.get(layer_name, {}))
    if layer_name == "RGCNConv":
        graph_arguments.append(data.edge_index.sum(dim=0) % NUM_RELATIONS)
    num_heads = NUM_HEADS if layer_name == "GATConv" else 1
    grad_out = torch.ones(len(x), num_heads * out_channels)
    return lambda: torch.autograd.grad(layer(x, *graph_arguments), [x, *layer.parameters()], grad_out)


def iter_layer_workloads(data: Data) -> Iterator[InProcessWorkload]:
    """Yield a forward and backward pass of each layer, with PyG's layer of the same name as its baseline."""
    for layer_name in LAYER_NAMES:
        yield InProcessWorkload(
            layer_name,
            create_semigcn_call=partial(_create_layer_call, nn, layer_name, data),
            create_pyg_call=partial(_create_layer_call, pyg, layer_name, data),
        )


def _create_train_call(data: Data, sampling: Sampling | None) -> TimedCall:
    model = GCN(data.num_features, HIDDEN_CHANNELS, _count_classes(data))
    return partial(train, model, data.clone(), settings=Settings(NUM_EPOCHS, stopping=None, sampling=sampling))


def _train_pyg_gcn(data: Data) -> None:
    """Train PyG's two-layer GCN and predict every node: the baseline of ``semigcn.train``."""
    model = pyg.GCN(
        data.num_features, HIDDEN_CHANNELS, num_layers=2, out_channels=_count_classes(data), dropout=0.5, cached=True
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(NUM_EPOCHS):
        optimizer.zero_grad()
        logits = model(torch.dropout(data.x, p=0.5, train=True), data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    model.eval()(data.x, data.edge_index)


def _derive_interactions(data: Data) -> pd.DataFrame | None:
    """Convert each edge into an interaction of the user ``source`` with the item ``target % NUM_ITEMS``.

    Returns None for the shapes with many features or classes, which the recommender does not use.
    """
    if data.num_features > HIDDEN_CHANNELS or _count_classes(data) > HIDDEN_CHANNELS:
        return None
    users, items = data.edge_index.numpy()
    return pd.DataFrame({"user": users, "item": items % NUM_ITEMS})


def _fit_and_recommend(interactions: pd.DataFrame) -> None:
    Recommender(epochs=NUM_RECOMMENDER_EPOCHS).fit(interactions).recommend()


def iter_api_workloads(graph: LabeledGraph, work_directory: Path) -> Iterator[InProcessWorkload]:
    """Yield the Python API's workloads. They must run in order, since ``predict`` needs the fitted classifier."""
    data = graph.data
    edges = graph.edge_table
    nodes = graph.node_table
    classifier = NodeClassifier()
    propagation = LabelPropagation()

    def create_pyg_propagation_call() -> TimedCall:
        model = pyg.LabelPropagation(num_layers=propagation.steps, alpha=0.9)
        return partial(model, data.y, data.edge_index, data.train_mask)

    yield InProcessWorkload(
        "train",
        create_semigcn_call=partial(_create_train_call, data, sampling=None),
        create_pyg_call=lambda: partial(_train_pyg_gcn, data),
    )
    yield InProcessWorkload("train, sampled", partial(_create_train_call, data, sampling=Sampling()))
    yield InProcessWorkload(
        "LabelPropagation",
        create_semigcn_call=lambda: partial(propagation.fit, data.clone()),
        create_pyg_call=create_pyg_propagation_call,
    )
    yield InProcessWorkload("NodeClassifier.fit", lambda: partial(classifier.fit, edges, nodes=nodes))
    yield InProcessWorkload("NodeClassifier.predict", lambda: partial(classifier.predict, edges, nodes=nodes))
    yield InProcessWorkload("prepare", lambda: partial(prepare, edges, work_directory / "store", nodes=nodes))
    interactions = _derive_interactions(data)
    if interactions is not None:
        yield InProcessWorkload("Recommender", lambda: partial(_fit_and_recommend, interactions))


def iter_command_workloads(graph: LabeledGraph, work_directory: Path) -> Iterator[CommandWorkload]:
    """Write the graph as CSV files and yield the commands. They must run in order: ``predict`` needs fit's model."""
    edges_path, nodes_path = graph.write_csv_files(work_directory)
    output_directory = work_directory / "out"
    store_directory = work_directory / "store"
    shutil.rmtree(store_directory, ignore_errors=True)
    inputs: PythonArguments = ["--edges", edges_path, "--nodes", nodes_path]

    yield CommandWorkload(
        "fit --model gcn",
        semigcn_arguments=["-m", "semigcn", "fit", *inputs, "--model", "gcn", "--out", output_directory],
        pyg_arguments=[PYG_FIT_SCRIPT_PATH, edges_path, nodes_path, "label", work_directory / "pyg.csv"],
    )
    predict_options: PythonArguments = [output_directory, *inputs, "--out", work_directory / "predict"]
    yield CommandWorkload("predict", ["-m", "semigcn", "predict", *predict_options])
    yield CommandWorkload("prepare", ["-m", "semigcn", "prepare", *inputs, "--out", store_directory])
    interactions = _derive_interactions(graph.data)
    if interactions is not None:
        interactions_path = work_directory / "interactions.csv"
        interactions.to_csv(interactions_path, index=False)
        options: PythonArguments = ["--interactions", interactions_path, "--epochs", NUM_RECOMMENDER_EPOCHS]
        yield CommandWorkload(
            "recommend", ["-m", "semigcn", "recommend", *options, "--out", work_directory / "recommend"]
        )
