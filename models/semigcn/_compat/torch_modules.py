"""The private attributes of ``torch.nn.Module``: its hook dictionaries, parameters and submodules."""

from operator import attrgetter

from torch.nn import Module, Parameter
from torch.nn.modules import module as torch_module

# :func:`get_submodules` without a Python frame, for code that ``torch.compile`` never traces.
get_submodules_eagerly = attrgetter("_modules")


def get_submodules(module: Module) -> dict[str, Module | None]:
    """Return the module's own dictionary of its direct submodules by name."""
    return module._modules


def has_global_forward_hooks() -> bool:
    """Return whether a forward hook or pre-hook is registered for all modules."""
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def has_hooks(module: Module) -> bool:
    """Return whether ``module`` has forward or backward hooks, or a ``forward`` set on the instance."""
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    return "forward" in module.__dict__


def has_backward_hooks(module: Module) -> bool:
    """Return whether calling ``module`` wraps its tensor arguments for a backward hook, its own or a global one."""
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def get_unhooked_parameters(module: Module) -> dict[str, Parameter | None] | None:
    """Return the module's own parameters by name, or ``None`` if it :func:`has_hooks` and must therefore be called.

    The result is the module's dictionary, not a copy: reading it avoids the slow ``Module.__getattr__``. It lacks a
    parameter that pruning or a parametrization has replaced.
    """
    return None if has_hooks(module) else module._parameters
