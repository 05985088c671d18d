"""Add the messages of an unsorted edge list to the rows of a matrix, from compiled code."""

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from .simd import DEFAULT_LANES, hide_from_optimizer, load, prefetch, store

PREFETCH_DISTANCE = 12  # in entries
PREFETCHED_LANES = 64  # of each row; the processor prefetches the rest of a wider one


@register_jitable(forceinline=True)
def _add_message(out: np.ndarray, out_offset: int, x: np.ndarray, x_offset: int, value: float, num_active: int) -> None:
    """Add ``value`` times one vector of ``x`` to ``out``. The offsets are flat."""
    message = value * load(x, x_offset, num_active, DEFAULT_LANES)
    store(out, out_offset, num_active, load(out, out_offset, num_active, DEFAULT_LANES) + message)


@register_jitable(forceinline=True)
def add_scaled_row(out: np.ndarray, out_row: int, x: np.ndarray, x_row: int, value: float) -> None:
    """Add ``value`` times a row of ``x`` to a row of ``out``."""
    num_channels = out.shape[1]
    num_tail_channels = num_channels % DEFAULT_LANES
    tail_start = num_channels - num_tail_channels
    x_offset = x_row * num_channels
    out_offset = out_row * num_channels
    channel = 0
    while channel < tail_start:
        _add_message(out, out_offset + channel, x, x_offset + channel, value, DEFAULT_LANES)
        channel = hide_from_optimizer(channel + DEFAULT_LANES)
    if num_tail_channels:
        _add_message(out, out_offset + tail_start, x, x_offset + tail_start, value, num_tail_channels)


@register_jitable
def add_messages(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    scale: float,
    x: np.ndarray,
    out: np.ndarray,
    first_row: int,
    end_row: int,
) -> None:
    """Add ``scale * A @ x`` to ``out[first_row:end_row]``, in the order of the entries of the COO matrix ``A``."""
    for entry in range(len(values)):
        prefetch_entry = uint64(min(entry + PREFETCH_DISTANCE, len(values) - 1))
        if uint64(rows[prefetch_entry] - first_row) < uint64(end_row - first_row):
            prefetch(x, columns[prefetch_entry] * x.shape[1], PREFETCHED_LANES)
        if uint64(rows[entry] - first_row) < uint64(end_row - first_row):
            add_scaled_row(out, rows[entry], x, columns[entry], values[entry] * out.dtype.type(scale))
