"""Read a table of user-item interactions."""

from typing import Any, NamedTuple

import pyarrow as pa

from ..errors import InputError
from ..utils.spill import SpillContext
from .assemble import load_table
from .column_names import ITEM_COLUMN_NAMES, USER_COLUMN_NAMES
from .edge_table import parse_edge_table
from .endpoints import EndpointRole
from .node_ids import are_integer_strings
from .options import ReadOptions

USER_ROLE = EndpointRole("user", USER_COLUMN_NAMES)
ITEM_ROLE = EndpointRole("item", ITEM_COLUMN_NAMES)


class InteractionRows(NamedTuple):
    """The user id and the item id of each row of a table, and notes on how the table was interpreted.

    The ids are int64 if their column has an integer type, and otherwise strings.
    """

    users: pa.Array
    items: pa.Array
    notes: list[str]


def read_interactions(
    interactions: Any, user: str | None, item: str | None, header: bool | None, spill: SpillContext
) -> InteractionRows:
    """Read the user and item columns of an interaction table. All other columns are ignored.

    Args:
        interactions: A path or a DataFrame.
        user: The name or 1-based number of the user column, or ``None`` to infer it.
        item: The same for the item column.
        header: Whether the first row is a header, or ``None`` to detect it.
        spill: Where large intermediate results are stored.

    Raises:
        InputError: If the table cannot be read, is ambiguous or has no rows.
    """
    options = ReadOptions(
        source=user, target=item, header=header, weight="none", edge_type="none", edge_attributes="none"
    )
    table = load_table(interactions, "edges", spill)
    graph, _, has_integer_type = parse_edge_table(table, options, spill, roles=(USER_ROLE, ITEM_ROLE))
    if graph.edge_index.size == 0:
        raise InputError(f"{table.source_name} has no interactions; check that it is the correct file")
    users, items = (
        _restore_integers(graph.ids.take(indices)) if is_integer else graph.ids.take(indices)
        for indices, is_integer in zip(graph.edge_index, has_integer_type, strict=True)
    )
    return InteractionRows(users, items, list(graph.notes))


def _restore_integers(ids: pa.Array) -> pa.Array:
    return ids.cast(pa.int64()) if are_integer_strings(ids) else ids
