"""Fingerprints that stay on the device, and speculative calls, which do not wait for the comparison of two of them.

In :func:`call_speculatively`, a comparison is queued and assumed to be true. Its result is read after the function has
queued its own kernels, and the function is called again if the assumption was wrong.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .._compat.torch_tensors import assert_async, get_version
from . import streams


class _StaleCacheError(Exception):
    """Ends a speculative call that has used a stale cache entry."""


@dataclass(slots=True)
class _Speculation:
    """The queued comparisons of one speculative call, and the cached objects that its kernels may be reading."""

    flags: list[streams.HostFlag] = field(default_factory=list)
    retained: list[object] = field(default_factory=list)


class _ThreadState(threading.local):
    speculation: _Speculation | None = None


_thread_state = _ThreadState()


class TensorFingerprint:
    """A fingerprint that holds a tensor. In ``cached == current``, the left operand must be the one from the cache.

    Args:
        digest: A copy of ``source``, or hashes of its elements. Two fingerprints are equal if their digests are.
        source: The tensor that the fingerprint identifies. Only its version counter is stored.
    """

    def __init__(self, digest: Tensor, source: Tensor) -> None:
        self.digest = digest
        self._source_version = get_version(source)
        self._has_untracked_writes = False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorFingerprint) or self.digest.device != other.digest.device:
            return False
        if streams.is_capturing(self.digest):
            # A CUDA graph cannot branch, so a replay on changed inputs fails instead of using a stale cache entry.
            is_equal = (self.digest == other.digest).all()
            assert_async(is_equal, "the input graph changed after the layer was captured in a CUDA graph")
            return True

        # The version counter only predicts the result, so that a tensor that changes in each step costs one call.
        has_same_version = self._source_version == other._source_version
        speculation = _thread_state.speculation
        other._has_untracked_writes = self._has_untracked_writes
        if speculation is not None and has_same_version and not self._has_untracked_writes:
            speculation.flags.append(streams.HostFlag((self.digest == other.digest).all()))
            return True
        if self.digest.equal(other.digest):
            self._source_version = other._source_version
            return True
        other._has_untracked_writes |= has_same_version
        return False


def call_speculatively[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Return ``function(*args)``, without waiting for the device to validate a cache entry before it is used.

    If an entry was stale, the result or the exception is discarded, and ``function`` is called again with immediate
    comparisons. It must therefore call :func:`end_speculation` before any side effect, and before it combines a cached
    object with the tensor that the object was derived from.
    """
    if _thread_state.speculation is not None:
        return function(*args)
    _thread_state.speculation = _Speculation()
    try:
        try:
            result = function(*args)
        except Exception:
            end_speculation()
            raise
        end_speculation()
        return result
    except _StaleCacheError:
        pass  # the traceback holds the tensors of the discarded call until this block ends
    finally:
        _thread_state.speculation = None
    result = None  # type: ignore[assignment]
    return function(*args)


def end_speculation() -> None:
    """Wait for the comparisons of this thread's speculative call, if there is one, and restart it if one is false.

    When this function returns, every cache entry in use is valid, and later comparisons are immediate.
    """
    speculation = _thread_state.speculation
    if speculation is None:
        return
    _thread_state.speculation = None
    for flag in speculation.flags:
        if not flag.wait_for_value():
            # Once a stale entry is freed, another stream may overwrite the indices that queued kernels still read.
            flag.wait_for_stream()
            raise _StaleCacheError


def retain_during_speculation(value: object) -> None:
    """Keep a cached object alive until this thread's speculative call ends, even if another thread evicts it."""
    speculation = _thread_state.speculation
    if speculation is not None:
        speculation.retained.append(value)
