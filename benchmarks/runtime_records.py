"""The JSON records of ``semigcn bench runtime``, shared by its driver, its worker process and its report."""

from typing import Literal, NotRequired, TypedDict

IMPLEMENTATION_TITLES = {"semigcn": "semigcn", "pyg": "PyG"}

type Status = Literal["ok", "out-of-memory", "unavailable"]


class RuntimeCase(TypedDict):
    """One implementation on one device, on a graph with ``edges`` undirected edges."""

    edges: int
    device: str
    implementation: str


class WorkerRequest(RuntimeCase):
    """A case with its limits: the worker's command-line argument."""

    max_epochs: int
    max_seconds: float
    max_memory_bytes: int | None


class CaseResult(TypedDict):
    """The outcome of a case: its measurements if ``status`` is ``"ok"``, and otherwise the ``reason``."""

    status: Status
    seconds_per_epoch: NotRequired[float]
    gpu_seconds_per_epoch: NotRequired[float | None]
    epochs: NotRequired[int]
    peak_bytes: NotRequired[int]
    reason: NotRequired[str]


class RuntimeRow(RuntimeCase):
    """A row of ``runtime.json``.

    Attributes:
        seconds_per_epoch: The mean wall time.
        epochs: The number of timed epochs.
        gpu_seconds_per_epoch: On CUDA, the summed kernel time, or None if the profile was incomplete.
    """

    seconds_per_epoch: float | None
    epochs: int
    peak_bytes: int | None
    reason: str | None
    status: Status
    gpu_seconds_per_epoch: NotRequired[float | None]


class PowerLawFit(TypedDict):
    """An item of ``growth`` in ``runtime.json``: ``seconds ∝ edges ** exponent``, from ``from_edges`` edges up."""

    device: str
    implementation: str
    exponent: float
    from_edges: int


def build_row(case: RuntimeCase, result: CaseResult) -> RuntimeRow:
    """Combine a case and its result into a row that has every required key."""
    row = RuntimeRow(
        edges=case["edges"],
        device=case["device"],
        implementation=case["implementation"],
        seconds_per_epoch=result.get("seconds_per_epoch"),
        epochs=result.get("epochs", 0),
        peak_bytes=result.get("peak_bytes"),
        reason=result.get("reason"),
        status=result["status"],
    )
    if "gpu_seconds_per_epoch" in result:
        row["gpu_seconds_per_epoch"] = result["gpu_seconds_per_epoch"]
    return row
