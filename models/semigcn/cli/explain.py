"""``semigcn explain``."""

from pathlib import Path
from typing import Annotated

import typer

from ..utils.files import write_files_atomically
from .graph_options import (
    BipartiteOption,
    DuplicatesOption,
    EdgesOption,
    EdgeTypeOption,
    ExactIdsOption,
    FeaturesOption,
    FirstIdOption,
    HeaderOption,
    IdOption,
    MaxMemoryOption,
    NodeHeaderOption,
    NodesOption,
    RowOrderOption,
    SourceOption,
    TargetOption,
    WeightOption,
    get_read_options,
)
from .messages import print_lines
from .options import AllowDriftOption, DeviceOption, OutputDirectoryOption
from .output_directory import check_output_directory


def run_explain(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="The model.safetensors file written by fit, or its directory.")],
    edges: EdgesOption,
    node: Annotated[str, typer.Option(help="Id of the node to explain.", show_default=False)],
    output_directory: OutputDirectoryOption,
    nodes: NodesOption = None,
    features: FeaturesOption = None,
    class_name: Annotated[
        str | None, typer.Option(help="Class or label whose probability to explain.", show_default="the predicted one")
    ] = None,
    id: IdOption = None,
    source: SourceOption = None,
    target: TargetOption = None,
    weight: WeightOption = None,
    edge_type: EdgeTypeOption = None,
    header: HeaderOption = None,
    node_header: NodeHeaderOption = None,
    duplicates: DuplicatesOption = None,
    first_id: FirstIdOption = None,
    row_order: RowOrderOption = None,
    bipartite: BipartiteOption = None,
    exact_ids: ExactIdsOption = None,
    allow_drift: AllowDriftOption = None,
    device: DeviceOption = "auto",
    max_memory: MaxMemoryOption = None,
) -> None:
    """Show the features, neighbors and ensemble members that moved the prediction for one node."""
    check_output_directory(output_directory, "explain", edges, nodes, features)
    from ..tasks.node.estimators import NodeEstimator
    from ..tasks.node.predictions import NodePredictions
    from .output import show_progress

    estimator: NodeEstimator[NodePredictions] = NodeEstimator.load(model, device, max_memory)
    with show_progress("Reading") as progress:
        explanation = estimator.explain(
            edges,
            node,
            nodes=nodes,
            features=features,
            class_name=class_name,
            allow_drift=allow_drift or False,
            progress=progress,
            workspace=output_directory,
            **get_read_options(context).to_keywords(),
        )
    files = explanation.get_output_files()
    write_files_atomically(output_directory, files)
    print_lines(*str(explanation).splitlines(), f"Saved in {output_directory}: {', '.join(files)}")
