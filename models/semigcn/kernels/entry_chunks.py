"""Iterate over the entries of a CSR matrix in chunks, which bounds the temporaries of the reference backend."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .backend import Csr

MAX_CHUNK_NUMEL = 2**24  # limits each [nnz, num_channels] temporary


def indptr_to_index(csr: Csr) -> Tensor:
    """Return the row index of each entry."""
    return torch.repeat_interleave(csr.indptr.diff(), output_size=len(csr.indices))


def iterate_entry_chunks(csr: Csr, numel_per_entry: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield the offset, rows and columns of chunks of entries whose temporaries fit in ``MAX_CHUNK_NUMEL``."""
    rows = indptr_to_index(csr)
    chunk_nnz = max(1, MAX_CHUNK_NUMEL // max(1, numel_per_entry))
    for start in range(0, len(rows), chunk_nnz):
        end = start + chunk_nnz
        yield start, rows[start:end], csr.indices[start:end]
