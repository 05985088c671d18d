"""Adam and AdamW with a learning rate schedule, on parameters that have a leading dimension of runs."""

import torch
from torch import Tensor

from ..kernels import get_backend
from ..kernels.backend import AdamState
from .config import Settings


def compute_annealing_factor(
    settings: Settings, steps: Tensor, steps_per_epoch: int, dtype: torch.dtype
) -> Tensor | None:
    """Return each run's multiplier of the learning rate, ``[num_runs, 1]``, or ``None`` if the rate is constant.

    It is a tensor because the runs are at different ``steps``, and because a replay would freeze a Python number.
    """
    if not settings.annealing_fraction:
        return None
    total_steps = settings.epochs * steps_per_epoch
    remaining_steps = (total_steps + 1 - steps).to(dtype).unsqueeze(1)
    return (remaining_steps / (settings.annealing_fraction * total_steps)).clamp(0, 1)


def apply_adam_step(
    state: AdamState, grad: Tensor, steps: Tensor, settings: Settings, is_decayed: bool, annealing_factor: Tensor | None
) -> Tensor | None:
    """Update one parameter of all runs in place.

    Args:
        state: The parameter and its moments, each ``[num_runs, numel]``.
        grad: The gradient without weight decay, ``[num_runs, numel]``.
        steps: The step number of each run, counted from 1.
        settings: The learning rate and the weight decay.
        is_decayed: Whether weight decay applies to the parameter.
        annealing_factor: The result of :func:`compute_annealing_factor`.

    Returns:
        Partial sums of the updated parameter's squares, ``[num_runs, num_partial_sums]``, if it has an L2 penalty.
    """
    param = state.param
    previous_param = None if annealing_factor is None else param.clone()
    l2_coefficient = settings.weight_decay if is_decayed else 0.0
    if l2_coefficient and settings.decoupled_weight_decay:
        param.mul_(1 - settings.learning_rate * settings.weight_decay)
        l2_coefficient = 0.0
    squared_norm = get_backend(grad).adam_step(state, grad, steps, settings.learning_rate, l2_coefficient)
    if previous_param is None or annealing_factor is None:
        return squared_norm if l2_coefficient else None
    # The update is proportional to the learning rate, so scaling the former scales the latter.
    torch.lerp(previous_param, param, annealing_factor, out=param)
    return param.square().sum(1, keepdim=True) if l2_coefficient else None
