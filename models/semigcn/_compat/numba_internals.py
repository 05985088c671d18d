"""Numba's private compiler option, and the attributes of its disk cache. Importing this module imports Numba."""

from pathlib import Path
from typing import Any, Protocol

from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps as serialize_compile_result
from numba.extending import register_jitable

__all__ = [
    "CacheStorage",
    "drop_closure_hash",
    "get_cache_path",
    "register_without_reference_counts",
    "serialize_compile_result",
    "set_cache_storage",
]

# Decorates a function that kernels inline, and that neither allocates nor returns an array. Numba otherwise updates the
# reference count of each array argument atomically, and removes those updates only where the control flow is simple.
register_without_reference_counts = register_jitable(forceinline=True, _nrt=False)


class CacheStorage(Protocol):
    """The methods that Numba calls on its ``IndexDataCacheFile`` to read and write compiled signatures."""

    def load(self, key: object) -> object | None:
        """Return the compile result that is stored under ``key``, or ``None`` on a cache miss."""

    def save(self, key: object, compile_result: object) -> None:
        """Store ``compile_result`` under ``key``."""


def drop_closure_hash(key: Any) -> object:
    """Return a key of ``CacheStorage`` without the hash of the values that the function closes over."""
    signature, target, (bytecode_hash, _) = key
    return signature, target, bytecode_hash


def get_cache_path(dispatcher: Dispatcher) -> Path:
    """Return the cache directory that Numba chose for a function. ``enable_caching`` must have been called."""
    return Path(dispatcher._cache.cache_path)  # type: ignore[attr-defined]


def set_cache_storage(dispatcher: Dispatcher, storage: CacheStorage) -> None:
    """Replace the object that reads and writes a function's cache files. ``enable_caching`` must have been called."""
    dispatcher._cache._cache_file = storage  # type: ignore[attr-defined]
