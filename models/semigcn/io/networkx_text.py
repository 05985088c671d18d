"""Read the text that networkx's ``write_edgelist`` and ``write_adjlist`` produce."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .column_names import EDGE_TYPE_COLUMN_NAMES, WEIGHT_COLUMN_NAMES, find_default_columns
from .graph_records import Attributes, EdgeRecord, GraphRecords
from .table import Table
from .values import to_arrow_array, to_numpy_mask, to_string_array

# The first edge of a file, after any comments. The group is the delimiter before its attributes.
_FIRST_EDGE_PATTERN = re.compile(r"""(?:#.*+\n|\s)*+[^\n{]+([ \t,;|])\{(?:['"].*)?\}[ \t]*(?:\n|$)""")
# The commonest attributes, which need no parser. NumPy 2 writes a scalar as a call.
_WEIGHT_ONLY_PATTERN = r"^\{'weight': (?:np\.\w+\()?(?P<weight>[0-9][0-9.e+-]*)\)?\}$"


def _compile_edge_pattern(delimiter: str) -> str:
    """Return the regular expression of an edge. A node that is a tuple may contain the delimiter."""
    node = rf"\([^()]*\)|[^{delimiter}]+"
    return rf"^(?P<source>{node})[{delimiter}]+(?P<target>{node})[{delimiter}]+(?P<data>\{{.*\}})$"


def detect_edgelist_delimiter(text: str) -> str | None:
    """Return the delimiter of a file whose lines are two nodes and a Python dict, or ``None`` for any other file."""
    match = _FIRST_EDGE_PATTERN.match(text)
    if match is None:
        return None
    line = match[0].strip().rpartition("\n")[2]
    return match[1] if match[1] == " " or re.match(_compile_edge_pattern(match[1]), line) else None


def _convert_literal(node: ast.expr) -> Any:
    """Return the value of a constant or of a NumPy scalar, and the source text of any other expression."""
    if isinstance(node, ast.Call) and len(node.args) == 1:
        node = node.args[0]
    if isinstance(node, ast.Constant):
        return node.value
    return None if isinstance(node, ast.Name) and node.id == "nan" else ast.unparse(node)


def _parse_attributes(text: str) -> Attributes | None:
    """Parse the ``repr`` of a dict without evaluating it. Return ``None`` if it is not one."""
    try:
        expression = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two report excessive nesting
        return None
    if not isinstance(expression, ast.Dict):
        return None
    items = zip(expression.keys, expression.values, strict=True)
    return {str(_convert_literal(key)): _convert_literal(value) for key, value in items if key is not None}


def _parse_attribute_columns(texts: pa.Array) -> tuple[dict[str, pa.Array], np.ndarray]:
    """Parse each edge's attributes. Return a column of strings for each name, and a mask of the invalid rows."""
    weights = pc.extract_regex(texts, _WEIGHT_ONLY_PATTERN)
    if weights.null_count == 0:
        return {"weight": weights.field("weight")}, np.zeros(len(texts), dtype=bool)

    encoded = texts.fill_null("").dictionary_encode()
    records = [_parse_attributes(text) for text in encoded.dictionary.to_pylist()]
    columns = Table.from_records("", [record or {} for record in records]).get_columns()
    is_invalid = np.array([record is None for record in records])[encoded.indices.to_numpy()]
    return {name: to_string_array(column.values).take(encoded.indices) for name, column in columns.items()}, is_invalid


def _format_line_number(line_numbers: np.ndarray, row: int) -> str:
    return f"line {line_numbers[row]}"


def read_edgelist(source_name: str, text_chunks: Iterable[str], delimiter: str) -> Iterator[Table]:
    """Parse lines such as ``a b {'weight': 2}`` into tables, with a column for each attribute of the first chunk.

    Args:
        source_name: The path of the file, for messages.
        text_chunks: The file's text, in chunks of complete lines.
        delimiter: The result of :func:`detect_edgelist_delimiter`.
    """
    attribute_names = None
    line_offset = 0
    for text in text_chunks:
        lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
        is_comment = pc.and_not(pc.starts_with(lines, "#"), pc.ends_with(lines, "}"))
        is_edge = to_numpy_mask(pc.and_not(pc.not_equal(lines, ""), is_comment))
        format_position = partial(_format_line_number, line_offset + 1 + np.flatnonzero(is_edge))
        line_offset += len(lines) - 1

        sources, targets, data = pc.extract_regex(lines.filter(is_edge), _compile_edge_pattern(delimiter)).flatten()
        columns, is_invalid = _parse_attribute_columns(data)
        if is_invalid.any():
            raise InputError(
                f"{source_name} {format_position(int(is_invalid.argmax()))} is not two node ids and a dict of "
                "attributes; write the edge list with a delimiter that no id contains"
            )
        if attribute_names is None:
            attribute_names = list(columns)
        for name in find_default_columns(columns, (*WEIGHT_COLUMN_NAMES, *EDGE_TYPE_COLUMN_NAMES)):
            if name not in attribute_names:
                raise InputError(f"the first edges in {source_name} have no '{name}'; give it to the first edge too")

        missing_values = pa.nulls(len(sources), pa.string())
        arrays = [to_arrow_array(sources), to_arrow_array(targets)]
        arrays.extend(columns.get(name, missing_values) for name in attribute_names)
        yield Table(source_name, arrays, ["source", "target", *attribute_names], format_position)


def parse_adjlist(source_name: str, text: str) -> GraphRecords:
    """Parse lines that each consist of a node and its neighbors, separated by whitespace."""
    records = GraphRecords(source_name)
    for line in text.split("\n"):
        node_ids = line.partition("#")[0].split()
        if node_ids:
            records.add_node(node_ids[0], {})
            records.edges.extend(EdgeRecord(node_ids[0], target, {}) for target in node_ids[1:])
    return records
