"""The graphs and widths on which the GPU speed targets are defined."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from semigcn.errors import InputError

from .layer_cases import Graph, LayerCase, find_missing_graphs, generate_random_graph, load_real_graph

type GraphLoader = Callable[[], Graph]


class RandomGraph(NamedTuple):
    """The arguments of :func:`generate_random_graph`."""

    num_edges: int
    power_law: bool
    num_nodes: int


# In timing order. None stands for the real graph of that name.
GRAPHS = {
    "small": RandomGraph(num_edges=90_000, power_law=True, num_nodes=20_000),
    "facebook": None,
    "tolokers": None,
    "arxiv": None,
    "hubs": RandomGraph(num_edges=10**7, power_law=True, num_nodes=10**6),
    "uniform": RandomGraph(num_edges=10**7, power_law=False, num_nodes=10**6),
    "dense": RandomGraph(num_edges=4 * 10**7, power_law=False, num_nodes=200_000),
}
SPMM_ONLY_GRAPH = "dense"
SPMM_WIDTHS = (7, 16, 40, 64, 128, 256)
# Each width is both in_channels and out_channels. GATConv has 4 heads of 32 channels.
LAYER_WIDTHS = {"GCNConv": (16, 128), "SAGEConv": (128,), "GATConv": (128,), "RGCNConv": (64,)}
NUM_RELATIONS = 12


def select_gpu_graphs(
    graphs_directory: Path | None, max_edges: int, include_dense_graph: bool
) -> tuple[dict[str, GraphLoader], list[str]]:
    """Select the real graphs that are in ``graphs_directory``, and the random graphs with at most ``max_edges`` edges.

    Returns:
        A caching loader for each selected graph, and the names of the skipped graphs.

    Raises:
        InputError: If every graph is skipped.
    """
    missing_graphs = find_missing_graphs(graphs_directory)
    loaders: dict[str, GraphLoader] = {}
    skipped = []
    for name, random_graph in GRAPHS.items():
        if name == SPMM_ONLY_GRAPH and not include_dense_graph:
            continue
        if random_graph is not None and random_graph.num_edges <= max_edges:
            loaders[name] = cache(partial(generate_random_graph, *random_graph))
        elif random_graph is None and graphs_directory is not None and name not in missing_graphs:
            loaders[name] = cache(partial(load_real_graph, name, graphs_directory))
        else:
            skipped.append(name)
    if not loaders:
        raise InputError(f"every graph is skipped: raise --most-entries above {max_edges:,}, or pass --graphs")
    return loaders, skipped


def list_gpu_layer_cases(layer_names: Sequence[str], graph_loaders: Mapping[str, GraphLoader]) -> list[LayerCase]:
    """Return the cases of those ``layer_names`` that are in ``LAYER_WIDTHS``, in timing order."""
    return [
        LayerCase(
            graph_name,
            load_graph,
            in_channels=width,
            out_channels=width,
            layer_name=layer_name,
            num_relations=NUM_RELATIONS,
            in_gpu_suite=True,
            is_checked=True,
        )
        for layer_name in layer_names
        for width in LAYER_WIDTHS.get(layer_name, ())
        for graph_name, load_graph in graph_loaders.items()
    ]
