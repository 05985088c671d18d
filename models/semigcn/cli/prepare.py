"""``semigcn prepare``."""

from pathlib import Path
from typing import Annotated

import typer

from ..tasks.node.task_names import AUTO_TASK, MULTILABEL, REGRESSION, apply_task, check_task
from .graph_options import (
    BipartiteOption,
    DirectedOption,
    DuplicatesOption,
    EdgeAttributesOption,
    EdgesOption,
    EdgeTypeOption,
    ExactIdsOption,
    FeaturesOption,
    FirstIdOption,
    HeaderOption,
    IdOption,
    LabelOption,
    NodeHeaderOption,
    NodesOption,
    RowOrderOption,
    SourceOption,
    SplitOption,
    TargetOption,
    UnlabeledOption,
    WeightOption,
    get_read_options,
)
from .messages import print_lines
from .output_directory import check_writable

TASK_HELP = (
    f"How to read the labels. With {MULTILABEL}, those in repeated rows of a node are merged; with {REGRESSION}, "
    "negative numbers in an array are kept. The store does not record the task, so pass it to fit too."
)


def run_prepare(
    context: typer.Context,
    edges: EdgesOption,
    store: Annotated[Path, typer.Option("--out", help="Directory of the store: a new one, or a store to replace.")],
    nodes: NodesOption = None,
    features: FeaturesOption = None,
    label: LabelOption = None,
    task: Annotated[str, typer.Option(help=TASK_HELP)] = AUTO_TASK,
    split: SplitOption = None,
    id: IdOption = None,
    source: SourceOption = None,
    target: TargetOption = None,
    weight: WeightOption = None,
    edge_type: EdgeTypeOption = None,
    edge_attributes: EdgeAttributesOption = None,
    directed: DirectedOption = None,
    header: HeaderOption = None,
    node_header: NodeHeaderOption = None,
    duplicates: DuplicatesOption = None,
    unlabelled: UnlabeledOption = None,
    first_id: FirstIdOption = None,
    row_order: RowOrderOption = None,
    bipartite: BipartiteOption = None,
    exact_ids: ExactIdsOption = None,
) -> None:
    """Convert input files of any size to a memory-mapped graph store, which fit and predict accept as --edges."""
    task = task.lower()
    check_task(task)
    check_writable(store.resolve().parent)
    from ..io.prepare import prepare
    from ..utils.spill import IN_MEMORY
    from .output import show_progress

    read_options = apply_task(get_read_options(context), task)
    with show_progress("Reading"):
        graph = prepare(edges, store, nodes=nodes, features=features, **read_options.to_keywords())
    num_edges = graph.build_adjacency(IN_MEMORY).num_undirected_edges  # `prepare` has already built it
    print_lines(*graph.notes, f"Stored {graph.num_nodes:,} nodes and {num_edges:,} edges in {store}")
