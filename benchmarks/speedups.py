"""semigcn's speedup over its baselines in one case, and the summary of many cases."""

import statistics
from collections.abc import Iterable, Mapping, Sequence


def compute_speedup(seconds: Mapping[str, float | None], baselines: Sequence[str]) -> float | None:
    """Return the speedup of ``"semigcn"`` over the fastest of ``baselines``, or None if a time is missing.

    Args:
        seconds: The time of each implementation in one case.
        baselines: The keys of ``seconds`` to compare with.
    """
    semigcn_seconds = seconds.get("semigcn")
    baseline_seconds = drop_missing(seconds.get(name) for name in baselines)
    if not (semigcn_seconds and baselines) or len(baseline_seconds) < len(baselines):
        return None
    return min(baseline_seconds) / semigcn_seconds


def drop_missing(values: Iterable[float | None]) -> list[float]:
    """Return the values that were measured."""
    return [value for value in values if value is not None]


def format_mean_and_lowest(ratios: Sequence[float]) -> str:
    """Format the geometric mean of ``ratios`` and, in parentheses, the lowest. No ratios give an empty string."""
    return f"{statistics.geometric_mean(ratios):.2f}× ({min(ratios):.2f})" if ratios else ""
