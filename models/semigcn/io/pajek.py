"""Parse Pajek networks. networkx's parser reads only the first section of edges, and requires every vertex line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import InputError
from .graph_records import Attributes, EdgeRecord, GraphRecords

_TOKEN_PATTERN = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)')
_NUMBER_PATTERN = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?")
_VERTEX_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")
# The parameters of vertices and lines that only affect a drawing.
_DRAWING_PARAMETERS = frozenset(
    "x_fact y_fact s_size phi r q ic bc bw lc la lr lphi fos font c p w s a ap l lp h1 h2 k1 k2 a1 a2".split()  # noqa: SIM905
)
_EDGE_SECTIONS = ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix")


@dataclass
class _Section:
    """The section that is being read: its keyword, the name of its relation if any, and its number of lines so far."""

    keyword: str = ""
    relation: str | None = None
    num_lines: int = 0


def is_pajek(text: str) -> bool:
    """Return whether the text starts as a Pajek network does."""
    return bool(re.match(r"(?i)(?:\s++|%.*+)*+\*(network|vertices)\b", text))


def _unescape(text: str) -> str:
    """Undo the escaping of a quoted token. networkx writes a quote with a backslash, and igraph as an entity."""
    return re.sub(r'\\(["\\])', r"\1", text).replace("&#34;", '"')


def _split_tokens(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [plain or _unescape(quoted) for quoted, plain in _TOKEN_PATTERN.findall(line)]


def _parse_parameters(tokens: list[str]) -> Attributes:
    """Parse alternating names and values, skipping the drawing parameters."""
    pairs = zip(tokens[::2], tokens[1::2], strict=False)
    return {name: value for name, value in pairs if name.lower() not in _DRAWING_PARAMETERS}


def _parse_vertex_attributes(tokens: list[str]) -> Attributes:
    """Parse what follows a vertex's name: coordinates and a shape, which are skipped, and parameters."""
    start = 0
    while start < len(tokens) and (_NUMBER_PATTERN.fullmatch(tokens[start]) or tokens[start].lower() in _VERTEX_SHAPES):
        start += 1
    return _parse_parameters(tokens[start:])


def _iter_edges(tokens: list[str], section: _Section) -> Iterator[EdgeRecord]:
    """Yield the edges on one line of a section of edges."""
    attributes: Attributes = {"relation": section.relation} if section.relation else {}
    directed = not section.keyword.startswith("*edges")
    if section.keyword == "*matrix":
        for column, weight in enumerate(map(float, tokens), start=1):
            if weight:
                yield EdgeRecord(str(section.num_lines), str(column), attributes | {"weight": weight}, directed)
    elif section.keyword.endswith("list"):
        for target in tokens[1:]:
            yield EdgeRecord(tokens[0], target, attributes, directed)
    else:
        if tokens[0].endswith(":"):  # the number of the edge's relation
            attributes["relation"] = tokens.pop(0)[:-1]
        source, target, *parameters = tokens
        if parameters and _NUMBER_PATTERN.fullmatch(parameters[0]):
            attributes["weight"] = float(parameters.pop(0))
        yield EdgeRecord(source, target, attributes | _parse_parameters(parameters), directed)


def parse_pajek(source_name: str, text: str) -> GraphRecords:
    """Parse a Pajek network. A vertex has a number from 1, which is its id, and may have a name."""
    records = GraphRecords(source_name)
    name_by_id: dict[str, str] = {}
    section = _Section()
    first_column_number = 1
    for line_number, line in enumerate(text.split("\n"), start=1):
        tokens = _split_tokens(line)
        if not tokens or tokens[0].startswith("%"):
            continue
        section.num_lines += 1
        try:
            if tokens[0].startswith("*"):
                section = _Section(tokens[0].lower(), relation=tokens[-1] if ":" in "".join(tokens[1:2]) else None)
                if section.keyword == "*vertices" and not name_by_id:
                    name_by_id = {str(number): str(number) for number in range(1, int(tokens[1]) + 1)}
                    records.nodes = {node_id: {} for node_id in name_by_id}
                    # In a two-mode network, the columns of a matrix are the vertices of the second mode.
                    first_column_number = int(tokens[2]) + 1 if len(tokens) > 2 else 1
                elif section.keyword not in (*_EDGE_SECTIONS, "*network"):
                    raise ValueError(f"{tokens[0]} is not supported here")
            elif section.keyword == "*vertices":
                records.nodes[tokens[0]] = _parse_vertex_attributes(tokens[2:])
                name_by_id[tokens[0]] = tokens[1] if len(tokens) > 1 else tokens[0]
            elif section.keyword == "*matrix":
                records.edges.extend(_iter_edges(["0"] * (first_column_number - 1) + tokens, section))
            else:
                records.edges.extend(_iter_edges(tokens, section))
        except (ValueError, IndexError) as error:
            raise InputError(
                f"{source_name} line {line_number} cannot be read as Pajek ({error}); save only one network in the file"
            ) from error

    records.names = list(name_by_id.values())
    return records
