"""Differentiable sparse-dense matrix multiplication (SpMM) with fused dropout, bias and ReLU.

Its gradients are an SpMM and an SDDMM, so derivatives of any order run on every backend.
"""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from ..kernels.dropout import Dropout, DropoutMask, DropoutTarget, materialize_mask
from . import relu as relu_ops
from .bias import compute_grad_bias
from .dtypes import get_accumulation_dtype
from .function import KernelFunction
from .modes import is_transform_active
from .sddmm import sddmm
from .sparse_matrix import SparseMatrix
from .sparsity_pattern import SparsityPattern


def spmm(
    matrix: SparseMatrix,
    x: Tensor,
    *,
    input_dropout: Dropout | None = None,
    value_dropout: Dropout | None = None,
    bias: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Compute ``matrix @ x + bias``, optionally with dropout before it and ReLU after it, in one kernel.

    Args:
        matrix: The sparse operand, shape ``[num_rows, num_columns]``.
        x: The dense operand, shape ``[..., num_columns, num_channels]``. Leading dimensions are runs; an ``x`` without
            them is shared by all runs.
        input_dropout: Dropout on ``x``, with a different mask for each run.
        value_dropout: Dropout on the values of ``matrix``, such as sparse features. Excludes ``input_dropout``.
        bias: Shape ``[num_channels]`` or ``[num_runs, num_channels]``.
        relu: Whether to apply ReLU.

    Returns:
        The product, shape ``[..., num_rows, num_channels]``, in the promoted dtype of ``x`` and ``bias``.

    Raises:
        InputError: If the shapes, devices or numbers of runs do not match, or ``x`` is not floating point.
    """
    dtype = matrix.dtype
    device = matrix.device
    shape = x.shape
    if len(shape) < 2 or shape[-2] != matrix.shape[1] or x.device != device or not x.is_floating_point():
        raise InputError(
            f"x must be a floating-point tensor of shape [..., {matrix.shape[1]}, num_channels] on {device}, "
            f"got {x.dtype} {list(shape)} on {x.device}"
        )
    mask = _create_mask(matrix.pattern, input_dropout, value_dropout) if input_dropout or value_dropout else None
    operand = x if len(shape) < 4 else flatten_run_dims(x)
    if mask or (bias is not None and bias.shape != shape[-1:]):
        _check_bias_and_dropout(operand, bias, mask)

    out_dtype = x.dtype if bias is None or bias.dtype is x.dtype else torch.promote_types(x.dtype, bias.dtype)
    if x.dtype is not dtype:
        # Kernels read half precision directly if it is also the output dtype and the values are float32.
        if out_dtype is not x.dtype or get_accumulation_dtype(out_dtype) is not dtype:
            operand = operand.to(dtype)
    if bias is not None and (bias.dtype is not dtype or bias.device != device):
        bias = bias.to(device, dtype)

    use_masked_relu = (
        relu and x.numel() >= relu_ops.MIN_MASKED_RELU_NUMEL and torch.is_grad_enabled() and not is_transform_active()
    )
    values = None if matrix.is_constant else matrix.values
    out = SpMMFunction.call(values, operand, bias, matrix, mask, relu and not use_masked_relu)
    if use_masked_relu:
        out = relu_ops.MaskedReluFunction.apply(out)
    if len(shape) > 3:
        out = out.view(*shape[:-2], *out.shape[1:])
    return out if out.dtype is out_dtype else out.to(out_dtype)


def spmm_unchecked(matrix: SparseMatrix, x: Tensor, mask: DropoutMask | None = None) -> Tensor:
    """Compute ``matrix @ x`` without validating the operands, for derivative formulas."""
    if not matrix.is_constant:
        return SpMMFunction.call(matrix.values, x, None, matrix, mask, False)
    if mask is None and not (torch.is_grad_enabled() or is_transform_active()):
        return matrix.multiply(x)
    return SpMMFunction.call(None, x, None, matrix, mask, False)


def flatten_run_dims(x: Tensor) -> Tensor:
    """Reshape ``[..., num_nodes, num_channels]`` to ``[num_runs, num_nodes, num_channels]``."""
    return x if x.dim() == 3 else x.reshape(x.shape[:-2].numel(), *x.shape[-2:])


def _create_mask(
    pattern: SparsityPattern, input_dropout: Dropout | None, value_dropout: Dropout | None
) -> DropoutMask | None:
    """Combine the requested dropout with the RNG offsets of the elements that it applies to."""
    if input_dropout and value_dropout:
        raise InputError("spmm takes input_dropout or value_dropout, not both")
    if value_dropout:
        return DropoutMask(value_dropout, DropoutTarget.VALUES, pattern.value_rng_offsets)
    if input_dropout:
        return DropoutMask(input_dropout, DropoutTarget.INPUT, pattern.column_rng_offsets)
    return None


def _check_bias_and_dropout(x: Tensor, bias: Tensor | None, mask: DropoutMask | None) -> None:
    """Raise ``InputError`` for a bias or dropout that would make a kernel read out of bounds."""
    run_counts = {x.size(0)} if x.dim() == 3 else set()
    if bias is not None:
        if bias.dim() not in (1, 2) or bias.size(-1) != x.size(-1):
            raise InputError(f"bias has shape {list(bias.shape)} but x has {x.size(-1)} channels")
        run_counts.update(bias.shape[:-1])
    run_counts.discard(1)  # a single run is broadcast
    if mask:
        p, seeds, steps, _ = mask.dropout
        if not (0 <= p <= 1 and seeds.dtype is steps.dtype is torch.int32 and seeds.shape == steps.shape):
            raise InputError(
                "dropout requires p from 0 to 1, and int32 seeds and steps of shape [num_runs], got "
                f"p={p}, seeds {seeds.dtype} {list(seeds.shape)} and steps {steps.dtype} {list(steps.shape)}"
            )
        run_counts.add(len(seeds))
    if len(run_counts) > 1:
        raise InputError(f"x, bias and dropout have different numbers of runs: {sorted(run_counts)}")


class SpMMFunction(KernelFunction):
    """The autograd function of :func:`spmm`. It takes ``matrix.values`` separately if autograd tracks them."""

    @staticmethod
    def forward(
        values: Tensor | None,
        x: Tensor,
        bias: Tensor | None,
        matrix: SparseMatrix,
        mask: DropoutMask | None,
        relu: bool,
    ) -> Tensor:
        if values is None and mask is None:
            return matrix.multiply(x, bias, relu)
        values = matrix.values if values is None else values
        return get_backend(x, values).spmm(matrix.pattern.csr, values, x, mask, bias, relu)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        values, x, _, matrix, mask, relu = inputs
        relu_out = out if relu else None
        ctx.mask = mask
        ctx.pattern = None if values is None and mask is None else matrix.pattern
        if matrix.is_constant:  # it caches its transpose, and ``x`` is needed only for the gradient of the values
            ctx.constant_matrix = matrix
            ctx.save_for_backward(None, None, relu_out)
        else:
            ctx.constant_matrix = None
            ctx.save_for_backward(values, x, relu_out)
        if is_transform_active():
            ctx.save_for_forward(values, x, relu_out)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        values, x, relu_out = ctx.saved_tensors
        needs_grad_values, needs_grad_x, needs_grad_bias = ctx.needs_input_grad[:3]
        mask = ctx.mask
        if relu_out is not None:
            grad_out = relu_ops.relu_backward(grad_out, relu_out)

        grad_values = None
        if needs_grad_values and mask is None:
            grad_values = sddmm(ctx.pattern, flatten_run_dims(grad_out), flatten_run_dims(x))
        elif needs_grad_values:
            grad_values = _compute_masked_grad_values(
                ctx.pattern, flatten_run_dims(grad_out), flatten_run_dims(x), mask
            )
        # If the runs share ``x`` or the bias, autograd sums its gradient over the run dimension.
        grad_x = None
        if needs_grad_x:
            matrix = ctx.constant_matrix or SparseMatrix(ctx.pattern, values)
            transposed_mask = None if mask is None else _transpose_mask(mask, ctx.pattern)
            grad_x = spmm_unchecked(matrix.transposed, grad_out, transposed_mask)
        grad_bias = compute_grad_bias(grad_out) if needs_grad_bias else None
        return grad_values, grad_x, grad_bias, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent_values: Tensor, tangent_x: Tensor, tangent_bias: Tensor | None, *_: None) -> Tensor:
        values, x, relu_out = ctx.saved_tensors
        matrix = ctx.constant_matrix or SparseMatrix(ctx.pattern, values)
        tangent_out = SpMMFunction.call(values, tangent_x, tangent_bias, matrix, ctx.mask, False)
        if ctx.constant_matrix is None:
            tangent_out = tangent_out + spmm_unchecked(SparseMatrix(ctx.pattern, tangent_values), x, ctx.mask)
        return tangent_out if relu_out is None else relu_ops.relu_backward(tangent_out, relu_out)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Tensor, int]:
        values, x, bias, matrix, mask, relu = args
        values_dim, x_dim, bias_dim = in_dims[:3]
        x_is_batch_of_matrices = x_dim is not None and x.dim() == 3
        bias_has_runs = bias is not None and bias.dim() != (1 if bias_dim is None else 2)
        if values_dim is not None or mask is not None or not x_is_batch_of_matrices or bias_has_runs:
            return SpMMFunction.vmap_sequentially(info, in_dims, args)
        # The batch dimension becomes the run dimension of a single kernel call.
        if bias_dim is not None:
            bias = bias.movedim(bias_dim, 0)
        return SpMMFunction.call(values, x.movedim(x_dim, 0), bias, matrix, None, relu), 0


def _transpose_mask(mask: DropoutMask, pattern: SparsityPattern) -> DropoutMask:
    """Return the equivalent dropout mask for the SpMM with the transposed matrix."""
    if mask.target is DropoutTarget.VALUES:
        return mask._replace(rng_offsets=pattern.transposed.value_rng_offsets)
    return mask._replace(target=DropoutTarget.OUTPUT if mask.target is DropoutTarget.INPUT else DropoutTarget.INPUT)


def _compute_masked_grad_values(pattern: SparsityPattern, grad_out: Tensor, x: Tensor, mask: DropoutMask) -> Tensor:
    """Compute the gradient of an SpMM with dropout with respect to the matrix's values, shape ``[nnz]``."""
    dense_mask = materialize_mask(mask, x)
    if mask.target is DropoutTarget.INPUT:
        return sddmm(pattern, grad_out, x * dense_mask)
    if mask.target is DropoutTarget.OUTPUT:
        return sddmm(pattern, grad_out * dense_mask, x)
    # Each run drops different values, so the sum over runs must follow the mask.
    runs = zip(grad_out.split(1), x.expand(len(grad_out), -1, -1).split(1), strict=True)
    grad_per_run = torch.stack([sddmm(pattern, run_grad_out, run_x) for run_grad_out, run_x in runs])
    return (grad_per_run * dense_mask[..., 0]).sum(0)
