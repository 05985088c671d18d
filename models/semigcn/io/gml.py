"""Parse the Graph Modelling Language. networkx's parser reads ``5e-05`` as 5, and rejects repeated edges."""

import html
import re
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from .graph_records import Attributes, EdgeRecord, GraphRecords

# A comment, or a string, a bracket, or any other token. Gephi escapes a quote in a string with a backslash.
_TOKEN_PATTERN = re.compile(r'#.*|("(?:[^"\\]++|\\"(?![ \t]*(?:\n|\]))|\\)*+"|[\[\]]|[^\s\[\]"]+|")')
_KEY_PATTERN = re.compile(r"[^\W\d][\w.-]*")
_INTEGER_PATTERN = re.compile(r"[+-]?[0-9]+")
_ENTITY_PATTERN = re.compile(r"&#?\w+;")
# networkx writes a list by repeating its key, and starts a list of one element with this value.
_LIST_START_MARKER = "_networkx_list_start"
_NETWORKX_GRAPH_START = re.compile(r"\s*graph \[\s++(?!directed 0)")

# The values of each key between two brackets.
_Block = dict[str, list[Any]]


def _decode_entity(match: re.Match[str]) -> str:
    """Decode a character entity. Unlike in HTML, every number is a Unicode code point."""
    reference = match[0][1:-1]
    return chr(int(reference[1:])) if re.fullmatch(r"#\d+", reference) else html.unescape(match[0])


def _parse_value(token: str) -> Any:
    """Parse a token as a string, an integer or a float. Any other unquoted token is a string too."""
    if token.startswith('"'):
        return _ENTITY_PATTERN.sub(_decode_entity, token[1:-1].replace('\\"', '"'))
    if _INTEGER_PATTERN.fullmatch(token):
        return int(token)
    try:
        return token if "_" in token else float(token)
    except ValueError:
        return token


def _iter_tokens(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN_PATTERN.finditer(text) if match[1])


def _parse_blocks(source_name: str, text: str) -> _Block:
    """Parse the text as nested blocks of keys and values."""

    def make_error(offset: int, problem: str) -> InputError:
        line_number = text.count("\n", 0, offset) + 1
        return InputError(f"{source_name} line {line_number} is not valid GML: {problem}; export the file again")

    open_blocks: list[_Block] = [{}]
    tokens = _iter_tokens(text)
    for key in tokens:
        if key[1] == "]" and len(open_blocks) > 1:
            open_blocks.pop()
            continue
        if not _KEY_PATTERN.fullmatch(key[1]):
            raise make_error(key.start(), f"expected a key, got '{key[1][:40]}'")
        value = next(tokens, None)
        if value is None or value[1] in ("]", '"'):
            raise make_error(key.start(), f"the key '{key[1]}' has no complete value")
        values = open_blocks[-1].setdefault(key[1], [])
        if value[1] == "[":
            open_blocks.append({})
            values.append(open_blocks[-1])
        else:
            values.append(_parse_value(value[1]))
    if len(open_blocks) > 1:
        raise make_error(len(text.rstrip()), "a '[' is not closed")
    return open_blocks[0]


def _convert_block(block: _Block) -> Attributes:
    """Convert a node's or an edge's block to attributes. A repeated key gives a list."""
    attributes: Attributes = {}
    for key, values in block.items():
        if len(values) == 1:
            attributes[key] = [] if values[0] in ("[]", "()") else values[0]
        elif not isinstance(values[0], dict):
            attributes[key] = values[1:] if values[0] == _LIST_START_MARKER else values
    return attributes


def _pop_id(source_name: str, attributes: Attributes, key: str, element_name: str) -> str:
    """Remove the attribute ``key``, which refers to a node, and return it as a string."""
    if key not in attributes:
        raise InputError(f"{element_name} in {source_name} has no '{key}'; add one")
    return str(attributes.pop(key))


def _has_networkx_names(text: str, records: GraphRecords) -> bool:
    """Return whether networkx wrote the file. It numbers the nodes from 0, and stores each one's name in ``label``."""
    if not _NETWORKX_GRAPH_START.match(text):
        return False
    labels = set()
    for index, (node_id, attributes) in enumerate(records.nodes.items()):
        if node_id != str(index) or next(iter(attributes), None) != "label" or not isinstance(attributes["label"], str):
            return False
        labels.add(attributes["label"])
    return len(labels) == len(records.nodes)


def parse_gml(source_name: str, text: str) -> GraphRecords:
    """Parse a GML file that contains one graph."""
    graphs = [block for block in _parse_blocks(source_name, text).get("graph", []) if isinstance(block, dict)]
    if len(graphs) != 1:
        raise InputError(f"{source_name} contains {len(graphs)} graphs; a GML file must contain one")
    graph = graphs[0]

    records = GraphRecords(source_name, directed=graph.get("directed") == [1])
    for number, block in enumerate(graph.get("node", []), start=1):
        attributes = _convert_block(block)
        records.add_node(_pop_id(source_name, attributes, "id", f"node {number}"), attributes)
    for number, block in enumerate(graph.get("edge", []), start=1):
        attributes = _convert_block(block)
        source, target = (_pop_id(source_name, attributes, key, f"edge {number}") for key in ("source", "target"))
        if source not in records.nodes or target not in records.nodes:
            raise InputError(f"edge {number} in {source_name}, from {source} to {target}, has an undefined endpoint")
        attributes.pop("key", None)  # networkx numbers the parallel edges of a multigraph
        directed = attributes.pop("directed", None)
        records.edges.append(EdgeRecord(source, target, attributes, None if directed is None else directed == 1))

    if _has_networkx_names(text, records):
        records.names = [attributes.pop("label") for attributes in records.nodes.values()]
    return records
