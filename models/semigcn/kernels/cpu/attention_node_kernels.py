"""Numba kernels on the node features of attention: GAT's node scores, and the gradients of attention vectors.

A sum over nodes has one partial sum for each of a fixed number of chunks, so it does not depend on the number of tasks.
:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the operations. An unused array is empty.
"""

import numpy as np
from numba import uint64

from .attention_entry_kernels import get_task_range
from .attention_head_kernels import NARROW_LANES
from .compiler import jit_kernel
from .openmp import run_parallel_region
from .simd import load, reduce_sum, store, zeros

GRADIENT_BLOCK_ROWS = 32  # the rows that stay in the cache while the kernel visits all their channels


@jit_kernel()
def node_scores_kernel(
    x: np.ndarray,
    first_att: np.ndarray,
    second_att: np.ndarray,
    first_out: np.ndarray,
    second_out: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Write the dot product of each head of ``x`` with each of the two vectors, shape ``[1, num_heads, channels]``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    _, num_heads, num_channels = first_att.shape
    for node in get_task_range(len(x), task_index, num_tasks):
        for head in range(num_heads):
            first_total = second_total = zeros(x, NARROW_LANES)
            for channel in range(0, num_channels, NARROW_LANES):
                num_active = min(NARROW_LANES, num_channels - channel)
                feature = head * num_channels + channel
                vector = load(x, node * x.shape[1] + feature, num_active, NARROW_LANES)
                first_total = first_total + vector * load(first_att, feature, num_active, NARROW_LANES)
                if len(second_att):
                    second_total = second_total + vector * load(second_att, feature, num_active, NARROW_LANES)
            first_out[uint64(node), uint64(head)] = reduce_sum(first_total)
            if len(second_att):
                second_out[uint64(node), uint64(head)] = reduce_sum(second_total)


@jit_kernel()
def node_scores_backward_kernel(
    x: np.ndarray,
    first_att: np.ndarray,
    second_att: np.ndarray,
    first_grad: np.ndarray,
    second_grad: np.ndarray,
    accumulate: bool,
    grad_x: np.ndarray,
    first_grad_att: np.ndarray,
    second_grad_att: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Write the gradient of ``x``, or add it to ``grad_x``, and write each chunk's part of those of the vectors."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_chunks, num_heads, num_channels = first_grad_att.shape
    num_nodes, width = x.shape
    has_second = len(second_att) > 0
    for chunk in get_task_range(num_chunks, task_index, num_tasks):
        first_grad_att[chunk] = 0
        if has_second:
            second_grad_att[chunk] = 0
        nodes = get_task_range(num_nodes, chunk, num_chunks)
        for block_start in range(nodes.start, nodes.stop, GRADIENT_BLOCK_ROWS):
            for head in range(num_heads):
                for channel in range(0, num_channels, NARROW_LANES):
                    num_active = min(NARROW_LANES, num_channels - channel)
                    num_second = num_active if has_second else 0
                    feature = head * num_channels + channel
                    # A full store is faster than a masked one. Its other lanes are unchanged, or overwritten later.
                    num_stored = NARROW_LANES if feature + NARROW_LANES <= width else num_active
                    first_vector = load(first_att, feature, num_active, NARROW_LANES)
                    second_vector = load(second_att, feature, num_second, NARROW_LANES)
                    first_total = load(first_grad_att, chunk * width + feature, num_active, NARROW_LANES)
                    second_total = load(second_grad_att, chunk * width + feature, num_second, NARROW_LANES)
                    for node in range(block_start, min(block_start + GRADIENT_BLOCK_ROWS, nodes.stop)):
                        offset = node * width + feature
                        vector = load(x, offset, num_active, NARROW_LANES)
                        grad = first_grad[uint64(node), uint64(head)]
                        first_total = first_total + grad * vector
                        grad_vector = grad * first_vector
                        if has_second:
                            grad = second_grad[uint64(node), uint64(head)]
                            second_total = second_total + grad * vector
                            grad_vector = grad_vector + grad * second_vector
                        if accumulate:
                            grad_vector = grad_vector + load(grad_x, offset, num_stored, NARROW_LANES)
                        store(grad_x, offset, num_stored, grad_vector)
                    store(first_grad_att, chunk * width + feature, num_active, first_total)
                    store(second_grad_att, chunk * width + feature, num_second, second_total)


@jit_kernel()
def apply_att_kernel(
    sums: np.ndarray,
    x: np.ndarray,
    att: np.ndarray,
    addend: np.ndarray,
    grad_att: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    """Replace ``sums`` with ``sums * att + addend``, and write each chunk's sum of ``sums * x`` to ``grad_att``."""
    if task_index < 0:
        return run_parallel_region(-task_index)
    num_nodes, width = x.shape
    for chunk in get_task_range(len(grad_att), task_index, num_tasks):
        grad_att[chunk] = 0
        nodes = get_task_range(num_nodes, chunk, len(grad_att))
        for block_start in range(nodes.start, nodes.stop, GRADIENT_BLOCK_ROWS):
            for feature in range(0, width, NARROW_LANES):
                num_active = min(NARROW_LANES, width - feature)
                att_vector = load(att, feature, num_active, NARROW_LANES)
                total = load(grad_att, chunk * width + feature, num_active, NARROW_LANES)
                for node in range(block_start, min(block_start + GRADIENT_BLOCK_ROWS, nodes.stop)):
                    offset = node * width + feature
                    vector = load(sums, offset, num_active, NARROW_LANES)
                    total = total + vector * load(x, offset, num_active, NARROW_LANES)
                    vector = vector * att_vector
                    if len(addend):
                        vector = vector + load(addend, offset, num_active, NARROW_LANES)
                    store(sums, offset, num_active, vector)
                store(grad_att, chunk * width + feature, num_active, total)
