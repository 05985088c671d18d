"""Convert a graph's input files to a memory-mapped store."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..errors import InputError, format_argument
from ..utils.spill import SpillContext
from .assemble import assemble_graph
from .node_graph import NodeGraph
from .options import ReadOptions
from .store import check_store_options, is_store, list_unrecognized_files, write_store


def _check_can_replace(path: Path) -> None:
    """Raise :class:`InputError` unless ``path`` is absent, an empty directory, or a store without other files."""
    if not path.exists():
        return
    if is_store(path):
        unrecognized_files = list_unrecognized_files(path)
        if unrecognized_files:
            raise InputError(
                f"{unrecognized_files[0]} is not part of the store, which would be replaced; "
                f"move it, or set {format_argument('store')} to another directory"
            )
    elif not path.is_dir() or any(path.iterdir()):
        raise InputError(
            f"{path} exists and is not a store; set {format_argument('store')} to a new or empty directory"
        )


def prepare(
    graph: Any, store: str | os.PathLike[str], *, nodes: Any = None, features: Any = None, **reading: Any
) -> NodeGraph:
    """Read a graph once and write it to a store, a directory that later calls memory-map instead of parsing.

    Text tables, Parquet files and npy files may be larger than memory. Temporary files go to the parent of ``store``.

    Args:
        graph: The edges, in any format that :meth:`NodeClassifier.fit` accepts.
        store: The output directory. It must be absent, empty, or an existing store, which is replaced atomically.
        nodes: The path or DataFrame of a table with one row per node.
        features: Another such table, a table in long format, or a matrix of shape ``[num_nodes, num_features]``.
        **reading: Fields of :class:`~semigcn.io.options.ReadOptions`, such as ``label`` and ``id``.

    Returns:
        The graph that was stored. Its ``len`` is the number of nodes.

    Raises:
        InputError: If an input is invalid or ambiguous, or ``store`` contains anything other than a store.

    >>> import tempfile, networkx as nx
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     len(prepare(nx.path_graph(3), Path(directory) / "store"))
    3
    """
    store_path = Path(store).expanduser()
    options = ReadOptions.from_keywords(reading)
    _check_can_replace(store_path)

    if isinstance(graph, str | os.PathLike) and is_store(Path(graph).expanduser()):
        check_store_options(Path(graph).expanduser(), reading, has_tables=nodes is not None or features is not None)

    spill = SpillContext(store_path.resolve().parent)
    node_graph = assemble_graph(graph, nodes, features, options, spill)
    node_graph.check_not_empty()
    pa.default_memory_pool().release_unused()  # return the parser's memory before the edges are sorted
    node_graph = node_graph.attach_adjacency(spill)
    write_store(node_graph, store_path, options)
    return node_graph
