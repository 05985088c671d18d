"""Hyperparameter search by validation accuracy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from torch_geometric.data import Data

from ..errors import InputError
from .base import Method

# The values to try for each of a method's fields.
Grid = Mapping[str, Sequence[Any]]


class Trial(NamedTuple):
    """The result of one hyperparameter combination in a :func:`sweep`.

    Args:
        settings: The fields that this trial overrides, with their values.
        accuracies: Each run's validation accuracy in percent.
    """

    settings: dict[str, Any]
    accuracies: list[float]

    @property
    def mean(self) -> float:
        """The mean of ``accuracies``."""
        return fmean(self.accuracies)


def expand_grid(method: Method, grid: Grid, one_at_a_time: bool = False) -> list[dict[str, Any]]:
    """List the field overrides of each trial in a hyperparameter grid.

    Args:
        method: The method whose fields ``grid`` names.
        grid: The values to try for each field.
        one_at_a_time: Whether to list the unchanged method and then each change of a single field, instead of the
            Cartesian product of the values.

    Raises:
        InputError: If a key of ``grid`` is not a field of ``method``.
    """
    field_names = [field.name for field in fields(method)]
    for name in grid:
        if name not in field_names:
            raise InputError(f"{type(method).__name__} has no setting '{name}'; choose from {', '.join(field_names)}")
    if not one_at_a_time:
        return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]

    overrides: list[dict[str, Any]] = [{}]
    for name, values in grid.items():
        overrides.extend({name: value} for value in values if value != getattr(method, name))
    return overrides


def sweep(
    method: Method,
    changes: Grid | Sequence[dict[str, Any]],
    data: Data,
    seeds: Iterable[int] = (0,),
    on_finish: Callable[[Trial], None] = lambda _: None,
) -> list[Trial]:
    """Fit ``method`` with each hyperparameter combination, and rank the combinations by validation accuracy.

    Args:
        method: Supplies the fields that a trial does not override. It is not modified.
        changes: A grid of values per field, of which every combination is tried, or a list of each trial's overrides.
        data: The graph, as for :meth:`Method.fit`. It must have a ``val_mask``.
        seeds: One seed per run of each trial. A deterministic method uses only the first.
        on_finish: Called with each trial when it finishes.

    Returns:
        The trials, in descending order of mean validation accuracy.

    Raises:
        InputError: If there are no validation nodes, a grid names an unknown field, or a value is out of range.

    >>> from torch_geometric.datasets import KarateClub
    >>> from semigcn.baselines import LabelPropagation
    >>> data = KarateClub()[0]
    >>> data.val_mask = ~data.train_mask
    >>> sweep(LabelPropagation(), {"steps": [0, 10]}, data)[0].settings
    {'steps': 10}
    """
    if "val_mask" not in data or not data.val_mask.any():
        raise InputError("sweep ranks settings by validation accuracy; add a val_mask with at least one node to data")
    trial_overrides = expand_grid(method, changes) if isinstance(changes, Mapping) else changes
    seeds = list(seeds)
    if method.deterministic:
        seeds = seeds[:1]

    # Construct all variants first, so that an invalid value fails before any training.
    variants = [(overrides, replace(method, **overrides)) for overrides in trial_overrides]
    trials = []
    for overrides, variant in variants:
        variant.fit(data, seeds, nodes=data.val_mask)
        trial = Trial(overrides, variant.compute_accuracies(data.y[data.val_mask]))
        trials.append(trial)
        on_finish(trial)
    return sorted(trials, key=lambda trial: -trial.mean)
