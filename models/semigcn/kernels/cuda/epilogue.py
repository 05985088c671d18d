"""The last step of an SpMM kernel: output dropout, residual, bias and ReLU on complete rows, and their store."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..backend import Residual
from ..dropout import DropoutMask
from .dropout import DROP_OUTPUT, apply_dropout, derive_key, get_dropout_arguments

# The integer arguments of `store_rows`. One compiled kernel serves every graph, number of runs and dropout rate.
UNSPECIALIZED_PARAMETERS = ["num_rows", "bias_rows_per_run", "layer", "threshold"]

_NO_RESIDUAL_ARGUMENTS = (None, None, 0.0, 1.0)


class Epilogue(NamedTuple):
    """The operations that are applied to each complete row.

    Attributes:
        arguments: The arguments of :func:`store_rows` from ``residual_ptr`` to ``scale``.
        dropout_target: A ``DropoutTarget``, or 0 for no dropout.
        relu: Whether to apply ReLU last.
    """

    arguments: tuple[Tensor | float | None, ...]
    dropout_target: int
    relu: bool


def get_residual_arguments(residual: Residual | None) -> tuple[Tensor | None, Tensor | None, float, float]:
    """Return the arguments of :func:`add_residual` from ``residual_ptr`` on."""
    if residual is None:
        return _NO_RESIDUAL_ARGUMENTS
    return residual.x.contiguous(), residual.eps, residual.weight, residual.sum_weight


def create_epilogue(
    mask: DropoutMask | None, bias: Tensor | None, relu: bool, residual: Residual | None = None
) -> Epilogue:
    """Convert the ``mask``, ``bias``, ``relu`` and ``residual`` of an SpMM to kernel arguments."""
    bias_rows_per_run = 0  # one row is broadcast to all runs
    if bias is not None:
        bias = bias.contiguous()
        bias_rows_per_run = int(bias.dim() == 2 and bias.size(0) > 1)
    residual_arguments = _NO_RESIDUAL_ARGUMENTS if residual is None else get_residual_arguments(residual)
    addends = (*residual_arguments, bias, bias_rows_per_run)
    if mask is None:
        return Epilogue((*addends, None, *get_dropout_arguments(None)), 0, relu)
    arguments = (*addends, mask.rng_offsets.contiguous(), *get_dropout_arguments(mask.dropout))
    return Epilogue(arguments, int(mask.target), relu)


NO_EPILOGUE = create_epilogue(mask=None, bias=None, relu=False)


@triton.jit
def add_residual(
    sums: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    residual_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    residual_weight: tl.tensor,
    sum_weight: tl.tensor,
) -> tl.tensor:
    """Return the weighted sum of ``sums`` and the residual at ``offsets``, or ``sums`` without ``residual_ptr``."""
    if residual_ptr is not None:
        total_weight = tl.full([], residual_weight, sums.dtype)
        if eps_ptr is not None:
            total_weight += tl.load(eps_ptr).to(sums.dtype)
        residual = tl.load(residual_ptr + offsets, mask, 0.0).to(sums.dtype)
        sums = tl.full([], sum_weight, sums.dtype) * sums + total_weight * residual
    return sums


@triton.jit
def store_rows(
    sums: tl.tensor,
    run: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    channels: tl.tensor,
    out_ptr: tl.tensor,
    num_rows: tl.tensor,
    residual_ptr: tl.tensor,
    eps_ptr: tl.tensor,
    residual_weight: tl.tensor,
    sum_weight: tl.tensor,
    bias_ptr: tl.tensor,
    bias_rows_per_run: tl.tensor,
    rng_offsets_ptr: tl.tensor,
    seeds_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    layer: tl.tensor,
    threshold: tl.tensor,
    scale: tl.tensor,
    DROPOUT_TARGET: tl.constexpr,
    RELU: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
) -> None:
    """Apply the epilogue to ``sums``, and store them at ``out[run, rows, channels]``. ``run`` must be int64."""
    channel_mask = channels < NUM_CHANNELS
    if DROPOUT_TARGET == DROP_OUTPUT:
        key1, key2 = derive_key(tl.load(seeds_ptr + run), tl.load(steps_ptr + run), layer)
        counters = tl.load(rng_offsets_ptr + rows, row_mask, 0) + channels
        sums = apply_dropout(sums, counters, key1, key2, threshold, tl.full([], scale, sums.dtype))
    offsets = (run * num_rows + rows) * NUM_CHANNELS + channels
    sums = add_residual(sums, offsets, channel_mask & row_mask, residual_ptr, eps_ptr, residual_weight, sum_weight)
    if bias_ptr is not None:
        sums += tl.load(bias_ptr + run * bias_rows_per_run * NUM_CHANNELS + channels, channel_mask, 0.0)
    if RELU:
        sums = tl.where(sums < 0, 0.0, sums)
    tl.store(out_ptr + offsets, sums.to(out_ptr.dtype.element_ty), channel_mask & row_mask)
