"""``semigcn fit``."""

import json
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ..errors import InputError
from ..io.options import ReadOptions
from ..tasks.node.metric_names import AUTO_METRIC, METRIC_NAMES_BY_TASK
from ..tasks.node.task_names import AUTO_TASK, CLASSIFICATION, TASK_NAMES
from ..utils.files import FileContent, write_files_atomically
from ..zoo.registry import AUTO, MODELS
from .graph_options import (
    LARGE_GRAPH_PANEL,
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
    MaxMemoryOption,
    NodeHeaderOption,
    NodesOption,
    RowOrderOption,
    SourceOption,
    SplitOption,
    TargetOption,
    UnlabeledOption,
    WeightOption,
    declare_input_option,
    get_read_options,
)
from .messages import print_lines
from .options import DeviceOption, OutputDirectoryOption
from .output_directory import check_output_directory

if TYPE_CHECKING:
    from ..tasks.node.estimators import NodeEstimator
    from ..tasks.node.results import Metrics
    from ..tasks.node.task import Task

DEFAULT_CHECKPOINT_SECONDS = 60
SEED_HELP = "Seed of the cross-validation folds, the initial weights and dropout."
METRIC_HELP = (
    "Metric to report first. "
    + " ".join(f"For {task}: {', '.join(names)}." for task, names in METRIC_NAMES_BY_TASK.items())
    + f" An accuracy or F1 score also selects the decision rule. The default is {AUTO_METRIC}."
)
TASK_HELP = f"What to predict: {', '.join(TASK_NAMES)}. The default, {AUTO_TASK}, infers it from the labels."
TIME_LIMIT_HELP = "Seconds after which no further model is trained. Results then depend on the machine's speed."


def _declare_model_option(description: str, *flags: str, **limits: Any) -> Any:
    return Option(*flags, help=description, rich_help_panel="Model", show_default=False, **limits)


def _declare_large_graph_option(description: str, **settings: Any) -> Any:
    return Option(help=description, rich_help_panel=LARGE_GRAPH_PANEL, **settings)


def _parse_column_types(assignments: list[str]) -> dict[str, str]:
    """Convert the ``name=type`` values of ``--columns`` to a mapping."""
    column_types = {}
    for assignment in assignments:
        if "=" not in assignment:
            raise InputError(f"--columns {assignment} gives no column type; write --columns '{assignment}=category'")
        name, _, column_type = assignment.rpartition("=")
        column_types[name] = column_type.strip().lower()
    return column_types


def _print_input_summary(task: "Task", metrics: "Metrics") -> None:
    """Print how the files and their columns were read, and the size of the graph."""
    from ..io.column_names import format_names

    names_by_heading = defaultdict(list)
    for column in metrics["columns"]:
        heading = f"Ignored ({column['remark']})" if column["kind"] == "ignore" else f"Read as {column['kind']}"
        names_by_heading[heading].append(column["column"])
    print_lines(*metrics["notes"])
    print_lines(*(f"{heading}: {format_names(names)}" for heading, names in names_by_heading.items()))
    data = metrics["data"]
    print_lines(
        f"Task: {task.name}.",
        f"{data['nodes']:,} nodes ({data['nodes_only_in_the_edges']:,} only in the edge list), "
        f"{data['edges']:,} edges, {data['labelled_nodes']:,} labels {task.describe_labels()}.",
    )


def _print_validation_summary(task: "Task", metrics: "Metrics", *, shows_decision_rule: bool) -> None:
    """Print each candidate's cross-validated scores, the ensemble's estimate and verdict, and the test metrics."""
    from ..reporting.tables import TextTable

    header, rows = task.tabulate_candidates(metrics)
    TextTable("Cross-validation", header, rows, notes=[], num_text_columns=1).print()
    if "validation" in metrics and metrics["validation"]["scheme"] != "random":
        print_lines(metrics["validation"]["description"])
    if shows_decision_rule and "decision_rule" in metrics:
        print_lines(metrics["decision_rule"])
    print_lines(*task.format_metrics(metrics, "Estimated"), metrics["verdict"])
    if "test" in metrics:
        print_lines(f"The test split has {metrics['test']['held_out_labels']:,} labels.")
        print_lines(*task.format_metrics(metrics["test"], "Test"))


def _remove_checkpoints(directory: Path) -> None:
    """Delete the checkpoint directory of one fit, and its parent if that is then empty."""
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):  # it holds another fit's checkpoints
        directory.parent.rmdir()


def fit_and_save(
    estimator: "NodeEstimator",
    edges: Path,
    nodes: Path | None,
    features: Path | None,
    read_options: ReadOptions,
    output_directory: Path,
    checkpoint_seconds: float = DEFAULT_CHECKPOINT_SECONDS,
) -> None:
    """Fit ``estimator`` to the files, write all outputs atomically, and print a summary.

    Under ``torchrun``, every process trains, and only the main process writes and prints.
    """
    from ..utils.devices import resolve_device
    from ..utils.distributed import init_distributed
    from .output import show_progress

    with (
        init_distributed(resolve_device(estimator.device)) as distributed_context,
        show_progress("Reading", visible=distributed_context.is_main_process) as progress,
    ):
        estimator.fit(
            edges,
            nodes=nodes,
            features=features,
            progress=progress,
            workspace=output_directory,
            checkpoint_seconds=checkpoint_seconds,
            distributed=distributed_context.world_size > 1,
            **read_options.to_keywords(),
        )
        if not distributed_context.is_main_process:
            return
        progress("Writing", 0, 1)
        files: dict[str, FileContent] = {
            **estimator.answers().get_output_files(),
            "model.safetensors": estimator.to_bytes(),
            "metrics.json": json.dumps(estimator.metrics_, indent=1, ensure_ascii=False) + "\n",
            "report.html": estimator.report(),
        }
        write_files_atomically(output_directory, files)
    if estimator.checkpoints_:
        _remove_checkpoints(estimator.checkpoints_)
    _print_input_summary(estimator.task_, estimator.metrics_)
    shows_decision_rule = estimator.metric != AUTO_METRIC or estimator.task_.name != CLASSIFICATION
    _print_validation_summary(estimator.task_, estimator.metrics_, shows_decision_rule=shows_decision_rule)
    print_lines(f"Saved in {output_directory}: {', '.join(files)}")


def run_fit(
    context: typer.Context,
    edges: EdgesOption,
    output_directory: OutputDirectoryOption,
    nodes: NodesOption = None,
    features: FeaturesOption = None,
    label: LabelOption = None,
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
    columns: Annotated[
        list[str] | None, declare_input_option(description="Type of a feature column, as in zip=category. Repeatable.")
    ] = None,
    task: Annotated[str, _declare_model_option(TASK_HELP)] = AUTO_TASK,
    model: Annotated[
        str,
        _declare_model_option(
            f"{AUTO} for a cross-validated ensemble, or one of {', '.join(MODELS)}. "
            f"With {AUTO}, setting any hyperparameter selects gcn."
        ),
    ] = AUTO,
    hidden: Annotated[int | None, _declare_model_option("Number of hidden units.", min=1)] = None,
    layers: Annotated[int | None, _declare_model_option("Number of layers.", min=1)] = None,
    dropout: Annotated[float | None, _declare_model_option("Dropout rate.")] = None,
    learning_rate: Annotated[
        float | None, _declare_model_option("Learning rate of Adam.", "--learning-rate", "--lr")
    ] = None,
    weight_decay: Annotated[float | None, _declare_model_option("Weight decay (L2 penalty).")] = None,
    epochs: Annotated[int | None, _declare_model_option("Number of training epochs.", min=1)] = None,
    balanced: Annotated[bool, _declare_model_option("Weight all classes equally.", "--balanced")] = False,
    metric: Annotated[str, _declare_model_option(METRIC_HELP)] = AUTO_METRIC,
    time_limit: Annotated[float | None, _declare_model_option(TIME_LIMIT_HELP, metavar="SECONDS")] = None,
    seed: Annotated[int, _declare_model_option(SEED_HELP, min=0)] = 0,
    device: DeviceOption = "auto",
    max_memory: MaxMemoryOption = None,
    fanout: Annotated[
        int | None, _declare_large_graph_option("Neighbors sampled per node and layer.", min=1, show_default="10")
    ] = None,
    batch_size: Annotated[
        int | None, _declare_large_graph_option("Training nodes per sampled batch.", min=1, show_default="512")
    ] = None,
    checkpoint_seconds: Annotated[
        float, _declare_large_graph_option("Seconds between checkpoints. Rerun the command to resume.", min=0)
    ] = DEFAULT_CHECKPOINT_SECONDS,
) -> None:
    """Train on the labeled nodes, estimate the accuracy by cross-validation, and predict every node."""
    check_output_directory(output_directory, "fit", edges, nodes, features)
    from ..tasks.node.estimators import NodeEstimator
    from ..tasks.node.predictions import NodePredictions

    estimator: NodeEstimator[NodePredictions] = NodeEstimator(
        model=model.lower(),
        hidden=hidden,
        layers=layers,
        dropout=dropout,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        epochs=epochs,
        balanced=balanced,
        metric=metric.lower(),
        columns=_parse_column_types(columns or []),
        seed=seed,
        device=device,
        fanout=fanout,
        batch_size=batch_size,
        max_memory=max_memory,
        task=task.lower(),
        time_limit=time_limit,
    )
    fit_and_save(estimator, edges, nodes, features, get_read_options(context), output_directory, checkpoint_seconds)
