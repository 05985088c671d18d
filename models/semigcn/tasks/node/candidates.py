"""Select and configure the models that a fit compares, and run their inference."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...baselines.network_method import NetworkMethod
from ...errors import InputError, format_argument
from ...training import Checkpoints, Sampling
from ...utils.seeding import fork_rng
from ...zoo.registry import AUTO, DEFAULT_NETWORK, MODELS
from ...zoo.spec import Algorithm, DatasetStats, ModelSpec
from .boosted_trees import check_tree_tensors, predict_with_trees
from .inputs import GraphInputs
from .label_propagation import propagate_labels
from .leakage_warnings import iter_leakage_warnings
from .network_inference import prepare_network_inference
from .options import FitOptions
from .spectral import predict_spectral
from .task import Task
from .task_names import CLASSIFICATION

# Unless ``epochs`` is given, sampled training takes at most this many steps, but at least this many epochs.
MAX_SAMPLED_STEPS = 1000
MIN_SAMPLED_EPOCHS = 3
# Each layer multiplies the nodes of a sampled batch by the fanout.
MAX_SAMPLED_LAYERS = 2


class TrainingOptions(NamedTuple):
    """The options that all candidates of a fit share. ``deadline`` is a value of ``time.monotonic()``."""

    seed: int
    sampling: Sampling | None
    checkpoints: Checkpoints | None
    deadline: float | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model of the registry with its hyperparameters and, once it is trained, its weights.

    Args:
        name: The model's name in the registry.
        config: The configuration of a network; ``None`` for other models.
        weights: The trained state. That of a network is its ``state_dict``, with a leading dimension of runs.
        num_fold_runs: The number of folds, from the first, whose runs can predict alone. It is not stored.
    """

    name: str
    config: NetworkMethod | None = None
    weights: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    num_fold_runs: int = 0

    @property
    def spec(self) -> ModelSpec:
        return MODELS[self.name]


def get_unsupported_reason(spec: ModelSpec, inputs: GraphInputs) -> str | None:
    """Return why the model cannot be trained on ``inputs``, with the remedy, or ``None`` if it can."""
    if spec.requires_features and inputs.features is None:
        leakage = " ".join(iter_leakage_warnings(inputs.state.encoder, inputs.graph.feature_matrix))
        reason = "requires node features, but no column provides any; choose another model"
        return f"{reason}. {leakage.removesuffix('.')}" if leakage else reason
    if spec.uses_edge_types and len(inputs.state.edge_types) < 2:
        return (
            f"requires at least two edge types; name their column with {format_argument('edge_type')}, "
            "or choose another model"
        )
    if spec.requires_full_batch and inputs.is_out_of_core:
        return (
            f"requires full-batch training; choose another model, or raise {format_argument('max_memory')} and omit "
            f"{format_argument('fanout')} and {format_argument('batch_size')}"
        )
    return None


def select_models(options: FitOptions, inputs: GraphInputs, *, num_labels: int = 0) -> list[ModelSpec]:
    """Return the one model that ``options`` ask for, or else all searched models that support ``inputs``."""
    if options.model != AUTO:
        return [MODELS[options.model]]
    if options.hyperparameter_overrides:
        return [MODELS[DEFAULT_NETWORK]]
    return [spec for spec in MODELS.values() if _is_searched(spec, inputs, num_labels)]


def _is_searched(spec: ModelSpec, inputs: GraphInputs, num_labels: int) -> bool:
    if num_labels < spec.min_searched_labels or (inputs.features is not None and not spec.is_searched_with_features):
        return False
    if spec.max_searched_edge_types is not None and len(inputs.state.edge_types) > spec.max_searched_edge_types:
        return False
    return spec.is_searched and get_unsupported_reason(spec, inputs) is None


def configure_candidate(
    spec: ModelSpec,
    inputs: GraphInputs,
    task: Task,
    *,
    num_labels: int,
    overrides: Mapping[str, float],
    sampling: Sampling | None,
) -> Candidate:
    """Choose a model's hyperparameters from the dataset's sizes alone, and apply the user's ``overrides``.

    Raises:
        InputError: If the model does not support ``inputs``, or lacks one of the hyperparameters in ``overrides``.
    """
    unsupported_reason = get_unsupported_reason(spec, inputs)
    if unsupported_reason is not None:
        raise InputError(f"{format_argument('model', spec.name)} {unsupported_reason}")
    defaults = {}
    if spec.is_network:
        defaults = asdict(_get_default_config(spec, inputs, task, num_labels, sampling))
    for name in overrides:
        if name not in defaults:
            raise InputError(
                f"{format_argument('model', spec.name)} has no hyperparameter {format_argument(name)}; omit it"
            )
    return Candidate(spec.name, spec.create_config({**defaults, **overrides}) if spec.is_network else None)


def _get_default_config(
    spec: ModelSpec, inputs: GraphInputs, task: Task, num_labels: int, sampling: Sampling | None
) -> NetworkMethod:
    """Return the registry's default configuration, with fewer epochs and layers if training is sampled."""
    x = inputs.get_x(spec.feature_set)
    is_dense = isinstance(x, Tensor) and x.layout is torch.strided
    stats = DatasetStats(
        num_labels=num_labels,
        num_classes=task.num_outputs,
        num_dense_features=x.size(1) if is_dense else None,
        num_relations=inputs.state.num_relations,
        num_nodes=inputs.num_nodes,
        num_features=x.size(1),
        mean_degree=inputs.adjacency.matrix.nnz / inputs.num_nodes,
        is_classification=task.name == CLASSIFICATION,
    )
    config = spec.get_default_config(stats)
    if sampling is None:
        return config
    max_epochs = MAX_SAMPLED_STEPS // math.ceil(num_labels / sampling.batch_size)
    hyperparameters = asdict(config) | {"epochs": max(MIN_SAMPLED_EPOCHS, min(config.epochs, max_epochs))}
    if "layers" in hyperparameters:
        hyperparameters["layers"] = min(hyperparameters["layers"], MAX_SAMPLED_LAYERS)
    return spec.create_config(hyperparameters)


def check_candidate(candidate: Candidate, num_outputs: int) -> None:
    """Raise ``SchemaError`` if the weights that a model file gave to ``candidate`` are malformed."""
    if candidate.spec.algorithm is Algorithm.BOOSTED_TREES:
        check_tree_tensors(candidate.weights, num_outputs)


def predict_without_weights(
    spec: ModelSpec, inputs: GraphInputs, task: Task, train_mask: Tensor | None = None
) -> Tensor:
    """Return all nodes' outputs of a model that trains nothing, given the labels under ``train_mask``, or all."""
    match spec.algorithm:
        case Algorithm.CLASS_PRIOR:
            return task.get_prior_output(inputs.storage_device).expand(inputs.num_nodes, -1)
        case Algorithm.LABEL_PROPAGATION:
            return propagate_labels(inputs, task, train_mask)
    raise AssertionError(f"{spec.name} has weights")


@torch.no_grad()
def predict_with_candidate(candidate: Candidate, inputs: GraphInputs, task: Task) -> tuple[Tensor, Tensor]:
    """Run a trained candidate on all nodes.

    Returns:
        The task's outputs from the mean scores of its runs, shape ``[num_nodes, num_outputs]``, and the node
        embeddings: the last hidden layer of a network's last run, or else the activated outputs.
    """
    match candidate.spec.algorithm:
        case Algorithm.NETWORK:
            return _predict_with_network(candidate, inputs, task, runs=slice(None))
        case Algorithm.BOOSTED_TREES:
            nodes = np.arange(inputs.num_nodes)
            outputs = predict_with_trees(candidate.spec, candidate.weights, inputs, task, nodes=nodes)
        case Algorithm.SPECTRAL:
            return predict_spectral(candidate.weights, inputs, task)
        case _:
            outputs = predict_without_weights(candidate.spec, inputs, task)
    return outputs, inputs.map_rows(task.activate_outputs, outputs, num_columns=task.num_outputs)


@torch.no_grad()
def predict_nodes_with_candidate(
    candidate: Candidate, inputs: GraphInputs, task: Task, nodes: Tensor, *, fold: int | None = None
) -> Tensor:
    """Return the outputs of ``nodes``, from all runs or from the one that held out ``fold``.

    ``fold`` must be less than ``candidate.num_fold_runs``, and the caller hides its labels in ``inputs``.
    """
    assert fold is None or fold < candidate.num_fold_runs
    runs = slice(None) if fold is None else slice(fold, fold + 1)
    match candidate.spec.algorithm:
        case Algorithm.BOOSTED_TREES:
            node_index = nodes.numpy(force=True)
            return predict_with_trees(candidate.spec, candidate.weights, inputs, task, nodes=node_index, runs=runs)
        case Algorithm.NETWORK:
            outputs, _ = _predict_with_network(candidate, inputs, task, runs=runs, nodes=nodes)
        case _:
            outputs, _ = predict_with_candidate(candidate, inputs, task)
    return outputs[nodes.to(outputs.device)]


def _predict_with_network(
    candidate: Candidate, inputs: GraphInputs, task: Task, runs: slice, nodes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the outputs and the embeddings of all nodes. With ``nodes``, only their rows are valid."""
    assert candidate.config is not None
    num_outputs = task.num_outputs
    feature_set = candidate.spec.feature_set
    with fork_rng(0):  # initializing the weights must not advance the caller's random stream
        model = candidate.config.build_model(inputs.get_x(feature_set).size(1), num_outputs).to(inputs.device)
    compute_outputs = prepare_network_inference(model, inputs, feature_set, nodes)
    weights = {name: weight[runs] for name, weight in candidate.weights.items()}
    num_runs = len(next(iter(weights.values())))
    logit_sum = torch.empty(0)
    for run_index in range(num_runs):
        model.load_state_dict({name: weight[run_index] for name, weight in weights.items()})
        embeddings, logits = compute_outputs()
        logit_sum = inputs.map_rows(torch.add, logit_sum, logits, num_columns=num_outputs) if run_index else logits
    to_outputs = task.create_output_transform(inputs.device)
    outputs = inputs.map_rows(lambda chunk: to_outputs(chunk / num_runs), logit_sum, num_columns=num_outputs)
    return outputs, embeddings
