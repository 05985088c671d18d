"""Detect missing endpoints that an export wrote as text, such as ``NULL``, and that would become one hub node."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, format_argument
from ..utils.chunks import split_rows
from .node_graph import NodeGraph
from .node_ids import are_integer_strings, normalize_ids

# How SQL databases, R, Python and spreadsheets write a missing value.
MISSING_VALUE_IDS = ("NULL", "null", "\\N", "NA", "<NA>", "N/A", "#N/A", "NaN", "nan", "None")
# A node table that lists this fraction of the other nodes would list such an id too, if it were a node.
MIN_LISTED_FRACTION = 0.9


def _count_endpoints(graph: NodeGraph, node: int) -> int:
    chunks = split_rows(graph.edge_index.shape[1], 2)
    return sum(int(np.count_nonzero(graph.edge_index[:, chunk] == node)) for chunk in chunks)


def check_no_missing_value_ids(graph: NodeGraph, source_name: str, node_ids: pa.Array | None) -> None:
    """Raise :class:`InputError` if an id such as ``NULL`` connects several edges, and is unlike the other ids.

    Args:
        graph: The graph of an edge table.
        source_name: The path or a description of the table, for messages.
        node_ids: Strings that are probably node ids, or ``None``.
    """
    markers = pa.array(MISSING_VALUE_IDS)
    if node_ids is not None:
        markers = markers.filter(pc.invert(pc.is_in(markers, node_ids.filter(pc.is_in(node_ids, markers)))))
    is_marker = pc.is_in(graph.ids, markers)
    if not is_marker.true_count:
        return
    other_ids = graph.ids.filter(pc.invert(is_marker))
    are_listed = (
        node_ids is not None and pc.is_in(other_ids, node_ids).true_count >= MIN_LISTED_FRACTION * graph.num_nodes
    )
    if not (are_listed or are_integer_strings(normalize_ids(other_ids))):
        return
    for node in pc.indices_nonzero(is_marker).to_pylist():
        num_endpoints = _count_endpoints(graph, node)
        if num_endpoints > 1:
            raise InputError(
                f"{source_name} has the endpoint '{graph.ids[node]}' {num_endpoints:,} times, which could be a missing "
                f"value or a node; remove those rows, or pass {format_argument('exact_ids', True)} if it is a node"
            )
