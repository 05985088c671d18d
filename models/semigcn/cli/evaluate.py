"""``semigcn evaluate``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..tasks.node.metric_names import ALL_METRIC_NAMES
from ..utils.files import FileContent, write_files_atomically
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
    LabelOption,
    MaxMemoryOption,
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
from .options import AllowDriftOption, DeviceOption, OutputDirectoryOption
from .output_directory import METRICS_FILE_NAME, check_output_directory

METRIC_HELP = f"Metric to report first: {', '.join(ALL_METRIC_NAMES)}."


def run_evaluate(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="The model.safetensors file written by fit, or its directory.")],
    edges: EdgesOption,
    output_directory: OutputDirectoryOption,
    nodes: NodesOption = None,
    features: FeaturesOption = None,
    label: LabelOption = None,
    split: SplitOption = None,
    metric: Annotated[str | None, typer.Option(help=METRIC_HELP, show_default="that of fit")] = None,
    id: IdOption = None,
    source: SourceOption = None,
    target: TargetOption = None,
    weight: WeightOption = None,
    edge_type: EdgeTypeOption = None,
    header: HeaderOption = None,
    node_header: NodeHeaderOption = None,
    duplicates: DuplicatesOption = None,
    unlabelled: UnlabeledOption = None,
    first_id: FirstIdOption = None,
    row_order: RowOrderOption = None,
    bipartite: BipartiteOption = None,
    exact_ids: ExactIdsOption = None,
    allow_drift: AllowDriftOption = None,
    device: DeviceOption = "auto",
    max_memory: MaxMemoryOption = None,
) -> None:
    """Score a saved model on the test nodes of a split, or on all labeled nodes that it was not trained on."""
    check_output_directory(output_directory, "evaluate", edges, nodes, features)
    from ..tasks.node.estimators import NodeEstimator
    from ..tasks.node.predictions import NodePredictions
    from .output import show_progress

    estimator: NodeEstimator[NodePredictions] = NodeEstimator.load(model, device, max_memory)
    with show_progress("Reading") as progress:
        predictions, metrics = estimator.evaluate(
            edges,
            nodes=nodes,
            features=features,
            metric=metric and metric.lower(),
            allow_drift=allow_drift or False,
            progress=progress,
            workspace=output_directory,
            **get_read_options(context).to_keywords(),
        )
        progress("Writing", 0, 1)
        files: dict[str, FileContent] = {
            **predictions.get_output_files(),
            METRICS_FILE_NAME: json.dumps(metrics, indent=1, ensure_ascii=False) + "\n",
        }
        write_files_atomically(output_directory, files)
    print_lines(*metrics["notes"], *estimator.task_.format_metrics(metrics, "Test"))
    print_lines(f"Saved in {output_directory}: {', '.join(files)}")
