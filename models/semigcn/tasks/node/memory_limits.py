"""Estimate peak memory, to choose between full-batch and out-of-core computation."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from scipy import sparse

from ...errors import InputError
from ...io.node_graph import NodeGraph
from ...utils.resources import get_memory_limit
from ...utils.units import parse_byte_size

# Peak bytes of a full-batch fit. For 1M nodes, 10M edges and 32 columns they give 6.5 GB, and `best` took 4.9 GB.
# `resnet` needs more per node than `best`.
BYTES_PER_EDGE = 200
BYTES_PER_NODE = 2500
BYTES_PER_DENSE_VALUE = 32
BYTES_PER_SPARSE_VALUE = 120
BYTES_PER_LOGIT = 64
# The dense columns that the aggregates of edge attributes add.
AGGREGATES_PER_ATTRIBUTE = 30
MAX_AGGREGATES = 800

# Peak bytes while a file is read into memory, per byte of the uncompressed file.
BYTES_PER_FILE_BYTE = 6
COMPRESSION_RATIO = 4
COMPRESSED_SUFFIXES = (".gz", ".parquet", ".pq", ".npz")

# The limit on num_nodes * num_classes, even out of core.
MAX_NUM_LOGITS = 2**33


class MemoryLimits(NamedTuple):
    """A graph above ``soft_bytes`` is processed out of core. Full-batch-only models may use up to ``hard_bytes``."""

    soft_bytes: int
    hard_bytes: int

    @staticmethod
    def from_max_memory(max_memory: int | str | None, device: torch.device) -> "MemoryLimits":
        """Use ``max_memory`` for both limits, or by default half and all of the machine's or container's memory.

        The default limits do not exceed the memory of a CUDA ``device``.
        """
        if max_memory is not None:
            max_bytes = parse_byte_size(str(max_memory))
            return MemoryLimits(soft_bytes=max_bytes, hard_bytes=max_bytes)
        host_bytes = get_memory_limit()
        device_bytes = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else host_bytes
        return MemoryLimits(soft_bytes=min(host_bytes // 2, device_bytes), hard_bytes=min(host_bytes, device_bytes))

    def is_exceeded(self, num_bytes: int, *, requires_full_batch: bool = False) -> bool:
        """Return whether ``num_bytes`` is over the soft limit or, if ``requires_full_batch``, the hard limit."""
        return num_bytes > (self.hard_bytes if requires_full_batch else self.soft_bytes)


def format_gigabytes(num_bytes: int) -> str:
    """Format a size in GB with three significant digits."""
    return f"{num_bytes / 1e9:,.3g} GB"


def estimate_read_bytes(*sources: object) -> int:
    """Estimate the peak memory of reading files or directories into memory. Sources that are not paths count as 0."""
    paths = [Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike)]
    uncompressed_bytes = 0
    for path in paths:
        for file_path in path.iterdir() if path.is_dir() else [path]:
            if file_path.is_file():
                ratio = COMPRESSION_RATIO if file_path.suffix.lower() in COMPRESSED_SUFFIXES else 1
                uncompressed_bytes += ratio * file_path.stat().st_size
    return BYTES_PER_FILE_BYTE * uncompressed_bytes


def check_num_logits(num_nodes: int, num_classes: int) -> None:
    """Raise ``InputError`` if the ``[num_nodes, num_classes]`` output is too large even to compute out of core."""
    if num_nodes * num_classes > MAX_NUM_LOGITS:
        raise InputError(
            f"{num_nodes:,} nodes times {num_classes:,} classes is over the limit of {MAX_NUM_LOGITS:,}; "
            "merge classes, or use a subgraph"
        )


def estimate_full_batch_bytes(graph: NodeGraph, num_outputs: int) -> int:
    """Estimate the peak memory of full-batch training on ``graph``, with ``num_outputs`` logits per node."""
    num_sparse_values = 0
    if graph.feature_matrix is not None and sparse.issparse(graph.feature_matrix.values):
        num_sparse_values = graph.feature_matrix.values.nnz
    raw_column_bytes = sum(column.values.nbytes for column in graph.columns.values())
    raw_column_bytes += sum(attribute.values.nbytes for attribute in graph.edge_attributes)
    num_aggregates = min(AGGREGATES_PER_ATTRIBUTE * len(graph.edge_attributes), MAX_AGGREGATES)
    num_dense_columns = graph.num_dense_columns + num_aggregates
    bytes_per_node = BYTES_PER_NODE + BYTES_PER_DENSE_VALUE * num_dense_columns + BYTES_PER_LOGIT * num_outputs
    return (
        BYTES_PER_EDGE * graph.edge_index.shape[1]
        + bytes_per_node * graph.num_nodes
        + BYTES_PER_SPARSE_VALUE * num_sparse_values
        + raw_column_bytes
    )
