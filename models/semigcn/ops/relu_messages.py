"""The differentiable sum of the messages ``relu(x[j] + edge_attr[e])``, with no tensor of messages."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._compat.torch_transforms import get_native_apply
from ..errors import InputError
from ..kernels import get_backend, reference
from ..kernels.backend import Csr, EdgeLinear, Residual
from ..kernels.reference_aggregation import add_residual
from .modes import is_transform_active, requires_autograd
from .recomputation import get_backward_backend
from .residual_spmm import compute_grad_eps, matches_output, scale_gradient, snapshot_eps
from .sparsity_pattern import SparsityPattern

# The kernel evaluates a linear map of up to this many edge features faster than a dense product stores its result.
MAX_FUSED_EDGE_DIM = 16


def sum_relu_messages(
    pattern: SparsityPattern, x: Tensor, edge_attr: Tensor, root: Tensor | None = None, eps: Tensor | None = None
) -> Tensor:
    """Compute ``(1 + eps) * root[i] + Σ relu(x[j] + edge_attr[e])``, summed over the edges ``e`` from ``j`` to ``i``.

    Args:
        pattern: The edges, of shape ``[num_dst, num_src]``. Its ``permutation`` indexes ``edge_attr``.
        x: Shape ``[num_src, num_channels]``, float32 or float64.
        edge_attr: Shape ``[num_edges, num_channels]``, with the dtype of ``x``.
        root: A tensor that broadcasts with the sums, or ``None`` to omit that term.
        eps: A tensor with one element; by default, zero.

    Returns:
        Shape ``[num_dst, num_channels]``.

    Raises:
        InputError: If the shapes, dtypes or devices of ``x`` and ``edge_attr`` do not match ``pattern``.
    """
    _check_operands(pattern, x, edge_attr)
    residual = None if root is None else Residual(root, eps=eps)
    if is_transform_active():  # only torch's operators have rules for forward mode and vmap
        return reference.sum_relu_messages(pattern.csr, pattern.permutation, x, edge_attr, residual)
    if residual is not None and not matches_output(residual, x, pattern.shape[0]):
        return add_residual(sum_relu_messages(pattern, x, edge_attr), residual)
    return _apply_function(pattern, x, edge_attr, root, eps)


def prefers_projection_kernel(pattern: SparsityPattern, x: Tensor, edge_attr: Tensor, linear: EdgeLinear) -> bool:
    """Return whether :func:`sum_projected_messages` supports these operands, and is faster than applying ``linear``."""
    weight, bias = linear
    if not x.is_cpu or x.dim() != 2 or edge_attr.dim() != 2 or requires_autograd(edge_attr) or is_transform_active():
        return False
    num_edges, edge_dim = edge_attr.shape
    num_src, num_channels = x.shape
    dtype = x.dtype
    for operand in (edge_attr, weight) if bias is None else (edge_attr, weight, bias):
        if type(operand) not in (Tensor, Parameter) or operand.dtype is not dtype or not operand.is_cpu:
            return False
    return (
        dtype in (torch.float32, torch.float64)
        and edge_dim <= MAX_FUSED_EDGE_DIM
        and (num_edges, num_src) == (pattern.csr.indices.shape[0], pattern.shape[1])
        and pattern.csr.indices.is_cpu
        and weight.shape == (num_channels, edge_dim)
        and (bias is None or bias.shape == (num_channels,))
    )


def sum_projected_messages(
    pattern: SparsityPattern, x: Tensor, edge_attr: Tensor, linear: EdgeLinear, root: Tensor | None, eps: Tensor | None
) -> Tensor:
    """Compute :func:`sum_relu_messages` for ``linear(edge_attr)``, without storing that.

    The operands must satisfy :func:`prefers_projection_kernel`.
    """
    residual = None if root is None else Residual(root, eps=eps)
    if residual is not None and not matches_output(residual, x, pattern.shape[0]):
        return add_residual(sum_projected_messages(pattern, x, edge_attr, linear, None, None), residual)
    return _apply_function(pattern, x, edge_attr, root, eps, *linear)


def _apply_function(
    pattern: SparsityPattern,
    x: Tensor,
    edge_attr: Tensor,
    root: Tensor | None,
    eps: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Call :class:`ReluMessagesFunction` on checked operands."""
    is_root_shared = root is x
    separate_root = None if is_root_shared else root
    root_eps = None if root is None else eps
    return _apply_relu_messages(x, edge_attr, separate_root, root_eps, weight, bias, pattern, is_root_shared)


def _check_operands(pattern: SparsityPattern, x: Tensor, edge_attr: Tensor) -> None:
    """Raise ``InputError`` for operands that would make a kernel read out of bounds."""
    indices = pattern.csr.indices
    if not (
        x.dim() == 2
        and x.shape[0] == pattern.shape[1]
        and edge_attr.shape == (indices.shape[0], x.shape[1])
        and x.dtype is edge_attr.dtype
        and x.dtype in (torch.float32, torch.float64)
        and x.device == edge_attr.device == indices.device
    ):
        raise InputError(
            f"x and edge_attr must have the shapes [{pattern.shape[1]}, num_channels] and [{len(indices)}, "
            f"num_channels] and one floating-point dtype, on {indices.device}; got {x.dtype} {list(x.shape)} on "
            f"{x.device} and {edge_attr.dtype} {list(edge_attr.shape)} on {edge_attr.device}"
        )


def compute_relu_message_gradients(
    pattern: SparsityPattern,
    x: Tensor,
    edge_attr: Tensor,
    grad_out: Tensor,
    residual: Residual | None,
    compute_grad_edge_attr: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the gradient of the sums for ``x``, combined with ``residual``, and optionally that for ``edge_attr``."""
    return get_backward_backend(grad_out).sum_relu_messages_backward(
        *_transpose_edges(pattern), x, edge_attr, grad_out, residual, compute_grad_edge_attr
    )


def _transpose_edges(pattern: SparsityPattern) -> tuple[Csr, Tensor]:
    """Return the transpose of ``pattern``, and the index of each of its entries in the edge list."""
    transposed = pattern.transposed
    return transposed.csr, pattern.permutation.index_select(0, transposed.permutation)


class ReluMessagesFunction(torch.autograd.Function):
    """The autograd function of both sums. If ``is_root_shared``, the root is ``x``.

    With a ``weight``, it has no gradient for ``edge_attr``.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        edge_attr: Tensor,
        root: Tensor | None,
        eps: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        pattern: SparsityPattern,
        is_root_shared: bool,
    ) -> Tensor:
        if is_root_shared:
            root = x
        ctx.pattern = pattern
        ctx.is_root_shared = is_root_shared
        ctx.save_for_backward(x, edge_attr, root if ctx.needs_input_grad[3] else None, snapshot_eps(eps), weight, bias)
        residual = None if root is None else Residual(root, eps=eps)
        operands = (pattern.csr, pattern.permutation, x, edge_attr)
        if weight is None:
            return get_backend(x).sum_relu_messages(*operands, residual)
        return get_backend(x).sum_projected_messages(*operands, EdgeLinear(weight, bias), residual)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, edge_attr, root, eps, weight, bias = ctx.saved_tensors
        needs_grad_x, needs_grad_edge_attr, needs_grad_root, needs_grad_eps = ctx.needs_input_grad[:4]
        residual = Residual(grad_out, eps=eps) if ctx.is_root_shared else None
        grad_x = None
        grad_edge_attr = None
        grad_linear: tuple[Tensor | None, Tensor | None] = (None, None)
        if weight is not None:
            grad_x, grad_linear = get_backward_backend(grad_out).sum_projected_messages_backward(
                *_transpose_edges(ctx.pattern), x, edge_attr, EdgeLinear(weight, bias), grad_out, residual
            )
        elif needs_grad_x or needs_grad_edge_attr:
            grad_x, grad_edge_attr = compute_relu_message_gradients(
                ctx.pattern, x, edge_attr, grad_out, residual, needs_grad_edge_attr
            )
        grad_root = scale_gradient(grad_out, 1.0, eps) if needs_grad_root else None
        grad_eps = compute_grad_eps(grad_out, root, eps) if needs_grad_eps else None
        return grad_x, grad_edge_attr, grad_root, grad_eps, *grad_linear, None, None


_apply_relu_messages = get_native_apply(ReluMessagesFunction)
