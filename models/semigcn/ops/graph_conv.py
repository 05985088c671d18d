"""A layer's dense product, SpMM, bias and ReLU as one autograd node, for graphs whose time is spent on the host.

Both functions take one weight or, for a matrix with the identity interleaved, two weights to concatenate. They can
also add a root term with its own input. Their backward passes consist of differentiable operations.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._compat.torch_transforms import get_native_apply, is_any_autocast_enabled
from ..kernels import get_backend, streams
from .bias import compute_grad_bias
from .linear import MatmulFunction, is_large_product
from .modes import is_transform_active
from .relu import relu_backward
from .sparse_matrix import SparseMatrix
from .spmm import spmm_unchecked

# A single node holds the gradient of its output until it has computed that of its input, which two nodes do not. Above
# this output size, that memory matters more than the host's time.
MAX_OUTPUT_NUMEL = 2**22

_PLAIN_TENSOR_TYPES = (Tensor, Parameter)


def prefers_single_node(matrix: SparseMatrix, x: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> bool:
    """Return whether :func:`graph_conv` supports these operands, and is faster than separate autograd nodes.

    ``matrix`` is the adjacency matrix without an interleaved identity. torch checks the root term's ``x_dst``.
    """
    weight_shape = weights[0].shape
    if not matrix.is_constant or len(weight_shape) != 2 or is_any_autocast_enabled() or is_transform_active():
        return False
    out_channels, in_channels = weight_shape
    num_src = matrix.shape[1]
    if num_src * out_channels > MAX_OUTPUT_NUMEL or x.shape != (num_src, in_channels):
        return False
    if bias is not None and bias.shape != (out_channels,):
        return False

    dtype = matrix.dtype
    device = matrix.device
    for tensor in (x, *weights) if bias is None else (x, *weights, bias):
        if not (
            type(tensor) in _PLAIN_TENSOR_TYPES
            and tensor.layout is torch.strided
            and tensor.dtype is dtype
            and tensor.device == device
        ):
            return False
    return True


def graph_conv(
    matrix: SparseMatrix,
    x: Tensor,
    weights: Sequence[Tensor],
    bias: Tensor | None,
    relu: bool,
    aggregate_first: bool,
    x_dst: Tensor | None = None,
) -> Tensor:
    """Compute ``matrix @ x @ weights[0].T + x_dst @ weights[1].T + bias``, optionally followed by ReLU.

    The operands must satisfy :func:`prefers_single_node`.

    Args:
        matrix: A constant matrix of shape ``[num_dst, num_src]``.
        x: Shape ``[num_src, in_channels]``.
        weights: The weight of the neighbors and, optionally, of the root; each ``[out_channels, in_channels]``.
        bias: Shape ``[out_channels]``.
        relu: Whether to apply ReLU.
        aggregate_first: Whether the SpMM precedes the dense product.
        x_dst: The input of the root's weight, shape ``[num_dst, in_channels]``. By default it is the leading rows of
            ``x``, which the SpMM then selects through an interleaved identity.

    Returns:
        Shape ``[num_dst, out_channels]``.
    """
    root_weight = None
    if x_dst is not None:
        *weights, root_weight = weights
    elif len(weights) > 1:
        matrix = matrix.with_identity_rows if aggregate_first else matrix.with_identity_columns
    if aggregate_first:
        return _apply_aggregate_transform(matrix, relu, x_dst, root_weight, x, bias, *weights)[0]
    return _apply_transform_aggregate(matrix, relu, x_dst, root_weight, x, bias, *weights)


class TransformAggregateFunction(torch.autograd.Function):
    """``matrix @ (x @ weight.T) + x_dst @ root_weight.T + bias``, optionally followed by ReLU."""

    @staticmethod
    def forward(
        ctx: Any,
        matrix: SparseMatrix,
        relu: bool,
        x_dst: Tensor | None,
        root_weight: Tensor,
        x: Tensor,
        bias: Tensor | None,
        *weights: Tensor,
    ) -> Tensor:
        weight = weights[0] if len(weights) == 1 else torch.cat(weights)
        ctx.uses_gemm = _prefers_gemm_kernel(x, weight)
        if ctx.uses_gemm:
            transformed = get_backend(x).matmul(x, weight.t(), None, False)
        else:
            transformed = torch.nn.functional.linear(x, weight)
        if len(weights) > 1:
            transformed = transformed.view(matrix.shape[1], weights[0].size(0))
        out = matrix.multiply(transformed, bias, relu and x_dst is None)
        if x_dst is not None:
            out.addmm_(x_dst, root_weight.t())
            if relu:
                out.relu_()

        _, _, needs_grad_x_dst, needs_grad_root_weight, needs_grad_x, _, *needs_grad_weights = ctx.needs_input_grad
        ctx.matrix = matrix
        ctx.save_for_backward(
            out if relu else None,
            x_dst if needs_grad_root_weight else None,
            root_weight if needs_grad_x_dst else None,
            x if any(needs_grad_weights) else None,
            *((weight, *weights) if needs_grad_x else ()),
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        relu_out, x_dst, root_weight, x, *saved_weights = ctx.saved_tensors
        needs_grad_x, needs_grad_bias, *needs_grad_weights = ctx.needs_input_grad[4:]
        num_weights = len(needs_grad_weights)
        if relu_out is not None:
            grad_out = relu_backward(grad_out, relu_out)
        multiply = _multiply_with_kernel if ctx.uses_gemm else torch.mm
        grad_bias = compute_grad_bias(grad_out) if needs_grad_bias else None
        grad_x_dst = None if root_weight is None else multiply(grad_out, root_weight)
        grad_root_weight = None if x_dst is None else multiply(grad_out.t(), x_dst)

        grad_x = None
        grad_weights: Sequence[Tensor | None] = [None] * num_weights
        if needs_grad_x or x is not None:
            grad_transformed = spmm_unchecked(ctx.matrix.transposed, grad_out)
            del grad_out
            if num_weights > 1:
                num_rows, out_channels = grad_transformed.shape
                grad_transformed = grad_transformed.reshape(num_rows // num_weights, num_weights * out_channels)
            if x is not None:
                grad_weights = _split_weight(multiply(grad_transformed.t(), x), num_weights, dim=0)
            if needs_grad_x:
                grad_x = multiply(grad_transformed, _restore_weight(saved_weights, dim=0))
        return None, None, grad_x_dst, grad_root_weight, grad_x, grad_bias, *grad_weights


class AggregateTransformFunction(torch.autograd.Function):
    """``(matrix @ x) @ weight.T + x_dst @ root_weight.T + bias``, optionally followed by ReLU.

    ``matrix @ x`` is a second output, so that double backward can differentiate through it.
    """

    @staticmethod
    def forward(
        ctx: Any,
        matrix: SparseMatrix,
        relu: bool,
        x_dst: Tensor | None,
        root_weight: Tensor,
        x: Tensor,
        bias: Tensor | None,
        *weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        weight = weights[0] if len(weights) == 1 else torch.cat(weights, 1)
        aggregated = matrix.multiply(x)
        concatenated = _concatenate_rows(aggregated, len(weights))
        ctx.uses_gemm = _prefers_gemm_kernel(concatenated, weight)
        fuses_relu = ctx.uses_gemm and relu and x_dst is None
        if ctx.uses_gemm:
            out = get_backend(x).matmul(concatenated, weight.t(), bias, fuses_relu)
        else:
            out = torch.nn.functional.linear(concatenated, weight, bias)
        if x_dst is not None:
            out.addmm_(x_dst, root_weight.t())
        if relu and not fuses_relu:
            out.relu_()

        _, _, needs_grad_x_dst, needs_grad_root_weight, needs_grad_x, _, *needs_grad_weights = ctx.needs_input_grad
        ctx.matrix = matrix
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            out if relu else None,
            x_dst if needs_grad_root_weight else None,
            root_weight if needs_grad_x_dst else None,
            aggregated if any(needs_grad_weights) else None,
            *((weight, *weights) if needs_grad_x else ()),
        )
        return out, aggregated

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, grad_aggregated: Tensor | None) -> tuple[Tensor | None, ...]:
        relu_out, x_dst, root_weight, aggregated, *saved_weights = ctx.saved_tensors
        needs_grad_x, needs_grad_bias, *needs_grad_weights = ctx.needs_input_grad[4:]
        num_weights = len(needs_grad_weights)
        grad_bias = None
        grad_x_dst = None
        grad_root_weight = None
        grad_weights: Sequence[Tensor | None] = [None] * num_weights
        if grad_out is not None:
            multiply = _multiply_with_kernel if ctx.uses_gemm else torch.mm
            if relu_out is not None:
                grad_out = relu_backward(grad_out, relu_out)
            if needs_grad_bias:
                grad_bias = compute_grad_bias(grad_out)
            if root_weight is not None:
                grad_x_dst = multiply(grad_out, root_weight)
            if x_dst is not None:
                grad_root_weight = multiply(grad_out.t(), x_dst)
            if aggregated is not None:
                grad_weight = multiply(grad_out.t(), _concatenate_rows(aggregated, num_weights))
                grad_weights = _split_weight(grad_weight, num_weights, dim=1)
            if needs_grad_x:
                grad_product = multiply(grad_out, _restore_weight(saved_weights, dim=1))
                if num_weights > 1:
                    grad_product = grad_product.reshape(ctx.matrix.shape[0], grad_product.size(1) // num_weights)
                grad_aggregated = grad_product if grad_aggregated is None else grad_aggregated + grad_product
            del grad_out

        grad_x = None
        if needs_grad_x and grad_aggregated is not None:
            grad_x = spmm_unchecked(ctx.matrix.transposed, grad_aggregated)
        return None, None, grad_x_dst, grad_root_weight, grad_x, grad_bias, *grad_weights


_apply_transform_aggregate = get_native_apply(TransformAggregateFunction)
_apply_aggregate_transform = get_native_apply(AggregateTransformFunction)


def _prefers_gemm_kernel(x: Tensor, weight: Tensor) -> bool:
    """Return whether the GEMM kernel computes ``x @ weight.T`` and its gradients faster than torch."""
    return x.is_cpu and not streams.is_async(x) and is_large_product(x.shape[0], x.shape[1], weight.shape[0])


def _multiply_with_kernel(left: Tensor, right: Tensor) -> Tensor:
    return MatmulFunction.call(left, right, None, False)


def _concatenate_rows(x: Tensor, group_size: int) -> Tensor:
    """View each ``group_size`` consecutive rows of ``x`` as one row."""
    return x if group_size == 1 else x.view(x.size(0) // group_size, group_size * x.size(1))


def _split_weight(weight: Tensor, num_weights: int, dim: int) -> Sequence[Tensor]:
    """Undo the concatenation of ``num_weights`` weights along ``dim``."""
    return (weight,) if num_weights == 1 else weight.chunk(num_weights, dim)


def _restore_weight(saved_weights: list[Tensor], dim: int) -> Tensor:
    """Return the concatenated weight, given it and its parts. Double backward needs a copy that autograd tracks."""
    weight, *parts = saved_weights
    return torch.cat(parts, dim) if len(parts) > 1 and torch.is_grad_enabled() else weight
