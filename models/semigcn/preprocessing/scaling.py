"""Scale the columns of a feature matrix: L2-normalized counts, and robustly standardized numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse, to_dense
from ..errors import InputError
from ..io.node_graph import FeatureMatrix

# Columns that are mostly zero are treated as sparse counts if there are at least this many.
MIN_COUNT_COLUMNS = 32
MAX_VOCABULARY_SIZE = 50_000
# Medians and scales are estimated from a sample of this size.
MAX_SAMPLED_ROWS = 20_000
# From this scale, a median is rounded to a thousandth of it.
MIN_ROUNDED_SCALE = 10_000
# The arcsinh transform is about linear within this many scales of the median, and logarithmic beyond.
ARCSINH_LINEAR_RANGE = 3.0
# The distance between the 10% and 90% quantiles of the standard normal distribution.
NORMAL_INTERDECILE_RANGE = 2.56


def concatenate_columns(blocks: Sequence[DenseOrSparse]) -> DenseOrSparse:
    """Concatenate matrices horizontally. The result is CSR if under a quarter of its elements are stored."""
    total_numel = sum(block.shape[0] * block.shape[1] for block in blocks)
    stored_numel = sum(block.size for block in blocks)
    if stored_numel < total_numel / 4:
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr", dtype=np.float32)
    if len(blocks) == 1:
        return to_dense(blocks[0])
    return np.hstack([to_dense(block) for block in blocks])


def round_to_power_of_ten(values: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """Round each value to a multiple of the largest power of ten that does not exceed its ``resolution``.

    >>> round_to_power_of_ten(np.array([1234.5, 0.678]), np.array([50, 0.02])).tolist()
    [1230.0, 0.68]
    """
    exponents = np.floor(np.log10(resolution.clip(min=1e-300)))
    # Only non-negative powers of ten are exact.
    factors = 10 ** np.abs(exponents)
    return np.where(exponents < 0, np.rint(values * factors) / factors, np.rint(values / factors) * factors)


@dataclass(frozen=True)
class FeatureScaler:
    """The fitted scaling of one feature matrix, whose columns are either counts or numeric.

    Counts are multiplied by a weight per column, and each row of them is L2-normalized. Numeric columns are centered on
    the median, which also replaces a missing value, divided by a robust scale, and passed through an arcsinh transform.

    Args:
        count_columns: The names of the count columns. An unnamed column is named by its index.
        count_weights: The weight of each count column.
        numeric_columns: The names of the numeric columns.
        medians: The median of each numeric column.
        scales: A robust estimate of the standard deviation of each numeric column.
        missing_indicator_indices: The indices in ``numeric_columns`` that had missing values in :meth:`fit`. Each gets
            an additional indicator column.
        num_unnamed_columns: The required width of a matrix without column names, or ``None`` if it has names.
    """

    count_columns: Sequence[str]
    count_weights: Sequence[float]
    numeric_columns: Sequence[str]
    medians: Sequence[float]
    scales: Sequence[float]
    missing_indicator_indices: Sequence[int]
    num_unnamed_columns: int | None

    @classmethod
    def fit(
        cls,
        matrix: FeatureMatrix,
        *,
        is_token_matrix: bool = False,
        use_idf: bool = False,
        ignored_indices: Sequence[int] = (),
    ) -> Self:
        """Divide the columns into counts and numbers, and estimate their scaling.

        Args:
            matrix: Dense or CSR values of shape ``[num_nodes, num_columns]``, with NaN for a missing value.
            is_token_matrix: Whether every column counts a token. Tokens that occur in only one row are dropped, and
                so are all but the ``MAX_VOCABULARY_SIZE`` most frequent.
            use_idf: Whether to weight the counts by inverse document frequency, which gives TF-IDF.
            ignored_indices: The columns to leave out.
        """
        values = matrix.values
        column_names = np.array(get_column_names(matrix), object)
        column_nnz = np.asarray((values != 0).sum(0))
        is_used = np.full(len(column_names), True)
        is_used[list(ignored_indices)] = False
        if is_token_matrix:
            is_count = is_used
            count_index = _select_vocabulary(np.where(is_used, column_nnz, 0))
        else:
            is_count = is_used & (column_nnz < values.shape[0] / 2)
            if is_count.sum() < MIN_COUNT_COLUMNS:
                is_count[:] = False
            count_index = np.flatnonzero(is_count & (column_nnz > 0))
        numeric_index = np.flatnonzero(is_used & ~is_count)

        count_weights = _compute_count_weights(values[:, count_index], column_nnz[count_index], use_idf=use_idf)
        row_stride = math.ceil(values.shape[0] / MAX_SAMPLED_ROWS)
        medians, scales = _estimate_medians_and_scales(values[::row_stride][:, numeric_index])
        has_missing_values = np.isnan(to_dense(values.sum(0))[numeric_index])
        return cls(
            count_columns=tuple(column_names[count_index].tolist()),
            count_weights=tuple(count_weights.tolist()),
            numeric_columns=tuple(column_names[numeric_index].tolist()),
            medians=tuple(medians.tolist()),
            scales=tuple(scales.tolist()),
            missing_indicator_indices=tuple(np.flatnonzero(has_missing_values).tolist()),
            num_unnamed_columns=len(column_names) if matrix.names is None else None,
        )

    def find_source_columns(self, matrix: FeatureMatrix) -> np.ndarray:
        """Return the column of ``matrix`` that each column of the concatenated result of :meth:`transform` is from."""
        count_index = _find_column_indices(matrix, self.count_columns)
        numeric_index = _find_column_indices(matrix, self.numeric_columns)
        return np.concatenate([count_index, numeric_index, numeric_index[list(self.missing_indicator_indices)]])

    def mark_numeric_outputs(self) -> np.ndarray:
        """Return whether each column of the concatenated result of :meth:`transform` is in the dense block."""
        num_numeric_outputs = len(self.numeric_columns) + len(self.missing_indicator_indices)
        return np.repeat([False, True], [len(self.count_columns), num_numeric_outputs])

    def check_width(self, matrix: FeatureMatrix, description: str) -> FeatureMatrix:
        """Return ``matrix`` or, for a vector column that is missing for all nodes, a matrix of missing values.

        Raises:
            InputError: If a matrix without column names has a different width than in :meth:`fit`.
        """
        num_nodes, num_columns = matrix.values.shape
        if self.num_unnamed_columns and num_columns == 0:
            return FeatureMatrix(np.full((num_nodes, self.num_unnamed_columns), np.nan, np.float32))
        if self.num_unnamed_columns is not None and self.num_unnamed_columns != num_columns:
            raise InputError(
                f"{description} has {num_columns} values per node, but the model requires {self.num_unnamed_columns}"
            )
        return matrix

    def transform(self, matrix: FeatureMatrix, description: str) -> list[DenseOrSparse]:
        """Scale a matrix. A column that :meth:`fit` did not see is ignored, and one that is absent is read as zeros.

        Args:
            matrix: Dense or CSR values of shape ``[num_nodes, num_columns]``.
            description: What an error message calls the matrix.

        Returns:
            A CSR block of counts and a dense block of numbers, in float32. A block without columns is omitted.

        Raises:
            InputError: As :meth:`check_width` does.
        """
        matrix = self.check_width(matrix, description)
        blocks = []
        if self.count_columns:
            blocks.append(self._transform_counts(matrix))
        if self.numeric_columns:
            blocks.append(self._transform_numbers(matrix))
        return blocks

    def _transform_counts(self, matrix: FeatureMatrix) -> sparse.csr_array:
        """Weight the count columns, and L2-normalize each row."""
        counts = sparse.csr_array(select_columns(matrix, self.count_columns)).astype(float)
        counts.data = np.nan_to_num(counts.data) * np.array(self.count_weights)[counts.indices]
        row_norms = np.sqrt(counts.power(2).sum(1)).clip(min=1e-30)
        counts.data /= row_norms.repeat(np.diff(counts.indptr))
        return counts.astype(np.float32)

    def _transform_numbers(self, matrix: FeatureMatrix) -> np.ndarray:
        """Standardize the numeric columns, apply the arcsinh transform, and append the missing-value indicators."""
        numbers = to_dense(select_columns(matrix, self.numeric_columns))
        with np.errstate(over="ignore"):
            numbers = (numbers - np.array(self.medians, numbers.dtype)).astype(np.float32, copy=False)
            numbers /= np.array(self.scales, np.float32).clip(min=1e-36) * ARCSINH_LINEAR_RANGE
        missing_indicators = np.isnan(numbers[:, list(self.missing_indicator_indices)]).astype(np.float32)
        np.nan_to_num(numbers, copy=False)
        np.arcsinh(numbers, out=numbers)
        numbers *= ARCSINH_LINEAR_RANGE
        return np.hstack([numbers, missing_indicators]) if self.missing_indicator_indices else numbers


def get_column_names(matrix: FeatureMatrix) -> Sequence[str]:
    """Return the names of the columns or, if they have none, their indices as strings."""
    if matrix.names is None:
        return [str(index) for index in range(matrix.values.shape[1])]
    return matrix.names


def _find_column_indices(matrix: FeatureMatrix, names: Sequence[str]) -> np.ndarray:
    """Return the index of each named column, or -1 if ``matrix`` does not have it."""
    index_by_name = {name: index for index, name in enumerate(get_column_names(matrix))}
    return np.array([index_by_name.get(name, -1) for name in names], int)


def select_columns(matrix: FeatureMatrix, names: Sequence[str]) -> DenseOrSparse:
    """Return the named columns in that order, with zeros for a column that ``matrix`` does not have."""
    values = matrix.values
    column_index = _find_column_indices(matrix, names)
    if np.array_equal(column_index, np.arange(values.shape[1])):
        return values
    if (column_index < 0).any():  # the index -1 selects an appended column of zeros
        values = concatenate_columns([values, sparse.csr_array((values.shape[0], 1), dtype=np.float32)])
    return values[:, column_index]


def _select_vocabulary(document_frequency: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the most frequent tokens, among those that occur in more than one row."""
    token_index = np.flatnonzero(document_frequency > 1)
    by_descending_frequency = np.argsort(-document_frequency[token_index], kind="stable")
    return np.sort(token_index[by_descending_frequency[:MAX_VOCABULARY_SIZE]])


def _compute_count_weights(counts: DenseOrSparse, column_nnz: np.ndarray, *, use_idf: bool) -> np.ndarray:
    """Return weights that limit the root mean square of each column's nonzeros to 1, optionally times the IDF."""
    counts = sparse.csr_array(counts).astype(float)
    root_mean_square = np.sqrt(np.nan_to_num(counts.power(2).sum(0)) / column_nnz)
    weights = 1 / root_mean_square.clip(min=1)
    if use_idf:
        weights *= 1 + np.log(counts.shape[0] / column_nnz)
    return weights


def _estimate_medians_and_scales(sample: DenseOrSparse) -> tuple[np.ndarray, np.ndarray]:
    """Return the median and the scale of each column, ignoring missing values.

    The scale is the standard deviation of a normal distribution with the same interdecile range. Where that is zero,
    it is the column's standard deviation, or else 1.
    """
    if sample.shape[1] == 0:
        return np.zeros(0), np.zeros(0)
    sample = to_dense(sample).astype(float)
    sample[0, np.isnan(sample).all(0)] = 0  # a column of only NaNs has no quantiles
    lower_deciles, medians, upper_deciles = np.nanquantile(sample, [0.1, 0.5, 0.9], axis=0)
    robust_scales = (upper_deciles - lower_deciles) / NORMAL_INTERDECILE_RANGE
    scales = np.where(upper_deciles > lower_deciles, robust_scales, np.nanstd(sample, axis=0))
    # The median of large numbers, such as phone numbers, would reveal one of them.
    medians = np.where(scales < MIN_ROUNDED_SCALE, medians, round_to_power_of_ten(medians, scales.clip(min=1) / 1000))
    return medians, np.where(scales > 0, scales, 1)
