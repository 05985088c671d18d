"""Compile kernels with Numba, and cache the machine code on disk."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from ..._compat import numba_internals
from ...utils.files import write_atomically
from .. import attention, backend, dropout

register_jitable(forceinline=True)(dropout.hash_int32)
register_jitable(dropout.derive_key)
register_jitable(forceinline=True)(attention.compute_attention_counter)

CHECKSUM_BYTES = hashlib.sha256().digest_size


def hash_source_files(paths: Iterable[Path]) -> str:
    """Return a short hexadecimal digest of the contents of ``paths``."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


# Numba's cache detects changes only in a kernel's own file. Each kernel's name therefore ends in a hash of the files
# whose functions and constants a kernel can inline, and of those that define the format of the cache.
SHARED_SOURCE_PATHS = [
    *(Path(inspect.getfile(module)) for module in (attention, backend, dropout, numba_internals)),
    *sorted(Path(__file__).parent.glob("*.py")),
]
SHARED_SOURCE_HASH = hash_source_files(SHARED_SOURCE_PATHS)


class _ChecksummedCacheStorage:
    """Stores each compiled signature of a function in a file of its own, prefixed by a checksum.

    Numba's storage has one index file for all signatures, which two concurrent processes can leave inconsistent.
    """

    def __init__(self, cache_directory: Path, function: Callable[..., Any]) -> None:
        self._cache_directory = cache_directory
        self._function_name = function.__qualname__
        self._source_path = Path(inspect.getfile(function))

    def _get_path(self, key: object) -> Path:
        """Return the cache file for ``key``, the versions of Numba and Python, and the function's source file."""
        # The function's name identifies its constants. Numba's hash of a closure differs in each process if that holds
        # a function which calls an intrinsic or a kernel.
        versioned_key = f"{numba_internals.drop_closure_hash(key)} {numba.__version__} {sys.version}".encode()
        source = self._source_path.read_bytes()  # Numba's key covers the bytecode, but not its constants
        digest = hashlib.sha256(versioned_key + source).hexdigest()[:16]
        return self._cache_directory / f"{self._function_name}-{digest}.nbc"

    def load(self, key: object) -> object | None:
        """Return the compile result for ``key``, or ``None`` if its file is missing, unreadable or corrupt."""
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            checksum = content[:CHECKSUM_BYTES]
            payload = content[CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(payload).digest():
                return pickle.loads(payload)
        return None

    def save(self, key: object, compile_result: object) -> None:
        """Write the compile result for ``key`` atomically."""
        payload = numba_internals.serialize_compile_result(compile_result)
        with suppress(OSError):  # the only cost of a failed write is another compilation
            write_atomically(self._get_path(key), hashlib.sha256(payload).digest() + payload)


def jit_kernel(*constants: object) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function with Numba on its first call, without the GIL and cached on disk.

    Args:
        constants: The values that the function closes over. They become part of its name, because cached closures
            with the same name can conflict when they are loaded into one process.
    """

    def create_dispatcher(function: Callable[..., Any]) -> Any:
        function.__qualname__ = "_".join(map(str, (function.__name__, *constants, SHARED_SOURCE_HASH)))
        dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
        with suppress(RuntimeError):  # no cache directory is writable
            dispatcher.enable_caching()
            storage = _ChecksummedCacheStorage(numba_internals.get_cache_path(dispatcher), function)
            numba_internals.set_cache_storage(dispatcher, storage)
        return dispatcher

    return create_dispatcher
