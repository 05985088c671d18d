"""Trace the columns of the encoded features back to the user's columns, words and categories."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....io.node_graph import Column
from ....preprocessing.column_types import DATE_TYPES, SCALAR_TYPES, TOKEN_TYPES, ColumnType
from ....preprocessing.encoded_features import FEATURE_MATRIX_NAME
from ....preprocessing.encoder import FeatureEncoder
from ....preprocessing.feature_groups import find_required_columns, parse_feature_groups, sort_used_specs
from ....preprocessing.scaling import FeatureScaler, get_column_names
from ....preprocessing.structural_features import EDGE_TYPE_SEPARATOR
from ....serialization.hashing import hash_names
from ..inputs import GraphInputs

MATRIX_KIND = "matrix"
STRUCTURE_KIND = "structure"
_DEGREE_NAME_BY_DIRECTION = {"in": "in-degree", "out": "out-degree", "any": "degree"}


class FeatureOrigin(NamedTuple):
    """An input as the user knows it.

    Args:
        column: The name of its column, of the feature matrix, or of a feature that is computed from the edges.
        kind: The column's type, ``MATRIX_KIND`` or ``STRUCTURE_KIND``.
        part: The scaler's name for one word, item or element of the column, which is a hash or an index.
    """

    column: str
    kind: str
    part: str | None = None


class FeatureDescription(NamedTuple):
    """The name of an input, and the value that a node has in it, if that can be shown."""

    name: str
    value: str | None


def list_feature_origins(encoder: FeatureEncoder) -> list[FeatureOrigin]:
    """Return the origin of each column of the encoded features. A category or a date has no parts."""
    if not encoder.has_features:
        return []
    specs = sort_used_specs(encoder.columns)
    scalers = iter(encoder.scalers)
    origins = []
    if scalar_types := {spec.name: spec.column_type.value for spec in specs if spec.column_type in SCALAR_TYPES}:
        origins += [FeatureOrigin(name, scalar_types[name]) for name in _iter_output_names(next(scalers))]
    for spec in specs:
        if spec.column_type not in SCALAR_TYPES:
            has_parts = spec.column_type not in {ColumnType.CATEGORY, *DATE_TYPES}
            origins += [
                FeatureOrigin(spec.name, spec.column_type.value, name if has_parts else None)
                for name in _iter_output_names(next(scalers))
            ]
    if encoder.uses_feature_matrix:
        origins += [FeatureOrigin(FEATURE_MATRIX_NAME, MATRIX_KIND, name) for name in _iter_output_names(next(scalers))]
    return origins


def group_by_origin(origins: Sequence[FeatureOrigin]) -> tuple[list[FeatureOrigin], np.ndarray]:
    """Return the distinct ``origins``, and the index among them of each element."""
    index_by_origin: dict[FeatureOrigin, int] = {}
    indices = [index_by_origin.setdefault(origin, len(index_by_origin)) for origin in origins]
    return list(index_by_origin), np.array(indices, int)


def _iter_output_names(scaler: FeatureScaler) -> Iterator[str]:
    """Yield the name of the input column of each column that ``scaler`` outputs."""
    yield from scaler.count_columns
    yield from scaler.numeric_columns
    yield from (scaler.numeric_columns[index] for index in scaler.missing_indicator_indices)


class FeatureNamer:
    """Recovers the names that a model stores only as hashes, by hashing those in the input.

    Args:
        inputs: The whole graph, with its raw columns.
        nodes: Nodes that contain all words to be named. Values are those of the first.
    """

    def __init__(self, inputs: GraphInputs, nodes: np.ndarray) -> None:
        encoder = inputs.state.encoder
        edge_types = [] if inputs.graph.edge_type is None else inputs.graph.encode_edge_types()[1]
        self._edge_type_by_hash = dict(zip(inputs.hashed_edge_type_names, edge_types, strict=True))
        self._columns: dict[str, Column] = {}
        self._parts: dict[FeatureOrigin, tuple[str, float]] = {}
        if not encoder.has_features:
            return
        graph = inputs.graph.select_nodes(nodes, inputs.spill)
        self._columns = find_required_columns(graph, encoder.columns, uses_feature_matrix=encoder.uses_feature_matrix)
        groups = parse_feature_groups(graph, encoder.columns, uses_feature_matrix=encoder.uses_feature_matrix)
        for group, scaler in zip(groups, encoder.scalers, strict=True):
            if group.column_type == ColumnType.NUMBER:
                continue
            origin = FeatureOrigin(FEATURE_MATRIX_NAME, MATRIX_KIND)
            if group.specs:
                origin = FeatureOrigin(group.specs[0].name, group.column_type.value)
            names = get_column_names(group.matrix)
            parts = hash_names(names, encoder.salt) if scaler.num_unnamed_columns is None else names
            first_row = group.matrix.values[:1].sum(axis=0).tolist()
            for part, name, value in zip(parts, names, first_row, strict=True):
                self._parts[origin._replace(part=part)] = (name, value)

    def describe_feature(self, origin: FeatureOrigin) -> FeatureDescription:
        """Return a name such as ``age``, ``title: graph`` or ``features[3]``, and the first node's value."""
        if origin.kind == STRUCTURE_KIND:
            return FeatureDescription(f"graph: {self._format_structural_name(origin.column)}", None)
        if origin.part is None:
            return FeatureDescription(origin.column, format_value(self._columns[origin.column].values[0].as_py()))
        name, value = self._parts.get(origin, ("?", 0.0))
        if origin.kind in TOKEN_TYPES:
            return FeatureDescription(f"{origin.column}: {name}", "present" if value else "absent")
        return FeatureDescription(f"{origin.column}[{name}]", format_value(value))

    def _format_structural_name(self, name: str) -> str:
        direction, _, type_hash = name.partition(EDGE_TYPE_SEPARATOR)
        if direction not in _DEGREE_NAME_BY_DIRECTION:
            return name
        degree_name = _DEGREE_NAME_BY_DIRECTION[direction]
        return f"{degree_name} of type '{self._edge_type_by_hash.get(type_hash, '?')}'" if type_hash else degree_name


def format_value(value: object) -> str:
    """Format a value of the user's table.

    >>> format_value(0.123456789), format_value(None), format_value(["a", "b"])
    ('0.123457', 'missing', 'a, b')
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "missing"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
