"""The callback through which long-running calls report their progress."""

from collections.abc import Callable

# Takes a description of the current stage, the number of completed steps and the total number of steps.
ProgressCallback = Callable[[str, int, int], None]


def ignore_progress(description: str, completed: int, total: int) -> None:
    """Do nothing. This is the default :data:`ProgressCallback`."""
