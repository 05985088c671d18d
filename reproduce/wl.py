"""The paper's appendix: a GCN is a differentiable Weisfeiler–Lehman test, so it distinguishes no more than 1-WL."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import torch
from torch import Tensor
from torch_geometric.datasets import KarateClub
from torch_geometric.utils import scatter, to_undirected

from semigcn import GCNConv
from semigcn.data import refine_colours
from semigcn.reporting.tables import TextTable
from semigcn.utils.seeding import fork_rng

from .experiment import Claim, ExperimentContext, Summary

NUM_LAYERS = 6
NUM_CHANNELS = 16
ROUNDING_TOLERANCE = 1e-12
HEXAGON_AND_TRIANGLES = torch.tensor([list(range(12)), [1, 2, 3, 4, 5, 0, 7, 8, 6, 10, 11, 9]])


class ColorRow(TypedDict):
    """One graph: its number of 1-WL colors, and how the GCN's outputs differ within and between them."""

    graph: str
    nodes: int
    colours: int
    largest_difference_within_a_colour: float
    colours_with_their_own_output: int


@torch.no_grad()
def compare_outputs_by_color(title: str, edge_index: Tensor, num_nodes: int, seed: int) -> ColorRow:
    """Pass constant features through untrained GCN layers in float64, and compare the outputs by 1-WL color."""
    colors = refine_colours(edge_index, num_nodes)
    x = edge_index.new_ones(num_nodes, NUM_CHANNELS, dtype=torch.float64)
    with fork_rng(seed):
        for _ in range(NUM_LAYERS):
            x = GCNConv(NUM_CHANNELS, NUM_CHANNELS).to(x)(x, edge_index).tanh()
    max_by_color = scatter(x, colors, reduce="max")
    min_by_color = scatter(x, colors, reduce="min")
    distances = torch.cdist(max_by_color, max_by_color, p=float("inf"))
    nearest_color_distance = distances.fill_diagonal_(float("inf")).amin(1)
    return ColorRow(
        graph=title,
        nodes=num_nodes,
        colours=len(max_by_color),
        largest_difference_within_a_colour=float((max_by_color - min_by_color).max()),
        colours_with_their_own_output=int((nearest_color_distance > ROUNDING_TOLERANCE).sum()),
    )


def compute_rows(context: ExperimentContext) -> Iterator[ColorRow]:
    """Yield the rows of a 2-regular graph, the karate club and Cora."""

    def compute_row(title: str, edge_index: Tensor, num_nodes: int) -> ColorRow:
        return compare_outputs_by_color(title, edge_index.to(context.device), num_nodes, context.options.seed)

    yield compute_row("A hexagon and two triangles", to_undirected(HEXAGON_AND_TRIANGLES), num_nodes=12)
    yield compute_row("Karate club", KarateClub()[0].edge_index, num_nodes=34)
    cora = context.load_dataset("cora")
    title = "Cora, not as published" if cora.unpublished else "Cora"
    yield compute_row(title, cora.data.edge_index, cora.data.num_nodes)


def summarize_rows(rows: Sequence[ColorRow]) -> Summary:
    """Build the table, and check that nodes of the same color have equal outputs."""
    table_rows = [
        [
            row["graph"],
            f"{row['nodes']:,}",
            f"{row['colours']:,}",
            f"{row['colours_with_their_own_output']:,}",
            f"{row['largest_difference_within_a_colour']:.0e}",
        ]
        for row in rows
    ]
    header = ["Graph", "Nodes", "1-WL colors", "Colors with a unique output", "Max difference within a color"]
    note = (
        f"Outputs of {NUM_LAYERS} untrained layers on constant features. A GCN may also merge colors: it gives every "
        "node of a regular component the same output, whatever the degree."
    )
    table = TextTable("The GCN and the Weisfeiler–Lehman test", header, table_rows, [note], num_text_columns=1)
    max_difference = max(row["largest_difference_within_a_colour"] for row in rows)
    claim = Claim(
        "nodes of the same 1-WL color get equal outputs",
        reproduced=max_difference < ROUNDING_TOLERANCE,
        evidence=f"they differ by at most {max_difference:.0e}",
    )
    return Summary(table, [claim])
