"""The encoded node features with the origin of each, which the check for target leakage reads, and its result."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.matrices import DenseOrSparse
from ..io.node_graph import Column, FeatureMatrix
from .column_types import ColumnReason, ColumnSpec

# The name of the feature matrix in the ``columns`` and ``allow_drift`` parameters.
FEATURE_MATRIX_NAME = "features"


class EncodedColumn(NamedTuple):
    """A column of the node table that is not ignored.

    Args:
        spec: Its name and type.
        column: Its raw values.
        feature_indices: The columns of the encoded features that it produced, which may be none.
    """

    spec: ColumnSpec
    column: Column
    feature_indices: np.ndarray


class EncodedFeatures(NamedTuple):
    """The scaled features of the training graph.

    Args:
        x: Dense or CSR float32 features, shape ``[num_nodes, num_features]``.
        columns: The columns of the node table that are not ignored.
        matrix: The graph's feature matrix, before scaling.
        matrix_feature_indices: The columns of ``x`` that come from ``matrix``.
        matrix_column_indices: The column of ``matrix`` that each of ``matrix_feature_indices`` comes from.
        is_matrix_set_by_user: Whether the user has set the type of ``matrix``, which keeps all its columns.
    """

    x: DenseOrSparse
    columns: list[EncodedColumn]
    matrix: FeatureMatrix | None
    matrix_feature_indices: np.ndarray
    matrix_column_indices: np.ndarray
    is_matrix_set_by_user: bool = False


class LeakageFindings(NamedTuple):
    """The inputs that have, or may have, target leakage.

    Args:
        reason_by_column: The reason for each such column of the node table. ``ColumnReason.is_ignored`` determines
            whether the column is left out or only reported.
        ignored_matrix_columns: The indices of the columns of the feature matrix that are left out.
        ignored_token_indices: The columns of ``EncodedFeatures.x`` whose word or item is left out of its vocabulary.
    """

    reason_by_column: Mapping[str, ColumnReason]
    ignored_matrix_columns: Sequence[int] = ()
    ignored_token_indices: Sequence[int] = ()

    @property
    def ignores_features(self) -> bool:
        """Whether any column or token is left out."""
        if len(self.ignored_matrix_columns) or len(self.ignored_token_indices):
            return True
        return any(reason.is_ignored for reason in self.reason_by_column.values())
