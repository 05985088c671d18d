"""Find the items with the largest effects when there are too many to measure one by one: adaptive group testing."""

import heapq
from collections.abc import Callable

import numpy as np

# The fraction of the measurements that goes to the initial groups.
INITIAL_GROUP_FRACTION = 0.25


def search_effects(
    items: np.ndarray, measure: Callable[[np.ndarray], float], max_measurements: int
) -> dict[int, float]:
    """Measure all ``items`` or, if they are more than ``max_measurements``, those that bisection leads to.

    The group with the largest effect is halved down to one item. Only one half is measured, and the other is assumed to
    have the remaining effect. The search then continues with the largest of all halves that it has set aside.

    Args:
        items: Integer keys.
        measure: Returns the effect of perturbing some items together.
        max_measurements: No bisection starts after this many calls of ``measure``, except for the first.

    Returns:
        The effect of each item that was measured on its own.

    >>> search_effects(np.arange(1000), lambda group: 5.0 * (617 in group), max_measurements=8)
    {617: 5.0}
    """
    if len(items) <= max_measurements:
        return {int(item): measure(np.array([item])) for item in items}

    pending_groups: list[tuple[float, int, int, float]] = []

    def add_group(start: int, stop: int, effect: float) -> None:
        heapq.heappush(pending_groups, (-abs(effect), start, stop, effect))

    num_measurements = max(1, int(INITIAL_GROUP_FRACTION * max_measurements))
    for indices in np.array_split(np.arange(len(items)), num_measurements):
        add_group(indices[0], indices[-1] + 1, measure(items[indices]))

    effects: dict[int, float] = {}
    while pending_groups and (num_measurements < max_measurements or not effects):
        _, start, stop, effect = heapq.heappop(pending_groups)
        while stop - start > 1:
            middle = (start + stop) // 2
            left_effect = measure(items[start:middle])
            num_measurements += 1
            halves = [(start, middle, left_effect), (middle, stop, effect - left_effect)]
            smaller_half, (start, stop, effect) = sorted(halves, key=lambda half: abs(half[2]))
            add_group(*smaller_half)
        effects[int(items[start])] = measure(items[start:stop])
        num_measurements += 1
    return effects
