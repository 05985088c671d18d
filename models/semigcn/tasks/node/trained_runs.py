"""The result of training a candidate on one set of labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor


class TrainedRun(NamedTuple):
    """One run of a candidate.

    Args:
        weights: Its trained state; empty if the model has none.
        outputs: Its predictions for the requested nodes, shape ``[num_predicted, num_outputs]``.
        losses: The training loss per epoch; empty if the model is not a network.
        is_truncated: Whether the time limit ended its training early.
    """

    weights: Mapping[str, Tensor]
    outputs: Tensor
    losses: Sequence[float] = ()
    is_truncated: bool = False
