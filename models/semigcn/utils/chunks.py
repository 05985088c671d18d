"""Split the rows of a large matrix into chunks of bounded size."""

from itertools import pairwise

import numpy as np

CHUNK_NUMEL = 2**22


def split_rows(num_rows: int, num_columns: int = 1) -> list[slice]:
    """Split the rows of a dense matrix into consecutive chunks of about ``CHUNK_NUMEL`` elements.

    Returns:
        At least one slice, which is empty if ``num_rows`` is zero.
    """
    rows_per_chunk = max(1, CHUNK_NUMEL // max(1, num_columns))
    starts = range(0, max(1, num_rows), rows_per_chunk)
    return [slice(start, min(start + rows_per_chunk, num_rows)) for start in starts]


def split_csr_rows(indptr: np.ndarray, max_nnz: int | None = None, num_columns: int = 1) -> list[slice]:
    """Split the rows of a CSR matrix into consecutive chunks of about ``max_nnz`` nonzeros. No row is split.

    Args:
        indptr: The row pointers, shape ``[num_rows + 1]``.
        max_nnz: The target number of nonzeros in a chunk; by default, ``CHUNK_NUMEL``.
        num_columns: The width of a dense result per row. Chunks are no longer than :func:`split_rows` allows for it.

    Returns:
        At least one slice of rows.
    """
    num_rows = len(indptr) - 1
    nnz_offsets = np.arange(0, indptr[-1], max_nnz or CHUNK_NUMEL, dtype=indptr.dtype)
    boundaries = {num_rows, *np.searchsorted(indptr, nnz_offsets).tolist()}
    boundaries.update(chunk.start for chunk in split_rows(num_rows, num_columns))
    return [slice(start, stop) for start, stop in pairwise(sorted(boundaries))] or [slice(0, 0)]
