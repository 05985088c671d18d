"""Numba kernels on tensors of entries, shape ``[nnz, num_heads]``, whose vectors have one lane for each head.

:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the operations. An unused array is empty.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ..attention import compute_attention_counter
from ..dropout import derive_key, hash_int32
from .compiler import jit_kernel
from .exponential import exponentiate_in_place
from .openmp import run_parallel_region
from .simd import arange, load, store, where, zero_where, zeros
from .spmm_kernel import find_first_row

SOFTMAX_BLOCK_ROWS = 32  # these rows stay in the cache between the passes, and fill the lanes of the exponential


@register_jitable(forceinline=True)
def get_task_range(size: int, task_index: int, num_tasks: int) -> range:
    """Return a task's share of ``range(size)``."""
    return range(size * task_index // num_tasks, size * (task_index + 1) // num_tasks)


@register_jitable(forceinline=True)
def get_entry(entry_index: np.ndarray, offset: int) -> np.int64:
    """Return ``entry_index[offset]``. An empty ``entry_index`` stands for the identity."""
    return np.int64(entry_index[uint64(offset)]) if len(entry_index) else np.int64(offset)


@cache
def build_additive_scores_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that writes the scores of GAT, or multiplies their gradient by LeakyReLU's derivative."""

    @jit_kernel(num_heads)
    def additive_scores_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        edge_ids: np.ndarray,
        alpha_dst: np.ndarray,
        alpha_src: np.ndarray,
        alpha_edge: np.ndarray,
        negative_slope: float,
        is_backward: bool,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        for entry in get_task_range(len(rows), task_index, num_tasks):
            logits = load(alpha_dst, rows[uint64(entry)] * num_heads, num_heads, num_heads)
            logits = logits + load(alpha_src, columns[uint64(entry)] * num_heads, num_heads, num_heads)
            if len(alpha_edge):
                logits = logits + load(alpha_edge, edge_ids[uint64(entry)] * num_heads, num_heads, num_heads)
            values = load(out, entry * num_heads, num_heads, num_heads) if is_backward else logits
            store(out, entry * num_heads, num_heads, where(logits > 0, values, values * negative_slope))

    return additive_scores_kernel


@cache
def build_softmax_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that replaces ``scores`` with the softmax of ``scale * scores`` over each row."""

    @jit_kernel(num_heads)
    def edge_softmax_kernel(
        indptr: np.ndarray, scale: float, scores: np.ndarray, task_index: int, num_tasks: int
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for block_start in range(find_first_row(indptr, task_index, num_tasks), end_row, SOFTMAX_BLOCK_ROWS):
            block_end = min(block_start + SOFTMAX_BLOCK_ROWS, end_row)
            for row in range(block_start, block_end):
                start = np.int64(indptr[uint64(row)])
                end = np.int64(indptr[uint64(row + 1)])
                max_score = zeros(scores, num_heads) - np.inf
                for entry in range(start, end):
                    score = load(scores, entry * num_heads, num_heads, num_heads)
                    max_score = where(max_score < score, score, max_score)
                for entry in range(start, end):
                    score = load(scores, entry * num_heads, num_heads, num_heads)
                    store(scores, entry * num_heads, num_heads, (score - max_score) * scale)

            exponentiate_in_place(scores, indptr[block_start] * num_heads, indptr[block_end] * num_heads)

            for row in range(block_start, block_end):
                start = np.int64(indptr[uint64(row)])
                end = np.int64(indptr[uint64(row + 1)])
                row_sum = zeros(scores, num_heads)
                for entry in range(start, end):
                    row_sum = row_sum + load(scores, entry * num_heads, num_heads, num_heads)
                inverse = 1 / row_sum
                for entry in range(start, end):
                    numerator = load(scores, entry * num_heads, num_heads, num_heads)
                    store(scores, entry * num_heads, num_heads, numerator * inverse)

    return edge_softmax_kernel


@cache
def build_softmax_backward_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that replaces ``grad``, the gradient of the weights, with that of the scores."""

    @jit_kernel(num_heads)
    def edge_softmax_backward_kernel(
        indptr: np.ndarray,
        coefficients: np.ndarray,
        weights: np.ndarray,
        scale: float,
        grad: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(find_first_row(indptr, task_index, num_tasks), end_row):
            start = np.int64(indptr[uint64(row)])
            end = np.int64(indptr[uint64(row + 1)])
            delta = zeros(grad, num_heads)
            for entry in range(start, end):
                offset = entry * num_heads
                delta = delta + load(weights, offset, num_heads, num_heads) * load(grad, offset, num_heads, num_heads)
            for entry in range(start, end):
                offset = entry * num_heads
                product = load(weights, offset, num_heads, num_heads) * load(grad, offset, num_heads, num_heads)
                grad_score = product - load(coefficients, offset, num_heads, num_heads) * delta
                store(grad, offset, num_heads, grad_score * scale)

    return edge_softmax_backward_kernel


@cache
def build_dropout_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that copies the coefficients to ``out`` with dropout. Empty ids stand for the indices."""

    @jit_kernel(num_heads)
    def drop_coefficients_kernel(
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        out: np.ndarray,
        dst_ids: np.ndarray,
        src_ids: np.ndarray,
        seeds: np.ndarray,
        steps: np.ndarray,
        layer: int,
        threshold: int,
        scale: float,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        key1, key2 = derive_key(zeros(rows, num_heads) + seeds[0], zeros(rows, num_heads) + steps[0], layer)
        head_counters = compute_attention_counter(0, 0, arange(num_heads), num_heads)
        for entry in get_task_range(len(rows), task_index, num_tasks):
            dst_id = get_entry(dst_ids, rows[uint64(entry)])
            src_id = get_entry(src_ids, columns[uint64(entry)])
            counters = head_counters + compute_attention_counter(dst_id, src_id, 0, num_heads)  # the counter is linear
            scaled = load(coefficients, entry * num_heads, num_heads, num_heads) * scale
            store(out, entry * num_heads, num_heads, zero_where(hash_int32(counters, key1, key2) < threshold, scaled))

    return drop_coefficients_kernel


@cache
def build_sum_entries_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that sums ``values`` over each group of entries."""

    @jit_kernel(num_heads)
    def sum_entries_kernel(
        indptr: np.ndarray,
        entry_index: np.ndarray,
        values: np.ndarray,
        out: np.ndarray,
        task_index: int,
        num_tasks: int,
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        end_row = find_first_row(indptr, task_index + 1, num_tasks)
        for row in range(find_first_row(indptr, task_index, num_tasks), end_row):
            total = zeros(values, num_heads)
            for offset in range(np.int64(indptr[uint64(row)]), np.int64(indptr[uint64(row + 1)])):
                total = total + load(values, get_entry(entry_index, offset) * num_heads, num_heads, num_heads)
            store(out, row * num_heads, num_heads, total)

    return sum_entries_kernel


@cache
def build_scatter_entries_kernel(num_heads: int) -> Callable[..., None]:
    """Build the kernel that copies each row of ``values`` to its edge's row of ``out``."""

    @jit_kernel(num_heads)
    def scatter_entries_kernel(
        edge_ids: np.ndarray, values: np.ndarray, out: np.ndarray, task_index: int, num_tasks: int
    ) -> None:
        if task_index < 0:
            return run_parallel_region(-task_index)
        for entry in get_task_range(len(edge_ids), task_index, num_tasks):
            row = load(values, entry * num_heads, num_heads, num_heads)
            store(out, edge_ids[uint64(entry)] * num_heads, num_heads, row)

    return scatter_entries_kernel
