"""Index arithmetic on the row pointers (``indptr``) of CSR matrices."""

import torch
from torch import Tensor


def arange_int32(length: int, like: Tensor) -> Tensor:
    """Return ``arange(length)`` as int32 on the device of ``like``."""
    return torch.arange(length, dtype=torch.int32, device=like.device)


def get_row_ranges(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start offset (in the dtype of ``indptr``) and the int32 number of entries of each of ``rows``."""
    starts = indptr.index_select(0, rows)
    lengths = (indptr.index_select(0, rows + 1) - starts).int()
    return starts, lengths


def lengths_to_indptr(lengths: Tensor) -> Tensor:
    """Convert the number of entries in each row to int32 row pointers, shape ``[len(lengths) + 1]``."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=torch.int32)])


def gather_rows(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row pointers of the submatrix of ``rows``, and the index of each of its entries in the full matrix."""
    starts, lengths = get_row_ranges(indptr, rows)
    selected_indptr = lengths_to_indptr(lengths)
    shifts = torch.repeat_interleave(starts - selected_indptr[:-1], lengths)
    return selected_indptr, shifts + arange_int32(len(shifts), rows)
