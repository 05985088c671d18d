"""``semigcn bench runtime``: seconds per epoch on random graphs, as in Figure 2 of Kipf & Welling (2017).

Each case runs in a separate worker process.
"""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from semigcn.cli.output import create_progress_bar, save_results
from semigcn.errors import SemigcnError
from semigcn.utils.devices import resolve_device
from semigcn.utils.environment import collect_environment, format_environment
from semigcn.utils.files import write_atomically

from .case_runner import suppress_stdout
from .runtime_records import IMPLEMENTATION_TITLES, CaseResult, RuntimeCase, RuntimeRow, WorkerRequest, build_row
from .runtime_report import build_table, fit_power_laws, render_chart

WORKER_COMMAND = [sys.executable, "-m", f"{__package__}.runtime_worker"]
POLL_INTERVAL_SECONDS = 0.02
PAPER_EDGE_COUNTS = (10**3, 10**4, 10**5, 10**6, 10**7)
GPU_EDGE_COUNTS = (*PAPER_EDGE_COUNTS, 10**8)
_SIGKILL_RETURN_CODE = -getattr(signal, "SIGKILL", 9)  # Windows does not define SIGKILL


def read_oom_kill_count() -> int:
    """Return the number of processes that the Linux OOM killer has killed, or 0 if the OS does not report it."""
    with suppress(OSError):
        match = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
        if match:
            return int(match[1])
    return 0


def _run_worker(request: WorkerRequest, max_rss_bytes: int | None) -> subprocess.CompletedProcess[str] | None:
    """Run the worker process to completion, or kill it and return None once its RSS exceeds ``max_rss_bytes``."""
    command = [*WORKER_COMMAND, json.dumps(request)]
    timeout = POLL_INTERVAL_SECONDS if max_rss_bytes else None
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = process.communicate(timeout=timeout)
                    break
                with suppress(psutil.NoSuchProcess):
                    if process.memory_info().rss > max_rss_bytes:
                        return None
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run_case(case: RuntimeCase, max_epochs: int, max_seconds: float, max_memory_bytes: int | None) -> RuntimeRow:
    """Measure one case in a worker process. Running out of memory is reported in the row's ``status``.

    Raises:
        SemigcnError: If the worker crashes for any other reason.
    """
    request = WorkerRequest(**case, max_epochs=max_epochs, max_seconds=max_seconds, max_memory_bytes=max_memory_bytes)
    max_rss_bytes = max_memory_bytes if case["device"] == "cpu" else None  # on a GPU, torch's allocator enforces it
    limit_exceeded = CaseResult(
        status="out-of-memory", reason=f"resident memory exceeded --max-memory ({max_rss_bytes or 0:,} bytes)"
    )
    previous_oom_kill_count = read_oom_kill_count()

    worker = _run_worker(request, max_rss_bytes)
    if worker is None:
        return build_row(case, limit_exceeded)
    if worker.returncode == _SIGKILL_RETURN_CODE and read_oom_kill_count() > previous_oom_kill_count:
        return build_row(case, CaseResult(status="out-of-memory", reason="killed by the kernel's OOM killer"))
    if worker.returncode:
        stderr_lines = worker.stderr.strip().splitlines() or ["no message"]
        raise SemigcnError(
            f"{case['implementation']} on {case['device']} with {case['edges']:,} edges crashed with exit status "
            f"{worker.returncode}, which is not an out-of-memory failure: {stderr_lines[-1]}"
        )

    result: CaseResult = json.loads(worker.stdout.splitlines()[-1])
    if max_rss_bytes and result.get("peak_bytes", 0) > max_rss_bytes:
        return build_row(case, limit_exceeded)
    return build_row(case, result)


def run_benchmark(
    edge_counts: Sequence[int] | None,
    *,
    max_epochs: int,
    max_seconds: float,
    max_memory_bytes: int | None,
    device_name: str,
    output_directory: Path,
) -> None:
    """Time each implementation at each edge count, and save ``runtime.json``, its table and ``runtime.png``.

    ``edge_counts`` defaults to ``PAPER_EDGE_COUNTS``, and on a GPU to ``GPU_EDGE_COUNTS``. The rows and the table are
    saved after each case, and the chart also after an error or Ctrl-C.
    """
    device = resolve_device(device_name)
    case_devices = ["cpu", "cuda"] if device_name.lower() == "auto" else [str(device)]
    environment = collect_environment(device)
    cases = []
    for case_device in case_devices:
        is_gpu = case_device != "cpu" and device.type == "cuda"
        for num_edges in edge_counts or (GPU_EDGE_COUNTS if is_gpu else PAPER_EDGE_COUNTS):
            for implementation in IMPLEMENTATION_TITLES:
                cases.append(RuntimeCase(edges=num_edges, device=case_device, implementation=implementation))
    rows: list[RuntimeRow] = []

    def save_rows() -> None:
        table = build_table(rows, format_environment(environment))
        save_results(output_directory, "runtime", environment, rows, table, growth=fit_power_laws(rows))

    try:
        with create_progress_bar() as progress:
            for case in progress.track(cases, description="Timing"):
                if case["device"] == "cuda" and device.type != "cuda":
                    rows.append(build_row(case, CaseResult(status="unavailable", reason="torch finds no GPU")))
                else:
                    rows.append(run_case(case, max_epochs, max_seconds, max_memory_bytes))
                with suppress_stdout():
                    save_rows()
    finally:
        if rows:
            chart_path = output_directory / "runtime.png"
            write_atomically(chart_path, render_chart(rows))
            save_rows()
            print(f"Saved the chart as {chart_path}")
