"""Wall-clock time and peak memory of a Python subprocess."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from semigcn.errors import InputError

POLL_INTERVAL_SECONDS = 0.005
MAX_ERROR_OUTPUT_CHARACTERS = 500
PYG_FIT_SCRIPT_PATH = Path(__file__).with_name("pyg_fit_script.py")

type PythonArguments = Sequence[str | int | Path]


class ProcessResult(NamedTuple):
    """The measurements of a process that exited successfully.

    Attributes:
        seconds: Wall-clock time, including interpreter startup.
        peak_rss_bytes: Peak resident set size.
        peak_anonymous_bytes: Peak resident set size without memory-mapped files, where the OS reports those separately.
        output: Standard output and standard error, interleaved.
    """

    seconds: float
    peak_rss_bytes: int
    peak_anonymous_bytes: int
    output: str

    def parse_printed_seconds(self) -> float:
        """Return the duration that the process measured itself and printed last."""
        return float(self.output.split()[-1])


def run_python(arguments: PythonArguments, extra_environment: Mapping[str, str] | None = None) -> ProcessResult:
    """Run the current interpreter in a subprocess, polling its memory usage until it exits.

    Args:
        arguments: The interpreter's command-line arguments.
        extra_environment: Environment variables to set in addition to those of this process.

    Raises:
        InputError: If the process exits with a nonzero status.
    """
    start = time.perf_counter()
    peak_rss_bytes = 0
    peak_anonymous_bytes = 0
    with tempfile.TemporaryFile("w+") as output_file:
        command = [sys.executable, *map(str, arguments)]
        environment = {**os.environ, **(extra_environment or {})}
        with psutil.Popen(command, env=environment, stdout=output_file, stderr=subprocess.STDOUT) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    peak_rss_bytes = max(peak_rss_bytes, memory.rss)
                    peak_anonymous_bytes = max(peak_anonymous_bytes, memory.rss - getattr(memory, "shared", 0))
                time.sleep(POLL_INTERVAL_SECONDS)
        output_file.seek(0)
        seconds = time.perf_counter() - start
        output = output_file.read()
    if process.returncode:
        command_prefix = " ".join(map(str, arguments[:3]))
        raise InputError(f"python {command_prefix} failed: {output[-MAX_ERROR_OUTPUT_CHARACTERS:]}")
    return ProcessResult(seconds, peak_rss_bytes, peak_anonymous_bytes, output)
