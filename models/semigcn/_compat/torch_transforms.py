"""Private state of ``torch.func``, forward-mode autograd and dispatch modes.

Every layer call reads it, so each name is bound directly, without a Python wrapper.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch import pyfunctorch
from torch.autograd import forward_ad
from torch.utils import _pytree

# Active transforms and modes.
is_functorch_active = torch._C._are_functorch_transforms_active
get_interpreter_stack = _functorch.get_interpreter_stack
temporarily_clear_interpreter_stack = pyfunctorch.temporarily_clear_interpreter_stack
TransformType = _functorch.TransformType
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_jit_tracing = torch._C._is_tracing
get_dynamo_callback = torch._C._dynamo.eval_frame.get_eval_frame_callback  # ``None`` outside ``torch.compile``
count_dispatch_modes = torch._C._len_torch_dispatch_stack
get_forward_ad_level = partial(getattr, forward_ad, "_current_level")  # -1 outside ``forward_ad.dual_level``
# The innermost pair of ``saved_tensors_hooks``, or ``None``.
get_saved_tensors_hooks = partial(torch._C._autograd._top_saved_tensors_default_hooks, True)

# Tensor wrappers of ``torch.func``.
is_functorch_wrapped_tensor = _functorch.is_functorch_wrapped_tensor
is_grad_tracking_tensor = _functorch.is_gradtrackingtensor
is_batched_tensor = _functorch.is_batchedtensor
get_unwrapped = _functorch.get_unwrapped

# The tensors of ``autograd.grad(is_grads_batched=True)``, which have no storage.
is_legacy_batched_tensor = _functorch.is_legacy_batchedtensor

# A ``vmap`` rule receives its ``in_dims`` as a tree with the structure of the arguments.
tree_map = _pytree.tree_map


def get_native_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return ``function.apply`` without its Python wrapper, which only serves ``torch.func`` and ``setup_context``."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]
