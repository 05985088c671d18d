"""Convert a table of edges to a graph, one chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, permutations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.spill import SpillBuffer, SpillContext, concatenate_chunks
from .arrow_spill import spill_array
from .column_names import (
    EDGE_TYPE_COLUMN_NAMES,
    ENDPOINT_COLUMN_PREFIXES,
    UNNAMED_INDEX_COLUMN,
    WEIGHT_COLUMN_NAMES,
    find_default_columns,
    format_names,
    normalize_requested_names,
)
from .decimal_marks import DecimalMarkEvidence
from .edge_attributes import EdgeAttributeReader
from .edge_layouts import contains_neighbor_lists, expand_neighbor_lists, transpose_edge_index
from .endpoints import SOURCE_ROLE, TARGET_ROLE, EndpointRole, choose_endpoints
from .footer import drop_last_row, has_edge_footer
from .header import HeaderHints, apply_header
from .id_spaces import separate_id_spaces
from .missing_ids import check_no_missing_value_ids
from .node_graph import Column, NodeGraph
from .node_ids import is_integer_typed
from .node_table import NodeHints
from .options import ReadOptions
from .table import Table
from .values import find_indices, infer_decimal_marks, parse_finite_numbers, to_numpy_mask, to_string_array

# Endpoints are encoded once the pending edges outnumber the known nodes by this many. Each encoding rehashes all known
# ids, so this keeps the total time linear in the number of edges.
MIN_PENDING_EDGES = 2**22
# The numbers of leading rows from which the roles of unnamed columns are inferred.
NUM_TRIPLE_SAMPLE_ROWS = 10_000
NUM_WEIGHT_SAMPLE_ROWS = 100
NUM_INDEX_SAMPLE_ROWS = 10_000

_DECIMAL_MARK_REMEDY = "write the weights with a decimal point and no thousands separator"


class NegativeWeightError(InputError):
    """An edge weight is negative."""


class _EdgeColumns(NamedTuple):
    """The name of the column that is read for each role, and the names of the remaining columns."""

    source: str
    target: str
    weight: str | None
    edge_type: str | None
    remaining: list[str]


class ParsedEdges(NamedTuple):
    """The graph of an edge table, and for the source and the target, the column's name and whether it has integers."""

    graph: NodeGraph
    endpoint_names: list[str]
    has_integer_type: list[bool]


class _StringEncoder:
    """Maps strings to consecutive int32 indices in order of first occurrence, across calls."""

    def __init__(self) -> None:
        self.vocabulary = pa.array([], pa.string())

    def encode(self, arrays: list[pa.Array]) -> np.ndarray:
        """Return the indices of the concatenated ``arrays``. Each call rehashes the entire vocabulary."""
        if not any(len(array) for array in arrays):
            return np.empty(0, dtype=np.int32)
        num_known_strings = len(self.vocabulary)
        try:
            encoded = pa.chunked_array([self.vocabulary, *arrays]).dictionary_encode()
        except pa.ArrowCapacityError as error:
            raise InputError("the distinct node ids exceed 2 GiB in total; use shorter ids") from error
        self.vocabulary = encoded.chunk(0).dictionary
        return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[num_known_strings:]


def parse_edge_weights(column: Column, decimal_mark: str | None = None) -> np.ndarray:
    """Parse a column as float32 edge weights. A missing weight is 1.

    Args:
        column: The weights.
        decimal_mark: ``"."`` or ``","``. By default, it is inferred from ``column``.

    Raises:
        InputError: If a weight is negative or not a finite number, or if the decimal mark is ambiguous.
    """
    decimal_mark = decimal_mark or DecimalMarkEvidence(column).choose_mark(_DECIMAL_MARK_REMEDY)
    remedy = f"correct it, or pass {format_argument('weight', 'none')}"
    weights = parse_finite_numbers(column.values, decimal_mark, column.format_location, remedy)
    if (weights < 0).any():
        row = int((weights < 0).argmax())
        raise NegativeWeightError(f"{column.format_location(row)}: the weight {weights[row]:g} is negative; {remedy}")
    return np.nan_to_num(weights, nan=1).astype(np.float32)


def may_be_signed_amount(weight_name: str | None, options: ReadOptions) -> bool:
    """Return whether the weight column was chosen only for its name ``value``, which signed amounts have too."""
    return options.weight is None and bool(find_default_columns([weight_name or ""], ["value"]))


def describe_signed_amount(name: str | None) -> str:
    """Return the note on a column that is not read as weights, because it has negative numbers."""
    return f"The edge column '{name}' has negative numbers, so it is read as an attribute, and not as the weight."


def _iter_known_ids(node_ids: pa.Array | None, table: Table) -> Iterator[pa.Array]:
    """Yield, for each chunk, the table's first two values where they recur in the first three columns.

    The first array also has those that are among ``node_ids``.
    """
    first_values = table.get_row(0)[:2]
    for chunk_index, chunk in enumerate(table.iter_chunks()):
        first_row = 1 if chunk_index == 0 else 0
        extra_ids = [node_ids] if chunk_index == 0 and node_ids is not None else []
        arrays = [*(to_string_array(values[first_row:]) for values in chunk.arrays[:3]), *extra_ids]
        recurring = [value for value in first_values if any(pc.equal(array, value).true_count for array in arrays)]
        yield pa.array(recurring, pa.string())


def _looks_like_triples(table: Table) -> bool:
    """Return whether three unnamed columns are a subject node, a relation and an object node."""
    subjects, relations, objects = (to_string_array(values[:NUM_TRIPLE_SAMPLE_ROWS]) for values in table.arrays)
    if infer_decimal_marks(relations):
        return False
    return bool((find_indices(relations, subjects) < 0).all() and (find_indices(objects, subjects) >= 0).any())


def _format_row_requirement(roles: Sequence[EndpointRole]) -> str:
    """Format the clause of an error message that names the two values that every row needs."""
    return f"each row needs both {roles[0].parameter} and {roles[1].parameter}"


def _resolve_requested_endpoints(table: Table, options: ReadOptions, roles: Sequence[EndpointRole]) -> list[str | None]:
    """Return the exact names of the endpoint columns that the user specified."""
    source, target = (
        table.choose_column(role.parameter, requested_column, ())
        for role, requested_column in zip(roles, (options.source, options.target), strict=True)
    )
    if source is not None and source == target:
        flags = " and ".join(format_argument(role.parameter) for role in roles)
        raise InputError(
            f"{flags} are both the column '{source}' of {table.source_name}; specify two different columns"
        )
    return [source, target]


def _has_repeating_index(table: Table) -> bool:
    """Return whether the unnamed index has repeated values, so that it may contain the sources."""
    values = table.get_column(UNNAMED_INDEX_COLUMN).values[:NUM_INDEX_SAMPLE_ROWS]
    return len(values.unique()) < len(values)


def _choose_edge_columns(
    table: Table, options: ReadOptions, roles: Sequence[EndpointRole], node_ids: pa.Array | None
) -> _EdgeColumns:
    """Assign columns to the roles of an edge table: by option, else by default name, else by values and position."""
    names = [name for name in table.column_names or () if name != UNNAMED_INDEX_COLUMN or table.num_columns == 2]
    if len(names) < 2:
        raise InputError(f"{table.source_name} has only one column; {_format_row_requirement(roles)}")
    requested_names = _resolve_requested_endpoints(table, options, roles)
    if len(names) < table.num_columns and (UNNAMED_INDEX_COLUMN in requested_names or _has_repeating_index(table)):
        names.append(UNNAMED_INDEX_COLUMN)  # last, so that its position does not make it an endpoint
    weight = table.choose_column("weight", options.weight, WEIGHT_COLUMN_NAMES)
    edge_type = table.choose_column("edge_type", options.edge_type, EDGE_TYPE_COLUMN_NAMES)

    may_be_triples = names == ["1", "2", "3"] and options.edge_type is None and not any((*requested_names, weight))
    if may_be_triples and _looks_like_triples(table):
        edge_type = "2"

    candidates = [name for name in names if name in requested_names or name not in (weight, edge_type)]
    if len(candidates) < 2:
        raise InputError(
            f"{table.source_name} has the columns {format_names(names)}; specify the endpoint columns with "
            f"{format_argument(roles[0].parameter)} and {format_argument(roles[1].parameter)}"
        )
    source, target = choose_endpoints(table, candidates, roles, requested_names, node_ids)
    unassigned = [name for name in candidates if name not in (source, target)]

    # An unnamed third column contains weights if it is numeric, and otherwise edge types.
    if unassigned[:1] == ["3"]:
        is_numeric = bool(infer_decimal_marks(table.get_column("3").values[:NUM_WEIGHT_SAMPLE_ROWS]))
        if is_numeric and options.weight is None:
            weight = unassigned.pop(0)
        elif not is_numeric and edge_type is None and options.edge_type is None:
            edge_type = unassigned.pop(0)
    return _EdgeColumns(source, target, weight, edge_type, remaining=unassigned)


class _EdgeRows:
    """The rows of an edge table, with one edge each and without a footer. Iterating yields them in chunks."""

    def __init__(self, table: Table, columns: _EdgeColumns, node_ids: pa.Array | None) -> None:
        self.notes: dict[str, None] = {}
        self._table = table
        self._node_ids = node_ids
        self._list_column = None
        for name, other_name in permutations(columns[:2]):
            if contains_neighbor_lists(table.get_column(name).values, table.get_column(other_name).values, node_ids):
                self._list_column = name
                self.notes[f"{table.source_name}: each list in column {name} is read as one edge per item."] = None

    def __iter__(self) -> Iterator[Table]:
        chunks = self._table.iter_chunks()
        may_have_footer = self._table.iter_remaining_chunks is not None  # that of a single chunk is already dropped
        while (chunk := next(chunks, None)) is not None:
            if may_have_footer and has_edge_footer(chunk, self._node_ids):
                next_chunk = next(chunks, None)
                if next_chunk is None:
                    chunk = drop_last_row(chunk)
                    self.notes[chunk.notes[-1]] = None
                else:
                    chunks = chain([next_chunk], chunks)
            yield chunk if self._list_column is None else expand_neighbor_lists(chunk, self._list_column)


def _read_weights(rows: _EdgeRows, column_name: str, decimal_mark: str, spill: SpillContext) -> np.ndarray:
    return concatenate_chunks(
        (parse_edge_weights(chunk.get_column(column_name), decimal_mark) for chunk in rows), spill
    )


def _read_edge_chunks(
    rows: _EdgeRows, columns: _EdgeColumns, options: ReadOptions, row_requirement: str, spill: SpillContext
) -> NodeGraph:
    """Encode the endpoints, weights, types and attributes of all chunks into a graph.

    ``row_requirement`` is the last clause of the error message for a missing endpoint.
    """
    node_encoder = _StringEncoder()
    type_encoder = _StringEncoder()
    edge_buffer = SpillBuffer(spill)
    weight_buffer = SpillBuffer(spill)
    type_buffer = SpillBuffer(spill)
    pending_sources: list[pa.Array] = []
    pending_targets: list[pa.Array] = []
    decimal_evidence = DecimalMarkEvidence()
    attribute_reader = EdgeAttributeReader(columns.remaining, options, spill)

    def encode_pending_edges() -> None:
        endpoints = node_encoder.encode([*pending_sources, *pending_targets])
        edge_buffer.append(endpoints.reshape(2, -1).T)
        pending_sources.clear()
        pending_targets.clear()

    for chunk in rows:
        if sum(map(len, pending_sources)) > len(node_encoder.vocabulary) + MIN_PENDING_EDGES:
            encode_pending_edges()
        sources = to_string_array(chunk.get_column(columns.source).values)
        targets = to_string_array(chunk.get_column(columns.target).values)
        if sources.null_count or targets.null_count:
            row = int((to_numpy_mask(sources.is_null()) | to_numpy_mask(targets.is_null())).argmax())
            raise InputError(f"{chunk.format_location(row)} has a missing endpoint; {row_requirement}")
        pending_sources.append(sources)
        pending_targets.append(targets)
        if columns.weight:
            decimal_evidence.add_chunk(chunk.get_column(columns.weight))
            decimal_mark = decimal_evidence.certain_mark or "."
            weight_buffer.append(parse_edge_weights(chunk.get_column(columns.weight), decimal_mark))
        if columns.edge_type:
            type_names = to_string_array(chunk.get_column(columns.edge_type).values).fill_null("")
            type_buffer.append(type_encoder.encode([type_names]))
            del type_names
        attribute_reader.add_chunk(chunk)
    encode_pending_edges()

    ids = spill_array(node_encoder.vocabulary, spill)
    edge_index = edge_buffer.finalize().T
    edge_weight = None
    if columns.weight:
        edge_weight = weight_buffer.finalize()
        if decimal_evidence.choose_mark(_DECIMAL_MARK_REMEDY) == "," and decimal_evidence.has_ambiguous_values:
            # The chunks before the first certain decimal comma were read with a decimal point.
            edge_weight = _read_weights(rows, columns.weight, ",", spill)
    edge_type = None
    if columns.edge_type:
        edge_type = pa.DictionaryArray.from_arrays(type_buffer.finalize(), type_encoder.vocabulary)
    attributes, ignored_names, notes = attribute_reader.finalize(rows)
    graph = NodeGraph(
        ids, edge_index, edge_weight, edge_type, edge_attributes=attributes, ignored_edge_columns=ignored_names
    )
    return graph.add_notes(*notes)


def _apply_gephi_direction(graph: NodeGraph) -> NodeGraph:
    """If every edge type is "Directed" or "Undirected", as in Gephi's ``Type`` column, use it as the direction."""
    if graph.edge_type is None:
        return graph
    direction_indices = find_indices(pc.utf8_lower(graph.edge_type.dictionary), ["undirected", "directed"])
    if (direction_indices < 0).any():
        return graph
    return replace(graph, edge_type=None).declare_direction(directed=bool(direction_indices.any()))


def parse_edge_table(
    table: Table,
    options: ReadOptions,
    spill: SpillContext,
    *,
    node_ids: pa.Array | None = None,
    roles: Sequence[EndpointRole] = (SOURCE_ROLE, TARGET_ROLE),
) -> ParsedEdges:
    """Build a graph from a table of edges, in which equal ids are one node. Nodes are in order of first occurrence.

    Args:
        table: The table, or its first chunk.
        options: The columns and the header, where the user specified them.
        spill: Where large results are stored.
        node_ids: Strings that are probably node ids, which help to find the header and the endpoint columns.
        roles: The parameter and the default names of the source column and of the target column.
    """
    if not (options.source or options.target):
        table = transpose_edge_index(table)
    keywords = {
        *(name for role in roles for name in role.default_names),
        *ENDPOINT_COLUMN_PREFIXES,
        "weight",
        *normalize_requested_names(options.source, options.target),
    }
    if table.iter_remaining_chunks is None and len(table) > 1 and has_edge_footer(table, node_ids):
        table = drop_last_row(table)
    hints = HeaderHints("header", keywords, num_id_columns=2, iter_known_ids=partial(_iter_known_ids, node_ids))
    table = apply_header(table, options.header, hints)
    columns = _choose_edge_columns(table, options, roles, node_ids)
    rows = _EdgeRows(table, columns, node_ids)
    try:
        graph = _read_edge_chunks(rows, columns, options, _format_row_requirement(roles), spill)
    except NegativeWeightError:
        if columns.weight is None or not may_be_signed_amount(columns.weight, options):
            raise
        rows.notes[describe_signed_amount(columns.weight)] = None
        columns = columns._replace(weight=None, remaining=[columns.weight, *columns.remaining])
        graph = _read_edge_chunks(rows, columns, options, _format_row_requirement(roles), spill)
    graph = _apply_gephi_direction(graph)

    has_integer_type = [is_integer_typed(table.get_column(name).values) for name in columns[:2]]
    graph = replace(
        graph,
        has_integer_ids=any(has_integer_type),
        weight_name=columns.weight,
        edge_type_name=None if graph.edge_type is None else columns.edge_type,
    )
    column_by_role = {
        roles[0].parameter: columns.source,
        roles[1].parameter: columns.target,
        "weight": columns.weight,
        "edge type": graph.edge_type_name,
        "attributes": format_names([attribute.name for attribute in graph.edge_attributes]),
        "ignored columns": format_names(graph.ignored_edge_columns),
    }
    summary = "; ".join(f"{role}: {name}" for role, name in column_by_role.items() if name)
    graph = graph.add_notes(*table.notes, *rows.notes, f"{table.source_name}: {summary}.")
    return ParsedEdges(graph, [columns.source, columns.target], has_integer_type)


def read_edge_table(
    table: Table, options: ReadOptions, spill: SpillContext, *, node_hints: NodeHints | None = None
) -> NodeGraph:
    """Build a graph as :func:`parse_edge_table` does, but keep the two sides of a bipartite graph apart."""
    node_ids, id_column_names = node_hints or (None, [])
    graph, endpoint_names, _ = parse_edge_table(table, options, spill, node_ids=node_ids)
    if not options.exact_ids:
        check_no_missing_value_ids(graph, table.source_name, node_ids)
    return separate_id_spaces(graph, table.source_name, endpoint_names, options.bipartite, id_column_names, spill)
