"""Numba functions that compute the attention weights of a block of consecutive rows into a task's scratch arrays.

They process up to ``HEAD_LANES`` heads at once, one in each lane. The weight of the block's entry ``k`` for the head
``first_head + h`` is at ``k * num_active + h``, where ``num_active`` is the number of those heads. Each store of a full
vector overlaps the next one, so the weights are contiguous, and the exponential fills its lanes for any head count.
``dst`` and ``src`` are the target and the source of each entry of the block.
"""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ..attention import compute_attention_counter
from ..dropout import derive_key, hash_int32
from .compiler import jit_kernel
from .exponential import exponentiate_in_place
from .simd import DEFAULT_LANES, arange, fabs, load, reduce_sum, store, where, zero_where, zeros

HEAD_LANES = 8
BLOCK_SIZE = 256  # a block ends at this many rows, or with the row that reaches this many entries
MAX_UNSHIFTED_SCORE = 20  # the exponential of such a score is far from overflow and underflow

# The rows of the softmax statistics of one target node, shape [NUM_STATISTICS, num_heads].
ALPHA_DST = 0
SHIFT = 1  # subtracted from the scores before the exponential; -inf for a row without attended entries
ROW_SUM = 2
NUM_STATISTICS = 3


@jit_kernel()
def collect_block(
    starts: np.ndarray,
    ends: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    num_columns: int,
    offsets: np.ndarray,
    columns: np.ndarray,
) -> int:
    """Copy the attended entries of the leading ranges ``starts[i]:ends[i]`` into a CSR block; return its row count."""
    nnz = 0
    num_block_rows = 0
    is_contiguous = True
    offsets[0] = 0
    while num_block_rows < min(len(starts), BLOCK_SIZE) and nnz < BLOCK_SIZE:
        is_contiguous &= starts[uint64(num_block_rows)] == starts[0] + nnz
        nnz += ends[uint64(num_block_rows)] - starts[uint64(num_block_rows)]
        num_block_rows += 1
        offsets[uint64(num_block_rows)] = nnz

    if is_contiguous:  # LLVM vectorizes this loop, which suffices if every entry is attended
        num_attended = 0
        first_entry = uint64(starts[0])
        for entry in range(uint64(nnz)):
            column = indices[first_entry + entry]
            columns[entry] = column
            num_attended += (values[first_entry + entry] != 0) & (column < num_columns)
        if num_attended == nnz:
            return num_block_rows

    nnz = 0
    for index in range(num_block_rows):
        for entry in range(uint64(starts[index]), uint64(ends[index])):
            columns[uint64(nnz)] = indices[entry]
            nnz += (values[entry] != 0) & (indices[entry] < num_columns)
        offsets[index + 1] = nnz
    return num_block_rows


@jit_kernel()
def expand_rows(rows: np.ndarray, offsets: np.ndarray, entry_rows: np.ndarray) -> None:
    """Write the row of each entry of a block, so that later loops need no branch at the end of each row."""
    for index in range(len(rows)):
        for entry in range(offsets[uint64(index)], offsets[uint64(index + 1)], DEFAULT_LANES):
            store(entry_rows, entry, DEFAULT_LANES, zeros(rows, DEFAULT_LANES) + rows[uint64(index)])


@register_jitable(forceinline=True)
def _apply_leaky_relu(logits: Any, negative_slope: float) -> Any:
    return where(logits > 0, logits, logits * negative_slope)


@jit_kernel()
def compute_numerators(
    offsets: np.ndarray,
    dst: np.ndarray,
    src: np.ndarray,
    alpha_dst: np.ndarray,
    alpha_src: np.ndarray,
    negative_slope: float,
    first_head: int,
    scores: np.ndarray,
    shifts: np.ndarray,
    numerators: np.ndarray,
) -> None:
    """Write the shift of each row to ``shifts``, and ``exp(score - shift)`` to ``numerators``.

    The shift is the row's maximum score, or zero if that is within ``MAX_UNSHIFTED_SCORE`` of zero. It does not depend
    on the other rows, but a block in which all scores are that small needs no loop over its rows.
    """
    num_heads = alpha_src.shape[1]
    num_active = min(HEAD_LANES, num_heads - first_head)
    max_magnitude = zeros(scores, HEAD_LANES)
    for entry in range(len(dst)):
        logits = load(alpha_dst, dst[entry] * num_heads + first_head, num_active, HEAD_LANES)
        logits = logits + load(alpha_src, src[entry] * num_heads + first_head, num_active, HEAD_LANES)
        score = _apply_leaky_relu(logits, negative_slope)
        store(numerators, entry * num_active, HEAD_LANES, score)
        max_magnitude = where(max_magnitude < fabs(score), fabs(score), max_magnitude)

    if reduce_sum(zero_where(max_magnitude < MAX_UNSHIFTED_SCORE, max_magnitude)) == 0:
        for index in range(len(offsets) - 1):
            store(shifts, index * HEAD_LANES, HEAD_LANES, zeros(shifts, HEAD_LANES))
    else:
        for offset in range(0, len(dst) * num_active, HEAD_LANES):
            store(scores, offset, HEAD_LANES, load(numerators, offset, HEAD_LANES, HEAD_LANES))
        for index in range(len(offsets) - 1):
            start = np.int64(offsets[index])
            end = np.int64(offsets[index + 1])
            max_score = zeros(scores, HEAD_LANES) + np.finfo(scores.dtype).min
            for entry in range(start, end):
                score = load(scores, entry * num_active, num_active, HEAD_LANES)
                max_score = where(max_score < score, score, max_score)
            shift = zero_where(fabs(max_score) < MAX_UNSHIFTED_SCORE, max_score)
            for entry in range(start, end):
                score = load(scores, entry * num_active, num_active, HEAD_LANES)
                store(numerators, entry * num_active, HEAD_LANES, score - shift)
            store(shifts, index * HEAD_LANES, HEAD_LANES, shift)
    exponentiate_in_place(numerators, 0, len(dst) * num_active)


@jit_kernel()
def recompute_coefficients(
    dst: np.ndarray,
    src: np.ndarray,
    statistics: np.ndarray,
    delta: np.ndarray,
    alpha_src: np.ndarray,
    negative_slope: float,
    first_head: int,
    row_sums: np.ndarray,
    coefficients: np.ndarray,
    slope_coefficients: np.ndarray,
    corrections: np.ndarray,
) -> None:
    """Write the attention coefficients, and their products with LeakyReLU's derivative, from the softmax statistics.

    ``corrections`` gets the latter, times the target node's ``delta`` unless that is empty.
    """
    num_heads = alpha_src.shape[1]
    num_active = min(HEAD_LANES, num_heads - first_head)
    ones = zeros(coefficients, HEAD_LANES) + 1
    for entry in range(len(dst)):
        dst_offset = dst[entry] * NUM_STATISTICS * num_heads + first_head
        logits = load(alpha_src, src[entry] * num_heads + first_head, num_active, HEAD_LANES)
        logits = logits + load(statistics, dst_offset + ALPHA_DST * num_heads, num_active, HEAD_LANES)
        shift = load(statistics, dst_offset + SHIFT * num_heads, num_active, HEAD_LANES)
        row_sum = load(statistics, dst_offset + ROW_SUM * num_heads, num_active, HEAD_LANES)
        offset = entry * num_active
        store(coefficients, offset, HEAD_LANES, _apply_leaky_relu(logits, negative_slope) - shift)
        store(row_sums, offset, HEAD_LANES, row_sum)
        store(slope_coefficients, offset, HEAD_LANES, where(logits > 0, ones, ones * negative_slope))
    for entry in range(len(dst) if delta.size else 0):
        dst_delta = load(delta, dst[entry] * num_heads + first_head, num_active, HEAD_LANES)
        store(corrections, entry * num_active, HEAD_LANES, dst_delta)

    numel = len(dst) * num_active
    exponentiate_in_place(coefficients, 0, numel)
    for offset in range(0, numel, HEAD_LANES):
        num_valid = min(HEAD_LANES, numel - offset)
        coefficient = load(coefficients, offset, num_valid, HEAD_LANES) / load(row_sums, offset, num_valid, HEAD_LANES)
        slope_coefficient = coefficient * load(slope_coefficients, offset, num_valid, HEAD_LANES)
        factor = load(corrections, offset, num_valid, HEAD_LANES) if delta.size else ones
        store(coefficients, offset, HEAD_LANES, coefficient)
        store(slope_coefficients, offset, HEAD_LANES, slope_coefficient)
        store(corrections, offset, HEAD_LANES, slope_coefficient * factor)


@jit_kernel()
def hash_entries(
    dst: np.ndarray,
    src: np.ndarray,
    dst_ids: np.ndarray,
    src_ids: np.ndarray,
    seed: int,
    step: int,
    layer: int,
    num_heads: int,
    first_head: int,
    hashes: np.ndarray,
) -> None:
    """Write the int32 dropout hash of each weight. Empty ``dst_ids`` and ``src_ids`` stand for the indices."""
    num_active = min(HEAD_LANES, num_heads - first_head)
    head_counters = compute_attention_counter(0, 0, arange(HEAD_LANES) + first_head, num_heads)
    for entry in range(len(dst)):
        dst_id = dst_ids[uint64(dst[entry])] if len(dst_ids) else dst[entry]
        src_id = src_ids[uint64(src[entry])] if len(src_ids) else src[entry]
        counters = head_counters + compute_attention_counter(dst_id, src_id, 0, num_heads)  # the counter is linear
        store(hashes, entry * num_active, HEAD_LANES, counters)

    key1, key2 = derive_key(zeros(hashes, HEAD_LANES) + seed, zeros(hashes, HEAD_LANES) + step, layer)
    for offset in range(0, len(dst) * num_active, HEAD_LANES):
        store(hashes, offset, HEAD_LANES, hash_int32(load(hashes, offset, HEAD_LANES, HEAD_LANES), key1, key2))


@jit_kernel()
def drop_weights(
    weights: np.ndarray, hashes: np.ndarray, numel: int, threshold: int, scale: float, out: np.ndarray
) -> None:
    """Copy ``numel`` weights to ``out``, times ``scale``, with zeros where the hash is less than ``threshold``."""
    for offset in range(0, numel, HEAD_LANES):
        is_dropped = load(hashes, offset, HEAD_LANES, HEAD_LANES) < threshold
        scaled = load(weights, offset, min(HEAD_LANES, numel - offset), HEAD_LANES) * scale
        store(out, offset, HEAD_LANES, zero_where(is_dropped, scaled))
