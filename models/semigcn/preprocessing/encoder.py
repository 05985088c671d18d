"""Encode the columns and the feature matrix of a graph as one matrix of node features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from ..data.matrices import DenseOrSparse
from ..errors import InputError, format_argument
from ..io.column_names import find_columns, format_names
from ..io.node_graph import NodeGraph
from ..serialization.hashing import derive_salt
from .column_types import DATE_TYPES, SCALAR_TYPES, TOKEN_TYPES, ColumnReason, ColumnSpec, ColumnType
from .encoded_features import FEATURE_MATRIX_NAME, EncodedColumn, EncodedFeatures, LeakageFindings
from .feature_groups import FeatureGroup, parse_feature_groups, sort_used_specs
from .leakage import LeakageContext, find_leakage
from .neighbor_agreement import NeighborLabelCounter
from .scaling import FeatureScaler, concatenate_columns
from .statistics import GroupStatistics, count_nonzeros, sample_rows
from .type_inference import infer_column_specs

# The squared L2 norm of a row of counts. For comparison, one numeric column contributes about 1.
SQUARED_NORM_BY_TYPE = {ColumnType.CATEGORY: 1.0, ColumnType.TEXT: 2.0}
DEFAULT_SQUARED_NORM = 4.0
# The salt of the hashes is derived from this many nodes and edges.
NUM_SALT_ROWS = 1000


@dataclass(frozen=True)
class FeatureEncoder:
    """The fitted mapping from the columns and the feature matrix of a graph to its node features.

    Args:
        columns: The type of each column of the node table, including the ignored ones.
        uses_feature_matrix: Whether the training graph had a feature matrix.
        scalers: One scaler for all scalar columns, one for each other column, and one for the feature matrix, in that
            order. Columns are sorted by their normalized names.
        output_scale: The factor that gives the rows of the training features a mean squared L2 norm of 1.
        salt: The salt of the hashes that name tokens and features in ``scalers``, and nodes and edge types elsewhere.
        statistics: The statistics of the training features, for each scaler. Format versions 1 and 2 have none.
        ignored_matrix_columns: The indices of the feature matrix's columns that have target leakage.
        inferred_types: The type of each column before the check for target leakage. A model file does not store it.
    """

    columns: Sequence[ColumnSpec]
    uses_feature_matrix: bool
    scalers: Sequence[FeatureScaler]
    output_scale: float
    salt: str
    statistics: Sequence[GroupStatistics] = field(default=(), compare=False)
    ignored_matrix_columns: Sequence[int] = ()
    inferred_types: Mapping[str, ColumnType] = field(default_factory=dict, compare=False)

    @classmethod
    def fit(
        cls,
        graph: NodeGraph,
        y: np.ndarray,
        column_types: Mapping[str, str],
        count_neighbor_labels: NeighborLabelCounter | None = None,
    ) -> tuple[Self, DenseOrSparse | None]:
        """Infer the column types, fit the scalers, and encode the training graph.

        Args:
            graph: The training graph.
            y: The class index of each node, or -1, shape ``[num_nodes]``. It is used only to detect target leakage.
            column_types: The :class:`ColumnType` values that override inference, by column name. The feature matrix
                has the name ``features`` and the type ``vector``.
            count_neighbor_labels: The labels of each node's neighbors, which are further evidence on target leakage.

        Returns:
            The encoder, and the features of ``graph`` as :meth:`transform` returns them.

        Raises:
            InputError: If ``column_types`` is invalid, or a column is ambiguous or has an invalid value.
        """
        overrides = _parse_type_overrides(graph, column_types)
        columns = infer_column_specs(graph.columns, overrides)
        inferred_types = {spec.name: spec.column_type for spec in columns}
        uses_feature_matrix = graph.feature_matrix is not None
        groups = parse_feature_groups(graph, columns, uses_feature_matrix=uses_feature_matrix)
        salt = _derive_salt(graph, y)
        groups = [group if group.matrix.names is None else group.hash_names(salt) for group in groups]
        scalers = [_fit_scaler(group, ignored_indices=()) for group in groups]
        x = _scale_and_concatenate(groups, scalers)

        findings = LeakageFindings({})
        if x is not None:
            is_matrix_set_by_user = FEATURE_MATRIX_NAME in overrides and FEATURE_MATRIX_NAME not in graph.columns
            features = _attach_feature_origins(x, graph, groups, scalers)
            context = LeakageContext(graph.columns, columns, count_neighbor_labels)
            findings = find_leakage(features._replace(is_matrix_set_by_user=is_matrix_set_by_user), y, context)
            del features
        columns = tuple(_apply_leakage_reason(spec, findings.reason_by_column.get(spec.name)) for spec in columns)
        if findings.ignores_features:
            del x  # free the features before they are encoded again
            groups, scalers = _remove_leaking_features(groups, scalers, findings)
            x = _scale_and_concatenate(groups, scalers)

        output_scale = 1.0
        if x is not None:
            output_scale = _compute_output_scale(x)
            x *= np.float32(output_scale)
        rows = sample_rows(graph.num_nodes, graph.num_dense_columns)
        encoder = cls(
            columns=columns,
            uses_feature_matrix=uses_feature_matrix,
            scalers=tuple(scalers),
            output_scale=output_scale,
            salt=salt,
            statistics=[GroupStatistics.from_group(*pair, rows) for pair in zip(groups, scalers, strict=True)],
            ignored_matrix_columns=tuple(int(index) for index in findings.ignored_matrix_columns),
            inferred_types=inferred_types,
        )
        return encoder, x

    @property
    def has_features(self) -> bool:
        """Whether :meth:`transform` returns a matrix."""
        return any(scaler.count_columns or scaler.numeric_columns for scaler in self.scalers)

    @property
    def num_numeric_columns(self) -> int:
        """The number of dense output columns, without the missing-value indicators."""
        return sum(len(scaler.numeric_columns) for scaler in self.scalers)

    def drop_features(self) -> Self:
        """Return an encoder that reads nothing, and has only the names and types of the columns, for reports."""
        columns = tuple(ColumnSpec(spec.name, spec.column_type, spec.reason) for spec in self.columns)
        return replace(self, columns=columns, uses_feature_matrix=False, scalers=(), statistics=())

    def get_magnitudes_by_column(self) -> dict[str, np.ndarray]:
        """Return the quantiles of the nonzero absolute values that each scalar column had in :meth:`fit`."""
        names = [spec.name for spec in sort_used_specs(self.columns) if spec.column_type in SCALAR_TYPES]
        return dict(zip(names, self.statistics[0].numbers.magnitudes, strict=True)) if names else {}

    def parse_groups(self, graph: NodeGraph) -> list[FeatureGroup]:
        """Return the unscaled features of a graph for each scaler. See :meth:`transform` for the errors."""
        groups = parse_feature_groups(graph, self.columns, uses_feature_matrix=self.uses_feature_matrix)
        return [
            group.hash_names(self.salt)
            if scaler.num_unnamed_columns is None
            else group._replace(matrix=scaler.check_width(group.matrix, group.description))
            for group, scaler in zip(groups, self.scalers, strict=True)
        ]

    def transform(self, graph: NodeGraph) -> DenseOrSparse | None:
        """Encode the nodes of a graph. Columns and categories that :meth:`fit` did not see are ignored.

        Returns:
            Dense or CSR float32 features of shape ``[num_nodes, num_features]``, whose rows have an L2 norm of about
            1, or ``None`` if there are no features.

        Raises:
            InputError: If a required column or the feature matrix is absent, or has an invalid value.
        """
        groups = self.parse_groups(graph)
        x = _scale_and_concatenate(groups, self.scalers)
        del groups  # free the unscaled features before the product is allocated
        return None if x is None else x * np.float32(self.output_scale)


def _derive_salt(graph: NodeGraph, y: np.ndarray) -> str:
    rows = slice(NUM_SALT_ROWS)
    return derive_salt(
        [repr(graph.ids[rows].to_pylist()).encode(), graph.edge_index[:, rows].tobytes(), y[rows].tobytes()]
    )


def _parse_type_overrides(graph: NodeGraph, column_types: Mapping[str, str]) -> dict[str, ColumnType]:
    """Validate the user's column types, and return them under the graph's own spelling of each column name."""
    column_names = list(graph.columns)
    if graph.feature_matrix is not None:
        column_names.append(FEATURE_MATRIX_NAME)
    actual_names = find_columns(column_types, column_names)
    overrides = {}
    for requested_name, type_name in column_types.items():
        name = actual_names.get(requested_name)
        if name is None:
            raise InputError(
                f"{format_argument('columns')} names '{requested_name}', which is not a feature column; "
                f"choose from {format_names(column_names)}"
            )
        if type_name not in list(ColumnType):
            raise InputError(
                f"{format_argument('columns', {requested_name: type_name})}: unknown column type; "
                f"choose from {', '.join(ColumnType)}"
            )
        if name not in graph.columns and type_name != ColumnType.VECTOR:
            raise InputError(
                f"{format_argument('columns', {requested_name: type_name})}: the feature matrix has the type "
                f"{ColumnType.VECTOR}; to leave it out, omit {format_argument('features')}"
            )
        overrides[name] = ColumnType(type_name)
    return overrides


def _apply_leakage_reason(spec: ColumnSpec, reason: ColumnReason | None) -> ColumnSpec:
    """Return a spec that ignores a column with target leakage, or flags possible leakage, or else ``spec`` itself."""
    if reason is None:
        return spec
    return spec._replace(column_type=ColumnType.IGNORE if reason.is_ignored else spec.column_type, reason=reason)


def _fit_scaler(group: FeatureGroup, ignored_indices: Sequence[int]) -> FeatureScaler:
    if group.has_hashed_names and not group.specs:
        # Like a token, the name of a feature that only one node has is not stored.
        ignored_indices = [*ignored_indices, *np.flatnonzero(count_nonzeros(group.matrix.values) == 1)]
    return FeatureScaler.fit(
        group.matrix,
        is_token_matrix=group.column_type in TOKEN_TYPES,
        use_idf=group.column_type == ColumnType.TEXT,
        ignored_indices=ignored_indices,
    )


def _remove_leaking_features(
    groups: Sequence[FeatureGroup], scalers: Sequence[FeatureScaler], findings: LeakageFindings
) -> tuple[list[FeatureGroup], list[FeatureScaler]]:
    """Return the groups without the ignored columns, and scalers without the ignored tokens and matrix columns."""
    ignored_names = {name for name, reason in findings.reason_by_column.items() if reason.is_ignored}
    remaining_groups = []
    remaining_scalers = []
    offset = 0
    for group, scaler in zip(groups, scalers, strict=True):
        source_columns = scaler.find_source_columns(group.matrix)
        is_ignored_token = np.isin(offset + np.arange(len(source_columns)), findings.ignored_token_indices)
        offset += len(source_columns)
        ignored_indices = source_columns[is_ignored_token].tolist() if group.specs else findings.ignored_matrix_columns
        remaining_group = group.drop_columns(ignored_names)
        if remaining_group is None:
            continue
        is_unchanged = remaining_group is group and len(ignored_indices) == 0
        remaining_groups.append(remaining_group)
        remaining_scalers.append(scaler if is_unchanged else _fit_scaler(remaining_group, ignored_indices))
    return remaining_groups, remaining_scalers


def _attach_feature_origins(
    x: DenseOrSparse, graph: NodeGraph, groups: Sequence[FeatureGroup], scalers: Sequence[FeatureScaler]
) -> EncodedFeatures:
    """Determine which columns of ``x`` come from each column of the node table and of the feature matrix."""
    columns = []
    matrix_feature_indices = matrix_column_indices = np.zeros(0, int)
    offset = 0
    for group, scaler in zip(groups, scalers, strict=True):
        source_columns = scaler.find_source_columns(group.matrix)
        feature_indices = offset + np.arange(len(source_columns))
        offset += len(source_columns)
        if not group.specs:
            matrix_feature_indices = feature_indices
            matrix_column_indices = source_columns
            continue
        # A group of several specs has one unscaled column for each.
        group_ends = np.cumsum(np.bincount(source_columns, minlength=len(group.specs)))[: len(group.specs) - 1]
        indices_by_spec = np.split(feature_indices[source_columns.argsort(kind="stable")], group_ends)
        for spec, indices in zip(group.specs, indices_by_spec, strict=True):
            columns.append(EncodedColumn(spec, graph.columns[spec.name], indices))
    return EncodedFeatures(x, columns, graph.feature_matrix, matrix_feature_indices, matrix_column_indices)


def _weight_block(block: DenseOrSparse, column_type: ColumnType) -> DenseOrSparse:
    """Weight a scaled block relative to one numeric column. The features of a date together count as one column."""
    if sparse.issparse(block):
        return block * np.float32(SQUARED_NORM_BY_TYPE.get(column_type, DEFAULT_SQUARED_NORM) ** 0.5)
    if column_type in DATE_TYPES:
        return block / np.float32(block.shape[1] ** 0.5)
    return block


def _scale_and_concatenate(groups: Sequence[FeatureGroup], scalers: Sequence[FeatureScaler]) -> DenseOrSparse | None:
    """Scale and weight each group, and concatenate the results. Return ``None`` if there are no columns."""
    blocks = [
        _weight_block(block, group.column_type)
        for group, scaler in zip(groups, scalers, strict=True)
        for block in scaler.transform(group.matrix, group.description)
    ]
    return concatenate_columns(blocks) if blocks else None


def _compute_output_scale(x: DenseOrSparse) -> float:
    """Return the factor that gives the rows of ``x`` a mean squared L2 norm of 1."""
    values = x.data if sparse.issparse(x) else x.ravel()
    sum_of_squares = np.einsum("i,i", values, values, dtype=float)
    return float(np.sqrt(x.shape[0] / max(sum_of_squares, 1e-30)))
