"""Each test fails if Numba removes or changes a private name that ``_compat.numba_internals`` uses."""

import pickle

import numba
import numpy as np
import pytest

from semigcn._compat import numba_internals


class InMemoryStorage:
    def __init__(self):
        self.payloads = {}

    def load(self, key):
        return pickle.loads(self.payloads[key]) if key in self.payloads else None

    def save(self, key, compile_result):
        self.payloads[key] = numba_internals.serialize_compile_result(compile_result)


def add_one(x):
    return x + 1


def test_get_cache_path_returns_the_directory_that_numba_reports(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    dispatcher = numba.njit(add_one, cache=True)
    assert str(numba_internals.get_cache_path(dispatcher)) == dispatcher.stats.cache_path


def test_numba_saves_to_and_loads_from_the_replaced_storage(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    storage = InMemoryStorage()
    for expected_hit_count in (0, 1):
        dispatcher = numba.njit(add_one, cache=True)
        numba_internals.set_cache_storage(dispatcher, storage)
        assert dispatcher(1) == 2
        assert len(storage.payloads) == 1
        assert dispatcher.stats.cache_hits.total() == expected_hit_count
    assert list(tmp_path.rglob("*.nb[ic]")) == []


def test_a_function_without_reference_counts_cannot_allocate():
    @numba_internals.register_without_reference_counts
    def sum_ones(length):
        return np.ones(length).sum()

    with pytest.raises(numba.TypingError, match="NRT"):
        numba.njit(lambda length: sum_ones(length))(2)
