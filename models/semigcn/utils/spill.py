"""Spill large arrays to memory-mapped temporary files."""

import math
import mmap
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

# An array up to this size stays in memory even if spilling is enabled.
MAX_IN_MEMORY_BYTES = 2**24


@dataclass(frozen=True)
class SpillContext:
    """Where large intermediate results are stored.

    Args:
        directory: The directory for anonymous temporary files, which exist for as long as they are mapped. It is
            created if necessary. With ``None``, everything stays in memory.
    """

    directory: Path | None = None

    def __post_init__(self) -> None:
        if self.directory is not None:
            self.directory.mkdir(parents=True, exist_ok=True)

    @property
    def enabled(self) -> bool:
        return self.directory is not None


IN_MEMORY = SpillContext()


def map_file(file: IO[bytes]) -> mmap.mmap:
    """Memory-map an open, nonempty file for reading. The map stays valid after the file is closed and deleted."""
    file.flush()
    if sys.version_info >= (3, 13) and sys.platform != "win32":
        # A map would otherwise hold a file descriptor, and a wide table has more columns than a process may open.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class SpillBuffer:
    """An array that grows along its first dimension, and moves to a temporary file past ``MAX_IN_MEMORY_BYTES``."""

    def __init__(self, spill: SpillContext) -> None:
        self.num_rows = 0
        self._spill = spill
        self._pending_chunks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def append(self, chunk: np.ndarray) -> None:
        """Append rows. All chunks must have the same dtype and trailing dimensions."""
        self._pending_chunks.append(chunk)
        self._dtype = chunk.dtype
        self._row_shape = chunk.shape[1:]
        self.num_rows += len(chunk)
        total_bytes = self.num_rows * math.prod(self._row_shape) * chunk.itemsize
        if self._spill.enabled and total_bytes > MAX_IN_MEMORY_BYTES:
            self._write_pending_chunks()

    def _write_pending_chunks(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._spill.directory)  # noqa: SIM115 (closed in __del__)
        self._file.writelines(np.ascontiguousarray(chunk).data for chunk in self._pending_chunks if chunk.size)
        self._pending_chunks.clear()

    def finalize(self) -> np.ndarray:
        """Return all appended rows as one array, which is a read-only memory map if they were spilled."""
        if self._file is None:
            chunks = self._pending_chunks
            self._pending_chunks = []
            return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        return np.ndarray((self.num_rows, *self._row_shape), self._dtype, buffer=map_file(self._file))

    def __del__(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # the write has already reported a full disk
                self._file.close()


def concatenate_chunks(chunks: Iterable[np.ndarray], spill: SpillContext) -> np.ndarray:
    """Concatenate one or more arrays of the same dtype. If the result is spilled, only one chunk is in memory."""
    buffer = SpillBuffer(spill)
    for chunk in chunks:
        buffer.append(chunk)
    return buffer.finalize()
