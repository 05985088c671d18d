"""The sparse operand of SpMM: a sparsity pattern and its values."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import get_backend
from ..kernels.adjacency import SortedMatrix
from ..kernels.backend import Residual
from .checks import check_index_range
from .dtypes import get_accumulation_dtype
from .indexing import arange_int32, gather_rows
from .modes import call_without_transforms, disable_transforms, requires_autograd
from .sparsity_pattern import SparsityPattern, check_matrix_size, create_csr

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# SpGEMM is not attempted if it takes more multiplications than this for each nonzero of its two operands.
MAX_SPGEMM_MULTIPLICATIONS_PER_NONZERO = 8


class SparseMatrix:
    """A CSR matrix for :func:`~semigcn.ops.spmm.spmm`. Duplicate entries are summed.

    Args:
        pattern: The positions of the entries.
        values: The value of each entry in CSR order, shape ``[nnz]``. It may require a gradient.
        is_constant: Whether the caller knows that autograd does not track ``values``, which saves the check.

    Attributes:
        is_constant: Whether autograd does not track the values, so that matrices derived from them can be cached.
        dtype: The dtype of the values.
        device: The device of the values.
    """

    def __init__(self, pattern: SparsityPattern, values: Tensor, is_constant: bool = False) -> None:
        self.pattern = pattern
        self.values = values
        self.shape = pattern.shape
        self.dtype = values.dtype
        self.device = values.device
        self.is_constant = is_constant or not (values.requires_grad or requires_autograd(values))
        self._transposed: SparseMatrix | None = None

    @staticmethod
    def from_coo(rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> "SparseMatrix":
        """Build a matrix from unsorted COO entries. Half-precision values are stored, and summed, as float32.

        Raises:
            InputError: If ``rows``, ``columns`` and ``values`` are not vectors of the same length, or the matrix is too
                large for int32 indices.
            IndexError: If an index is outside ``shape``.
        """
        if not rows.shape == columns.shape == values.shape == (values.numel(),):
            raise InputError(
                "rows, columns and values of a sparse matrix must all have shape [nnz], "
                f"got {list(rows.shape)}, {list(columns.shape)} and {list(values.shape)}"
            )
        check_index_range("rows", rows, shape[0])
        check_index_range("columns", columns, shape[1])
        pattern = SparsityPattern.from_coo(rows, columns, shape)
        values = values.to(get_accumulation_dtype(values.dtype))
        return SparseMatrix(pattern, values.index_select(0, pattern.permutation))

    @staticmethod
    def from_csr(indptr: Tensor, indices: Tensor, values: Tensor, global_ids: tuple[Tensor, Tensor]) -> "SparseMatrix":
        """Wrap int32 CSR arrays that the caller has checked, without copying them.

        ``global_ids`` holds the node or feature id of each row and of each column, and so determines the shape.
        """
        row_ids, column_ids = global_ids
        shape = (len(row_ids), len(column_ids))
        return SparseMatrix(SparsityPattern(create_csr(indptr, indices), shape, global_ids=global_ids), values)

    @staticmethod
    def from_sorted(matrix: SortedMatrix, transposed: SortedMatrix, shape: tuple[int, int]) -> "SparseMatrix":
        """Wrap the results of ``Backend.build_adjacency`` as a constant matrix whose transpose is cached."""
        pattern = SparsityPattern(matrix.csr, shape, matrix.permutation)
        pattern.transposed = SparsityPattern(transposed.csr, shape[::-1], transposed.permutation, is_transposed=True)
        result = SparseMatrix(pattern, matrix.values, is_constant=True)
        result._transposed = SparseMatrix(pattern.transposed, transposed.values, is_constant=True)
        return result

    @staticmethod
    def create_identity(node_ids: Tensor, dtype: torch.dtype) -> "SparseMatrix":
        """Build the identity matrix whose rows and columns represent the int32 ``node_ids``."""
        indptr = arange_int32(len(node_ids) + 1, node_ids)
        pattern = SparsityPattern.create_identity(indptr, global_ids=(node_ids, node_ids))
        return SparseMatrix(pattern, node_ids.new_ones(len(node_ids), dtype=dtype))

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self.values.numel()

    def multiply(
        self, x: Tensor, bias: Tensor | None = None, relu: bool = False, residual: Residual | None = None
    ) -> Tensor:
        """Run ``Backend.spmm`` with this matrix and without dropout. Autograd does not record the call."""
        return get_backend(x).spmm(self.pattern.csr, self.values, x, None, bias, relu, residual)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the matrix is constant and equals ``I``, as the features of a featureless graph do."""
        indptr, indices, _ = self.pattern.csr
        num_rows, num_columns = self.shape
        if not (self.is_constant and num_rows == num_columns == len(indices)):
            return False
        is_diagonal = indptr.equal(arange_int32(num_rows + 1, indptr)) and indices.equal(indptr[:-1])
        return is_diagonal and bool((self.values == 1).all())

    @property
    def transposed(self) -> "SparseMatrix":
        """The transpose. It is cached only for a constant matrix: tracked values are valid for one forward pass."""
        if not self.is_constant:
            return self._build_transpose()
        if self._transposed is None:
            self._transposed = call_without_transforms(self._build_transpose)
        return self._transposed

    def _build_transpose(self) -> "SparseMatrix":
        pattern = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, pattern.permutation))

    @cached_property
    @disable_transforms
    def with_identity_rows(self) -> "SparseMatrix":
        """This constant matrix with its rows interleaved with those of ``I``: row ``2i + 1`` is row ``i`` of ``I``."""
        return self._interleave_identity(row_stride=2, column_stride=1)

    @cached_property
    @disable_transforms
    def with_identity_columns(self) -> "SparseMatrix":
        """This constant matrix with its columns interleaved with those of ``I``, which become the odd columns."""
        return self._interleave_identity(row_stride=1, column_stride=2)

    def _interleave_identity(self, row_stride: int, column_stride: int) -> "SparseMatrix":
        """Move entry ``(i, j)`` to ``(i * row_stride, j * column_stride)`` and fill the gaps with ``I``."""
        pattern = self.pattern
        num_rows, num_columns = self.shape
        shape = (row_stride * num_rows, column_stride * num_columns)
        check_matrix_size(shape, nnz=self.values.size(0) + num_rows)
        backend = get_backend(self.values)
        indptr, indices, values = backend.interleave_identity(pattern.csr, self.values, row_stride, column_stride)
        global_ids = None
        if pattern.global_ids:
            row_ids, column_ids = pattern.global_ids
            global_ids = (row_ids.repeat_interleave(row_stride), column_ids.repeat_interleave(column_stride))
        return SparseMatrix(SparsityPattern(create_csr(indptr, indices), shape, global_ids=global_ids), values)

    def to(self, device: torch.device) -> "SparseMatrix":
        """Copy the matrix to ``device``, unless it is on a device of that type already."""
        if self.values.device.type == device.type:
            return self
        pattern = self.pattern
        return SparseMatrix.from_csr(
            indptr=pattern.csr.indptr.to(device),
            indices=pattern.csr.indices.to(device),
            values=self.values.to(device),
            global_ids=(pattern.row_ids.to(device), pattern.column_ids.to(device)),
        )

    def to_dense(self) -> Tensor:
        """Return the matrix as a dense tensor."""
        coo_indices = (self.pattern.compute_row_index(), self.pattern.csr.indices)
        return self.values.new_zeros(self.shape).index_put(coo_indices, self.values, accumulate=True)

    def select_rows(self, rows: Tensor, columns: Tensor | None = None) -> "SparseMatrix":
        """Return the submatrix ``self[rows]``, or ``self[rows][:, columns]``, with the same global ids.

        Raises:
            IndexError: If a row is out of range, or has an entry in a column that ``columns`` does not list.
        """
        pattern = self.pattern
        check_index_range("rows", rows, self.shape[0])
        indptr, entry_index = gather_rows(pattern.csr.indptr, rows)
        indices = pattern.csr.indices.index_select(0, entry_index)
        column_ids = pattern.column_ids
        if columns is not None:
            local_column = torch.full_like(column_ids, -1)
            local_column[columns] = arange_int32(len(columns), columns)
            indices = local_column.index_select(0, indices)
            column_ids = column_ids[columns]
            check_index_range("a selected row with an entry outside the selected columns", indices, len(columns))
        selected_pattern = SparsityPattern(
            create_csr(indptr, indices),
            shape=(len(rows), len(column_ids)),
            global_ids=(pattern.row_ids[rows], column_ids),
            is_transposed=pattern.is_transposed,
        )
        return SparseMatrix(selected_pattern, self.values.index_select(0, entry_index))

    def spgemm(self, other: "SparseMatrix") -> "SparseMatrix | None":
        """Compute the sparse product ``self @ other``, without gradients, if it is cheaper to apply than its factors.

        Returns:
            The product, or ``None`` if it has at least as many nonzeros as both operands together, is too expensive to
            compute, or the operands are not on the CPU, from where they would have to be copied to the host.
        """
        if not self.values.is_cpu:
            return None
        operand_nnz = len(self.values) + len(other.values)
        num_multiplications = other.pattern.csr.indptr.diff().index_select(0, self.pattern.csr.indices).sum()
        if num_multiplications > MAX_SPGEMM_MULTIPLICATIONS_PER_NONZERO * operand_nnz:
            return None
        product = self.to_scipy() @ other.to_scipy()
        if product.nnz >= operand_nnz:
            return None
        return SparseMatrix.from_csr(
            indptr=torch.from_numpy(product.indptr).int(),
            indices=torch.from_numpy(product.indices).int(),
            values=torch.from_numpy(product.data),
            global_ids=(self.pattern.row_ids, other.pattern.column_ids),
        )

    def to_scipy(self) -> "csr_array":
        """Return the matrix as a SciPy CSR array, which on the CPU shares its memory."""
        from scipy.sparse import csr_array  # the import takes 0.1 s, and a single layer does not need it

        indptr, indices, _ = self.pattern.csr
        arrays = (self.values.numpy(force=True), indices.numpy(force=True), indptr.numpy(force=True))
        return csr_array(arrays, shape=self.shape)
