"""Find the nodes whose ids a model stores, as salted hashes, in another graph."""

import numpy as np
import pyarrow as pa

from ...io.node_ids import normalize_ids, normalize_notation
from ...serialization.hashing import hash_strings
from ...utils.chunks import split_rows

# The memory of an id as a Python string, in array elements, when chunks are sized.
ID_OVERHEAD_COLUMNS = 16


def hash_ids(ids: pa.Array, salt: str) -> bytes:
    """Return the concatenated digests of ``ids``."""
    return b"".join(hash_strings(ids[rows].to_pylist(), salt) for rows in split_rows(len(ids), ID_OVERHEAD_COLUMNS))


def view_digests(digests: bytes) -> np.ndarray:
    """View concatenated digests as an array with one integer for each."""
    return np.frombuffer(digests, np.uint64)


def find_hashed_ids(digests: bytes, graph_ids: pa.Array, salt: str) -> np.ndarray:
    """Return the index in ``graph_ids`` of the id that has each of ``digests``, or -1.

    If most are absent, ``graph_ids`` may be spelled differently, as in ``7.0`` or ``ANN``. They are then normalized, if
    that keeps them distinct and finds more.
    """
    sorted_digests, inverse = np.unique(view_digests(digests), return_inverse=True)
    if len(sorted_digests) == 0:
        return inverse
    indices = _find_sorted_digests(sorted_digests, graph_ids, salt)
    for normalize in (normalize_notation, normalize_ids):
        if 2 * np.count_nonzero(indices >= 0) >= min(len(sorted_digests), len(graph_ids)):
            break
        normalized_ids = normalize(graph_ids)
        if normalized_ids.equals(graph_ids) or len(normalized_ids.unique()) < len(graph_ids):
            continue
        normalized_indices = _find_sorted_digests(sorted_digests, normalized_ids, salt)
        if np.count_nonzero(normalized_indices >= 0) > np.count_nonzero(indices >= 0):
            indices = normalized_indices
    return indices[inverse]


def _find_sorted_digests(sorted_digests: np.ndarray, ids: pa.Array, salt: str) -> np.ndarray:
    """Return the index in ``ids`` of each digest, or -1. Only one chunk of ``ids`` is hashed at a time."""
    indices = np.full(len(sorted_digests), -1)
    for rows in split_rows(len(ids), ID_OVERHEAD_COLUMNS):
        digests = view_digests(hash_ids(ids[rows], salt))
        positions = np.searchsorted(sorted_digests, digests).clip(max=len(sorted_digests) - 1)
        is_match = sorted_digests[positions] == digests
        indices[positions[is_match]] = rows.start + np.flatnonzero(is_match)
    return indices
