"""A grouped matrix product, with one weight matrix for each segment of rows, and its derivatives of any order."""

from typing import Any

from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend, reference
from ..kernels.matmul_segments import MatmulSegments
from .function import KernelFunction
from .linear import format_mismatch
from .modes import is_transform_active


def fuses_segment_index(x: Tensor) -> bool:
    """Return whether the backend of ``x`` applies the ``index`` of :func:`segment_matmul` without a pass of its own."""
    return getattr(get_backend(x), "FUSES_SEGMENT_INDEX", False)


def segment_matmul(
    x: Tensor, weights: Tensor, segments: MatmulSegments, index: Tensor | None = None, num_out_rows: int | None = None
) -> Tensor:
    """Multiply each segment of consecutive rows of ``x`` by its own weight matrix.

    Args:
        x: The input, shape ``[segments.num_rows, in_channels]`` unless ``index`` selects its rows.
        weights: Shape ``[num_segments, in_channels, out_channels]``.
        segments: The number of rows in each segment.
        index: A valid int32 row number for each row of the product, distinct within a segment. It selects the row of
            ``x`` or, if ``num_out_rows`` is given, the row of the output that the product is added to.
        num_out_rows: The number of rows that the product is summed into.

    Returns:
        The output, shape ``[segments.num_rows, out_channels]`` or ``[num_out_rows, out_channels]``.

    Raises:
        InputError: If the shapes, dtypes or devices of the operands do not match.
    """
    num_segments, in_channels, _ = weights.shape
    num_rows = len(x) if index is not None and num_out_rows is None else segments.num_rows
    if x.dtype is not weights.dtype or x.shape != (num_rows, in_channels) or len(segments.sizes) != num_segments:
        raise InputError(format_mismatch(x, weights))
    if x.device != weights.device:
        raise InputError(f"x is on {x.device} but the weight is on {weights.device}")
    return SegmentMatmulFunction.call(x, weights, segments, index, num_out_rows)


def _multiply_on(
    backend: Any, x: Tensor, weights: Tensor, segments: MatmulSegments, index: Tensor | None, num_out_rows: int | None
) -> Tensor:
    """Compute :func:`segment_matmul` with the kernels of ``backend``."""
    if index is None:
        return backend.segment_matmul(x, weights, segments)
    if getattr(backend, "FUSES_SEGMENT_INDEX", False):
        return backend.segment_matmul(x, weights, segments, index, num_out_rows)
    if num_out_rows is None:
        return backend.segment_matmul(x.index_select(0, index), weights, segments)
    products = backend.segment_matmul(x, weights, segments)
    return products.new_zeros(num_out_rows, products.size(1)).index_add(0, index, products)


def _compute_outer_product_on(
    backend: Any, left: Tensor, right: Tensor, segments: MatmulSegments, index: Tensor | None
) -> Tensor:
    """Compute ``left[rows].T @ right[index[rows]]`` for each segment with the kernels of ``backend``."""
    if index is not None and getattr(backend, "FUSES_SEGMENT_INDEX", False):
        return backend.segment_outer_product(left, right, segments, index)
    return backend.segment_outer_product(left, right if index is None else right.index_select(0, index), segments)


def _multiply_segments(*args: Any) -> Tensor:
    """Compute :func:`segment_matmul` in a backward pass, which can run under a transform."""
    return _multiply_on(reference, *args) if is_transform_active() else SegmentMatmulFunction.call(*args)


def _compute_outer_product(*args: Any) -> Tensor:
    """Compute :class:`SegmentOuterFunction` in a backward pass, which can run under a transform."""
    return _compute_outer_product_on(reference, *args) if is_transform_active() else SegmentOuterFunction.call(*args)


class SegmentMatmulFunction(KernelFunction):
    """The autograd function of :func:`segment_matmul`. Gathering rows and summing into rows are adjoint."""

    @staticmethod
    def forward(
        x: Tensor, weights: Tensor, segments: MatmulSegments, index: Tensor | None, num_out_rows: int | None
    ) -> Tensor:
        return _multiply_on(get_backend(x, weights), x, weights, segments, index, num_out_rows)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        x, weights, ctx.segments, ctx.index, num_out_rows = inputs
        ctx.gathers = ctx.index is not None and num_out_rows is None
        ctx.save_for_backward(x, weights)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        needs_grad_x, needs_grad_weights, *_ = ctx.needs_input_grad
        grad_x = None
        grad_weights = None
        if needs_grad_weights and ctx.gathers:
            grad_weights = _compute_outer_product(grad_out, x, ctx.segments, ctx.index).mT
        elif needs_grad_weights:
            grad_weights = _compute_outer_product(x, grad_out, ctx.segments, ctx.index)
        if needs_grad_x:
            grad_x = _multiply_segments(grad_out, weights.mT, ctx.segments, ctx.index, len(x) if ctx.gathers else None)
        return grad_x, grad_weights, None, None, None


class SegmentOuterFunction(KernelFunction):
    """``left[rows].T @ right[index[rows]]`` for each segment: the weight gradient of :func:`segment_matmul`."""

    @staticmethod
    def forward(left: Tensor, right: Tensor, segments: MatmulSegments, index: Tensor | None) -> Tensor:
        return _compute_outer_product_on(get_backend(left, right), left, right, segments, index)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        left, right, ctx.segments, ctx.index = inputs
        ctx.save_for_backward(left, right)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        needs_grad_left, needs_grad_right, *_ = ctx.needs_input_grad
        grad_left = None
        grad_right = None
        if needs_grad_left:
            grad_left = _multiply_segments(right, grad_out.mT, ctx.segments, ctx.index, None)
        if needs_grad_right:
            num_out_rows = None if ctx.index is None else len(right)
            grad_right = _multiply_segments(left, grad_out, ctx.segments, ctx.index, num_out_rows)
        return grad_left, grad_right, None, None
