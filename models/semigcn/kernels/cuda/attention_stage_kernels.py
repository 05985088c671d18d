"""Triton kernels for the stages of attention that stores its coefficients.

A kernel with a result for each entry takes a block of ``pair`` indices, ``entry * NUM_HEADS + head``. A kernel that
sums over groups of entries takes a block of segments of the schedule, and writes those of a split row to their slots.

:class:`~semigcn.kernels.attention_stages.AttentionStages` documents the operations.
"""

import triton
import triton.language as tl

from .attention_kernels import apply_leaky_relu, compute_attention_counter, load_node_ids
from .dropout import apply_dropout, derive_key
from .schedule import load_destinations, load_entry_ranges


@triton.jit
def load_index(index_ptr: tl.tensor, offset: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return the int64 element of an index array at ``offset``. ``None`` stands for the identity."""
    return (offset if index_ptr is None else tl.load(index_ptr + offset, mask, 0)).to(tl.int64)


@triton.jit
def add_edge_terms(
    logits: tl.tensor,
    edge_attr_ptr: tl.tensor,
    projection_ptr: tl.tensor,
    edge_id: tl.tensor,
    feature: tl.tensor,
    entry_mask: tl.tensor,
    feature_mask: tl.tensor,
    WIDTH: tl.constexpr,
    EDGE_DIM: tl.constexpr,
) -> tl.tensor:
    """Add the projected features of each edge to ``logits``. The projection has shape ``[EDGE_DIM, WIDTH]``."""
    edge_channel = 0
    while edge_channel < EDGE_DIM:
        attribute = tl.load(edge_attr_ptr + edge_id * EDGE_DIM + edge_channel, entry_mask, 0.0)
        logits += attribute * tl.load(projection_ptr + edge_channel * WIDTH + feature, feature_mask, 0.0)
        edge_channel += 1
    return logits


@triton.jit
def store_group_sums(
    out_ptr: tl.tensor,
    workspace_ptr: tl.tensor,
    row: tl.tensor,
    slot: tl.tensor,
    feature: tl.tensor,
    mask: tl.tensor,
    total: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Store the sum of each segment in its row of the output or, if that row is split, in its slot."""
    tl.store(out_ptr + row * WIDTH + feature, total, mask & (slot < 0))
    if workspace_ptr is not None:
        tl.store(workspace_ptr + slot * WIDTH + feature, total, mask & (slot >= 0))


@triton.jit(do_not_specialize=["num_pairs"])
def head_dots_kernel(
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    addend_ptr: tl.tensor,
    out_ptr: tl.tensor,
    num_pairs: tl.int64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    RIGHT_HEADS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Compute the dot product of each pair. ``RIGHT_HEADS`` is 1 if all heads share the right operand."""
    pair = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    mask = pair < num_pairs
    head = pair % NUM_HEADS
    left_pair = load_index(rows_ptr, pair // NUM_HEADS, mask) * NUM_HEADS + head
    right_pair = load_index(columns_ptr, pair // NUM_HEADS, mask) * RIGHT_HEADS + head % RIGHT_HEADS

    products = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], out_ptr.dtype.element_ty)
    for first_channel in tl.static_range(0, NUM_CHANNELS, BLOCK_CHANNELS):
        channel = first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]
        tile_mask = mask & (channel < NUM_CHANNELS)
        left = tl.load(left_ptr + left_pair * NUM_CHANNELS + channel, tile_mask, 0.0)
        products += left * tl.load(right_ptr + right_pair * NUM_CHANNELS + channel, tile_mask, 0.0)

    dots = tl.sum(products, 1)[:, None]
    if addend_ptr is not None:
        dots += tl.load(addend_ptr + pair, mask, 0.0)
    tl.store(out_ptr + pair, dots, mask)


@triton.jit(do_not_specialize=["first_pair", "end_pair"])
def dynamic_scores_kernel(
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    x_dst_ptr: tl.tensor,
    x_ptr: tl.tensor,
    att_ptr: tl.tensor,
    edge_ids_ptr: tl.tensor,
    edge_attr_ptr: tl.tensor,
    projection_ptr: tl.tensor,
    grad_scores_ptr: tl.tensor,
    out_ptr: tl.tensor,
    first_pair: tl.int64,
    end_pair: tl.int64,
    negative_slope: tl.float64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    EDGE_DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    """Write the scores of a range of pairs or, with ``grad_scores_ptr``, their logits' gradients without ``att``."""
    dtype = out_ptr.dtype.element_ty
    out_pair = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    pair = first_pair + out_pair
    mask = pair < end_pair
    head = pair % NUM_HEADS
    dst_pair = load_index(rows_ptr, pair // NUM_HEADS, mask) * NUM_HEADS + head
    src_pair = load_index(columns_ptr, pair // NUM_HEADS, mask) * NUM_HEADS + head
    slope_if_negative = tl.full([], negative_slope, dtype)

    products = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)
    for first_channel in tl.static_range(0, NUM_CHANNELS, BLOCK_CHANNELS):
        channel = first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]
        feature = head * NUM_CHANNELS + channel
        tile_mask = mask & (channel < NUM_CHANNELS)
        logits = tl.load(x_dst_ptr + dst_pair * NUM_CHANNELS + channel, tile_mask, 0.0)
        logits += tl.load(x_ptr + src_pair * NUM_CHANNELS + channel, tile_mask, 0.0)
        if edge_attr_ptr is not None:
            edge_id = load_index(edge_ids_ptr, pair // NUM_HEADS, mask)
            logits = add_edge_terms(
                logits,
                edge_attr_ptr,
                projection_ptr,
                edge_id,
                feature,
                mask,
                tile_mask,
                NUM_HEADS * NUM_CHANNELS,
                EDGE_DIM,
            )
        if grad_scores_ptr is None:
            products += apply_leaky_relu(logits, slope_if_negative) * tl.load(att_ptr + feature, tile_mask, 0.0)
        else:
            grad_score = tl.load(grad_scores_ptr + pair, mask, 0.0)
            grad_logits = tl.where(logits > 0, grad_score, grad_score * slope_if_negative)
            tl.store(out_ptr + out_pair * NUM_CHANNELS + channel, grad_logits, tile_mask)
    if grad_scores_ptr is None:
        tl.store(out_ptr + out_pair, tl.sum(products, 1)[:, None], mask)


@triton.jit(do_not_specialize=["num_pairs", "layer", "threshold"])
def drop_coefficients_kernel(
    rows_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    out_ptr: tl.tensor,
    num_pairs: tl.int64,
    dst_ids_ptr: tl.tensor,
    src_ids_ptr: tl.tensor,
    seeds_ptr: tl.tensor,
    steps_ptr: tl.tensor,
    layer: tl.int32,
    threshold: tl.int32,
    scale: tl.float64,
    NUM_HEADS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    """Copy the coefficients of a block of pairs, with dropout."""
    pair = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    mask = pair < num_pairs
    dst_id = load_node_ids(dst_ids_ptr, load_index(rows_ptr, pair // NUM_HEADS, mask), mask)
    src_id = load_node_ids(src_ids_ptr, load_index(columns_ptr, pair // NUM_HEADS, mask), mask)
    counter = compute_attention_counter(dst_id, src_id, (pair % NUM_HEADS).to(tl.int32), NUM_HEADS)
    key1, key2 = derive_key(tl.load(seeds_ptr), tl.load(steps_ptr), layer)
    coefficient = tl.load(coefficients_ptr + pair, mask, 0.0)
    dropout_scale = tl.full([], scale, out_ptr.dtype.element_ty)
    tl.store(out_ptr + pair, apply_dropout(coefficient, counter, key1, key2, threshold, dropout_scale), mask)


@triton.jit(do_not_specialize=["num_segments"])
def reduce_entries_kernel(
    indptr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    entry_index_ptr: tl.tensor,
    values_ptr: tl.tensor,
    out_ptr: tl.tensor,
    workspace_ptr: tl.tensor,
    num_segments: tl.int64,
    NUM_HEADS: tl.constexpr,
    IS_MAXIMUM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum a tensor of entries over each segment, or write each segment's maximum to a row of its own."""
    segment = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    head = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    start, length = load_entry_ranges(indptr_ptr, segments_ptr, segment, segment < num_segments)
    identity: tl.constexpr = -float("inf") if IS_MAXIMUM else 0.0

    total = tl.full([BLOCK_ROWS, BLOCK_CHANNELS], identity, out_ptr.dtype.element_ty)
    offset = 0
    max_length = tl.max(length)
    while offset < max_length:
        for k in tl.static_range(UNROLL):
            mask = offset + k < length
            entry = load_index(entry_index_ptr, start + (offset + k), mask)
            value = tl.load(values_ptr + entry * NUM_HEADS + head, mask & (head < NUM_HEADS), identity)
            total = tl.maximum(total, value) if IS_MAXIMUM else total + value
        offset += UNROLL

    tile_mask = (segment < num_segments) & (head < NUM_HEADS)
    if IS_MAXIMUM:
        tl.store(out_ptr + segment * NUM_HEADS + head, total, tile_mask)
    else:
        row, slot = load_destinations(segments_ptr, segment, segment < num_segments)
        store_group_sums(out_ptr, workspace_ptr, row, slot, head, tile_mask, total, NUM_HEADS)


@triton.jit(do_not_specialize=["num_segments"])
def aggregate_heads_kernel(
    indptr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    entry_index_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    workspace_ptr: tl.tensor,
    num_segments: tl.int64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    X_HEADS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum the weighted rows of ``x`` over each segment, for one head. ``X_HEADS`` is 1 if all heads share ``x``."""
    segment = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    head = tl.program_id(1)
    channel = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = channel < NUM_CHANNELS
    row, slot = load_destinations(segments_ptr, segment, segment < num_segments)
    start, length = load_entry_ranges(indptr_ptr, segments_ptr, segment, segment < num_segments)

    total = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], out_ptr.dtype.element_ty)
    offset = 0
    max_length = tl.max(length)
    while offset < max_length:
        for k in tl.static_range(UNROLL):
            mask = offset + k < length
            entry = load_index(entry_index_ptr, start + (offset + k), mask)
            x_pair = load_index(indices_ptr, start + (offset + k), mask) * X_HEADS + head % X_HEADS
            weight = tl.load(weights_ptr + entry * NUM_HEADS + head, mask, 0.0)
            total += weight * tl.load(x_ptr + x_pair * NUM_CHANNELS + channel, mask & channel_mask, 0.0)
        offset += UNROLL

    feature = head * NUM_CHANNELS + channel
    tile_mask = (segment < num_segments) & channel_mask
    store_group_sums(out_ptr, workspace_ptr, row, slot, feature, tile_mask, total, NUM_HEADS * NUM_CHANNELS)


@triton.jit(do_not_specialize=["num_segments"])
def dynamic_backward_kernel(
    indptr_ptr: tl.tensor,
    segments_ptr: tl.tensor,
    entry_index_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    own_ptr: tl.tensor,
    gathered_ptr: tl.tensor,
    grad_scores_ptr: tl.tensor,
    edge_ids_ptr: tl.tensor,
    edge_attr_ptr: tl.tensor,
    projection_ptr: tl.tensor,
    negative_slope: tl.float64,
    out_ptr: tl.tensor,
    workspace_ptr: tl.tensor,
    num_segments: tl.int64,
    NUM_HEADS: tl.constexpr,
    NUM_CHANNELS: tl.constexpr,
    EDGE_DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum the gradients of the logits, without ``att``, over each segment, for one head.

    ``own_ptr`` holds the features of the segments' nodes, and ``gathered_ptr`` those of their neighbors.
    """
    dtype = out_ptr.dtype.element_ty
    width: tl.constexpr = NUM_HEADS * NUM_CHANNELS
    segment = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    head = tl.program_id(1)
    channel = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    feature = head * NUM_CHANNELS + channel
    tile_mask = (segment < num_segments) & (channel < NUM_CHANNELS)
    row, slot = load_destinations(segments_ptr, segment, segment < num_segments)
    start, length = load_entry_ranges(indptr_ptr, segments_ptr, segment, segment < num_segments)
    own = tl.load(own_ptr + row * width + feature, tile_mask, 0.0)
    slope_if_negative = tl.full([], negative_slope, dtype)

    total = tl.zeros([BLOCK_ROWS, BLOCK_CHANNELS], dtype)
    offset = 0
    max_length = tl.max(length)
    while offset < max_length:
        for k in tl.static_range(UNROLL):
            mask = offset + k < length
            entry = load_index(entry_index_ptr, start + (offset + k), mask)
            column = load_index(indices_ptr, start + (offset + k), mask)
            logits = own + tl.load(gathered_ptr + column * width + feature, mask & tile_mask, 0.0)
            if edge_attr_ptr is not None:
                edge_id = load_index(edge_ids_ptr, entry, mask)
                logits = add_edge_terms(
                    logits, edge_attr_ptr, projection_ptr, edge_id, feature, mask, tile_mask, width, EDGE_DIM
                )
            grad_score = tl.load(grad_scores_ptr + entry * NUM_HEADS + head, mask, 0.0)
            total += tl.where(logits > 0, grad_score, grad_score * slope_if_negative)
        offset += UNROLL
    store_group_sums(out_ptr, workspace_ptr, row, slot, feature, tile_mask, total, width)
