"""Score a fitted model on labeled nodes that it was not trained on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError, InSampleError, format_argument, warn
from ...io.column_names import find_column
from ...io.node_graph import NodeGraph
from .context import ExecutionContext
from .drift import AllowDrift
from .graph_source import GraphSource
from .held_out_labels import is_own_selection
from .inference_pipeline import predict_nodes, read_new_graph
from .metric_names import check_metric
from .model import FittedModel
from .predictions import NodePredictions, OutOfFoldValues
from .results import Metrics
from .splits import NO_SPLIT, Split, extract_split


class EvaluationResult(NamedTuple):
    """The predictions for all nodes, and the metrics of the scored ones.

    Besides the task's metrics there are ``excluded_training_nodes``, and ``notes`` on how the files were read and which
    nodes were scored.
    """

    predictions: NodePredictions
    metrics: Metrics


def evaluate_graph(
    model: FittedModel,
    source: GraphSource,
    read_keywords: Mapping[str, Any],
    context: ExecutionContext,
    *,
    metric: str | None = None,
    allow_drift: AllowDrift = False,
) -> EvaluationResult:
    """Score the test nodes of a split, or else all labeled nodes, except those that ``model`` was trained on.

    Args:
        model: The fitted model.
        source: The graph and its labels. The model does not read the labels.
        read_keywords: Fields of :class:`~semigcn.io.options.ReadOptions`. The model supplies defaults for them.
        context: The device, memory limits and workspace.
        metric: The headline metric; by default, that of the fit.
        allow_drift: The inputs that may differ severely from those of the fit.

    Raises:
        InputError: If no node can be scored, or the model does not record its training nodes and no split is named.
    """
    task = model.task
    if metric is not None:
        check_metric(metric, task.name)
        task = task.with_metric(metric)
    graph, read_options = read_new_graph(model, source, read_keywords, context, require_labels=True)
    assert graph.labels is not None
    requested_split = read_keywords.get("split")
    split = _select_split(graph, requested_split, model.read_options.split, has_own_labels=source.y is not None)
    is_selected = np.ones(graph.num_nodes, bool) if split is None else split.test_mask
    labels = task.encode_held_out_labels(graph.labels, is_selected, read_options.unlabelled)
    subject = "labeled nodes" if split is None else f"labeled test nodes of the split '{split.name}'"
    if len(labels.y) == 0:
        option_name = "label" if split is None else "split"
        raise InputError(f"there are no {subject}; select another column with {format_argument(option_name)}")
    task.check_held_out_labels(labels)

    predictions, inputs = predict_nodes(model, graph, read_options, context, allow_drift=allow_drift)
    is_training_node = inputs.find_training_nodes()
    if is_training_node is None:
        _report_unknown_training_nodes(is_split_requested=requested_split is not None)
        is_training_node = np.zeros(graph.num_nodes, bool)
    is_scored = ~is_training_node[labels.node_index]
    num_excluded = len(is_scored) - int(is_scored.sum())
    if not is_scored.any():
        raise InSampleError(
            f"the model was trained on all {num_excluded:,} {subject}, so a score would be in-sample; pass labels of "
            "other nodes, or use the cross-validated estimate of the fit"
        )
    if num_excluded:
        labels = task.encode_held_out_labels(graph.labels, is_selected & ~is_training_node, read_options.unlabelled)

    selection_note = f"Scored {len(labels.y):,} {subject}."
    if num_excluded:
        selection_note += f" Another {num_excluded:,} are left out, because the model was trained on them."
    metrics = {
        **task.score_held_out_labels(labels, predictions.values),
        "excluded_training_nodes": num_excluded,
        "notes": [*predictions.graph.notes, selection_note, *task.describe_held_out_labels(labels)],
    }
    # No fold holds out a training node here, so its probability columns are empty.
    no_folds = OutOfFoldValues(np.flatnonzero(is_training_node), np.empty(0, int), predictions.values[:0])
    return EvaluationResult(replace(predictions, out_of_fold=no_folds), metrics)


def _select_split(
    graph: NodeGraph, requested_name: str | None, fitted_name: str | None, *, has_own_labels: bool
) -> Split | None:
    """Return the requested split, else that of the fit if the graph has it, else the first that is recognized."""
    if requested_name is not None:
        return extract_split(graph, requested_name)[1]
    if fitted_name is None or fitted_name.lower() == NO_SPLIT or find_column(fitted_name, graph.columns) is None:
        fitted_name = None
    split = extract_split(graph, fitted_name)[1]
    return None if split is not None and has_own_labels and is_own_selection(graph, split) else split


def _report_unknown_training_nodes(*, is_split_requested: bool) -> None:
    """Raise ``InputError``, or only warn if the caller has stated which nodes to score."""
    problem = "model file is from a release that did not record the training nodes"
    if not is_split_requested:
        raise InputError(
            f"the {problem}, so they cannot be left out; fit again, or state which nodes were not trained on: the test "
            f"nodes of {format_argument('split')}, or all labeled nodes with {format_argument('split', NO_SPLIT)}"
        )
    warn(f"The {problem}. The metrics are too high if any scored node was trained on.")
