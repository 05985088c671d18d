"""Detect and suspend torch's tracers and function transforms. Kernels and caches need real, unwrapped tensors."""

from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._compat.torch_transforms import (
    TransformType,
    count_dispatch_modes,
    get_forward_ad_level,
    get_interpreter_stack,
    get_unwrapped,
    is_batched_tensor,
    is_functorch_active,
    is_functorch_wrapped_tensor,
    is_grad_tracking_tensor,
    is_jit_tracing,
    temporarily_clear_interpreter_stack,
)


def is_plain_eager() -> bool:
    """Return whether no tracer, dispatch mode or ``torch.func`` transform is active: the usual case, in one call."""
    return not (
        torch.compiler.is_compiling() or count_dispatch_modes() > 0 or is_functorch_active() or is_jit_tracing()
    )


def is_tracing() -> bool:
    """Return whether ``torch.compile``, ``torch.export`` or a dispatch mode is recording operators.

    This does not include ``torch.jit.trace``; see :func:`requires_native_operators`.
    """
    return torch.compiler.is_compiling() or count_dispatch_modes() > 0


def is_transform_active() -> bool:
    """Return whether a ``torch.func`` transform or forward-mode autograd is active."""
    return is_functorch_active() or get_forward_ad_level() >= 0


def requires_native_operators(graph: object) -> bool:
    """Return whether the current mode supports only torch's own operators, not kernels or custom operators.

    That is the case in ``torch.jit.trace``, in ONNX export, under ``torch.func.functionalize``, and if ``vmap`` maps
    over ``graph``, which is an ``edge_index`` or another sparse input.
    """
    if torch.compiler.is_dynamo_compiling():
        return False
    if torch.jit.is_tracing() or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
        return True
    if not is_functorch_active():
        return False
    while isinstance(graph, Tensor) and is_grad_tracking_tensor(graph):
        graph = get_unwrapped(graph)
    if isinstance(graph, Tensor) and is_batched_tensor(graph):
        return True
    return any(interpreter.key() == TransformType.Functionalize for interpreter in get_interpreter_stack())


def requires_autograd(tensor: Tensor | None) -> bool:
    """Return whether autograd or a ``torch.func`` transform tracks ``tensor``.

    Whatever is computed from such a tensor is valid for one forward pass only, and must not be cached.
    """
    if tensor is None:
        return False
    if (tensor.requires_grad and torch.is_grad_enabled()) or is_functorch_wrapped_tensor(tensor):
        return True
    if get_forward_ad_level() < 0 or tensor.layout is not torch.strided:
        return False
    return call_without_transforms(forward_ad.unpack_dual, tensor).tangent is not None


def unwrap_functorch(tensor: Tensor) -> Tensor:
    """Return the tensor inside the wrappers of ``torch.func``, or ``tensor`` itself if it has none."""
    return torch.func.debug_unwrap(tensor) if is_functorch_active() else tensor


def call_without_transforms[**Arguments, Result](
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call ``function`` outside ``torch.func`` transforms and inference mode, so that its tensors can be cached."""
    if not (is_functorch_active() or torch.is_inference_mode_enabled()):
        return function(*args, **kwargs)
    with temporarily_clear_interpreter_stack(), torch.inference_mode(False), torch.no_grad():
        return function(*args, **kwargs)


def disable_transforms[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate ``function`` so that it always runs through :func:`call_without_transforms`."""

    @wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return call_without_transforms(function, *args, **kwargs)

    return call_function
