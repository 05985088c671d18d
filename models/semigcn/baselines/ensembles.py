"""Runs that average the class probabilities of several networks."""

from collections.abc import Callable
from itertools import count

from torch import Tensor

from .base import FitContext


def fit_ensembles(fit_runs: Callable[[FitContext], Tensor], context: FitContext, num_members: int) -> Tensor:
    """Train ``num_members`` networks per seed with ``fit_runs``, and return each ensemble's mean probabilities."""
    member_seeds = [
        (seed * num_members + member_index) % 2**31 for seed in context.seeds for member_index in range(num_members)
    ]
    finished_member_counter = count(1)

    def on_member_finish() -> None:
        if next(finished_member_counter) % num_members == 0:
            context.on_finish()

    member_probabilities = fit_runs(context._replace(seeds=member_seeds, on_finish=on_member_finish))
    return member_probabilities.unflatten(0, (-1, num_members)).mean(1)
