"""CSR matrices that are read a few rows at a time, so that they can be memory-mapped and exceed the int32 limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..ops.indexing import gather_rows, get_row_ranges
from ..ops.sparse_matrix import SparseMatrix
from ..utils.chunks import split_csr_rows
from .mapped_tensors import view_as_tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class CsrRows:
    """A CSR matrix with int32 or int64 indices, from which rows are extracted as a :class:`SparseMatrix`.

    Attributes:
        indptr: The row pointers, shape ``[num_rows + 1]``.
        indices: The column indices, shape ``[nnz]``.
        values: The values, shape ``[nnz]``, or ``None`` if all are 1.
        num_columns: The number of columns.
    """

    indptr: Tensor
    indices: Tensor
    values: Tensor | None
    num_columns: int

    @staticmethod
    def from_scipy(matrix: "csr_array", is_binary: bool = False) -> "CsrRows":
        """Wrap a SciPy CSR array without copying it. If ``is_binary``, its values are taken as 1 and never read."""
        return CsrRows(
            indptr=view_as_tensor(matrix.indptr),
            indices=view_as_tensor(matrix.indices),
            values=None if is_binary else view_as_tensor(matrix.data),
            num_columns=matrix.shape[1],
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def size(self, dim: int) -> int:
        """Return the size of a dimension, like ``Tensor.size``."""
        return (len(self), self.num_columns)[dim]

    def gather_entries(self, entry_index: Tensor) -> tuple[Tensor, Tensor]:
        """Return copies of the int32 column indices and of the values at the offsets ``entry_index``."""
        columns = self.indices.index_select(0, entry_index).int()
        if self.values is None:
            return columns, torch.ones_like(columns, dtype=torch.float32)
        return columns, self.values.index_select(0, entry_index)

    def select_rows(self, rows: Tensor) -> SparseMatrix:
        """Return the submatrix of the int32 ``rows``, in memory."""
        indptr, entry_index = gather_rows(self.indptr, rows)
        columns, values = self.gather_entries(entry_index)
        return SparseMatrix.from_csr(indptr, columns, values, global_ids=(rows, self._column_ids))

    def iter_chunks(self, num_channels: int) -> Iterator[tuple[slice, SparseMatrix]]:
        """Yield consecutive row ranges with their submatrices, sized for an SpMM with ``num_channels`` channels."""
        for rows in split_csr_rows(self.indptr.numpy(), num_columns=num_channels):
            indptr = self.indptr[rows.start : rows.stop + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            columns = self.indices[entries].int()
            values = torch.ones_like(columns, dtype=torch.float32) if self.values is None else self.values[entries]
            row_ids = torch.arange(rows.start, rows.stop, dtype=torch.int32, device="cpu")
            yield rows, SparseMatrix.from_csr((indptr - indptr[0]).int(), columns, values, (row_ids, self._column_ids))

    @cached_property
    def _column_ids(self) -> Tensor:
        return torch.arange(self.num_columns, dtype=torch.int32, device=self.indptr.device)


@dataclass(frozen=True, eq=False)
class ScaledCsrRows:
    """The matrix ``diag(row_scale) @ matrix @ diag(column_scale) + diag(diagonal)``, evaluated only where it is read.

    A scale of ``None`` is the identity. If there is a ``diagonal``, each row has one more entry, which is its last.
    """

    matrix: CsrRows
    row_scale: Tensor | None = None
    column_scale: Tensor | None = None
    diagonal: Tensor | None = None

    def get_row_ranges(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the start offset and the number of entries, including any diagonal entry, of each of ``rows``."""
        starts, lengths = get_row_ranges(self.matrix.indptr, rows)
        return starts, lengths if self.diagonal is None else lengths + 1

    def gather_entries(self, rows: Tensor, local_row: Tensor, entry_index: Tensor) -> tuple[Tensor, Tensor]:
        """Return the column indices and the scaled values of some entries.

        Args:
            rows: The int32 rows that the entries belong to.
            local_row: For each entry, the index of its row in ``rows``.
            entry_index: For each entry, its offset in ``matrix``. The end offset of a row denotes its diagonal entry.
        """
        if self.diagonal is None:
            columns, values = self.matrix.gather_entries(entry_index)
        elif len(self.matrix.indices) > 0:
            # The offset of a diagonal entry may be out of bounds. What is read for it is overwritten below.
            columns, values = self.matrix.gather_entries(entry_index.clamp(max=len(self.matrix.indices) - 1))
        else:
            columns = torch.zeros_like(local_row, dtype=torch.int32)
            values = self.diagonal.new_zeros(len(local_row))

        if self.row_scale is not None:
            values *= self.row_scale.index_select(0, rows).index_select(0, local_row)
        if self.column_scale is not None:
            values *= self.column_scale.index_select(0, columns)
        if self.diagonal is not None:
            row_ends = self.matrix.indptr.index_select(0, rows + 1)
            diagonal_entries = (entry_index == row_ends.index_select(0, local_row)).nonzero().flatten()
            nodes = rows[local_row[diagonal_entries]]
            columns[diagonal_entries] = nodes
            values[diagonal_entries] = self.diagonal[nodes]
        return columns, values
