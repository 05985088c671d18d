"""Write Arrow data to files and memory-map it, for stores and for spilling."""

import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa

from ..utils.spill import SpillContext, map_file

# A column up to this size is not spilled, because the number of memory maps per process is limited.
MAX_IN_MEMORY_COLUMN_BYTES = 2**18


def write_arrow_streams(file: IO[bytes], tables: Iterable[Iterable[pa.RecordBatch]]) -> None:
    """Write consecutive Arrow IPC streams, one for each table. A table must have at least one record batch."""
    for batches in map(iter, tables):
        first_batch = next(batches)
        with pa.ipc.new_stream(file, first_batch.schema) as writer:
            for batch in chain([first_batch], batches):
                writer.write_batch(batch)


def mmap_arrow_streams(path: Path) -> list[pa.Table]:
    """Memory-map the tables that :func:`write_arrow_streams` wrote."""
    tables = []
    with pa.memory_map(str(path)) as file:
        while file.tell() < file.size():
            tables.append(pa.ipc.open_stream(file).read_all())
    return tables


def collect_batches(batches: Iterable[pa.RecordBatch], spill: SpillContext) -> pa.Table:
    """Collect record batches into one table, which is memory-mapped if spilling is enabled."""
    if not spill.enabled:
        return pa.Table.from_batches(list(batches))
    with tempfile.TemporaryFile(dir=spill.directory) as file:
        write_arrow_streams(file, [batches])
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(map_file(file))).read_all()


def spill_array(values: pa.Array, spill: SpillContext) -> pa.Array:
    """Return a memory-mapped copy of ``values`` if it is large and spilling is enabled, and otherwise ``values``."""
    if not spill.enabled or values.nbytes <= MAX_IN_MEMORY_COLUMN_BYTES:
        return values
    table = collect_batches([pa.record_batch([values], ["values"])], spill)
    return table.column(0).chunk(0)
