"""Higher derivatives and batched gradients of fused operations, by repeating their work with torch's operators."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._compat.torch_transforms import is_legacy_batched_tensor
from ..kernels import get_backend, reference
from ..kernels.backend import Backend
from .modes import is_transform_active


def get_backward_backend(grad_out: Tensor, other_grad: Tensor | None = None) -> Backend:
    """Return the backend for a backward pass: that of torch's operators, if it is itself differentiated or mapped."""
    return reference if torch.is_grad_enabled() or is_transform_active() else get_backend(grad_out, other_grad)


def needs_recomputation(grad_out: Tensor, other_grad: Tensor | None = None) -> bool:
    """Return whether a backward pass with these gradients must consist of differentiable, batchable operators."""
    if torch.is_grad_enabled() or is_transform_active() or is_legacy_batched_tensor(grad_out):
        return True
    return other_grad is not None and is_legacy_batched_tensor(other_grad)


def backpropagate_by_recomputation(
    function: Callable[..., Sequence[Tensor | None]],
    tensors: Sequence[Tensor | None],
    grad_outputs: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Return the gradient of each of ``tensors`` through ``function(*tensors)``, or ``None`` if it requires none."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # An alias receives only its own term of the gradient, even if the tensor is passed twice.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
        outputs = function(*aliases)
    inputs = {index: alias for index, alias in enumerate(aliases) if alias is not None and alias.requires_grad}
    tracked_outputs = []
    tracked_grads = []
    for output, grad in zip(outputs, grad_outputs, strict=True):
        if output is not None and output.requires_grad and grad is not None:
            tracked_outputs.append(output)
            tracked_grads.append(grad)

    input_grads: list[Tensor | None] = [None] * len(tensors)
    if inputs:
        grads = torch.autograd.grad(tracked_outputs, list(inputs.values()), tracked_grads, create_graph=create_graph)
        for index, grad in zip(inputs, grads, strict=True):
            input_grads[index] = grad
    return input_grads
