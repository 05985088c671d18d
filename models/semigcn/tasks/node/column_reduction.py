"""Reduce a feature matrix of any width to a bounded number of dense columns. No label is read."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

from ...data.matrices import DenseOrSparse, to_dense
from ...serialization.schema import SchemaError

# A column is dense if it is nonzero in over half of the rows.
MAX_SELECTED_COLUMNS = 256
MAX_SELECTED_SPARSE_COLUMNS = 64
MAX_AGGREGATED_COLUMNS = 48
NUM_COMPONENTS = 32
# Bounds on the sample of rows that the reduction is fitted on.
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_VALUES = 2**23


class ColumnReduction(NamedTuple):
    """A selection of the columns with the most nonzeros and, for a wide matrix, a truncated SVD.

    Args:
        selected_columns: The columns that a node's own features keep, int64.
        aggregated_columns: The columns that are also aggregated over its neighbors, int64.
        projection: The singular vectors, ``[num_columns, num_components]``. The components are aggregated too. There
            are none if all columns are aggregated.
    """

    selected_columns: np.ndarray
    aggregated_columns: np.ndarray
    projection: np.ndarray

    @staticmethod
    def fit(matrix: DenseOrSparse) -> "ColumnReduction":
        """Fit the reduction on a deterministic sample of the rows of ``matrix``."""
        from sklearn.utils.extmath import randomized_svd

        num_rows, num_columns = matrix.shape
        if num_columns <= MAX_AGGREGATED_COLUMNS:
            return ColumnReduction(np.arange(num_columns), np.arange(num_columns), np.zeros((num_columns, 0), "f4"))

        # The size of a sparse array is its number of nonzeros.
        sample_size = min(num_rows, MAX_SAMPLE_ROWS, max(1, MAX_SAMPLE_VALUES * num_rows // max(1, matrix.size)))
        sample = matrix[np.sort(np.random.default_rng(0).choice(num_rows, sample_size, replace=False))]
        nonzero_counts = (sample != 0).sum(axis=0)
        ranked_columns = np.argsort(-nonzero_counts, kind="stable")
        num_dense_columns = np.count_nonzero(2 * nonzero_counts > sample_size)
        with threadpool_limits(1, "blas"):  # the rounding must not depend on the number of threads
            singular_vectors = randomized_svd(sample, NUM_COMPONENTS, n_iter=3, random_state=0)[2]
        return ColumnReduction(
            selected_columns=ranked_columns[
                : min(num_dense_columns + MAX_SELECTED_SPARSE_COLUMNS, MAX_SELECTED_COLUMNS)
            ],
            aggregated_columns=ranked_columns[: min(num_dense_columns, MAX_AGGREGATED_COLUMNS)].copy(),
            projection=np.ascontiguousarray(singular_vectors.T, np.float32),
        )

    @staticmethod
    def from_tensors(tensors: Mapping[str, torch.Tensor], prefix: str) -> "ColumnReduction":
        """Undo :meth:`to_tensors`."""
        return ColumnReduction(*(tensors[prefix + name].numpy(force=True) for name in ColumnReduction._fields))

    def to_tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        """Return copies of the arrays, each named by ``prefix`` and its field."""
        return {prefix + name: torch.tensor(array) for name, array in self._asdict().items()}

    def check_structure(self) -> None:
        """Raise ``SchemaError`` unless the arrays have their documented layouts and the indices are in range."""
        if [(array.dtype, array.ndim) for array in self] != [(np.int64, 1), (np.int64, 1), (np.float32, 2)]:
            raise SchemaError("the arrays of its column reduction have wrong shapes or dtypes")
        columns = np.append(self.selected_columns, self.aggregated_columns)
        if ((columns < 0) | (columns >= len(self.projection))).any() or not np.isfinite(self.projection).all():
            raise SchemaError("its column reduction has an index that is out of range, or a value that is not finite")

    def reduce_rows(self, rows: DenseOrSparse, *, for_aggregation: bool) -> np.ndarray:
        """Return the selected or the aggregated columns of ``rows``, followed by the components, in float32."""
        blocks = [to_dense(rows[:, self.aggregated_columns if for_aggregation else self.selected_columns])]
        if self.projection.size:
            # Unlike that of BLAS, the rounding of this product depends on neither the threads nor the other rows.
            blocks.append(sparse.csr_array(rows) @ self.projection)
        return np.hstack(blocks, dtype=np.float32)
