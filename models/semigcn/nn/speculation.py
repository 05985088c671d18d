"""Decide whether a layer call may run on cached matrices before the device has confirmed that they are current."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg

from .._compat.torch_modules import get_submodules_eagerly, has_global_forward_hooks, has_hooks
from .._compat.torch_transforms import get_saved_tensors_hooks, is_functorch_active
from ..kernels import streams
from ..kernels.fingerprint import call_speculatively

_PACKAGE_PREFIX = __name__.partition(".")[0] + "."
# The submodules of the layers and networks. None of them has a side effect.
_PURE_CLASSES = (pyg.Linear, pyg.SumAggregation, pyg.MeanAggregation, pyg.JumpingKnowledge, torch.nn.ModuleList)

# The seed and the step of each run, both int32 of shape [num_runs], from which the dropout masks are hashed.
RngState = tuple[Tensor, Tensor]


class LazyRngState:
    """The dropout state of one ``forward``. It is drawn after lazy initialization, and once if the call is repeated."""

    def __init__(self) -> None:
        self._rng_state: RngState | None = None

    def get_or_draw(self, x: Tensor) -> RngState:
        """Return a seed and a step for each leading index of ``x``."""
        if self._rng_state is None:
            seeds, steps = torch.randint(2**31, (2, x.shape[:-2].numel()), dtype=torch.int32, device=x.device)
            self._rng_state = (seeds, steps)
        return self._rng_state


def run_speculatively(function: Callable[..., Tensor], module: Module, tensor: object, *args: Any) -> Tensor:
    """Return ``function(module, tensor, *args)``. On CUDA, its kernels are queued before its cache hits are validated.

    ``function`` is called a second time if a hit was stale, so it must not draw random numbers on each call. If it
    might run a user's code, which a second call would repeat, it is called once, and each validation blocks.

    Args:
        function: The part of a ``forward`` that looks up the graph and runs the kernels.
        module: The layer or network.
        tensor: An input that is on the device of the graph, or a pair whose first element is.
        args: The remaining arguments of ``function``.
    """
    if (
        not streams.is_async(tensor[0] if type(tensor) is tuple else tensor)
        or torch.compiler.is_compiling()
        or is_functorch_active()
        or get_saved_tensors_hooks() is not None  # checkpointing counts the saved tensors
        or has_global_forward_hooks()
        or _contains_user_code(module)
    ):
        return function(module, tensor, *args)
    return call_speculatively(function, module, tensor, *args)


def _contains_user_code(module: Module) -> bool:
    """Return whether ``module`` or a submodule has a user's class, or a submodule has hooks, as a lazy one does."""
    module_class: type = type(module)
    if not _is_pure_class(module_class):
        return True
    for submodule in get_submodules_eagerly(module).values():
        if submodule is not None and (has_hooks(submodule) or _contains_user_code(submodule)):
            return True
    return False


@lru_cache
def _is_pure_class(module_class: type) -> bool:
    """Return whether ``module_class`` is defined in this package, or is one of ``_PURE_CLASSES``."""
    return module_class in _PURE_CLASSES or module_class.__module__.startswith(_PACKAGE_PREFIX)
