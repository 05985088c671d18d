"""Interpret a JSON document as a graph or as a table, in the layouts that networkx, pandas, D3 and Cytoscape write."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ..errors import InputError
from .adjacency_table import MIN_MATRIX_NODES
from .column_names import (
    ID_COLUMN_NAMES,
    ITEM_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    SOURCE_COLUMN_NAMES,
    TARGET_COLUMN_NAMES,
    UNNAMED_INDEX_COLUMN,
    USER_COLUMN_NAMES,
    find_default_columns,
    format_names,
)
from .graph_records import Attributes, EdgeRecord, GraphRecords
from .table import Table
from .values import to_arrow_array

_ENDPOINT_NAMES = (*SOURCE_COLUMN_NAMES, *TARGET_COLUMN_NAMES, *USER_COLUMN_NAMES, *ITEM_COLUMN_NAMES)
_EDGE_LIST_KEYS = ("edges", "links")
# The keys under which an object may wrap the rows of a table. pandas' "table" orientation uses the first.
_ROW_LIST_KEYS = ("data", "rows", "records")
# The number of an object's values from which its layout is inferred.
_NUM_SAMPLE_VALUES = 200
# More keys than this that all end in a digit are node ids, and not the columns of an edge table.
_MAX_NUMBERED_COLUMNS = 4

_JsonObject = dict[str, Any]


def parse_json(text: str, *, has_lines: bool = False) -> Any:
    """Parse one JSON document, or JSON Lines as a list of their documents."""
    if not has_lines:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _format_id(value: Any) -> str:
    """Convert a node id to a string. networkx writes a tuple as a list."""
    return str(tuple(value) if isinstance(value, list) else value)


def _is_list_of(value: Any, element_type: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, element_type) for element in value)


def _sample_values(document: _JsonObject) -> list[Any]:
    return list(islice(document.values(), _NUM_SAMPLE_VALUES))


def _count_default_names(keys: Iterable[str], default_names: Iterable[str]) -> int:
    return len(find_default_columns(islice(keys, _NUM_SAMPLE_VALUES), list(default_names)))


def _are_decimal(keys: Iterable[str]) -> bool:
    return all(key.isdecimal() for key in keys)


def _unwrap_element(element: _JsonObject) -> Attributes:
    """Return a copy of the attributes of a node or an edge. Cytoscape and Graphology nest them."""
    nested = (element[key] for key in ("data", "attributes") if isinstance(element.get(key), dict))
    return element | next(nested, {})


def _add_nodes(records: GraphRecords, nodes: list[Any]) -> None:
    """Add the nodes of a list of ids or of objects. Objects without ids are identified by their index."""
    for index, node in enumerate(nodes):
        attributes = _unwrap_element(node) if isinstance(node, dict) else {"id": node}
        id_keys = ["id"] if "id" in attributes else find_default_columns(attributes, ("id", "key"))
        node_id = _format_id(attributes.pop(id_keys[0]) if id_keys else index)
        if "data" in attributes and attributes.get("value") == attributes.get("name") == node_id:
            del attributes["value"], attributes["name"]  # networkx repeats the id for Cytoscape
        records.add_node(node_id, attributes)


def _convert_link(source_name: str, link: Any) -> EdgeRecord:
    """Convert an object with a source and a target, or a list of them and an optional weight or attributes."""
    if isinstance(link, list) and len(link) in (2, 3):
        data = link[2] if len(link) == 3 else {}
        return EdgeRecord(
            _format_id(link[0]), _format_id(link[1]), data if isinstance(data, dict) else {"weight": data}
        )

    attributes = _unwrap_element(link) if isinstance(link, dict) else {}
    endpoints = []
    for default_names in (SOURCE_COLUMN_NAMES, TARGET_COLUMN_NAMES):
        keys = [default_names[0]] if default_names[0] in attributes else find_default_columns(attributes, default_names)
        if not keys:
            raise InputError(f"{source_name} has the edge {str(link)[:80]}; each needs a 'source' and a 'target'")
        endpoint = attributes.pop(keys[0])
        endpoints.append(_format_id(endpoint.get("id") if isinstance(endpoint, dict) else endpoint))
    return EdgeRecord(endpoints[0], endpoints[1], attributes)


def _key_nodes_by_endpoints(records: GraphRecords, endpoints: set[str]) -> None:
    """Identify the nodes by the attribute, such as ``name``, that matches more of ``endpoints`` than their ids do.

    Raises:
        InputError: If neither the ids nor an attribute matches any endpoint.
    """
    nodes = list(records.nodes.values())
    best_name = None
    best_count = len(endpoints & records.nodes.keys())
    for name in [name for name in nodes[0] if all(name in attributes for attributes in nodes)]:
        values = {_format_id(attributes[name]) for attributes in nodes}
        count = len(endpoints & values)
        if len(values) == len(nodes) and count > best_count:
            best_name = name
            best_count = count
    if best_count == 0:
        raise InputError(
            f"no edge in {records.source_name} refers to one of its nodes; "
            "give each node an 'id', and use these as the 'source' and the 'target'"
        )
    if best_name is not None:
        records.nodes = {_format_id(attributes.pop(best_name)): attributes for attributes in nodes}


def _convert_node_link(source_name: str, document: _JsonObject, links: list[Any]) -> GraphRecords:
    """Convert lists of nodes and of links. The endpoints are ids, indices into the list of nodes, or names."""
    records = GraphRecords(source_name, directed=document.get("directed") is True)
    _add_nodes(records, document["nodes"])
    records.edges = [_convert_link(source_name, link) for link in links]

    endpoints = {endpoint for edge in records.edges for endpoint in (edge.source, edge.target)}
    id_by_index = {str(index): node_id for index, node_id in enumerate(records.nodes)}
    if endpoints <= records.nodes.keys():
        return records
    if endpoints <= id_by_index.keys():
        records.edges = [
            EdgeRecord(id_by_index[edge.source], id_by_index[edge.target], edge.attributes) for edge in records.edges
        ]
    elif records.nodes:
        _key_nodes_by_endpoints(records, endpoints)
    return records


def _convert_adjacency_data(source_name: str, document: _JsonObject) -> GraphRecords:
    """Convert networkx's ``adjacency_data``, which lists an undirected edge at both of its endpoints."""
    records = GraphRecords(source_name, directed=document.get("directed") is True)
    _add_nodes(records, document["nodes"])
    visited_ids: set[str] = set()
    for source, neighbors in zip(records.nodes, document["adjacency"], strict=True):
        for neighbor in neighbors:
            target = _format_id(neighbor["id"])
            if records.directed or target not in visited_ids:
                attributes = {name: value for name, value in neighbor.items() if name != "id"}
                records.edges.append(EdgeRecord(source, target, attributes))
        visited_ids.add(source)
    return records


def _iter_neighbors(neighbors: Any) -> Iterator[tuple[str, Attributes]]:
    """Yield the id and the edge attributes of each neighbor in a list of ids, or in an object keyed by id."""
    if isinstance(neighbors, list):
        for neighbor in neighbors:
            if isinstance(neighbor, dict | list):
                raise ValueError(f"the neighbor {str(neighbor)[:80]} is not a node id")
            yield str(neighbor), {}
        return
    for neighbor, data in neighbors.items():
        if not isinstance(data, dict):
            if data:  # a zero or a null in an adjacency matrix is not an edge
                yield neighbor, {"weight": data}
        elif data and all(isinstance(value, dict) for value in data.values()):
            yield from ((neighbor, attributes) for attributes in data.values())  # the edges of a multigraph
        else:
            yield neighbor, data


def _convert_adjacency_lists(source_name: str, document: _JsonObject) -> GraphRecords:
    """Convert an object that maps each node id to its neighbors, as networkx's dicts of lists and of dicts do."""
    records = GraphRecords(source_name, nodes={node_id: {} for node_id in document})
    for source, neighbors in document.items():
        records.edges.extend(EdgeRecord(source, target, data) for target, data in _iter_neighbors(neighbors))
    return records


def _is_adjacency_list(document: _JsonObject) -> bool:
    """Return whether an object that describes edges maps nodes to their neighbors, and is not a table."""
    values = _sample_values(document)
    if not (_is_list_of(values, list) or _is_list_of(values, dict)) or _find_row_list(document, "edges") is not None:
        return False
    first_value = values[0] if values else []
    if _count_default_names(document, _ENDPOINT_NAMES) > 1 and len({len(value) for value in values}) == 1:
        return False

    if isinstance(first_value, dict):
        if _count_default_names(first_value, _ENDPOINT_NAMES) > 1:
            return False
        has_table_shape = all(value.keys() == first_value.keys() for value in values)
        return not has_table_shape or first_value.keys() == document.keys()
    has_table_shape = len({len(value) for value in values}) == 1 and len(first_value) > len(document)
    has_id_keys = len(document) > _MAX_NUMBERED_COLUMNS and all(key[-1:].isdecimal() for key in document)
    return has_id_keys or not has_table_shape


def convert_json_graph(source_name: str, document: Any) -> GraphRecords | None:
    """Convert a document that describes a graph. Return ``None`` for any other, which is a table."""
    if not isinstance(document, dict):
        return None
    for key in ("elements", "graph"):
        if isinstance(document.get(key), dict) and "nodes" in document[key] and "nodes" not in document:
            document = document | document[key]
    if isinstance(document.get("nodes"), list):
        if _is_list_of(document.get("adjacency"), list):
            return _convert_adjacency_data(source_name, document)
        for key in _EDGE_LIST_KEYS:
            if _is_list_of(document.get(key), dict | list):
                return _convert_node_link(source_name, document, document[key])
    return _convert_adjacency_lists(source_name, document) if _is_adjacency_list(document) else None


def _find_row_list(document: _JsonObject, role: str) -> list[Any] | None:
    """Return the list of rows that an object wraps, if it does."""
    keys = (*(_EDGE_LIST_KEYS if role == "edges" else ("nodes",)), *_ROW_LIST_KEYS)
    if len(document) == 1 and _is_list_of(next(iter(document.values())), dict):
        keys = tuple(document)
    return next((document[key] for key in keys if document.get(key) and _is_list_of(document[key], dict | list)), None)


def _convert_rows(source_name: str, rows: Iterable[Any]) -> Table:
    """Convert objects, or lists whose columns are then numbered from 1."""
    records = [
        row if isinstance(row, dict) else {str(number): value for number, value in enumerate(row, start=1)}
        for row in rows
    ]
    return Table.from_records(source_name, records)


def _make_table(source_name: str, columns: dict[str, list[Any]], index: list[Any] | None = None) -> Table:
    """Create a table. An ``index`` becomes its first column, as that of a DataFrame does."""
    if index is not None:
        columns = {UNNAMED_INDEX_COLUMN: index} | columns
    return Table(source_name, [to_arrow_array(values) for values in columns.values()], list(columns))


def _convert_split_orientation(source_name: str, document: _JsonObject) -> Table:
    """Convert pandas' ``split`` orientation of a DataFrame or of a Series."""
    rows = document["data"]
    if "columns" in document:
        columns = {str(name): [row[index] for row in rows] for index, name in enumerate(document["columns"])}
    else:
        columns = {str(document.get("name") or "label"): rows}
    return _make_table(source_name, columns, document.get("index"))


def _count_value_types(groups: Iterable[Iterable[Any]]) -> int:
    """Return 2 if one of ``groups`` mixes strings with other values, and otherwise at most 1. Nulls are skipped."""
    return max(len({isinstance(value, str) for value in group if value is not None}) for group in groups)


def _has_column_objects(document: _JsonObject, default_names: Collection[str]) -> bool:
    """Return whether an object of objects is keyed by column first, as pandas writes by default, and not by row."""
    values = _sample_values(document)
    if not _is_list_of(values, dict) or not values or any(value.keys() != values[0].keys() for value in values):
        return False
    inner_keys = list(islice(values[0], _NUM_SAMPLE_VALUES))
    if not inner_keys:
        return False

    # Column names are often default names, and a column has one type. Otherwise, the rows outnumber the columns.
    for outer_evidence, inner_evidence in (
        (
            _count_default_names(document, default_names) / len(values),
            _count_default_names(inner_keys, default_names) / len(inner_keys),
        ),
        (
            _count_value_types([value[key] for value in values] for key in inner_keys),
            _count_value_types([value[key] for key in inner_keys] for value in values),
        ),
    ):
        if outer_evidence != inner_evidence:
            return outer_evidence > inner_evidence
    has_numbered_rows = _are_decimal(document) and not _are_decimal(inner_keys)
    return len(values[0]) > len(document) and not has_numbered_rows


def _has_column_lists(document: _JsonObject, role: str) -> bool:
    """Return whether an object maps column names to lists, and not node ids to lists of features."""
    if not _is_list_of(list(document.values()), list) or len({len(values) for values in document.values()}) != 1:
        return False
    if role == "edges":
        return True
    id_names = find_default_columns(islice(document, _NUM_SAMPLE_VALUES), ID_COLUMN_NAMES)
    return any(_is_list_of(document[name], str | int) for name in id_names)


def convert_json_table(source_name: str, document: Any, role: str) -> Table:
    """Convert a document to a table.

    Args:
        source_name: The path of the file, for messages.
        document: A list of records or of rows; any of pandas' orientations; an object that maps column names to lists;
            an object that maps ids to labels, feature lists or records; or, for edges, a graph.
        role: ``"edges"``, ``"nodes"`` or ``"features"``.
    """
    if _is_list_of(document, dict | list):
        table = _convert_rows(source_name, document)
        # The column numbers of an adjacency matrix would be read as its node ids.
        is_matrix = role == "edges" and MIN_MATRIX_NODES <= len(table) == table.num_columns
        return replace(table, column_names=None) if is_matrix and _is_list_of(document, list) else table
    if not isinstance(document, dict):
        raise InputError(f"{source_name} is neither an object nor a list of rows; write one object for each row")
    if isinstance(document.get("data"), list) and document.keys() in (
        {"columns", "data"},
        {"columns", "index", "data"},
        {"name", "index", "data"},
    ):
        return _convert_split_orientation(source_name, document)

    graph = convert_json_graph(source_name, document) if role == "edges" else None
    if graph is not None:
        rows = (edge.attributes | {"source": edge.source, "target": edge.target} for edge in graph.edges)
        return _convert_rows(source_name, rows)
    row_list = _find_row_list(document, role)
    if row_list is not None:
        table = _convert_rows(source_name, row_list)
        if "schema" in document and (table.column_names or [])[:1] == ["index"]:  # pandas' name for an unnamed index
            return replace(table, column_names=[UNNAMED_INDEX_COLUMN, *(table.column_names or [])[1:]])
        return table

    if _has_column_lists(document, role):
        return _make_table(source_name, document)
    if _has_column_objects(document, _ENDPOINT_NAMES if role == "edges" else (*ID_COLUMN_NAMES, *LABEL_COLUMN_NAMES)):
        index = list(next(iter(document.values())))
        columns = {name: [values[key] for key in index] for name, values in document.items()}
        return _make_table(source_name, columns, index)

    key_name = "id"
    if role == "edges" and _is_list_of(_sample_values(document), dict):
        key_name = UNNAMED_INDEX_COLUMN
    elif role == "edges" and any(isinstance(value, dict | list) for value in document.values()):
        raise InputError(
            f"{source_name} is an object with the keys {format_names(list(document))}, which is not a known layout of "
            "edges; write node-link data, or a list of objects with a 'source' and a 'target'"
        )
    value_name = "features" if any(isinstance(value, list) for value in document.values()) else "label"
    records = (
        {key_name: key} | (value if isinstance(value, dict) else {value_name: value}) for key, value in document.items()
    )
    return _convert_rows(source_name, records)
