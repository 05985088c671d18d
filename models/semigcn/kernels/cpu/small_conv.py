"""The launchers of :mod:`.small_conv_kernels`. :class:`~..edge_list.EdgeListKernels` documents their arguments."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from torch import Tensor

from ..._compat.torch_tensors import allocate_strided
from ..edge_list import CooArrays, SmallConvSpec, list_addresses
from .operands import EMPTY_INT32_1D
from .parallel import plan_static_tasks
from .small_conv_kernels import (
    build_linear_backward_kernel,
    build_small_conv_kernel,
    count_parameter_elements,
    gather_gradients_kernel,
)

# Each chunk of nodes has its own partial gradients of the parameters, so that no sum depends on the number of threads.
MIN_CHUNK_MULTIPLY_ADDS = 2**19
MIN_CHUNK_ROWS = 32
MAX_CHUNKS = 4

_NO_ENTRIES = {size: CooArrays(EMPTY_INT32_1D, EMPTY_INT32_1D, np.empty(0, f"f{size}")) for size in (4, 8)}


def _count_chunks(spec: SmallConvSpec) -> int:
    """Return a power of two, so that the chunks divide evenly among the threads of most machines."""
    _, num_dst, in_channels, root_channels, hidden_channels, out_channels, _, _, _ = spec
    multiply_adds = num_dst * hidden_channels * (in_channels + root_channels + out_channels)
    max_chunks = max(1, min(MAX_CHUNKS, num_dst // MIN_CHUNK_ROWS, multiply_adds // MIN_CHUNK_MULTIPLY_ADDS))
    return 1 << (max_chunks.bit_length() - 1)


def small_conv(
    matrix: CooArrays | None, spec: SmallConvSpec, operands: Sequence[Tensor | None]
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """Return the aggregated features, and the outputs of the first and of the second linear map."""
    x = cast(Tensor, operands[0])
    itemsize = x.itemsize
    _, num_dst, in_channels, _, hidden_channels, out_channels, _, _, _ = spec
    dtype = x.dtype
    aggregated = None if matrix is None else allocate_strided((num_dst, in_channels), (in_channels, 1), dtype)
    hidden = allocate_strided((num_dst, hidden_channels), (hidden_channels, 1), dtype)
    out = allocate_strided((num_dst, out_channels), (out_channels, 1), dtype) if out_channels else None
    build_small_conv_kernel(itemsize)(
        *(matrix or _NO_ENTRIES[itemsize]),
        *spec,
        *list_addresses((*operands, aggregated, hidden, out)),
        *plan_static_tasks(_count_chunks(spec)),
    )
    return aggregated, hidden, out


def small_conv_backward(
    matrix: CooArrays | None,
    spec: SmallConvSpec,
    grad_out: Tensor,
    saved_addresses: Sequence[int],
    needs_grads: Sequence[bool],
    is_root_shared: bool,
) -> tuple[list[Tensor | None], Tensor | None]:
    """Return the gradient of each operand of :func:`small_conv`, and that of the aggregated features."""
    num_src, num_dst, in_channels, root_channels, hidden_channels, out_channels, _, _, _ = spec
    shapes = (
        (num_src, in_channels),
        (num_dst, root_channels or in_channels),
        (hidden_channels, root_channels),
        (hidden_channels, in_channels),
        (hidden_channels,),
        (out_channels, hidden_channels),
        (out_channels,),
    )
    dtype = grad_out.dtype
    grads = [
        allocate_strided(shape, (*shape[1:], 1), dtype) if is_needed else None
        for shape, is_needed in zip(shapes, needs_grads, strict=True)
    ]
    grad_x_address, grad_x_dst_address, *parameter_addresses = list_addresses(grads)
    grad_aggregated = grads[0]
    if matrix is not None:
        has_first_weight = saved_addresses[2] != 0
        grad_aggregated = (
            allocate_strided((num_dst, in_channels), (in_channels, 1), dtype) if has_first_weight else None
        )
    grad_aggregated_address = 0 if grad_aggregated is None else grad_aggregated.data_ptr()

    itemsize = grad_out.itemsize
    entries = matrix or _NO_ENTRIES[itemsize]
    num_chunks = _count_chunks(spec)
    tasks = plan_static_tasks(num_chunks)
    num_elements = sum(count_parameter_elements(in_channels, root_channels, hidden_channels, out_channels))
    partial_grads = np.empty((num_chunks, num_elements), entries.values.dtype)
    build_linear_backward_kernel(itemsize)(
        partial_grads,
        *spec,
        *saved_addresses,
        grad_out.data_ptr(),
        grad_aggregated_address,
        grad_x_address if is_root_shared else grad_x_dst_address,
        *tasks,
    )
    gather_gradients_kernel(
        *entries,
        partial_grads,
        *spec[:6],
        is_root_shared,
        grad_aggregated_address,
        0 if matrix is None else grad_x_address,
        *parameter_addresses,
        *tasks,
    )
    return grads, grad_aggregated
