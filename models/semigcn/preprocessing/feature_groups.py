"""Parse the columns and the feature matrix of a graph into the groups of features that share a scaler."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError, format_argument
from ..io.column_names import find_columns, format_names, normalize_column_name
from ..io.node_graph import Column, FeatureMatrix, NodeGraph
from ..serialization.hashing import hash_names
from .column_parsing import parse_matrix_column, parse_scalar_values
from .column_types import SCALAR_TYPES, ColumnSpec, ColumnType
from .scaling import get_column_names


class FeatureGroup(NamedTuple):
    """Unscaled features that share a scaler: all scalar columns, one other column, or the graph's feature matrix.

    Args:
        description: What messages call the group.
        column_type: The type of its column; ``NUMBER`` for the scalar columns, and ``VECTOR`` for the feature matrix.
        matrix: Its values.
        specs: Its columns in the node table, which are none for the feature matrix.
        has_hashed_names: Whether the names in ``matrix`` are hashes of the user's tokens or feature names.
    """

    description: str
    column_type: ColumnType
    matrix: FeatureMatrix
    specs: Sequence[ColumnSpec]
    has_hashed_names: bool = False

    def hash_names(self, salt: str) -> "FeatureGroup":
        """Return the group with hashes as its column names. The names of the scalar columns are not data, and stay."""
        if self.column_type == ColumnType.NUMBER:
            return self
        matrix = FeatureMatrix(self.matrix.values, hash_names(get_column_names(self.matrix), salt))
        return self._replace(matrix=matrix, has_hashed_names=True)

    def drop_columns(self, names: Container[str]) -> "FeatureGroup | None":
        """Return the group without these columns of the node table, or ``None`` if it has no others."""
        indices = [index for index, spec in enumerate(self.specs) if spec.name not in names]
        if len(indices) == len(self.specs):
            return self
        if not indices:
            return None
        specs = [self.specs[index] for index in indices]
        matrix = FeatureMatrix(self.matrix.values[:, indices], [spec.name for spec in specs])
        return self._replace(matrix=matrix, specs=specs)


def find_required_columns(
    graph: NodeGraph, specs: Sequence[ColumnSpec], *, uses_feature_matrix: bool
) -> dict[str, Column]:
    """Return the graph's column for the name of each spec that is not ignored.

    Raises:
        InputError: If a column, or a required feature matrix, is absent.
    """
    actual_names = find_columns((spec.name for spec in specs), graph.columns)
    required_names = [spec.name for spec in specs if spec.column_type != ColumnType.IGNORE]
    absent_inputs = [name for name in required_names if name not in actual_names]
    remedy = f"pass {format_argument('nodes')} and {format_argument('features')} as for fit"
    if absent_inputs:
        remedy += f", or {format_argument('allow_drift', absent_inputs[0])} to predict without that column"
        known_names = set(actual_names.values())
        unknown_names = [name for name in graph.columns if name not in known_names]
        if unknown_names:
            remedy = f"if it has been renamed to {format_names(unknown_names)}, restore its name, or else {remedy}"
    if uses_feature_matrix and graph.feature_matrix is None:
        absent_inputs.append("a feature matrix")
    if absent_inputs:
        raise InputError(f"the model requires {format_names(absent_inputs)}, which these nodes do not have; {remedy}")
    return {name: graph.columns[actual_names[name]] for name in required_names}


def sort_used_specs(specs: Sequence[ColumnSpec]) -> list[ColumnSpec]:
    """Return the specs that are not ignored, sorted by their normalized names."""
    used_specs = [spec for spec in specs if spec.column_type != ColumnType.IGNORE]
    return sorted(used_specs, key=lambda spec: normalize_column_name(spec.name))


def parse_feature_groups(
    graph: NodeGraph, specs: Sequence[ColumnSpec], *, uses_feature_matrix: bool
) -> list[FeatureGroup]:
    """Parse the columns that are not ignored into unscaled matrices, in the order of ``FeatureEncoder.scalers``."""
    columns = find_required_columns(graph, specs, uses_feature_matrix=uses_feature_matrix)
    used_specs = sort_used_specs(specs)

    groups = []
    scalar_specs = [spec for spec in used_specs if spec.column_type in SCALAR_TYPES]
    if scalar_specs:
        # In float32, values with a large offset would lose precision before they are centered.
        values = np.empty((len(scalar_specs), len(graph)), np.float64)
        for index, spec in enumerate(scalar_specs):
            values[index] = parse_scalar_values(spec, columns[spec.name])
        matrix = FeatureMatrix(values.T, [spec.name for spec in scalar_specs])
        groups.append(FeatureGroup("the node table", ColumnType.NUMBER, matrix, scalar_specs))
    for spec in used_specs:
        if spec.column_type not in SCALAR_TYPES:
            matrix = parse_matrix_column(spec, columns[spec.name])
            groups.append(FeatureGroup(f"column '{spec.name}'", spec.column_type, matrix, [spec]))
    if uses_feature_matrix and graph.feature_matrix is not None:
        groups.append(FeatureGroup("the feature matrix", ColumnType.VECTOR, graph.feature_matrix, []))
    return groups
