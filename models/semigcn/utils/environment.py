"""The library versions and the hardware that a result was measured with."""

import platform
from importlib.metadata import version
from importlib.util import find_spec
from typing import TypedDict

import psutil
import torch

from .. import __version__

REPORTED_PACKAGES = ("torch", "torch-geometric", "numba", "numpy")


class Environment(TypedDict):
    """The ``environment`` record of a results file. It identifies neither the machine nor its user."""

    versions: dict[str, str]
    gpu: str | None
    system: str
    cpu: str
    instruction_set: str
    threads: int
    memory_gib: int


def collect_environment(device: torch.device) -> Environment:
    """Return the library versions of this process and the hardware that ``device`` belongs to."""
    gpu_name = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    versions = {"python": platform.python_version(), "semigcn": __version__}
    for package in REPORTED_PACKAGES:
        versions[package] = version(package)
    if gpu_name and find_spec("triton"):
        versions["triton"] = version("triton")
    return Environment(
        versions=versions,
        gpu=gpu_name,
        system=f"{platform.system()} {platform.machine()}",
        cpu=torch.cpu.get_capabilities().get("cpu_name") or platform.processor(),
        instruction_set=torch.backends.cpu.get_cpu_capability(),
        threads=torch.get_num_threads(),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
    )


def format_environment(environment: Environment) -> str:
    """Format the hardware and the versions as one line, for the notes of a table."""
    gpu = f"{environment['gpu']}; " if environment["gpu"] else ""
    cpu = f"{environment['cpu']} ({environment['instruction_set']}), threads: {environment['threads']}"
    versions = ", ".join(f"{package} {number}" for package, number in environment["versions"].items())
    return f"{gpu}{cpu}, {environment['memory_gib']} GiB, {environment['system']}; {versions}."
