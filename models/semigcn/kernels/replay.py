"""Record the kernels that a function launches, and replay them without running its Python code.

On a small graph, an epoch spends more time in modules, autograd and the allocator than in kernels, and holds the GIL
meanwhile. A recording keeps every buffer alive. On CUDA it is a CUDA graph, and on the CPU a flat list of calls.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compat.torch_dispatch import (
    OpOverload,
    TorchDispatchMode,
    find_out_variant,
    is_mutating_operator,
    is_view_operator,
    tree_leaves,
    tree_map_only,
)
from .cuda_graph import capture_graph, use_capture_stream

# By device type. Above this size, Python's overhead is small and it is better to free each buffer after its last use.
MAX_RECORDED_BYTES = {"cpu": 2**28, "cuda": 2**31}

_ALLOCATION_OPERATORS = {
    torch.ops.aten.empty,
    torch.ops.aten.empty_like,
    torch.ops.aten.empty_strided,
    torch.ops.aten.new_empty,
}
_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

# A kernel or an operator with all its arguments bound.
RecordedCall = Callable[[], object]


class _ThreadState(threading.local):
    recorder: "_CallRecorder | None" = None


_thread_state = _ThreadState()


def launch(function: Callable[..., object], *args: Any) -> None:
    """Call a kernel that bypasses torch's dispatcher, and add it to the current thread's recording if there is one.

    The kernel must write its results in place, into buffers in ``args``.
    """
    function(*args)
    if _thread_state.recorder is not None:
        _thread_state.recorder.add_call(partial(function, *args))


def is_recording(tensor: Tensor) -> bool:
    """Return whether operators on ``tensor`` are being recorded or captured, so that Python must not read values."""
    return _thread_state.recorder is not None or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def track_allocation(num_bytes: int) -> None:
    """Count a buffer that was allocated outside torch against the current recording's limit, if there is one."""
    if _thread_state.recorder is not None:
        _thread_state.recorder.add_allocation(num_bytes)


def _call_and_copy_outputs(outputs: list[Tensor], call: RecordedCall) -> None:
    """Emulate ``out=`` for an operator that has no such overload."""
    for output, result in zip(outputs, tree_leaves(call()), strict=True):
        output.copy_(result)


class _CallRecorder(TorchDispatchMode):
    """A dispatch mode that records operator and kernel calls, and checks that they can be replayed.

    Args:
        max_bytes: The limit on the total size of the buffers that the calls allocate.
        store_calls: If false, the calls are only checked.

    Attributes:
        calls: The recorded calls, or ``None`` once one of them has made a replay impossible.
    """

    def __init__(self, max_bytes: int, store_calls: bool) -> None:
        super().__init__()
        self.store_calls = store_calls
        self.calls: list[RecordedCall] | None = []
        self.remaining_bytes = max_bytes

    def add_call(self, call: RecordedCall) -> None:
        if self.calls is not None and self.store_calls:
            self.calls.append(call)

    def add_allocation(self, num_bytes: int) -> None:
        """Count a buffer, and discard the recording if the total exceeds ``max_bytes``."""
        self.remaining_bytes -= num_bytes
        if self.remaining_bytes < 0:
            self.calls = None

    def record_function(self, function: Callable[[], Tensor]) -> Tensor:
        """Call ``function`` while recording its operators and kernels, and return its result."""
        _thread_state.recorder = self
        try:
            with self:
                return function()
        finally:
            _thread_state.recorder = None

    def __torch_dispatch__(
        self, func: OpOverload, types: Sequence[type], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default or _DATA_DEPENDENT_TAGS.intersection(func.tags):
            self.calls = None  # values pass between tensors and Python objects
        if self.calls is not None and not is_view_operator(func):
            # Detached aliases keep the current shapes and are not part of the autograd graph.
            args, kwargs, outputs = tree_map_only(Tensor, Tensor.detach, (args, kwargs, tree_leaves(result)))
            self._add_operator_call(func, args, kwargs, outputs)
        return result

    def _add_operator_call(
        self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Any]
    ) -> None:
        """Record an operator in a form that overwrites the same ``outputs`` on each replay."""
        if is_mutating_operator(operator):
            self.add_call(partial(operator, *args, **kwargs))
            return
        if not all(isinstance(output, Tensor) and output.layout is torch.strided for output in outputs):
            self.calls = None
            return

        self.add_allocation(sum(output.nbytes for output in outputs))
        if operator.overloadpacket in _ALLOCATION_OPERATORS:
            return
        out_variant = find_out_variant(operator)
        if out_variant is None:
            self.add_call(partial(_call_and_copy_outputs, outputs, partial(operator, *args, **kwargs)))
        else:
            out_kwargs = dict(zip(out_variant.output_names, outputs, strict=True))
            self.add_call(partial(out_variant.operator, *args, **kwargs, **out_kwargs))


class _Recording(NamedTuple):
    """The calls to replay, and the tensor that they overwrite with the function's result."""

    calls: list[RecordedCall]
    output: Tensor


class Replay:
    """Call a function once to warm up its caches, once to record it, and replay the recording after that.

    As with a CUDA graph, the function must work in place on tensors that outlive it, and must not depend on Python
    state that changes. Each replay overwrites and returns the same tensor.

    The function is called eagerly every time if it reads a tensor's value in Python, allocates more than
    ``MAX_RECORDED_BYTES``, or cannot be captured in a CUDA graph.

    Args:
        device: The device of the function's tensors. Only the CPU and CUDA support recording.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._call_count = 0
        self._recording: _Recording | None = None

    def __call__(self, function: Callable[[], Tensor]) -> Tensor:
        if self._recording is not None:
            calls, output = self._recording
            for call in calls:
                call()
            return output
        self._call_count += 1
        if self._call_count == 2 and self._device.type == "cpu":
            return self._record_calls(function)
        if self._call_count == 2 and self._device.type == "cuda":
            return self._record_cuda_graph(function)
        return function()

    def _record_calls(self, function: Callable[[], Tensor]) -> Tensor:
        """Call ``function`` on the CPU, and store its calls if they can be replayed."""
        recorder = _CallRecorder(MAX_RECORDED_BYTES["cpu"], store_calls=True)
        output = recorder.record_function(function)
        if recorder.calls is not None:
            self._recording = _Recording(recorder.calls, output)
        return output

    def _record_cuda_graph(self, function: Callable[[], Tensor]) -> Tensor:
        """Call ``function`` on the capture stream, and then capture it in a CUDA graph if it can be replayed."""
        # Stored calls would keep the warm-up's autograd nodes alive during the capture.
        recorder = _CallRecorder(MAX_RECORDED_BYTES["cuda"], store_calls=False)
        with use_capture_stream(self._device):
            output = recorder.record_function(function)
            captured = None if recorder.calls is None else capture_graph(function)
        if captured is not None:
            self._recording = _Recording([captured.graph.replay], captured.output)
        output.record_stream(torch.cuda.current_stream(self._device))  # it was allocated on the side stream
        return output
