"""Caches of data derived from tensors, valid for as long as a tensor is alive and its contents are unchanged.

Entries are validated by a fingerprint of the contents, because a tensor's version counter misses writes through
``.data`` or NumPy. In a speculative call (:mod:`~semigcn.kernels.fingerprint`), an entry may turn out to be stale.
"""

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compat.torch_tensors import get_sparse_components
from .._compat.torch_transforms import is_functorch_active
from ..kernels import clear_buffer_pool, get_backend
from ..kernels.fingerprint import end_speculation, retain_during_speculation
from ..ops.modes import call_without_transforms, unwrap_functorch

# Everything derived from one tensor, by the parameters of the derivation.
CacheEntry = dict[Hashable, Any]

MAX_ITEMS_PER_ENTRY = 8


def compute_content_key(tensor: Tensor) -> object:
    """Return a value that compares equal for two tensors only if their dtype, shape, layout and elements are equal."""
    if is_functorch_active():
        return call_without_transforms(compute_content_key, unwrap_functorch(tensor))
    if tensor.layout is torch.strided:
        return tensor.dtype, tensor.shape, get_backend(tensor).compute_fingerprint(tensor)
    return tensor.layout, tensor.shape, *map(compute_content_key, get_sparse_components(tensor))


class _Record(NamedTuple):
    """A cache entry, the content keys for which it is valid, and the reference whose callback removes it."""

    content_keys: list[object]
    entry: CacheEntry
    owner_reference: weakref.ref[Tensor]


class TensorCache:
    """A mapping from tensors, by identity, to cache entries. An entry is freed with its tensor."""

    def __init__(self) -> None:
        # By id, because a lookup in torch's WeakIdKeyDictionary takes six Python calls.
        self._records: dict[int, _Record] = {}

    def get_entry(self, owner: Tensor, *dependencies: Tensor) -> CacheEntry:
        """Return the entry of ``owner``, or a new one if it or its ``dependencies`` changed since the last call."""
        if is_functorch_active():
            owner = unwrap_functorch(owner)
        content_keys = [compute_content_key(tensor) for tensor in (owner, *dependencies)]
        record = self._records.get(id(owner))
        if record is not None and record.content_keys == content_keys:
            retain_during_speculation(record)
            return record.entry
        entry: CacheEntry = {}
        remove_record = partial(TensorCache._remove_record, weakref.ref(self), id(owner))
        self._records[id(owner)] = _Record(content_keys, entry, weakref.ref(owner, remove_record))
        return entry

    def clear(self) -> None:
        """Remove all entries."""
        self._records.clear()

    @staticmethod
    def _remove_record(cache_reference: "weakref.ref[TensorCache]", owner_id: int, _: object) -> None:
        """Remove the record of a freed tensor. A strong reference to the cache would form a cycle."""
        cache = cache_reference()
        if cache is not None:
            cache._records.pop(owner_id, None)  # noqa: SLF001


def put_entry[Value](entry: CacheEntry, key: Hashable, value: Value) -> Value:
    """Store ``value`` in a cache entry and return it. An entry with ``MAX_ITEMS_PER_ENTRY`` items is emptied first."""
    end_speculation()  # a value of the current input must not be stored in a stale entry
    if len(entry) >= MAX_ITEMS_PER_ENTRY:
        entry.clear()
    entry[key] = value
    return value


# All process-wide caches are defined here, next to the function that clears them.
GRAPH_CACHE = TensorCache()  # sparsity patterns, degrees and normalized matrices, by edge_index
FEATURE_CACHE = TensorCache()  # CSR matrices, by sparse feature tensor
RELATION_CACHE = TensorCache()  # the matrices of relational layers, by edge_index


def clear_caches() -> None:
    """Free everything that the layers have cached for their inputs, and the CPU kernels' pool of spare buffers.

    The layers cache the CSR form, the transpose and the normalized values of each graph, and the CSR form of sparse
    features, until the input tensor is freed or modified. Call this function to reclaim that memory while the tensors
    are still alive, or to time a first call. Results do not change: the next call of a layer rebuilds what it needs,
    and a pending backward pass keeps its own references.

    On CUDA, the memory returns to PyTorch's allocator; ``torch.cuda.empty_cache()`` releases it to the driver.

    >>> clear_caches()
    """
    for cache in (GRAPH_CACHE, FEATURE_CACHE, RELATION_CACHE):
        cache.clear()
    clear_buffer_pool()  # last, because freed matrices return their buffers to the pool
