"""Record which path each layer call takes."""

import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from .._compat.torch_dispatch import register_ordered_effect
from ..kernels.fingerprint import end_speculation
from .kernel_support import FallbackReason, KernelPath

_PATH_NAMES = {KernelPath.FUSED: "fused", KernelPath.CUSTOM_OPERATOR: "custom operator"}
_FALLBACK_PATH_NAME = "PyG"


class LayerCall(NamedTuple):
    """One call of a layer.

    Attributes:
        layer: The layer, or the name of the function that was called.
        path: ``"fused"``, ``"custom operator"`` or ``"PyG"``.
        reason: Why the call ran PyG's code, or ``None`` if it ran on the kernels.
    """

    layer: Module | str
    path: str
    reason: str | None


class DispatchTrace:
    """The layer calls that :func:`trace_dispatch` has recorded. Printing it gives a table.

    Attributes:
        calls: Each :class:`LayerCall`, in the order of the calls.
    """

    def __init__(self, model: Module | None) -> None:
        self.calls: list[LayerCall] = []
        self._name_by_layer = {} if model is None else {module: name for name, module in model.named_modules()}

    @property
    def fallbacks(self) -> list[LayerCall]:
        """The calls that ran PyG's code."""
        return [call for call in self.calls if call.reason is not None]

    def __len__(self) -> int:
        return len(self.calls)

    def __iter__(self) -> Iterator[LayerCall]:
        return iter(self.calls)

    def __repr__(self) -> str:
        """Return a table with one row for each combination of layer, path and reason."""
        rows = [("layer", "calls", "path", "reason")]
        for call, call_count in Counter(self.calls).items():
            rows.append((self._describe_layer(call.layer), str(call_count), call.path, call.reason or ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _describe_layer(self, layer: Module | str) -> str:
        """Return the layer's name in the model, if it has one, and its ``repr`` if that fits on one line."""
        if isinstance(layer, str):
            return layer
        description = repr(layer)
        if "\n" in description:
            description = type(layer).__name__
        name = self._name_by_layer.get(layer)
        return f"{name}: {description}" if name else description


# The traces whose blocks enclose the current code, outermost first. Each thread has its own value.
_enclosing_traces = ContextVar[tuple[DispatchTrace, ...]]("enclosing_traces", default=())


class TracingState:
    """Whether any thread is tracing. Unlike a context variable, ``torch.compile`` can guard on it."""

    lock = threading.Lock()
    trace_count = 0
    is_active = False


@contextmanager
def trace_dispatch(model: Module | None = None) -> Iterator[DispatchTrace]:
    """Record the path that each layer call takes in the ``with`` block, and the reason for each fallback to PyG.

    Only the calls of the current thread are recorded. Blocks may be nested. Tracing changes no result and no path,
    but ``torch.compile`` compiles a model once more, with operators that record the calls.

    Args:
        model: If it is passed, the table gives each layer's name in it, and includes its message-passing layers that
            are not from this package.

    Yields:
        The trace, which is complete when the block ends.

    >>> from semigcn import GCNConv
    >>> with trace_dispatch() as trace:
    ...     out = GCNConv(8, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]]))
    >>> print(trace)
    layer          calls  path   reason
    GCNConv(8, 4)  1      fused
    """
    trace = DispatchTrace(model)

    def record_foreign_call(layer: Module, _: object) -> None:
        if not torch.compiler.is_compiling() and trace in _enclosing_traces.get():
            trace.calls.append(LayerCall(layer, _FALLBACK_PATH_NAME, FallbackReason.NOT_CONVERTED.value))

    with ExitStack() as stack:
        for module in () if model is None else model.modules():
            if isinstance(module, MessagePassing) and not hasattr(module, "kernel_support"):
                stack.enter_context(module.register_forward_pre_hook(record_foreign_call))
        stack.callback(_enclosing_traces.reset, _enclosing_traces.set((*_enclosing_traces.get(), trace)))
        _add_to_trace_count(1)
        stack.callback(_add_to_trace_count, -1)
        yield trace


def _add_to_trace_count(increment: int) -> None:
    with TracingState.lock:
        TracingState.trace_count += increment
        TracingState.is_active = TracingState.trace_count > 0


def record_call(layer: Module | str, path: KernelPath | FallbackReason) -> None:
    """Add a call of a layer, or of the function with the name ``layer``, to each enclosing trace."""
    if not TracingState.is_active:
        return
    if not torch.compiler.is_compiling():
        end_speculation()  # a call that is repeated must not be recorded twice
        _append_call(layer, path)
    elif not torch.compiler.is_exporting():
        _record_compiled_call(_register_compiled_call(layer, path))


def _append_call(layer: Module | str, path: KernelPath | FallbackReason) -> None:
    if isinstance(path, FallbackReason):
        call = LayerCall(layer, _FALLBACK_PATH_NAME, path.value)
    else:
        call = LayerCall(layer, _PATH_NAMES[path], None)
    for trace in _enclosing_traces.get():
        trace.calls.append(call)


# For each call in a program that was compiled during a trace: a function that returns the layer, and the path.
_compiled_calls: dict[int, tuple[Callable[[], Module | str | None], KernelPath | FallbackReason]] = {}
_compiled_call_ids = itertools.count()


@torch.compiler.assume_constant_result
def _register_compiled_call(layer: Module | str, path: KernelPath | FallbackReason) -> int:
    """Store a call at compile time, and return the id under which the program records it."""
    call_id = next(_compiled_call_ids)
    _compiled_calls[call_id] = (partial(str, layer) if isinstance(layer, str) else weakref.ref(layer), path)
    return call_id


@torch.library.custom_op("semigcn::record_call", mutates_args=())
def _record_compiled_call(call_id: int) -> None:
    """Record a call from :func:`_register_compiled_call` each time that the compiled program runs."""
    get_layer, path = _compiled_calls[call_id]
    _append_call(get_layer() or "a deleted layer", path)


_record_compiled_call.register_fake(lambda call_id: None)
register_ordered_effect(_record_compiled_call)
