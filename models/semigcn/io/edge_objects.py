"""Convert edges that are in memory, as a DataFrame or as an array of node ids, to a table."""

from typing import Any

import numpy as np

from .adjacency_table import MIN_MATRIX_NODES
from .objects import convert_dataframe, is_pandas_object
from .table import Table
from .values import to_arrow_array

# Integers are ids, not indices, if the largest exceeds the number of endpoints and node table rows by this factor.
MAX_INDEX_RATIO = 2


def _is_adjacency_frame(frame: Any) -> bool:
    """Return whether a pandas DataFrame has the same labels on both axes, so that its index contains node ids."""
    index = frame.index
    if not MIN_MATRIX_NODES <= len(index) == len(frame.columns):
        return False
    return set(map(str, index)) == set(map(str, frame.columns)) and list(index) != list(range(len(index)))


def convert_edge_frame(source_name: str, frame: Any) -> Table:
    """Convert a DataFrame of edges. Its index is kept if it may contain endpoints, as after ``groupby``."""
    if not is_pandas_object(frame):
        return convert_dataframe(source_name, frame, include_index=False)
    if frame.ndim == 1:
        frame = frame.to_frame()
    if _is_adjacency_frame(frame):
        return convert_dataframe(source_name, frame, include_index=True)

    table = convert_dataframe(source_name, frame, include_index=False)
    index = frame.index
    has_own_names = not any(name is None or name in frame.columns for name in index.names)
    if not has_own_names or (index.nlevels == 1 and index.is_unique and table.num_columns > 1):
        return table
    levels = convert_dataframe(source_name, index.to_frame(), include_index=False)
    # A single level comes last, so that its position does not make it an endpoint.
    first, second = (levels, table) if index.nlevels > 1 or table.num_columns == 1 else (table, levels)
    column_names = [*(first.column_names or ()), *(second.column_names or ())]
    return Table(source_name, [*first.arrays, *second.arrays], column_names)


def contains_node_ids(array: np.ndarray, node_table: Table | None) -> bool:
    """Return whether an array lists edges by ids that are not node indices: strings, or the ids of ``node_table``."""
    if array.ndim != 2 or 2 not in array.shape or array.size == 0:
        return False
    if array.dtype.kind in "OUT":
        return True
    if node_table is None or array.dtype.kind not in "iu" or array.shape == (2, 2):
        return False
    return bool(array.max() > MAX_INDEX_RATIO * (array.size + len(node_table)))


def convert_edge_array(source_name: str, array: np.ndarray) -> Table:
    """Convert an array of node ids of shape ``[2, num_edges]`` or ``[num_edges, 2]`` to a table."""
    endpoints = array.T if array.shape[1] == 2 else array
    return Table(source_name, [to_arrow_array(ids) for ids in endpoints], ["source", "target"])
