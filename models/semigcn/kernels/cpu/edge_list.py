"""Multiply by a small graph straight from its edge list. See :class:`~..edge_list.EdgeListKernels`."""

import math

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from ..adjacency import AdjacencyRecipe
from ..backend import Residual
from ..edge_list import CooArrays
from ..replay import launch
from .adjacency import NO_SCALING, has_valid_endpoints, to_weight_array
from .compiler import jit_kernel
from .csr_construction import SCALING_BINARY, SCALING_MEAN, SCALING_SYMMETRIC
from .operands import EMPTY_FLOAT_2D, to_array
from .scatter import add_messages
from .simd import DEFAULT_LANES, load, store, zero_where, zeros
from .small_attention import small_attention, small_attention_backward
from .small_conv import small_conv, small_conv_backward

__all__ = [
    "normalize_edge_list",
    "scatter_messages",
    "small_attention",
    "small_attention_backward",
    "small_conv",
    "small_conv_backward",
]

_NO_BIAS = {itemsize: np.empty(0, f"f{itemsize}") for itemsize in (4, 8)}


@jit_kernel()
def normalize_edge_list_kernel(
    edge_index: np.ndarray,
    edge_weight: np.ndarray,
    num_rows: int,
    num_columns: int,
    source_row: int,
    scaling: int,
    self_loop_weight: float,
    allows_self_loops: bool,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Write the edges, and then a diagonal if the outputs are longer. An empty ``edge_weight`` means ones.

    Return false for an index that is out of range, a self-loop that is not allowed, or a negative degree.
    """
    if not has_valid_endpoints(edge_index, source_row, num_rows, num_columns, allows_self_loops):
        return False
    num_edges = edge_index.shape[1]
    has_diagonal = len(values) > num_edges
    for node in range(len(values) - num_edges):
        rows[num_edges + node] = node
        columns[num_edges + node] = node
        values[num_edges + node] = self_loop_weight
    for edge in range(num_edges):
        rows[edge] = edge_index[1 - source_row, edge]
        columns[edge] = edge_index[source_row, edge]
        values[edge] = edge_weight[edge] if len(edge_weight) else 1
        if has_diagonal and rows[edge] == columns[edge]:
            # The added self-loop of a binary matrix replaces the node's own, which any other matrix keeps.
            values[edge if scaling == SCALING_BINARY else num_edges + rows[edge]] = 0
    if scaling in (NO_SCALING, SCALING_BINARY):
        return True

    degree = np.zeros(num_rows)
    for entry in range(len(values)):
        degree[uint64(rows[entry])] += 1.0 if scaling == SCALING_MEAN else values[entry]
    if scaling == SCALING_MEAN:
        for entry in range(len(values)):
            values[entry] /= degree[uint64(rows[entry])]
        return True

    deg_inv_sqrt = np.empty(num_rows, values.dtype)
    for node in range(num_rows):
        if degree[node] < 0:
            return False
        deg_inv_sqrt[node] = 1 / math.sqrt(degree[node]) if degree[node] else 0.0
    for entry in range(len(values)):
        values[entry] = deg_inv_sqrt[uint64(columns[entry])] * values[entry] * deg_inv_sqrt[uint64(rows[entry])]
    return True


def normalize_edge_list(
    edge_index: Tensor, edge_weight: Tensor | None, shape: tuple[int, int], dtype: torch.dtype, recipe: AdjacencyRecipe
) -> CooArrays | None:
    """Return the entries of a normalized adjacency matrix, or ``None`` if the input is not valid or not supported."""
    source_row, scaling, add_diagonal, self_loop_weight, allows_self_loops = recipe
    num_rows, num_columns = shape
    weight_array = to_weight_array(edge_index, None if scaling == SCALING_BINARY else edge_weight, dtype)
    if weight_array is None or (scaling == SCALING_SYMMETRIC and num_rows != num_columns):
        return None
    index_array = to_array(edge_index)
    nnz = index_array.shape[1] + min(shape) if add_diagonal else index_array.shape[1]
    matrix = CooArrays(np.empty(nnz, np.int32), np.empty(nnz, np.int32), np.empty(nnz, weight_array.dtype))
    is_valid = normalize_edge_list_kernel(
        index_array,
        weight_array,
        num_rows,
        num_columns,
        source_row,
        NO_SCALING if scaling is None else int(scaling),
        float(self_loop_weight),
        allows_self_loops,
        *matrix,
    )
    return matrix if is_valid else None


@jit_kernel()
def scatter_messages_kernel(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    residual: np.ndarray,
    residual_weight: float,
    sum_weight: float,
    bias: np.ndarray,
    relu: bool,
    out: np.ndarray,
) -> None:
    """Write ``sum_weight * A @ x + residual_weight * residual + bias`` to ``out``. An unused array is empty."""
    num_rows, num_channels = out.shape
    for row in range(num_rows):
        for channel in range(0, num_channels, DEFAULT_LANES):
            num_active = min(DEFAULT_LANES, num_channels - channel)
            offset = row * num_channels + channel
            tile = load(bias, channel, num_active, DEFAULT_LANES) if len(bias) else zeros(out, DEFAULT_LANES)
            if residual.size:
                tile = tile + residual_weight * load(residual, offset, num_active, DEFAULT_LANES)
            store(out, offset, num_active, tile)

    add_messages(rows, columns, values, sum_weight, x, out, 0, num_rows)
    for offset in range(0, out.size if relu else 0, DEFAULT_LANES):
        num_active = min(DEFAULT_LANES, out.size - offset)
        tile = load(out, offset, num_active, DEFAULT_LANES)
        store(out, offset, num_active, zero_where(tile < 0, tile))


def scatter_messages(
    matrix: CooArrays, num_rows: int, x: Tensor, bias: Tensor | None, relu: bool, residual: Residual | None
) -> Tensor:
    """Compute ``A @ x`` for a COO matrix ``A``, with fused residual, bias and ReLU."""
    x_array = to_array(x)
    itemsize = x_array.itemsize
    bias_array = _NO_BIAS[itemsize] if bias is None else to_array(bias)
    if residual is None:
        residual_args = (EMPTY_FLOAT_2D[itemsize], 0.0, 1.0)
    else:
        residual_array = x_array if residual.x is x else to_array(residual.x)
        residual_args = (residual_array, float(residual.read_total_weight()), float(residual.sum_weight))
    out = x.new_empty(num_rows, x_array.shape[1])
    launch(scatter_messages_kernel, *matrix, x_array, *residual_args, bias_array, relu, out.numpy())
    return out
