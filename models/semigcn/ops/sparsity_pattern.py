"""The CSR structure of a sparse matrix, without its values."""

from functools import cached_property

import torch
from torch import Tensor

from .._compat.torch_transforms import is_functorch_active
from ..errors import InputError
from ..kernels import get_backend
from ..kernels.backend import Csr
from ..kernels.dropout import compute_rng_offsets
from .indexing import arange_int32
from .modes import call_without_transforms, disable_transforms, unwrap_functorch

# The limit on the number of rows, of columns and of nonzeros, which kernels index with int32.
MAX_INDEX_COUNT = 2**31 - 256


class SparsityPattern:
    """The positions of a sparse matrix's entries. The transpose and the RNG offsets for dropout are built once.

    Args:
        csr: The int32 row pointers and column indices.
        shape: The number of rows and of columns.
        permutation: For each entry in CSR order, its index in the list that the pattern was built from. By default,
            the identity.
        global_ids: The id of the node or feature that each row, and each column, represents. By default, its index.
            Dropout hashes these ids, so a submatrix gets the same masks as the full matrix.
        is_transposed: Whether this is the transpose of the original matrix, with nodes as columns.
    """

    def __init__(
        self,
        csr: Csr,
        shape: tuple[int, int],
        permutation: Tensor | None = None,
        global_ids: tuple[Tensor, Tensor] | None = None,
        is_transposed: bool = False,
    ) -> None:
        self.csr = csr
        self.shape = shape
        self.global_ids = global_ids
        self.is_transposed = is_transposed
        self._permutation = permutation

    @staticmethod
    def from_coo(
        rows: Tensor, columns: Tensor, shape: tuple[int, int], add_diagonal: bool = False
    ) -> "SparsityPattern":
        """Sort COO indices, whose range the caller has checked, into CSR order.

        With ``add_diagonal``, the ``min(shape)`` entries ``(i, i)`` are appended to the list before it is sorted.
        """
        check_matrix_size(shape, nnz=rows.size(0) + (shape[0] if add_diagonal else 0))
        if is_functorch_active():
            rows = unwrap_functorch(rows)
            columns = unwrap_functorch(columns)
        return call_without_transforms(_sort_coo, rows, columns, shape, add_diagonal)

    @staticmethod
    def create_identity(indptr: Tensor, global_ids: tuple[Tensor, Tensor] | None = None) -> "SparsityPattern":
        """Return the pattern of ``I``, given ``indptr = arange(size + 1)``, which also stores the column indices."""
        size = len(indptr) - 1
        return SparsityPattern(Csr(indptr, indptr[:-1]), (size, size), global_ids=global_ids)

    @property
    def permutation(self) -> Tensor:
        """For each entry in CSR order, its index in the list that the pattern was built from."""
        if self._permutation is None:
            return arange_int32(len(self.csr.indices), self.csr.indptr)
        return self._permutation

    @property
    def row_ids(self) -> Tensor:
        """The global id of each row."""
        return self.global_ids[0] if self.global_ids else arange_int32(self.shape[0], self.csr.indptr)

    @property
    def column_ids(self) -> Tensor:
        """The global id of each column."""
        return self.global_ids[1] if self.global_ids else arange_int32(self.shape[1], self.csr.indptr)

    def compute_row_index(self) -> Tensor:
        """Return the row index of each entry, shape ``[nnz]``."""
        return get_backend(self.csr.indptr).indptr_to_index(self.csr)

    @cached_property
    @disable_transforms
    def transposed(self) -> "SparsityPattern":
        """The pattern of the transpose. Its ``permutation`` indexes the entries of this pattern."""
        indptr, indices, permutation = get_backend(self.csr.indptr).transpose_csr(self.csr, self.shape[1])
        return SparsityPattern(
            create_csr(indptr, indices),
            shape=self.shape[::-1],
            permutation=permutation,
            global_ids=self.global_ids and self.global_ids[::-1],
            is_transposed=not self.is_transposed,
        )

    @cached_property
    @disable_transforms
    def column_rng_offsets(self) -> Tensor:
        """The dropout RNG offset of each column, which is a row of the dense operand."""
        return compute_rng_offsets(self.column_ids)

    @cached_property
    @disable_transforms
    def value_rng_offsets(self) -> Tensor:
        """The dropout RNG offset of each entry: that of its node plus its feature id, in either orientation."""
        if self.is_transposed:
            row_offsets = self.row_ids
            column_offsets = self.column_rng_offsets
        else:
            row_offsets = compute_rng_offsets(self.row_ids)
            column_offsets = self.column_ids
        return row_offsets.index_select(0, self.compute_row_index()) + column_offsets.index_select(0, self.csr.indices)


def check_matrix_size(shape: tuple[int, int], nnz: int) -> None:
    """Raise ``InputError`` if a matrix has too many rows, columns or nonzeros for int32 indices."""
    if max(*shape, nnz) > MAX_INDEX_COUNT:
        raise InputError(
            f"a {shape[0]:,} × {shape[1]:,} matrix with {nnz:,} nonzeros is too large: "
            f"the limit for each of these numbers is {MAX_INDEX_COUNT:,}; use a subgraph"
        )


def create_csr(indptr: Tensor, indices: Tensor) -> Csr:
    """Wrap CSR arrays with the schedule of their backend."""
    return get_backend(indptr).create_csr(indptr, indices)


def _sort_coo(rows: Tensor, columns: Tensor, shape: tuple[int, int], add_diagonal: bool) -> SparsityPattern:
    """Build a pattern from COO indices with the backend's stable sort by row."""
    if add_diagonal and shape[0] > shape[1]:  # the backend would add an entry to every row
        diagonal = torch.arange(shape[1], dtype=rows.dtype, device=rows.device)
        rows = torch.cat([rows, diagonal])
        columns = torch.cat([columns, diagonal])
        add_diagonal = False
    indptr, indices, permutation = get_backend(rows).coo_to_csr(rows, columns, shape[0], add_diagonal)
    return SparsityPattern(create_csr(indptr, indices), shape, permutation)
