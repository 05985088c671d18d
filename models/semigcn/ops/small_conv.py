"""An aggregation over a small graph and the one or two linear maps that follow it, as one autograd node on the CPU.

At this size, torch's autograd nodes and the launchers of the general kernels take longer than the arithmetic.
:class:`~semigcn.kernels.edge_list.SmallConvSpec` defines the operation.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat.torch_transforms import get_native_apply
from ..kernels import get_backend
from ..kernels.edge_list import SmallConvSpec, list_addresses
from .addresses import are_addressable, have_addresses
from .edge_list_matrix import EdgeListMatrix
from .recomputation import needs_recomputation
from .relu import relu_backward
from .residual_spmm import compute_grad_eps
from .sparse_matrix import SparseMatrix
from .spmm import spmm_unchecked

# A larger input, output or weight gains from the buffer pool and from the other block shapes of the general kernel.
MAX_ACTIVATION_NUMEL = 2**18
MAX_WEIGHT_NUMEL = 2**16

# A weight of shape ``[out_channels, in_channels]``, its bias, and whether ReLU follows.
LinearStage = tuple[Tensor, Tensor | None, bool]

_NO_STAGE = (None, None, False)


def apply_small_conv(
    matrix: SparseMatrix | None,
    x: Any,
    first: LinearStage,
    second: LinearStage | None = None,
    x_dst: Any = None,
    root_weight: Tensor | None = None,
    eps: Tensor | None = None,
) -> Tensor | None:
    """Apply one or two linear maps to ``matrix @ x``. No transform, tracer or autocast may be active.

    Args:
        matrix: Shape ``[num_dst, num_src]``, or ``None`` for the identity, which excludes ``x_dst``.
        x: Shape ``[num_src, in_channels]``.
        first: The first linear map.
        second: The second linear map.
        x_dst: The features of the target nodes. They are given with exactly one of ``root_weight`` and ``eps``.
        root_weight: Adds ``x_dst @ root_weight.T`` to the output of the first map, before its ReLU.
        eps: A tensor with one element. Adds ``(1 + eps) * x_dst`` to the input of the first map.

    Returns:
        The output, or ``None`` if the operands are too large, do not match, or are not supported by the kernels.
    """
    first_weight, first_bias, first_relu = first
    second_weight, second_bias, second_relu = second or _NO_STAGE
    operands = (x, x_dst, root_weight, first_weight, first_bias, second_weight, second_bias)
    dtype = first_weight.dtype if matrix is None else matrix.dtype
    if not are_addressable(operands, dtype) or x.ndim != 2 or first_weight.ndim != 2:
        return None
    num_src, in_channels = x.shape
    if matrix is None:
        kernels = get_backend(x).edge_list_kernels if dtype in (torch.float32, torch.float64) else None
        num_dst = num_src
    elif type(matrix) is EdgeListMatrix and matrix.shape[1] == num_src:
        kernels = matrix.kernels
        num_dst = matrix.shape[0]
    else:
        return None

    hidden_channels, weight_channels = first_weight.shape
    root_channels = 0
    out_channels = 0
    is_supported = kernels is not None and num_src > 0 and num_dst > 0 and hidden_channels > 0
    is_supported &= weight_channels == in_channels > 0
    is_supported &= first_bias is None or first_bias.shape == (hidden_channels,)
    if root_weight is not None:
        root_channels = x_dst.numel() // max(1, num_dst)
        is_supported &= root_channels > 0 and root_weight.shape == (hidden_channels, root_channels)
    if x_dst is not None:
        is_supported &= x_dst.shape == (num_dst, root_channels or in_channels)
    if eps is not None:
        is_supported &= eps.is_cpu and eps.shape in ((1,), ())
    if second_weight is not None:
        out_channels = second_weight.numel() // max(1, hidden_channels)
        is_supported &= out_channels > 0 and second_weight.shape == (out_channels, hidden_channels)
        is_supported &= second_bias is None or second_bias.shape == (out_channels,)
    outer_channels = max(in_channels, root_channels, out_channels)
    if (
        not is_supported
        or hidden_channels * outer_channels > MAX_WEIGHT_NUMEL
        or num_dst * max(hidden_channels, outer_channels) > MAX_ACTIVATION_NUMEL
    ):
        return None

    residual_weight = 0.0 if eps is None else 1.0 + eps.item()  # a buffer may change before the backward pass
    channels = (in_channels, root_channels, hidden_channels, out_channels)
    spec = SmallConvSpec(num_src, num_dst, *channels, residual_weight, first_relu, second_relu)
    return _apply_function(kernels, matrix, spec, eps, *operands)[0]


class SmallConvFunction(torch.autograd.Function):
    """The autograd function of :func:`apply_small_conv`, whose ``operands`` are those of the kernels.

    It returns the last result, then ``hidden`` unless that is the last, and ``aggregated``. The last two are outputs so
    that double backward can differentiate through them.
    """

    @staticmethod
    def forward(
        ctx: Any, kernels: Any, matrix: EdgeListMatrix | None, spec: SmallConvSpec, eps: Any, *operands: Any
    ) -> tuple[Tensor | None, ...]:
        x, x_dst, root_weight, first_weight, _, second_weight, _ = operands
        aggregated, hidden, out = kernels.small_conv(None if matrix is None else matrix.entries, spec, operands)
        needs_grad_eps, needs_grad_x, needs_grad_x_dst, needs_grad_root, needs_grad_first = ctx.needs_input_grad[3:8]
        needs_grad_aggregated = needs_grad_x or needs_grad_eps or (needs_grad_x_dst and root_weight is None)
        saved = (
            x_dst if needs_grad_root or needs_grad_eps else None,
            root_weight if needs_grad_x_dst else None,
            first_weight if needs_grad_aggregated else None,
            second_weight,
            (x if aggregated is None else aggregated) if needs_grad_first else None,
            hidden if spec.first_relu or out is not None else None,
            out if spec.second_relu else None,
        )
        ctx.constants = (kernels, matrix, spec, x.dtype, x_dst is x, list_addresses(saved))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(eps if needs_grad_eps else None, *saved)
        return (hidden, None, aggregated) if out is None else (out, hidden, aggregated)

    @staticmethod
    def backward(
        ctx: Any, grad_out: Tensor | None, grad_hidden: Tensor | None, grad_aggregated: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        eps, *saved = ctx.saved_tensors
        kernels, matrix, spec, dtype, is_root_shared, addresses = ctx.constants
        needs_grads = list(ctx.needs_input_grad[4:])
        has_one_gradient = grad_out is not None and grad_hidden is None and grad_aggregated is None
        if grad_out is not None and grad_out.layout is torch.strided:
            grad_out = grad_out.contiguous()
        if (
            has_one_gradient
            and not needs_recomputation(grad_out)  # type: ignore[arg-type]
            and are_addressable((grad_out,), dtype)
            and have_addresses(saved, addresses)
        ):
            needs_grads[1] &= not is_root_shared
            entries = None if matrix is None else matrix.entries
            grads, grad_aggregated = kernels.small_conv_backward(
                entries, spec, grad_out, addresses, needs_grads, is_root_shared
            )
        else:
            output_grads = (grad_out, grad_hidden, grad_aggregated)
            grads, grad_aggregated = _backpropagate_with_torch(matrix, spec, output_grads, eps, saved, needs_grads)
        grad_eps = None if eps is None or grad_aggregated is None else compute_grad_eps(grad_aggregated, saved[0], eps)
        return None, None, None, grad_eps, *grads


_apply_function = get_native_apply(SmallConvFunction)


def _add_gradients(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Return the sum of two gradients, either of which may be ``None`` for zero."""
    if first is None or second is None:
        return second if first is None else first
    return first + second


def _backpropagate_linear(
    grad: Tensor | None, relu_out: Tensor | None, x: Tensor | None, weight: Tensor | None
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Return the gradient of ``x`` if ``weight`` is given, that of ``weight`` if ``x`` is, and that of the bias."""
    if grad is None:
        return None, None, None
    if grad.layout is not torch.strided:
        grad = grad.to_dense()
    if relu_out is not None:
        grad = relu_backward(grad, relu_out)
    return None if weight is None else grad @ weight, None if x is None else grad.t() @ x, grad.sum(0)


def _backpropagate_with_torch(
    matrix: EdgeListMatrix | None,
    spec: SmallConvSpec,
    output_grads: Sequence[Tensor | None],
    eps: Tensor | None,
    saved: Sequence[Tensor | None],
    needs_grads: Sequence[bool],
) -> tuple[list[Tensor | None], Tensor | None]:
    """Compute ``EdgeListKernels.small_conv_backward`` with differentiable operations, for gradients of all outputs."""
    x_dst, root_weight, first_weight, second_weight, aggregated, hidden, out = saved
    grad, grad_hidden, grad_aggregated = output_grads
    grad_second: Sequence[Tensor | None] = (None, None)
    if spec.out_channels:
        grad, *grad_second = _backpropagate_linear(grad, out, hidden, second_weight)
        grad = _add_gradients(grad, grad_hidden)

    relu_out = hidden if spec.first_relu else None
    grad_input, *grad_first = _backpropagate_linear(grad, relu_out, aggregated, first_weight)
    grad_aggregated = _add_gradients(grad_input, grad_aggregated)
    grad_x = grad_aggregated
    if matrix is not None and grad_aggregated is not None and needs_grads[0]:
        grad_x = spmm_unchecked(matrix.transposed, grad_aggregated)

    grad_x_dst = None
    grad_root_weight = None
    if spec.root_channels:
        grad_x_dst, grad_root_weight, _ = _backpropagate_linear(grad, relu_out, x_dst, root_weight)
    elif grad_aggregated is not None and needs_grads[1]:
        grad_x_dst = grad_aggregated * (spec.residual_weight if eps is None else 1 + eps)
    grads = (grad_x, grad_x_dst, grad_root_weight, *grad_first, *grad_second)
    return [grad if is_needed else None for grad, is_needed in zip(grads, needs_grads, strict=True)], grad_aggregated
