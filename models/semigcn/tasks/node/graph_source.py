"""Read the graph that the user passes to an estimator, from files, objects or a store."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...io.assemble import read_graph
from ...io.node_graph import NodeGraph
from ...io.options import ReadOptions, drop_unset_options
from ...io.store import check_store_options, is_store, read_stored_options
from .context import ExecutionContext
from .memory_limits import estimate_read_bytes
from .task_names import apply_task


class GraphSource(NamedTuple):
    """The paths or objects that a graph is read from; see :func:`~semigcn.io.assemble.read_graph`."""

    graph: Any
    nodes: Any = None
    features: Any = None
    y: Any = None


def _find_store(source: GraphSource) -> Path | None:
    """Return the path of the store that the graph is read from, if it is one."""
    if not isinstance(source.graph, str | os.PathLike):
        return None
    path = Path(source.graph).expanduser()
    return path if is_store(path) else None


def check_store_keywords(source: GraphSource, read_keywords: Mapping[str, Any]) -> None:
    """Raise ``InputError`` if the graph is a store, and the user passed an option that cannot be applied to it."""
    if (path := _find_store(source)) is not None:
        check_store_options(path, read_keywords, has_tables=source.nodes is not None or source.features is not None)


def resolve_read_options(source: GraphSource, read_keywords: Mapping[str, Any]) -> ReadOptions:
    """Validate ``read_keywords``. For a store, the options that it was prepared with are the defaults."""
    check_store_keywords(source, read_keywords)
    if (path := _find_store(source)) is not None:
        read_keywords = read_stored_options(path) | drop_unset_options(read_keywords)
    return ReadOptions.from_keywords(read_keywords)


def read_source(
    source: GraphSource,
    read_options: ReadOptions,
    context: ExecutionContext,
    *,
    task_name: str,
    require_labels: bool,
    require_edge_attributes: bool = True,
) -> NodeGraph:
    """Read the graph, spilling to disk if its files are too large for memory."""
    context.progress("Reading", 0, 1)
    num_bytes = estimate_read_bytes(source.graph, source.nodes, source.features)
    return read_graph(
        source.graph,
        nodes=source.nodes,
        features=source.features,
        y=source.y,
        options=apply_task(read_options, task_name),
        require_labels=require_labels,
        require_edge_attributes=require_edge_attributes,
        spill=context.create_spill_context(enabled=context.memory_limits.is_exceeded(num_bytes)),
    )
