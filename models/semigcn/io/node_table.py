"""Find the id column of a node or feature table, and match its ids to a graph's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .arrow_spill import spill_array
from .column_names import (
    ID_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    ROW_NUMBER_COLUMN_NAMES,
    UNNAMED_INDEX_COLUMN,
    find_column,
    find_default_columns,
    normalize_column_name,
    normalize_requested_names,
)
from .footer import drop_last_row, has_node_footer
from .header import HeaderHints, apply_header, drop_repeated_headers
from .id_spaces import add_id_space_prefix
from .id_variants import merge_id_variants
from .node_graph import NodeGraph, make_sequential_ids
from .node_ids import (
    are_integer_strings,
    count_known_ids,
    is_integer_typed,
    match_ids,
    normalize_ids,
    unescape_formulas,
)
from .options import ReadOptions
from .table import Table
from .values import find_indices, is_list_array, to_numpy_mask, to_string_array

# The number of leading columns that are searched for node ids, in addition to those with a default name.
MAX_ID_CANDIDATE_COLUMNS = 20
NUM_ID_SAMPLE_ROWS = 5000
# The first column with at least this fraction of the best column's matching ids is the id column.
MIN_ID_MATCH_FRACTION = 0.9
# With fewer rows than this, a feature may be a permutation of the ids by chance.
MIN_ROW_NUMBER_ROWS = 10
# Unless the user specified the id column, a node table and the edges must share this fraction of the fewer ids.
MIN_MATCHED_NODE_FRACTION = 0.05


class KeyedTable(NamedTuple):
    """A table without its id column, and the node id of each row as a string."""

    ids: pa.Array
    table: Table


class NodeHints(NamedTuple):
    """What a node table says about the nodes before its header and its id column are determined.

    Args:
        ids: The values of the columns that may contain the ids.
        id_column_names: The names of these columns, or their first values.
    """

    ids: pa.Array
    id_column_names: list[str]


def guess_node_ids(table: Table, requested_column: str | None) -> NodeHints:
    """Guess the id column of a node table from its first row alone, to help with reading the edges."""
    names = table.column_names or table.get_row(0)
    requested_name = find_column(requested_column, names) if requested_column else None
    named_columns = [requested_name] if requested_name else find_default_columns(names, ID_COLUMN_NAMES)[:1]
    has_index = names[0] in ("", UNNAMED_INDEX_COLUMN) and len(names) > 1
    if named_columns and (requested_name or normalize_column_name(named_columns[0]) != "name"):
        indices = [names.index(named_columns[0])]
    else:
        indices = sorted({0, int(has_index), *map(names.index, named_columns)})
    first_row = 1 if table.column_names is None else 0  # skip a possible header
    arrays = [table.arrays[index][first_row:] for index in indices]
    strings = [to_string_array(values).drop_null() for values in arrays if not is_list_array(values)]
    return NodeHints(pa.concat_arrays(strings or [pa.array([], pa.string())]), [names[index] for index in indices])


def _has_row_number_name(column_name: str) -> bool:
    return normalize_column_name(column_name) in ROW_NUMBER_COLUMN_NAMES


def _check_not_row_numbers(
    table: Table, id_column: str, samples: dict[str, pa.Array], match_counts: dict[str, int]
) -> None:
    """Raise :class:`InputError` if ``id_column`` counts the rows, and another column lists the nodes in another order.

    Args:
        table: The node table.
        id_column: The first column whose values are node ids.
        samples: The distinct values in the leading rows of each candidate column.
        match_counts: The number of node ids in each sample.
    """
    ids = samples[id_column]
    if len(ids) < MIN_ROW_NUMBER_ROWS or not any(ids.equals(make_sequential_ids(len(ids), first)) for first in (0, 1)):
        return
    for name, values in samples.items():
        lists_nodes = len(values) == len(ids) and match_counts[name] >= match_counts[id_column] > 0
        if lists_nodes and not _has_row_number_name(name) and not normalize_ids(values).equals(ids):
            raise InputError(
                f"{table.source_name}: the node ids could be in the column '{id_column}', which also numbers the rows, "
                f"or in '{name}'; specify the column with {format_argument('id')}"
            )


def _choose_id_column(table: Table, node_ids: pa.Array, requested_column: str | None, *, is_primary: bool) -> str:
    """Choose the id column: the requested one, else one with a default name and matching ids, else the best match."""
    column_names = table.column_names or []
    if requested_column and (is_primary or find_column(requested_column, column_names)):
        return table.resolve_column_name("id", requested_column)

    default_columns = find_default_columns(column_names, ID_COLUMN_NAMES)
    leading_columns = sorted(column_names[:MAX_ID_CANDIDATE_COLUMNS], key=_has_row_number_name)
    candidates = list(dict.fromkeys([*default_columns, *leading_columns]))
    samples = {
        name: to_string_array(table.get_column(name).values[:NUM_ID_SAMPLE_ROWS]).drop_null().unique()
        for name in candidates
    }
    match_counts = count_known_ids(samples, node_ids)
    if match_counts[candidates[0]] < min(len(table), NUM_ID_SAMPLE_ROWS) / 2:  # the spelling may differ
        normalized_samples = {name: normalize_ids(sample) for name, sample in samples.items()}
        match_counts = count_known_ids(normalized_samples, normalize_ids(node_ids))

    matching_default_columns = [name for name in default_columns if match_counts[name]]
    if matching_default_columns:
        return max(matching_default_columns, key=match_counts.__getitem__)
    # In a feature table in long format, ids repeat, so the id column may have few distinct values.
    first_column = column_names[0]
    if not is_primary and match_counts[first_column] and first_column != UNNAMED_INDEX_COLUMN:
        return first_column
    min_match_count = MIN_ID_MATCH_FRACTION * max(match_counts.values())
    id_column = next(name for name in candidates if match_counts[name] >= min_match_count)
    if is_primary and not _has_row_number_name(id_column):
        _check_not_row_numbers(table, id_column, samples, match_counts)
    return id_column


def has_only_row_numbers(table: Table, node_ids: pa.Array, requested_column: str | None) -> bool:
    """Return whether the only ids of a feature table are the default index that pandas gives it."""
    if table.column_names is None or table.column_names[:1] != [UNNAMED_INDEX_COLUMN] or len(table) == 0:
        return False
    if not to_string_array(table.arrays[0]).equals(make_sequential_ids(len(table))):
        return False
    if find_default_columns(table.column_names, ID_COLUMN_NAMES):
        return False
    id_column = _choose_id_column(table, node_ids, requested_column, is_primary=False)
    id_sample = to_string_array(table.get_column(id_column).values[:NUM_ID_SAMPLE_ROWS])
    return id_column == UNNAMED_INDEX_COLUMN or not pc.is_in(node_ids, id_sample).true_count


def _resolve_implicit_ids(graph: NodeGraph, table_ids: pa.Array, source_name: str, first_id: int | None) -> NodeGraph:
    """Replace a matrix's row numbers by the ids that a table uses: its own ids, or numbers from 0 or from 1.

    Raises:
        InputError: If the table could be either 0-based or 1-based, and ``first_id`` is ``None``.
    """
    num_nodes = graph.num_nodes
    has_row_per_node = len(table_ids) == num_nodes
    numbers = normalize_ids(table_ids)
    has_row_numbers = (find_indices(numbers, make_sequential_ids(num_nodes + 1)) >= 0).any()
    if has_row_per_node and not has_row_numbers:
        if len(table_ids.unique()) < num_nodes:
            raise InputError(
                f"{source_name} repeats an id, so its rows are not those of the adjacency matrix; list each node once"
            )
        graph = graph.add_notes(f"{source_name}: its rows are matched to the rows of the adjacency matrix by position.")
        return replace(graph, ids=table_ids, has_implicit_ids=False)

    if first_id is None:
        format_first_id = int(graph.ids[0].as_py()) if num_nodes else 0  # 1 for Matrix Market
        # The id 0 occurs only in a 0-based table, and the id num_nodes only in a 1-based one.
        has_id_zero, has_id_num_nodes = find_indices(pa.array(["0", str(num_nodes)]), numbers) >= 0
        if has_id_zero == has_id_num_nodes and format_first_id == 1:
            raise InputError(
                f"{source_name} could number the rows of the adjacency matrix from 0 or from 1; "
                f"pass {format_argument('first_id', 0)} or {format_argument('first_id', 1)}"
            )
        if has_id_zero or not has_id_num_nodes:
            first_id = 0
        elif has_row_per_node:
            first_id = 1
        else:
            first_id = format_first_id
    return replace(graph, ids=make_sequential_ids(num_nodes, first_id), has_implicit_ids=False)


def _replace_elements(values: pa.Array, indices: np.ndarray, replacements: pa.Array) -> pa.Array:
    """Return ``values`` with ``replacements`` at ``indices``."""
    take_indices = np.arange(len(values))
    take_indices[indices] = len(values) + np.arange(len(indices))
    return pa.concat_arrays([values, replacements]).take(take_indices)


def _reconcile_ids(
    graph: NodeGraph, ids: pa.Array, source_name: str, exact_ids: bool | None, spill: SpillContext
) -> tuple[NodeGraph, pa.Array, int]:
    """Give each node one spelling in a graph and a table: the table's for an edge list, and otherwise the graph's.

    Returns:
        The graph, the id of each row of the table, and the number of the graph's nodes that have a row.
    """
    unescaped_ids = unescape_formulas(ids)
    if not exact_ids and unescaped_ids is not ids:  # the table may be a predictions.csv
        ids = pc.if_else(pc.is_in(ids, graph.ids), ids, unescaped_ids)
    num_matched_nodes = pc.is_in(graph.ids, ids).true_count
    if exact_ids or num_matched_nodes == graph.num_nodes:
        return graph, ids, num_matched_nodes
    if are_integer_strings(ids) and are_integer_strings(graph.ids):
        return graph, ids, num_matched_nodes

    if graph.is_edge_list:
        graph = merge_id_variants(graph, ids, exact_ids, spill)
    if num_matched_nodes == len(ids):
        return graph, ids, num_matched_nodes
    encoded = ids.dictionary_encode()
    distinct_ids = encoded.dictionary
    nodes = match_ids(distinct_ids, graph.ids)
    matched = np.flatnonzero(nodes >= 0)
    respelled = matched[to_numpy_mask(pc.not_equal(distinct_ids.take(matched), graph.ids.take(nodes[matched])))]
    if len(respelled) == 0:
        return graph, ids, len(matched)

    table_spellings = distinct_ids.take(respelled)
    graph_spellings = graph.ids.take(nodes[respelled])
    graph = graph.add_notes(
        f"{source_name}: {len(respelled):,} ids are matched to nodes that are spelled differently, such as "
        f"'{table_spellings[0]}' to '{graph_spellings[0]}', unless you pass {format_argument('exact_ids', True)}."
    )
    if graph.is_edge_list:
        graph = replace(graph, ids=spill_array(_replace_elements(graph.ids, nodes[respelled], table_spellings), spill))
    else:
        ids = _replace_elements(distinct_ids, respelled, graph_spellings).take(encoded.indices)
    return graph, ids, len(matched)


def _check_ids_overlap(graph: NodeGraph, ids: pa.Array, num_matched_nodes: int, location: str) -> None:
    """Raise :class:`InputError` if a table and a graph have no ids in common, or so few that it must be by chance."""
    if num_matched_nodes >= MIN_MATCHED_NODE_FRACTION * min(graph.num_nodes, len(ids)):
        return
    if num_matched_nodes >= MIN_MATCHED_NODE_FRACTION * len(ids.unique()):  # ids repeat in long format
        return
    table_id = ids.filter(pc.invert(pc.is_in(ids, graph.ids)))[0]
    node_id = graph.ids.filter(pc.invert(pc.is_in(graph.ids, ids)))[0]
    raise InputError(
        f"{'almost none' if num_matched_nodes else 'none'} of the ids in {location}, such as '{table_id}', occurs in "
        f"the edges, which have ids such as '{node_id}'; use the same ids in both, or specify the columns with "
        f"{format_argument('id')}, {format_argument('source')} and {format_argument('target')}"
    )


def _drop_id_column(table: Table, id_column: str, requested_columns: Sequence[str | None]) -> Table:
    """Drop the id column and an unnamed index. A number in ``requested_columns`` becomes that column's name."""
    column_names = table.column_names or []
    indices = [index for index, name in enumerate(column_names) if name not in (id_column, UNNAMED_INDEX_COLUMN)]
    numbers = [number for number in requested_columns if number and not find_column(number, column_names)]
    column_names = [str(number) if str(number) in numbers else name for number, name in enumerate(column_names, 1)]
    return replace(table.select_columns(indices), column_names=[column_names[index] for index in indices])


def drop_index_column(table: Table) -> Table:
    """Return a table without the unnamed index of a DataFrame."""
    return _drop_id_column(table, UNNAMED_INDEX_COLUMN, [])


def match_node_ids(
    graph: NodeGraph, table: Table, options: ReadOptions, spill: SpillContext, *, is_primary: bool = True
) -> tuple[NodeGraph, KeyedTable]:
    """Detect the header, footer and id column of a node or feature table, and check its ids against the graph's.

    Args:
        graph: The graph that the table describes.
        table: The table, with all of its rows.
        options: The header and the columns, where the user specified them.
        spill: Where large results are stored.
        is_primary: Whether ``options.id`` and ``options.label`` must refer to this table. That is false for a feature
            table that accompanies a node table.

    Returns:
        The graph, with notes added and any implicit ids resolved, and the table keyed by node id.

    Raises:
        InputError: If the table has no rows, an id is missing, or almost none of the ids occurs in the graph.
    """
    keywords = {*ID_COLUMN_NAMES, *LABEL_COLUMN_NAMES, *normalize_requested_names(options.label, options.id)}
    hints = HeaderHints("node_header", keywords, num_id_columns=1, iter_known_ids=lambda _: [graph.ids])
    table = apply_header(table, options.node_header, hints)
    if len(table) == 0:
        raise InputError(f"{table.source_name} has no rows; check that it is the correct file")

    id_column = _choose_id_column(table, graph.ids, options.id, is_primary=is_primary)
    table = drop_repeated_headers(table, id_column, spill)
    is_named_as_id = options.id or find_default_columns([id_column], ID_COLUMN_NAMES)
    may_match_by_position = graph.has_implicit_ids and not is_named_as_id and len(table) == graph.num_nodes
    if may_match_by_position and len(table.get_column(id_column).values.unique()) < len(table):
        note = f"{table.source_name}: it has no id column, so its rows are matched to the nodes by position."
        return graph.add_notes(note), KeyedTable(graph.ids, table)

    if len(table) > 1 and has_node_footer(table, graph.ids):
        table = drop_last_row(table)
    ids = to_string_array(table.get_column(id_column).values)
    if ids.null_count:
        row = int(to_numpy_mask(ids.is_null()).argmax())
        raise InputError(
            f"{table.format_location(row)} has no id in column '{id_column}'; "
            f"fill it in, or specify the id column with {format_argument('id')}"
        )
    if graph.has_implicit_ids:
        graph = _resolve_implicit_ids(graph, ids, table.source_name, options.first_id)
    ids = add_id_space_prefix(ids, id_column, graph.ids)
    graph, ids, num_matched_nodes = _reconcile_ids(graph, ids, table.source_name, options.exact_ids, spill)
    if num_matched_nodes == 0 or (is_primary and options.id is None):
        _check_ids_overlap(graph, ids, num_matched_nodes, f"column '{id_column}' of {table.source_name}")
    graph = graph.add_notes(*table.notes, f"{table.source_name}: id column: {id_column}.")
    if is_integer_typed(table.get_column(id_column).values):
        graph = replace(graph, has_integer_ids=True)
    requested_columns = [options.label, options.split] if is_primary else []
    return graph, KeyedTable(ids, _drop_id_column(table, id_column, requested_columns))


def _check_duplicates_agree(keyed_table: KeyedTable, duplicate_rows: np.ndarray, first_rows: np.ndarray) -> None:
    """Raise :class:`InputError` if one of ``duplicate_rows`` differs from the corresponding one of ``first_rows``."""
    ids, table = keyed_table
    for name, column in table.get_columns().items():
        first_values = to_string_array(column.values.take(first_rows)).fill_null("")
        duplicate_values = to_string_array(column.values.take(duplicate_rows)).fill_null("")
        differs = to_numpy_mask(pc.not_equal(first_values, duplicate_values))
        if differs.any():
            row = int(duplicate_rows[differs.argmax()])
            first_row = int(first_rows[differs.argmax()])
            raise InputError(
                f"{table.format_location(row)} repeats the id '{ids[row]}' of {table.format_position(first_row)} "
                f"with a different '{name}'; remove one of the rows, "
                f"or pass {format_argument('duplicates', 'first')} or {format_argument('duplicates', 'last')}"
                f", or {format_argument('task', 'multilabel')} if the rows list a node's labels"
            )


def drop_duplicate_rows(keyed_table: KeyedTable, keep: str | None, spill: SpillContext) -> KeyedTable:
    """Keep one row per id, in order of the ids' first occurrence.

    Args:
        keyed_table: The table.
        keep: ``"first"`` or ``"last"``, or ``None`` to raise :class:`InputError` if rows with the same id differ.
        spill: Where large results are stored.
    """
    ids, table = keyed_table
    first_row_of_id = find_indices(ids, ids)
    duplicate_rows = np.flatnonzero(first_row_of_id != np.arange(len(ids)))
    if len(duplicate_rows) == 0:
        return keyed_table
    if keep is None:
        _check_duplicates_agree(keyed_table, duplicate_rows, first_row_of_id[duplicate_rows])
    rows = np.unique(first_row_of_id)
    if keep == "last":
        rows = len(ids) - 1 - find_indices(ids.take(rows), ids[::-1])
    return KeyedTable(ids.take(rows), table.take_rows(rows, spill))
