"""``semigcn predict``."""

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


def run_predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="The model.safetensors file written by fit, or its directory.")],
    edges: EdgesOption,
    output_directory: OutputDirectoryOption,
    nodes: NodesOption = None,
    features: FeaturesOption = None,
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
    """Predict every node with a saved model. The graph may have new nodes, edges and categories."""
    check_output_directory(output_directory, "predict", edges, nodes, features)
    from ..tasks.node.estimators import NodeEstimator
    from ..tasks.node.predictions import NodePredictions
    from .output import show_progress

    estimator: NodeEstimator[NodePredictions] = NodeEstimator.load(model, device, max_memory)
    with show_progress("Reading") as progress:
        predictions = estimator.answers(
            edges,
            nodes=nodes,
            features=features,
            allow_drift=allow_drift or False,
            progress=progress,
            workspace=output_directory,
            **get_read_options(context).to_keywords(),
        )
        progress("Writing", 0, 1)
        files = predictions.get_output_files()
        write_files_atomically(output_directory, files)
    print_lines(*predictions.graph.notes)
    print_lines(f"Scored {predictions.graph.num_nodes:,} nodes. Saved in {output_directory}: {', '.join(files)}")
