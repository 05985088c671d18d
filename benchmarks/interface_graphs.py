"""The labeled graphs of ``semigcn bench interfaces``: shapes for which the library was not tuned, in three sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from .options import GRAPH_SIZES

COMPONENT_SIZE = 4
RANDOM_EDGES_PER_NODE = 4


@dataclass(frozen=True)
class GraphShape:
    """A family of graphs.

    Attributes:
        num_nodes_by_size: The number of nodes at each of ``GRAPH_SIZES``.
        generate_edges: Takes the number of nodes and returns each undirected edge once, shape ``[2, num_edges]``.
        num_features: The number of numeric features.
        max_classes: The number of classes, if the graph has enough nodes.
    """

    num_nodes_by_size: tuple[int, int, int]
    generate_edges: Callable[[int], np.ndarray]
    num_features: int = 16
    max_classes: int = 4


def _generate_star_edges(num_nodes: int) -> np.ndarray:
    leaves = np.arange(1, num_nodes)
    return np.stack([np.zeros_like(leaves), leaves])


def _generate_path_edges(num_nodes: int) -> np.ndarray:
    nodes = np.arange(num_nodes)
    return np.stack([nodes[:-1], nodes[1:]])


def _generate_clique_edges(num_nodes: int) -> np.ndarray:
    return np.stack(np.triu_indices(num_nodes, k=1))


def _generate_disjoint_cycle_edges(num_nodes: int) -> np.ndarray:
    nodes = np.arange(num_nodes)
    component_start = nodes - nodes % COMPONENT_SIZE
    return np.stack([nodes, component_start + (nodes + 1) % COMPONENT_SIZE])


def _generate_random_edges(num_nodes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(num_nodes, size=(2, RANDOM_EDGES_PER_NODE * num_nodes))


SHAPES = {
    "star": GraphShape((200, 5000, 50_000), _generate_star_edges),
    "chain": GraphShape((200, 5000, 50_000), _generate_path_edges),
    "block": GraphShape((40, 200, 632), _generate_clique_edges),
    "components": GraphShape((200, 5000, 50_000), _generate_disjoint_cycle_edges),
    "wide": GraphShape((30, 100, 1000), _generate_random_edges, num_features=5000),
    "classes": GraphShape((200, 1200, 12_000), _generate_random_edges, max_classes=1000),
}


@dataclass(frozen=True)
class LabeledGraph:
    """One graph, both as a PyG ``Data`` object and as edge and node tables."""

    data: Data
    edge_table: pd.DataFrame
    node_table: pd.DataFrame

    def write_csv_files(self, directory: Path) -> tuple[Path, Path]:
        """Write the edge table and the node table into ``directory``, and return their paths in that order."""
        edges_path = directory / "edges.csv"
        nodes_path = directory / "nodes.csv"
        self.edge_table.to_csv(edges_path, index=False)
        self.node_table.to_csv(nodes_path)
        return edges_path, nodes_path


def generate_labeled_graph(shape_name: str, size_name: str) -> LabeledGraph:
    """Generate a graph of one of ``SHAPES``, with features drawn around a random center per class.

    A tenth of the nodes are labeled, or slightly more than one node per class if that is more.
    """
    shape = SHAPES[shape_name]
    num_nodes = shape.num_nodes_by_size[GRAPH_SIZES.index(size_name)]
    num_classes = min(shape.max_classes, num_nodes * 5 // 6)
    num_labeled = max(num_nodes // 10, num_classes * 8 // 7)
    endpoints = shape.generate_edges(num_nodes)
    y = np.arange(num_nodes) % num_classes
    is_labeled = np.arange(num_nodes) < num_labeled

    generator = np.random.default_rng(0)
    class_centers = generator.standard_normal((num_classes, shape.num_features))
    x = class_centers[y] + generator.standard_normal((num_nodes, shape.num_features))
    x = x.round(3).astype(np.float32)

    data = Data(
        x=torch.tensor(x),
        edge_index=to_undirected(torch.tensor(endpoints)),
        y=torch.tensor(y),
        train_mask=torch.tensor(is_labeled),
    )
    labels = pd.Series(y, name="label", dtype="Int64").where(is_labeled)
    node_table = pd.concat([pd.DataFrame(x).add_prefix("x"), labels], axis=1).rename_axis("id")
    edge_table = pd.DataFrame({"source": endpoints[0], "target": endpoints[1]})
    return LabeledGraph(data, edge_table, node_table)
