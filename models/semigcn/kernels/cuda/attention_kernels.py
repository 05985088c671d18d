"""Triton kernels for fused attention over the segment schedule.

The forward pass is an online softmax with one pass over the entries. For each target node and head it saves two sums
of the source features: the output, and the same sum with each term multiplied by LeakyReLU's derivative. They give the
gradient of ``alpha_dst`` without reading an entry, so the backward pass is one pass over the transposed matrix.

The grid is (block of segments, head, block of channels). A ``pair`` is the flat index ``node * NUM_HEADS + head``.
"""

import triton
import triton.language as tl

from ..._compat.triton_internals import jit_device_function
from .. import attention as attention_records
from .dropout import apply_dropout, derive_key
from .schedule import load_destinations, load_entry_ranges, load_split_row

compute_attention_counter = jit_device_function(attention_records.compute_attention_counter)


@triton.jit
def apply_leaky_relu(logit: tl.tensor, negative_slope: tl.tensor) -> tl.tensor:
    """Return the score. It ends in a selection, because a product could be fused with the subtraction of the maximum.

    The two passes would then round differently, by enough to overflow the exponential of a huge score.
    """
    return tl.where(logit > 0, logit, logit * negative_slope)


@triton.jit
def load_node_ids(ids_ptr: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return the int32 node id of each row or column ``index``, which is its own id if ``ids_ptr`` is ``None``."""
    return index.to(tl.int32) if ids_ptr is None else tl.load(ids_ptr + index, mask, 0)


@triton.jit
def load_attended_columns(
    indices_ptr: tl.tensor, values_ptr: tl.tensor, entry: tl.tensor, mask: tl.tensor, num_columns: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Load the int64 column of each ``entry``, and return it with the part of ``mask`` that is attended."""
    column = tl.load(indices_ptr + entry, mask, 0)
    is_attended = (tl.load(values_ptr + entry, mask, 0.0) != 0) & (column < num_columns)
    return column.to(tl.int64), is_attended


@triton.jit
def store_sums(
    sums_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    pair: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    total: tl.tensor,
    slope_total: tl.tensor,
    max_score: tl.tensor,
    weight_sum: tl.tensor,
    slope_weight_sum: tl.tensor,
    NUM_CHANNELS: tl.constexpr,
) -> None:
    """Store the sums of each ``pair``, shape ``[2, NUM_CHANNELS]``, and its three softmax statistics."""
    tile_mask = mask & (channel < NUM_CHANNELS)
    tl.store(sums_ptr + (pair * 2) * NUM_CHANNELS + channel, total, tile_mask)
    tl.store(sums_ptr + (pair * 2 + 1) * NUM_CHANNELS + channel, slope_total, tile_mask)
    if tl.program_id(2) == 0:
        tl.store(statistics_ptr + pair * 3, max_score, mask)
        tl.store(statistics_ptr + pair * 3 + 1, weight_sum, mask)
        tl.store(statistics_ptr + pair * 3 + 2, slope_weight_sum, mask)


@triton.jit
def store_output(
    out_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    pair: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    out: tl.tensor,
    NUM_CHANNELS: tl.constexpr,
) -> None:
    """Add the bias of the program's head to ``out``, and store the result in the dtype of ``out_ptr``."""
    channel_mask = channel < NUM_CHANNELS
    if bias_ptr is not None:
        out += tl.load(bias_ptr + tl.program_id(1) * NUM_CHANNELS + channel, channel_mask, 0.0)
    tl.store(out_ptr + pair * NUM_CHANNELS + channel, out.to(out_ptr.dtype.element_ty), mask & channel_mask)


@triton.jit(do_not_specialize=["num_segments", "num_dst", "num_src", "layer", "threshold"])
def attention_kernel(
    indptr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    alpha_dst_ptr: tl.tensor,
    alpha_src_ptr: tl.tensor,
    x_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    slot_sums_ptr: tl.tensor,
    slot_statistics_ptr: tl.tensor,
    num_segments: tl.int64,
    num_dst: tl.int32,
    num_src: tl.int32,
    negative_slope: tl.float64,
    dst_ids_ptr: tl.tensor,
    src_ids_ptr: tl.tensor,
    seeds_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    layer: tl.int32,
    threshold: tl.int32,
    scale: tl.float64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    DST_STRIDE: tl.constexpr,
    SRC_STRIDE: tl.constexpr,
    LOWEST: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Aggregate a block of segments for one head, with an online softmax.

    A whole row goes to ``out_ptr``, and to ``sums_ptr`` and ``statistics_ptr`` unless they are ``None``. A segment of a
    split row goes to its slot without normalization; its maximum score is ``-inf`` if it has no attended entry.
    """
    dtype = values_ptr.dtype.element_ty
    segment = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    head = tl.program_id(1)
    channel = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    row, slot = load_destinations(segments_ptr, segment, segment < num_segments)
    row_mask = (segment < num_segments) & (row < num_dst)
    start, length = load_entry_ranges(indptr_ptr, segments_ptr, segment, row_mask)
    alpha_dst = tl.load(alpha_dst_ptr + row * DST_STRIDE + head, row_mask, 0.0)
    slope_if_negative = tl.full([], negative_slope, dtype)
    if seeds_ptr is not None:
        key1, key2 = derive_key(tl.load(seeds_ptr), tl.load(steps_ptr), layer)
        dropout_scale = tl.full([], scale, dtype)
        dst_id = load_node_ids(dst_ids_ptr, row, row_mask)

    total = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)
    slope_total = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)
    max_score = tl.full([BLOCK_ROWS, 1], -float("inf"), dtype)  # at least LOWEST after an attended entry
    lowest = tl.full([], LOWEST, dtype)
    weight_sum = tl.zeros([BLOCK_ROWS, 1], dtype)
    slope_weight_sum = tl.zeros([BLOCK_ROWS, 1], dtype)
    offset = 0
    max_length = tl.max(length)
    while offset < max_length:
        for k in tl.static_range(UNROLL):
            column, mask = load_attended_columns(
                indices_ptr, values_ptr, start + (offset + k), offset + k < length, num_src
            )
            logit = alpha_dst + tl.load(alpha_src_ptr + column * SRC_STRIDE + head, mask, 0.0)
            message_offset = (column * NUM_HEADS + head) * NUM_CHANNELS + channel
            message = tl.load(x_ptr + message_offset, mask & (channel < NUM_CHANNELS), 0.0).to(dtype)
            score = tl.where(mask, apply_leaky_relu(logit, slope_if_negative), -float("inf"))
            new_max = tl.maximum(tl.maximum(max_score, lowest), score)
            rescale = tl.exp(max_score - new_max)
            weight = tl.exp(score - new_max)
            kept_weight = weight
            if seeds_ptr is not None:
                counter = compute_attention_counter(dst_id, load_node_ids(src_ids_ptr, column, mask), head, NUM_HEADS)
                kept_weight = apply_dropout(weight, counter, key1, key2, threshold, dropout_scale)
            total = total * rescale + kept_weight * message
            weight_sum = weight_sum * rescale + weight
            if sums_ptr is not None:
                slope = tl.where(logit > 0, 1.0, slope_if_negative)
                slope_total = slope_total * rescale + (kept_weight * slope) * message
                slope_weight_sum = slope_weight_sum * rescale + weight * slope
            max_score = tl.where(mask, new_max, max_score)
        offset += UNROLL

    pair = row * NUM_HEADS + head
    is_whole = row_mask & (slot < 0)
    inverse = tl.where(max_score == -float("inf"), 0.0, 1 / weight_sum)
    store_output(out_ptr, bias_ptr, pair, channel, is_whole, total * inverse, NUM_CHANNELS)
    if sums_ptr is not None:
        store_sums(
            sums_ptr,
            statistics_ptr,
            pair,
            channel,
            is_whole,
            total * inverse,
            slope_total * inverse,
            max_score,
            inverse,
            slope_weight_sum * inverse,
            NUM_CHANNELS,
        )
    if slot_sums_ptr is not None:
        store_sums(
            slot_sums_ptr,
            slot_statistics_ptr,
            slot * NUM_HEADS + head,
            channel,
            slot >= 0,
            total,
            slope_total,
            max_score,
            weight_sum,
            slope_weight_sum,
            NUM_CHANNELS,
        )


@triton.jit(do_not_specialize=["num_dst"])
def attention_merge_kernel(
    split_rows_ptr: tl.tensor,
    slot_sums_ptr: tl.tensor,
    slot_statistics_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    num_dst: tl.int32,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    LOWEST: tl.constexpr,
    BLOCK_SLOTS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Merge the segments of one split row for one head: first their softmax statistics, and then their sums."""
    dtype = slot_sums_ptr.dtype.element_ty
    head = tl.program_id(1)
    channel = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    row, first_slot, end_slot = load_split_row(split_rows_ptr, tl.program_id(0))

    max_score = tl.full([BLOCK_SLOTS], LOWEST, dtype)  # each lane runs an online softmax of its own
    weight_sum = tl.zeros([BLOCK_SLOTS], dtype)
    slope_weight_sum = tl.zeros([BLOCK_SLOTS], dtype)
    num_attended = tl.zeros([BLOCK_SLOTS], tl.int32)
    block_start = first_slot
    while block_start < end_slot:
        slot = block_start + tl.arange(0, BLOCK_SLOTS)
        slot_ptr = slot_statistics_ptr + (slot.to(tl.int64) * NUM_HEADS + head) * 3
        slot_max = tl.load(slot_ptr, slot < end_slot, -float("inf"))
        new_max = tl.maximum(max_score, slot_max)
        rescale = tl.exp(max_score - new_max)
        weight = tl.exp(slot_max - new_max)
        weight_sum = weight_sum * rescale + weight * tl.load(slot_ptr + 1, slot < end_slot, 0.0)
        slope_weight_sum = slope_weight_sum * rescale + weight * tl.load(slot_ptr + 2, slot < end_slot, 0.0)
        max_score = new_max
        num_attended += (slot_max != -float("inf")).to(tl.int32)
        block_start += BLOCK_SLOTS
    row_max = tl.max(max_score)
    lane_weight = tl.exp(max_score - row_max)
    inverse = tl.where(tl.sum(num_attended) > 0, 1 / tl.sum(weight_sum * lane_weight), 0.0)
    mean_slope = tl.sum(slope_weight_sum * lane_weight) * inverse

    total = tl.zeros([BLOCK_SLOTS, BLOCK_CHANNELS], dtype)
    slope_total = tl.zeros([BLOCK_SLOTS, BLOCK_CHANNELS], dtype)
    block_start = first_slot
    while block_start < end_slot:
        tile_slot = block_start + tl.arange(0, BLOCK_SLOTS)[:, None]
        slot_pair = tile_slot.to(tl.int64) * NUM_HEADS + head
        tile_ptr = slot_sums_ptr + (slot_pair * 2) * NUM_CHANNELS + channel
        tile_mask = (tile_slot < end_slot) & (channel < NUM_CHANNELS)
        tile_weight = tl.exp(
            tl.load(slot_statistics_ptr + slot_pair * 3, tile_slot < end_slot, -float("inf")) - row_max
        )
        total += tile_weight * tl.load(tile_ptr, tile_mask, 0.0)
        if sums_ptr is not None:
            slope_total += tile_weight * tl.load(tile_ptr + NUM_CHANNELS, tile_mask, 0.0)
        block_start += BLOCK_SLOTS

    tile_row = row + tl.zeros([1, 1], tl.int64)
    pair = tile_row * NUM_HEADS + head
    row_mask = tile_row < num_dst
    out = tl.sum(total, 0)[None, :] * inverse
    store_output(out_ptr, bias_ptr, pair, channel, row_mask, out, NUM_CHANNELS)
    if sums_ptr is not None:
        slope_out = tl.sum(slope_total, 0)[None, :] * inverse
        store_sums(
            sums_ptr,
            statistics_ptr,
            pair,
            channel,
            row_mask,
            out,
            slope_out,
            row_max,
            inverse,
            mean_slope,
            NUM_CHANNELS,
        )


@triton.jit(do_not_specialize=["num_pairs"])
def attention_row_terms_kernel(
    grad_out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    alpha_dst_ptr: tl.tensor,
    row_terms_ptr: tl.tensor,
    grad_alpha_dst_ptr: tl.tensor,
    num_pairs: tl.int64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    DST_STRIDE: tl.constexpr,
    BLOCK_PAIRS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Write the gradient of ``alpha_dst``, and the four values of each pair that the backward kernel gathers.

    They are ``alpha_dst``, the maximum score, the inverse softmax denominator, and ``delta``: the dot product of
    ``grad_out`` and the output without its bias.
    """
    dtype = sums_ptr.dtype.element_ty
    pair = tl.program_id(0).to(tl.int64) * BLOCK_PAIRS + tl.arange(0, BLOCK_PAIRS)
    mask = pair < num_pairs
    products = tl.zeros([BLOCK_PAIRS, BLOCK_CHANNELS], dtype)
    slope_products = tl.zeros([BLOCK_PAIRS, BLOCK_CHANNELS], dtype)
    first_channel = 0
    while first_channel < NUM_CHANNELS:
        channel = first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]
        tile_mask = mask[:, None] & (channel < NUM_CHANNELS)
        grad_out = tl.load(grad_out_ptr + pair[:, None] * NUM_CHANNELS + channel, tile_mask, 0.0).to(dtype)
        tile_ptr = sums_ptr + (pair[:, None] * 2) * NUM_CHANNELS + channel
        products += grad_out * tl.load(tile_ptr, tile_mask, 0.0)
        slope_products += grad_out * tl.load(tile_ptr + NUM_CHANNELS, tile_mask, 0.0)
        first_channel += BLOCK_CHANNELS

    delta = tl.sum(products, 1)
    mean_slope = tl.load(statistics_ptr + pair * 3 + 2, mask, 0.0)
    tl.store(grad_alpha_dst_ptr + pair, tl.sum(slope_products, 1) - delta * mean_slope, mask)
    alpha_dst = tl.load(alpha_dst_ptr + pair // NUM_HEADS * DST_STRIDE + pair % NUM_HEADS, mask, 0.0)
    tl.store(row_terms_ptr + pair * 4, alpha_dst, mask)
    tl.store(row_terms_ptr + pair * 4 + 1, tl.load(statistics_ptr + pair * 3, mask, 0.0), mask)
    tl.store(row_terms_ptr + pair * 4 + 2, tl.load(statistics_ptr + pair * 3 + 1, mask, 0.0), mask)
    tl.store(row_terms_ptr + pair * 4 + 3, delta, mask)


@triton.jit(do_not_specialize=["num_segments", "num_dst", "num_src", "layer", "threshold"])
def attention_backward_kernel(
    indptr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    values_ptr: tl.tensor,
    row_terms_ptr: tl.tensor,
    alpha_src_ptr: tl.tensor,
    x_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    grad_x_ptr: tl.tensor,
    grad_alpha_src_ptr: tl.tensor,
    slot_grad_x_ptr: tl.tensor,
    slot_grad_alpha_src_ptr: tl.tensor,
    num_segments: tl.int64,
    num_dst: tl.int32,
    num_src: tl.int32,
    negative_slope: tl.float64,
    dst_ids_ptr: tl.tensor,
    src_ids_ptr: tl.tensor,
    seeds_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    layer: tl.int32,
    threshold: tl.int32,
    scale: tl.float64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    SRC_STRIDE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Compute the gradients of ``x`` and ``alpha_src`` for a block of segments of the transposed matrix.

    Each coefficient is recomputed. The gradient of ``alpha_src`` is summed over the channels once for each segment,
    and has one partial sum for each block of channels. Every accumulator depends on the tile of ``grad_out``, because
    Triton gives any other one a second layout, for which it repeats the loads or uses shared memory.
    """
    dtype = values_ptr.dtype.element_ty
    segment = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    head = tl.program_id(1)
    channel = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < NUM_CHANNELS
    row, slot = load_destinations(segments_ptr, segment, segment < num_segments)
    row_mask = (segment < num_segments) & (row < num_src)
    start, length = load_entry_ranges(indptr_ptr, segments_ptr, segment, row_mask)
    pair = row * NUM_HEADS + head
    alpha_src = tl.load(alpha_src_ptr + row * SRC_STRIDE + head, row_mask, 0.0)
    x = tl.load(x_ptr + pair * NUM_CHANNELS + channel, (length > 0) & channel_mask, 0.0).to(dtype)
    slope_if_negative = tl.full([], negative_slope, dtype)
    if seeds_ptr is not None:
        key1, key2 = derive_key(tl.load(seeds_ptr), tl.load(steps_ptr), layer)
        dropout_scale = tl.full([], scale, dtype)
        src_id = load_node_ids(src_ids_ptr, row, row_mask)

    grad_x = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)
    grad_logits = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)  # by channel; channel 0 includes the terms of delta
    offset = 0
    max_length = tl.max(length)
    while offset < max_length:
        for k in tl.static_range(UNROLL):
            column, mask = load_attended_columns(
                indices_ptr, values_ptr, start + (offset + k), offset + k < length, num_dst
            )
            dst_pair = column * NUM_HEADS + head
            logit = alpha_src + tl.load(row_terms_ptr + dst_pair * 4, mask, 0.0)
            max_score = tl.load(row_terms_ptr + dst_pair * 4 + 1, mask, 0.0)
            inverse = tl.load(row_terms_ptr + dst_pair * 4 + 2, mask, 0.0)
            delta = tl.load(row_terms_ptr + dst_pair * 4 + 3, mask, 0.0)
            grad_out = tl.load(grad_out_ptr + dst_pair * NUM_CHANNELS + channel, mask & channel_mask, 0.0).to(dtype)
            weight = tl.where(mask, tl.exp(apply_leaky_relu(logit, slope_if_negative) - max_score) * inverse, 0.0)
            slope = tl.where(logit > 0, 1.0, slope_if_negative)
            correction = tl.where(channel == 0, weight * slope * delta, 0.0)
            if seeds_ptr is not None:
                counter = compute_attention_counter(load_node_ids(dst_ids_ptr, column, mask), src_id, head, NUM_HEADS)
                weight = apply_dropout(weight, counter, key1, key2, threshold, dropout_scale)
            grad_x += weight * grad_out
            grad_logits += (weight * slope) * (grad_out * x) - correction
        offset += UNROLL

    grad_alpha_src = tl.sum(grad_logits, 1)[:, None]
    is_whole = row_mask & (slot < 0)
    store_output(grad_x_ptr, None, pair, channel, is_whole, grad_x, NUM_CHANNELS)
    tl.store(grad_alpha_src_ptr + pair * tl.num_programs(2) + tl.program_id(2), grad_alpha_src, is_whole)
    if slot_grad_x_ptr is not None:
        slot_pair = slot * NUM_HEADS + head
        store_output(slot_grad_x_ptr, None, slot_pair, channel, slot >= 0, grad_x, NUM_CHANNELS)
        tl.store(slot_grad_alpha_src_ptr + slot_pair * tl.num_programs(2) + tl.program_id(2), grad_alpha_src, slot >= 0)
