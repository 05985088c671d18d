"""The evaluation protocol: the paper's model as the authors' code trains it, and any other method."""

import math
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor
from torch_geometric.data import Data

from semigcn.baselines import Method
from semigcn.data import Dataset
from semigcn.nn import GCN, Conv, GCNConv
from semigcn.training import AuthorsRule, Execution, Run, Settings, train

from .experiment import StepCallback
from .paper import HYPERPARAMETERS


class SeededSplit(NamedTuple):
    """A graph with its train, validation and test masks, and the seeds of the runs on it."""

    data: Data
    seeds: Sequence[int]


class Measurement(TypedDict, total=False):
    """The results of the runs of one cell. Lists have one element per run, and accuracies are in percent."""

    seeds: list[int]
    accuracies: list[float]
    seconds: float
    # Of the paper's model:
    epochs: list[int]
    stopped_at_chance: int
    read: list[list[float]]  # values read from the trained weights
    # Of another method:
    settings: dict[str, Any]
    validation_accuracies: list[float]


def compute_accuracy_percent(logits: Tensor, y: Tensor) -> float:
    """Return the accuracy in percent of ``logits``, ``[num_nodes, num_classes]``, against the classes ``y``."""
    return 100 * int((logits.argmax(1) == y).sum()) / len(y)


def build_paper_model(dataset: Dataset, layer: Callable[..., Conv] = GCNConv) -> tuple[GCN, Settings]:
    """Return the paper's two-layer network for ``dataset``, and its training settings."""
    hyperparameters = HYPERPARAMETERS[dataset.name]
    model = GCN(
        dataset.data.num_features,
        hyperparameters.hidden,
        dataset.num_classes,
        dropout=hyperparameters.dropout,
        layer=layer,
    )
    settings = Settings(
        epochs=200, learning_rate=0.01, weight_decay=hyperparameters.weight_decay, stopping=AuthorsRule()
    )
    return model, settings


def has_stopped_at_chance(run: Run, settings: Settings) -> bool:
    """Return whether a run stopped early with a validation loss above 99% of that of a uniform prediction."""
    uniform_loss = math.log(run.logits.size(-1))
    return run.epochs < settings.epochs and run.losses[-1] > 0.99 * uniform_loss


def evaluate_network(
    model: GCN,
    settings: Settings,
    splits: Sequence[SeededSplit],
    device: torch.device,
    on_step: StepCallback,
    read_weights: Callable[[Run], list[float]] | None = None,
) -> Measurement:
    """Train a network on each split with each of its seeds, and only then read the test labels.

    ``read_weights`` extracts values to report from each trained run.
    """
    runs: list[Run] = []
    accuracies = []
    seconds = 0.0
    for split in splits:
        data = copy(split.data).to(device)
        train(model, data, settings=replace(settings, epochs=1), predict=data.test_mask)  # compiles the kernels
        start = time.perf_counter()
        split_runs = train(
            model,
            data,
            split.seeds,
            settings,
            predict=data.test_mask,
            keep_weights=read_weights is not None,
            on_finish=lambda _: on_step(),
            execution=Execution(replay=True),  # Table 3 has a layer of its own, which keeps no Python state
        )
        seconds += time.perf_counter() - start
        accuracies += [compute_accuracy_percent(run.logits, data.y[data.test_mask]) for run in split_runs]
        runs += split_runs

    measurement = Measurement(
        seeds=[run.seed for run in runs],
        accuracies=accuracies,
        epochs=[run.epochs for run in runs],
        stopped_at_chance=sum(has_stopped_at_chance(run, settings) for run in runs),
        seconds=seconds,
    )
    if read_weights is not None:
        measurement["read"] = [read_weights(run) for run in runs]
    return measurement


def evaluate_method(method: Method, data: Data, seeds: Sequence[int], on_step: StepCallback) -> Measurement:
    """Fit a method with each seed, and only then read the test labels."""
    evaluation_mask = data.val_mask | data.test_mask
    start = time.perf_counter()
    method.fit(data, seeds, evaluation_mask, on_step)
    seconds = time.perf_counter() - start
    y = data.y[evaluation_mask]
    return Measurement(
        settings=asdict(method),
        seeds=list(seeds),
        seconds=seconds,
        accuracies=method.compute_accuracies(y, data.test_mask[evaluation_mask]),
        validation_accuracies=method.compute_accuracies(y, data.val_mask[evaluation_mask]),
    )
