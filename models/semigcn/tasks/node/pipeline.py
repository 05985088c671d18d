"""The steps of ``fit``: read, preprocess, cross-validate, ensemble, predict and report.

Each step returns a new immutable result and leaves its arguments unchanged.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError, format_argument
from ...io.node_graph import NodeGraph
from ...io.options import ReadOptions, drop_unset_options
from ...training import Checkpoints, Sampling
from ...zoo.registry import MODELS
from . import diagnostics
from .candidates import Candidate, TrainingOptions, configure_candidate, select_models
from .context import ExecutionContext, logger
from .cross_validation import CrossValidationResult, cross_validate
from .explanation.importance import compute_importance
from .fingerprint import add_edge_features_to_fingerprint, add_folds_to_fingerprint, compute_fit_fingerprint
from .graph_source import GraphSource, read_source, resolve_read_options
from .held_out_labels import HeldOutLabels, is_own_selection, select_training_labels
from .inputs import GraphInputs
from .leakage_warnings import iter_leakage_warnings
from .memory_limits import check_num_logits, estimate_full_batch_bytes, format_gigabytes
from .model import FittedModel
from .options import FitOptions
from .out_of_core_inputs import OutOfCoreInputs
from .predictions import NodePredictions, OutOfFoldValues
from .results import Diagnostics, Metrics
from .splits import NO_SPLIT, Split, extract_split
from .task import EnsembleFit, FitEvidence, Task
from .task_inference import encode_training_labels
from .task_names import CLASSIFICATION
from .validation_plan import ValidationPlan, plan_validation
from .verdict import retract_incomplete_verdict


@dataclass(frozen=True, eq=False, kw_only=True)
class PreprocessedDataset:
    """The result of preprocessing. It does not reference the raw columns.

    Args:
        task: The target encoding, loss and metrics.
        y: The encoded training targets of all nodes.
        strata: The stratum of each node with a training label, or -1, shape ``[num_nodes]``.
        split: The user's split, if one is applied.
        test_labels: The labels of its test nodes, if they have any. Only the finished model is scored on them.
        inputs: The encoded graph.
        validation_plan: The folds of the training labels.
        training: The seed, sampling and checkpoints of all candidates.
        sampling_message: Why and how training is sampled, if it is.
        read_options: The defaults for reading other graphs at prediction time.
    """

    task: Task
    y: np.ndarray
    strata: np.ndarray
    split: Split | None
    test_labels: HeldOutLabels | None
    inputs: GraphInputs
    validation_plan: ValidationPlan
    training: TrainingOptions
    sampling_message: str | None
    read_options: ReadOptions


class FitResult(NamedTuple):
    """A fitted model, its predictions on the training graph, and the contents of ``metrics.json``."""

    model: FittedModel
    predictions: NodePredictions
    metrics: Metrics
    checkpoint_directory: Path | None


def fit_model(
    source: GraphSource,
    read_keywords: Mapping[str, Any],
    options: FitOptions,
    context: ExecutionContext,
    task_names: Collection[str],
) -> FitResult | None:
    """Run the whole pipeline.

    Args:
        source: The graph and its labels.
        read_keywords: Fields of :class:`~semigcn.io.options.ReadOptions`. A store supplies defaults for them.
        options: The estimator's parameters.
        context: The device, memory limits, workspace and process group.
        task_names: The tasks that the estimator supports.

    Returns:
        The result; in a distributed job, ``None`` in all but the main process.
    """
    deadline = None if options.time_limit is None else time.monotonic() + options.time_limit
    read_options = resolve_read_options(source, read_keywords)
    graph = read_source(source, read_options, context, require_labels=True, task_name=options.task)
    graph, split = _resolve_split(graph, read_options.split, has_own_labels=source.y is not None)
    dataset = _preprocess_graph(graph, split, read_options, options, context, task_names)
    # This is the last reference to the raw columns, whose text is several times the size of the features.
    del graph
    pa.default_memory_pool().release_unused()

    candidates = _configure_candidates(dataset, options)
    training = dataset.training._replace(deadline=deadline)
    validation = cross_validate(
        candidates, dataset.inputs, dataset.task, dataset.y, dataset.validation_plan, training, context.progress
    )
    if not context.distributed.is_main_process:
        return None

    ensemble_fit = dataset.task.fit_ensemble(validation.out_of_fold, dataset.inputs, dataset.y, validation.scored_rows)
    planned_specs = [candidate.spec for candidate in candidates]
    trained_specs = [candidate.spec for candidate in validation.candidates]
    metrics = retract_incomplete_verdict(ensemble_fit.metrics, planned_specs, trained_specs)
    ensemble_fit = ensemble_fit._replace(metrics=metrics)
    model = _assemble_model(dataset, validation, ensemble_fit, options)
    predictions = model.predict(dataset.inputs, context.progress)
    training_nodes = np.flatnonzero(dataset.strata >= 0)
    out_of_fold = OutOfFoldValues(
        training_nodes, validation.out_of_fold.node_index, ensemble_fit.values, validation.out_of_fold.y
    )
    predictions = replace(predictions, out_of_fold=out_of_fold)
    if dataset.test_labels is not None:
        test_metrics = model.task.score_held_out_labels(dataset.test_labels, predictions.values)
        model = replace(model, metrics={**model.metrics, "test": test_metrics})
    fit_diagnostics = _compute_diagnostics(dataset, validation, ensemble_fit, model, predictions)
    context.progress("Permutation importance", 0, 1)
    importance = compute_importance(
        model, dataset.inputs, validation, dataset.validation_plan, ensemble_fit.values, deadline=deadline
    )
    checkpoints = dataset.training.checkpoints
    return FitResult(
        model=model,
        predictions=predictions,
        metrics={**model.metrics, **fit_diagnostics, "importance": importance},
        checkpoint_directory=None if checkpoints is None else checkpoints.folder,
    )


def _resolve_split(graph: NodeGraph, split_name: str | None, *, has_own_labels: bool) -> tuple[NodeGraph, Split | None]:
    """Remove the split columns from the features, and return the split to apply."""
    graph, split = extract_split(graph, split_name)
    if split is not None and split_name is None and has_own_labels and is_own_selection(graph, split):
        note = (
            f"All labels in y are trained on, because y does not follow the split '{split.name}'. "
            f"To apply that split, pass {format_argument('split', split.column_names[0])}."
        )
        return graph.add_notes(note), None
    return graph, split


def _describe_split(split: Split, strata: np.ndarray, test_labels: HeldOutLabels) -> str:
    num_test_labels = len(test_labels.y)
    test_usage = f"its {num_test_labels:,} test labels are only scored" if num_test_labels else "it has no test label"
    return (
        f"The split '{split.name}' is applied: its {np.count_nonzero(strata >= 0):,} training and validation labels "
        f"are trained on, and {test_usage}. To train on all labels, pass {format_argument('split', NO_SPLIT)}."
    )


def _select_target_nodes(strata: np.ndarray, split: Split | None) -> np.ndarray:
    """Return the nodes that the estimate should apply to: a split's test nodes, or else those without a label."""
    return np.flatnonzero(strata < 0 if split is None or not split.test_mask.any() else split.test_mask)


def _preprocess_graph(
    graph: NodeGraph,
    split: Split | None,
    read_options: ReadOptions,
    options: FitOptions,
    context: ExecutionContext,
    task_names: Collection[str],
) -> PreprocessedDataset:
    """Encode the labels, choose between full-batch and sampled training, encode the features, and choose the folds."""
    labels = graph.labels
    assert labels is not None
    training_labels = labels if split is None else select_training_labels(labels, split)
    task, y, task_notes, feature_types = encode_training_labels(
        training_labels, graph.label_name, read_options.unlabelled, options, task_names
    )
    strata = task.compute_strata(y)
    graph = graph.add_notes(*task_notes)
    test_labels = None
    if split is not None:
        test_labels = task.encode_held_out_labels(labels, split.test_mask, read_options.unlabelled)
        graph = graph.add_notes(
            _describe_split(split, strata, test_labels), *task.describe_held_out_labels(test_labels)
        )

    check_num_logits(graph.num_nodes, task.num_outputs)
    sampling, sampling_message = _choose_sampling(estimate_full_batch_bytes(graph, task.num_outputs), options, context)
    if sampling_message is not None and context.distributed.is_main_process:
        logger.info(sampling_message)

    fingerprint = None
    if context.workspace is not None or context.distributed.world_size > 1:
        fingerprint = compute_fit_fingerprint(graph, y, task, options, sampling)
        _check_processes_agree(fingerprint, context)

    context.progress("Encoding", 0, 1)
    inputs_class = GraphInputs if sampling is None else OutOfCoreInputs
    inputs = inputs_class.from_training_graph(
        graph,
        strata,
        targets=None if task.name == CLASSIFICATION else y,
        column_types=feature_types,
        device=context.device,
        spill=context.create_spill_context(enabled=inputs_class.is_out_of_core),
        distributed=context.distributed,
    )
    plan = plan_validation(graph, inputs, strata, _select_target_nodes(strata, split), options.seed)
    checkpoints: Checkpoints | None = None
    if fingerprint is not None and context.workspace is not None:
        if inputs.graph.edge_weight is not graph.edge_weight:  # the weights had target leakage
            fingerprint = compute_fit_fingerprint(replace(graph, edge_weight=None), y, task, options, sampling)
        if not plan.has_default_folds:
            fingerprint = add_folds_to_fingerprint(fingerprint, plan.test_fold)
        aggregator = inputs.state.derived_features.edge_aggregator
        if aggregator is not None or inputs.state.directed != graph.directed:
            aggregate_keys = [] if aggregator is None else aggregator.keys
            fingerprint = add_edge_features_to_fingerprint(fingerprint, inputs.state.directed, aggregate_keys)
        checkpoints = context.open_checkpoints(fingerprint)
    return PreprocessedDataset(
        task=task,
        y=y,
        strata=strata,
        split=split,
        test_labels=test_labels if test_labels is not None and len(test_labels.y) else None,
        inputs=inputs,
        validation_plan=plan,
        training=TrainingOptions(seed=options.seed, sampling=sampling, checkpoints=checkpoints),
        sampling_message=sampling_message,
        read_options=_select_reusable_options(read_options, graph.label_name),
    )


def _choose_sampling(
    full_batch_bytes: int, options: FitOptions, context: ExecutionContext
) -> tuple[Sampling, str] | tuple[None, None]:
    """Return the neighbor sampling and a message that explains it, or ``None`` for full-batch training."""
    requested_sizes = drop_unset_options({"fanout": options.fanout, "batch_size": options.batch_size})
    requires_full_batch = options.model in MODELS and MODELS[options.model].requires_full_batch
    is_over_limit = context.memory_limits.is_exceeded(full_batch_bytes, requires_full_batch=requires_full_batch)
    world_size = context.distributed.world_size
    if not (requested_sizes or world_size > 1 or is_over_limit):
        return None, None

    sampling = Sampling(**requested_sizes, distributed=world_size > 1)
    cause = "As requested,"
    if is_over_limit:
        cause = (
            f"Full-batch training would take about {format_gigabytes(full_batch_bytes)}, over the limit of "
            f"{format_gigabytes(context.memory_limits.soft_bytes)}, so"
        )
    sharing = f", each shared by {world_size} processes" if world_size > 1 else ""
    message = (
        f"{cause} networks train on sampled batches of {sampling.batch_size:,} nodes with {sampling.fanout} "
        f"neighbors per layer{sharing}. Predictions use all neighbors."
    )
    return sampling, message


def _check_processes_agree(fingerprint: str, context: ExecutionContext) -> None:
    """Raise ``InputError`` if this process has other data or options than the main process."""
    if context.distributed.broadcast_object(lambda: fingerprint) != fingerprint:
        raise InputError(
            f"process {context.distributed.rank} has other data or options than process 0; "
            "pass the same to all processes"
        )


def _select_reusable_options(read_options: ReadOptions, label_name: str | None) -> ReadOptions:
    """Return the options that name columns and labels, which also apply to later graphs, unlike a file's layout."""
    return ReadOptions(
        label=label_name,
        id=read_options.id,
        source=read_options.source,
        target=read_options.target,
        weight=read_options.weight,
        edge_type=read_options.edge_type,
        edge_attributes=read_options.edge_attributes,
        unlabelled=read_options.unlabelled,
        split=read_options.split,
        bipartite=read_options.bipartite,
        exact_ids=read_options.exact_ids,
        row_order=read_options.row_order,
    )


def _configure_candidates(dataset: PreprocessedDataset, options: FitOptions) -> list[Candidate]:
    num_labels = int(np.count_nonzero(dataset.strata >= 0))
    return [
        configure_candidate(
            spec,
            dataset.inputs,
            dataset.task,
            num_labels=num_labels,
            overrides=options.hyperparameter_overrides,
            sampling=dataset.training.sampling,
        )
        for spec in select_models(options, dataset.inputs, num_labels=num_labels)
    ]


def _assemble_model(
    dataset: PreprocessedDataset, validation: CrossValidationResult, ensemble_fit: EnsembleFit, options: FitOptions
) -> FittedModel:
    """Keep the candidates that the ensemble selected, and the preprocessing that they need."""
    task = ensemble_fit.task
    plan = dataset.validation_plan
    candidates = [candidate for candidate in validation.candidates if candidate.name in ensemble_fit.ensemble.weights]
    specs = [candidate.spec for candidate in candidates]
    return FittedModel(
        task=task,
        preprocessor=dataset.inputs.export_model_state(specs, reads_labels=task.reads_labels),
        candidates=candidates,
        ensemble=ensemble_fit.ensemble,
        options=options,
        read_options=dataset.read_options,
        metrics={
            "task": task.name,
            **ensemble_fit.metrics,
            "validation": {"scheme": plan.scheme, "description": plan.description},
        },
    )


def _compute_diagnostics(
    dataset: PreprocessedDataset,
    validation: CrossValidationResult,
    ensemble_fit: EnsembleFit,
    model: FittedModel,
    predictions: NodePredictions,
) -> Diagnostics:
    inputs = dataset.inputs
    columns = model.preprocessor.encoder.columns
    graph_stats = diagnostics.compute_graph_stats(inputs, dataset.strata, has_classes=model.task.name == CLASSIFICATION)
    is_labeled = dataset.strata >= 0
    if dataset.test_labels is not None:
        is_labeled[dataset.test_labels.node_index] = True
    task_diagnostics = model.task.compute_diagnostics(
        FitEvidence(inputs, dataset.y, validation.out_of_fold, ensemble_fit, predictions.values, is_labeled)
    )
    return {
        "data": graph_stats,
        "columns": [diagnostics.summarize_column(column) for column in columns],
        "notes": [*inputs.graph.notes, *validation.notes],
        "sampling": dataset.sampling_message,
        "warnings": [
            *iter_leakage_warnings(model.preprocessor.encoder, inputs.graph.feature_matrix),
            *inputs.warnings,
            *dataset.validation_plan.warnings,
            *task_diagnostics.warnings,
            *diagnostics.collect_graph_warnings(graph_stats),
        ],
        "labels_that_look_wrong": list(task_diagnostics.label_errors),
        "worth_labelling_next": list(task_diagnostics.suggestions),
        "training_losses": validation.training_losses,
    }
