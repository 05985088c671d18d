"""The graphs and channel counts on which ``semigcn bench layers`` times a layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import remove_self_loops, to_undirected

from semigcn.data import load_planetoid

from .layer_factory import NUM_RELATIONS
from .layer_variants import VARIANT_BY_TITLE

MEAN_DEGREE = 10  # of the random graphs
MIN_RING_NODES = 10
MAX_RING_NODES = 40


class Graph(NamedTuple):
    edge_index: Tensor
    num_nodes: int


@dataclass(frozen=True)
class LayerCase:
    """One layer on one graph.

    Attributes:
        graph_name: The graph's name in the results.
        load_graph: Reads or generates the graph.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        weighted: Whether the layer receives an ``edge_weight``.
        new_graph_per_call: Whether each call receives a new copy of the graph, as in mini-batch training.
        learned_weights: Whether ``edge_weight`` requires a gradient.
        layer_name: The ``title`` of a ``LayerVariant``.
        num_relations: The number of edge types, which only ``RGCNConv`` uses.
        in_gpu_suite: Whether the case belongs to ``--suite gpu``.
        is_checked: Whether semigcn's result is compared with PyG's first. A checked case times no inference.
        is_memory_case: Whether the case exists for its peak memory. It is left out of the means, and has one peer.
    """

    graph_name: str
    load_graph: Callable[[], Graph]
    in_channels: int
    out_channels: int
    weighted: bool = False
    new_graph_per_call: bool = False
    learned_weights: bool = False
    layer_name: str = "GCNConv"
    num_relations: int = NUM_RELATIONS
    in_gpu_suite: bool = False
    is_checked: bool = False
    is_memory_case: bool = False

    def __str__(self) -> str:
        return f"{self.layer_name}({self.in_channels}, {self.out_channels}) on {self.graph_name}"

    @property
    def has_static_graph(self) -> bool:
        """Whether the graph and its weights are the same in every call, so that they can be preprocessed."""
        return not (self.new_graph_per_call or self.learned_weights)


def generate_random_graph(num_edges: int, power_law: bool, num_nodes: int | None = None, seed: int = 0) -> Graph:
    """Generate an undirected graph with at most ``num_edges`` directed edges, in random order.

    With ``power_law``, the degrees follow a power law with exponent 2.5. Otherwise the endpoints are uniform.
    By default, ``num_nodes`` is such that the mean degree is ``MEAN_DEGREE``.
    """
    num_nodes = num_nodes or num_edges // MEAN_DEGREE
    generator = torch.Generator().manual_seed(seed)
    skew = 3 if power_law else 1
    endpoints = (torch.rand(2, num_edges // 2, generator=generator, dtype=torch.float64) ** skew * num_nodes).long()
    permutation = torch.randperm(num_nodes, generator=generator)
    endpoints, _ = remove_self_loops(permutation[endpoints])
    return Graph(torch.cat([endpoints, endpoints.flip(0)], dim=1), num_nodes)


def generate_ring_batch(num_graphs: int) -> Graph:
    """Generate a disjoint union of ``num_graphs`` small cycle graphs, which resembles a batch of molecules."""
    generator = torch.Generator().manual_seed(0)
    ring_sizes = torch.randint(MIN_RING_NODES, MAX_RING_NODES + 1, (num_graphs,), generator=generator)
    source = torch.arange(int(ring_sizes.sum()))
    target = torch.cat([ring.roll(1) for ring in source.split(ring_sizes.tolist())])
    return _to_undirected_graph(torch.stack([source, target]))


def _to_undirected_graph(endpoints: Tensor | np.ndarray) -> Graph:
    """Symmetrize ``[2, num_edges]`` endpoints, removing self-loops and duplicates."""
    edge_index, _ = remove_self_loops(torch.as_tensor(endpoints).long())
    edge_index = to_undirected(edge_index)
    return Graph(edge_index, int(edge_index.max()) + 1)


def _load_karate_club() -> Graph:
    return Graph(KarateClub()[0].edge_index, num_nodes=34)


class _EdgeFile(NamedTuple):
    """The location of a real graph in the graphs directory, and a reader of its ``[2, num_edges]`` endpoints."""

    relative_path: str
    read_endpoints: Callable[[Path], Tensor | np.ndarray]


_REAL_GRAPHS = {
    "pubmed": _EdgeFile("planetoid", lambda path: load_planetoid("pubmed", path).data.edge_index),
    "facebook": _EdgeFile(
        "facebook/facebook_edges.csv", lambda path: np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T
    ),
    "tolokers": _EdgeFile("tolokers/tolokers.npz", lambda path: np.load(path)["edges"].T),
    "arxiv": _EdgeFile("arxiv/adj_full.npz", lambda path: np.stack(scipy.sparse.load_npz(path).nonzero())),
}


def find_missing_graphs(graphs_directory: Path | None) -> list[str]:
    """Return the names of the real graphs that are not in ``graphs_directory``."""
    return [
        name
        for name, edge_file in _REAL_GRAPHS.items()
        if graphs_directory is None or not (graphs_directory / edge_file.relative_path).exists()
    ]


def load_real_graph(name: str, graphs_directory: Path) -> Graph:
    """Read a real graph from ``graphs_directory``, as an undirected graph without self-loops."""
    edge_file = _REAL_GRAPHS[name]
    return _to_undirected_graph(edge_file.read_endpoints(graphs_directory / edge_file.relative_path))


def list_gcn_cases(graphs_directory: Path | None, max_edges: int) -> list[LayerCase]:
    """Return the ``GCNConv`` cases in timing order.

    Real graphs that are not in ``graphs_directory``, and random graphs with more than ``max_edges`` directed edges,
    are skipped.
    """
    missing_graphs = find_missing_graphs(graphs_directory)
    cases = []

    def add_real_graph(name: str, channels: tuple[int, int], weighted: bool = False) -> None:
        if graphs_directory is not None and name not in missing_graphs:
            load_graph = partial(load_real_graph, name, graphs_directory)
            cases.append(LayerCase(name, load_graph, *channels, weighted=weighted))

    def add_random_graph(
        name: str,
        num_edges: int,
        channels: tuple[int, int],
        weighted: bool = False,
        new_graph_per_call: bool = False,
        learned_weights: bool = False,
    ) -> None:
        if num_edges <= max_edges:
            case = LayerCase(
                name,
                partial(generate_random_graph, num_edges, power_law=name == "hubs"),
                *channels,
                weighted=weighted,
                new_graph_per_call=new_graph_per_call,
                learned_weights=learned_weights,
            )
            cases.append(case)

    add_real_graph("pubmed", channels=(16, 7))
    add_real_graph("pubmed", channels=(256, 64), weighted=True)
    add_real_graph("facebook", channels=(128, 128))
    add_real_graph("facebook", channels=(32, 32), weighted=True)
    add_real_graph("tolokers", channels=(10, 64))
    add_real_graph("tolokers", channels=(64, 64), weighted=True)
    add_real_graph("arxiv", channels=(128, 256))
    add_real_graph("arxiv", channels=(256, 40), weighted=True)

    add_random_graph("uniform", 10**3, channels=(16, 16))
    add_random_graph("hubs", 10**4, channels=(64, 64), weighted=True)
    add_random_graph("uniform", 10**5, channels=(256, 256), weighted=True)
    add_random_graph("hubs", 10**5, channels=(7, 7))
    add_random_graph("uniform", 10**6, channels=(32, 32))
    add_random_graph("hubs", 10**6, channels=(128, 128), weighted=True)
    add_random_graph("uniform", 10**7, channels=(64, 64))
    add_random_graph("hubs", 10**7, channels=(16, 16), weighted=True)
    cases.append(LayerCase("karate", _load_karate_club, in_channels=34, out_channels=4))

    for num_graphs in (32, 512):
        name = f"{num_graphs} molecules"
        load_graph = partial(generate_ring_batch, num_graphs)
        cases.append(LayerCase(name, load_graph, in_channels=64, out_channels=64, new_graph_per_call=True))
    add_random_graph("uniform", 10**3, channels=(16, 16), new_graph_per_call=True)
    add_random_graph("hubs", 10**6, channels=(7, 7), weighted=True, new_graph_per_call=True)

    add_random_graph("uniform", 10**3, channels=(16, 16), weighted=True, learned_weights=True)
    add_random_graph("hubs", 10**6, channels=(64, 64), weighted=True, learned_weights=True)
    return cases


def derive_layer_cases(layer_name: str, gcn_cases: Sequence[LayerCase]) -> list[LayerCase]:
    """Derive a layer's cases from those of ``GCNConv``: other layers use its static graphs, without edge weights."""
    if layer_name == "GCNConv":
        return list(gcn_cases)
    cases = []
    for case in gcn_cases:
        if case.has_static_graph:
            out_channels = case.in_channels if VARIANT_BY_TITLE[layer_name].keeps_width else case.out_channels
            cases.append(replace(case, layer_name=layer_name, weighted=False, out_channels=out_channels))
    return cases
