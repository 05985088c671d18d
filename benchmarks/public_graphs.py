"""The public node classification graphs on which ``semigcn fit`` is benchmarked."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from semigcn.io.assemble import read_graph
from semigcn.io.labels import encode_labels
from semigcn.io.node_graph import NodeGraph
from semigcn.io.options import ReadOptions
from semigcn.tasks.node.splits import NO_SPLIT, extract_split


class GraphPaths(NamedTuple):
    edges: Path
    nodes: Path | None
    features: Path | None


@dataclass(frozen=True)
class GraphFiles:
    """A graph's files, relative to the graphs directory, and its label column if that is not detected by default."""

    edges: str
    nodes: str | None = None
    features: str | None = None
    label_column: str | None = None

    def resolve_paths(self, graphs_directory: Path) -> GraphPaths:
        return GraphPaths(
            edges=graphs_directory / self.edges,
            nodes=graphs_directory / self.nodes if self.nodes else None,
            features=graphs_directory / self.features if self.features else None,
        )

    def read_graph(self, graphs_directory: Path) -> NodeGraph:
        """Read the graph without the columns of its published splits, which are not features."""
        paths = self.resolve_paths(graphs_directory)
        graph = read_graph(paths.edges, paths.nodes, paths.features, options=ReadOptions(label=self.label_column))
        return extract_split(graph, NO_SPLIT)[0]


def encode_graph_labels(graph: NodeGraph) -> tuple[list[str], np.ndarray]:
    """Return the class names of a labeled graph, and each node's class index (-1 for an unlabeled node)."""
    assert graph.labels is not None
    classes, y = encode_labels(graph.labels, unlabelled=None)
    return [str(label) for label in classes], y


PUBLIC_GRAPHS = {
    "facebook": GraphFiles(
        edges="facebook/facebook_edges.csv",
        nodes="facebook/facebook_target.csv",
        features="facebook/facebook.json",
        label_column="page_type",
    ),
    "twitch": GraphFiles(edges="twitch/edges.csv", nodes="twitch/target.csv", features="twitch/features.csv"),
    "airports": GraphFiles(edges="airports/usa-airports.edgelist", nodes="airports/labels-usa-airports.txt"),
    "texas": GraphFiles(edges="texas/out1_graph_edges.txt", nodes="texas/out1_node_feature_label.txt"),
    "tolokers": GraphFiles(edges="tolokers/tolokers.npz"),
    "polbooks": GraphFiles(
        edges="polbooks/political-books-edges.csv",
        nodes="polbooks/political-books-nodes.csv",
        label_column="political_ideology",
    ),
    "polblogs": GraphFiles(edges="polblogs/polblogs.gml", label_column="value"),
    "cora": GraphFiles(edges="linqs/cora.tgz"),
    "citeseer": GraphFiles(edges="linqs/citeseer.tgz"),
}
