"""``bench layers --suite drawn``: graphs and widths drawn from a seed, so that nothing can be tuned to them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch_geometric.utils import coalesce

from .layer_cases import Graph, LayerCase, derive_layer_cases, generate_random_graph
from .layer_variants import VARIANT_BY_TITLE

CHANNEL_RANGE = (10, 100)
MEAN_DEGREE_RANGE = (4, 150)
NUM_NODES_RANGE = (1000, 50_000)
MAX_DRAWN_EDGES = 10**6

# The attention layers get one more case, for their peak memory. Removing duplicates leaves over 2M edges.
MEMORY_CASE_EDGES = 2_010_000
MEMORY_CASE_NODES = 50_000
MEMORY_CASE_CHANNELS = 64


def _generate_simple_graph(num_edges: int, power_law: bool, num_nodes: int, seed: int) -> Graph:
    """Generate a graph without duplicate edges, which a peer's sparse matrix would merge. The order stays random."""
    edge_index, _ = generate_random_graph(num_edges, power_law, num_nodes, seed)
    edge_index = coalesce(edge_index, num_nodes=num_nodes)
    return Graph(edge_index[:, np.random.default_rng(seed).permutation(edge_index.size(1))], num_nodes)


def _draw_log_uniform(generator: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


def _draw_case(generator: np.random.Generator, max_edges: int) -> LayerCase:
    """Draw both widths uniformly, and the mean degree and the number of nodes log-uniformly."""
    in_channels, out_channels = generator.integers(*CHANNEL_RANGE, size=2, endpoint=True).tolist()
    mean_degree = _draw_log_uniform(generator, *MEAN_DEGREE_RANGE)
    num_nodes = min(_draw_log_uniform(generator, *NUM_NODES_RANGE), max_edges // mean_degree)
    power_law = bool(generator.integers(2))
    graph_seed = int(generator.integers(2**31))
    return LayerCase(
        f"{'hubs' if power_law else 'uniform'}, {num_nodes:,} nodes",
        partial(_generate_simple_graph, num_nodes * mean_degree, power_law, num_nodes, graph_seed),
        in_channels,
        out_channels,
        is_checked=True,
    )


def list_drawn_cases(layer_titles: Sequence[str], num_shapes: int, seed: int, max_edges: int) -> list[LayerCase]:
    """Return the cases of each layer, all on the same ``num_shapes`` graphs and widths, in timing order."""
    generator = np.random.default_rng(seed)
    shapes = [_draw_case(generator, min(max_edges, MAX_DRAWN_EDGES)) for _ in range(num_shapes)]
    memory_case = LayerCase(
        f"uniform, {MEMORY_CASE_NODES:,} nodes",
        partial(_generate_simple_graph, MEMORY_CASE_EDGES, False, MEMORY_CASE_NODES, seed),
        MEMORY_CASE_CHANNELS,
        MEMORY_CASE_CHANNELS,
    )
    cases = []
    for title in layer_titles:
        cases += derive_layer_cases(title, shapes)
        variant = VARIANT_BY_TITLE[title]
        measures_memory = variant.is_attention and (variant.has_edge_features or not variant.option_title)
        if measures_memory and max_edges >= MEMORY_CASE_EDGES:
            cases.append(replace(memory_case, layer_name=title, is_memory_case=True))
    return cases
