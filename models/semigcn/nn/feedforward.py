"""Run the network that a user gives to ``GINConv`` or ``GINEConv``, with its linear modules on the kernels.

A network is split into stages only if calling them in turn is known to be equivalent to calling it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from .._compat.torch_modules import get_submodules, get_unhooked_parameters, has_global_forward_hooks, has_hooks
from .._compat.torch_transforms import is_any_autocast_enabled
from ..kernels.fingerprint import end_speculation
from ..ops.linear import linear, prefers_linear_kernel
from ..ops.modes import is_transform_active
from ..ops.small_conv import LinearStage, apply_small_conv

Stage = Callable[[Tensor], Tensor]

_LINEAR_CLASSES = (torch.nn.Linear, pyg.Linear)


def split_into_stages(network: Any) -> list[Stage]:
    """Return the stages of a ``Sequential`` or of PyG's ``MLP``, or ``[network]`` for any other or hooked callable."""
    network_class = type(network)
    if network_class is torch.nn.Sequential and not has_hooks(network):
        return list(get_submodules(network).values())  # type: ignore[arg-type]
    if network_class is pyg.MLP and not has_hooks(network):
        return _split_mlp(network)
    return [network]


def _split_mlp(mlp: pyg.MLP) -> list[Stage]:
    """Return the stages of PyG's ``MLP``, for a call without ``batch``."""
    activation = [] if mlp.act is None else [mlp.act]
    norms = list(mlp.norms)
    stages = []
    for index, lin in enumerate(mlp.lins):
        stages.append(lin)
        if index < len(norms):  # a plain last layer has neither
            norm = norms[index]
            if mlp.supports_norm_batch:
                norm = partial(_call_without_batch, norm)
            normalization = [] if type(norm) is torch.nn.Identity and not has_hooks(norm) else [norm]
            stages += activation + normalization if mlp.act_first else normalization + activation
        if mlp.dropout[index] != 0:
            stages.append(partial(torch.nn.functional.dropout, p=mlp.dropout[index], training=mlp.training))
    return stages


def _call_without_batch(norm: torch.nn.Module, x: Tensor) -> Tensor:
    return norm(x, None, None)


def get_linear_parameters(stage: Any) -> tuple[Tensor, Tensor | None] | None:
    """Return the weight and the bias of a linear module that need not be called, and ``None`` for any other stage."""
    parameters = get_unhooked_parameters(stage) if type(stage) in _LINEAR_CLASSES else None
    if parameters is None or "bias" not in parameters:
        return None
    weight = parameters.get("weight")
    return None if weight is None else (weight, parameters["bias"])


def can_bypass_modules() -> bool:
    """Return whether stages may be replaced by their arithmetic: no hook observes all modules, and no autocast."""
    return not (has_global_forward_hooks() or is_any_autocast_enabled())


def read_linear_stage(stages: list[Stage], index: int) -> tuple[LinearStage | None, int]:
    """Return the linear map at ``index`` with its ReLU, and the index after both; ``(None, index)`` if it is none."""
    parameters = get_linear_parameters(stages[index]) if index < len(stages) else None
    if parameters is None:
        return None, index
    next_stage: Any = stages[index + 1] if index + 1 < len(stages) else None
    if type(next_stage) is torch.nn.ReLU and not has_hooks(next_stage):
        return (*parameters, True), index + 2
    return (*parameters, False), index + 1


def apply_stages(stages: list[Stage], x: Tensor, use_kernels: bool) -> Tensor:
    """Apply the stages in turn. With ``use_kernels``, a linear stage and a following ReLU write one tensor.

    Two small linear stages in a row are then one autograd node.
    """
    end_speculation()  # a stage can be any function, with side effects
    index = 0
    while index < len(stages):
        first, index = read_linear_stage(stages, index) if use_kernels else (None, index)
        if first is None:
            x = stages[index](x)
            index += 1
            continue
        second, second_end = read_linear_stage(stages, index) if x.is_cpu else (None, index)
        out = None if second is None or is_transform_active() else apply_small_conv(None, x, first, second)
        if out is not None:
            x = out
            index = second_end
            continue
        weight, bias, has_relu = first
        if prefers_linear_kernel(x, weight, bias):
            x = linear(x, weight, bias, has_relu)
        else:
            x = torch.nn.functional.linear(x, weight, bias)
            x = x.relu_() if has_relu else x
    return x


def apply_network(network: Any, x: Tensor, use_kernels: bool) -> Tensor:
    """Return ``network(x)``. ``use_kernels`` is whether the caller may call kernels directly."""
    use_kernels = use_kernels and can_bypass_modules()
    return apply_stages(split_into_stages(network) if use_kernels else [network], x, use_kernels)
