"""The memory and the CPUs that this process may use, under a container's or a scheduler's limits.

Nothing here imports torch at import time, so that the command line can limit the threads before torch starts them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

CGROUP_MOUNT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _list_cgroup_directories(controller: str) -> list[Path]:
    """Return this process's cgroups of version 2, and of version 1 for ``controller``, with all their ancestors."""
    directories = []
    with suppress(OSError):  # not Linux
        for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, group = line.split(":", maxsplit=2)
            if not controllers or controller in controllers.split(","):
                mount = CGROUP_MOUNT / controller if controllers else CGROUP_MOUNT
                relative_path = PurePosixPath(group.lstrip("/"))
                directories += [mount / ancestor for ancestor in [relative_path, *relative_path.parents]]
    return directories


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """Return the numbers in some files of a cgroup, or none if a file is missing or sets no limit."""
    try:
        values = [int(word) for name in file_names for word in (directory / name).read_text().split()]
    except (OSError, ValueError):  # version 2 writes "max" for no limit
        return []
    return values if all(value > 0 for value in values) else []  # and version 1 writes -1


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the lowest cgroup limit if that is less."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for directory in _list_cgroup_directories("memory"):
        for file_name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _read_limits(directory, file_name)
    return min(limits)


def get_cpu_quota() -> int | None:
    """Return the lowest cgroup CPU quota, rounded up to whole CPUs, or ``None`` if there is none."""
    quotas = []
    for directory in _list_cgroup_directories("cpu"):
        match _read_limits(directory, "cpu.max") or _read_limits(directory, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


@contextmanager
def limit_threads_to_quota() -> Iterator[None]:
    """Lower torch's thread count to the CPU quota within the ``with`` block.

    torch counts the machine's cores. Threads beyond the quota spend it spinning, and the kernel then suspends them all.
    """
    import torch

    num_threads = torch.get_num_threads()
    quota = get_cpu_quota()
    if quota is None or quota >= num_threads:
        yield
        return
    torch.set_num_threads(quota)
    try:
        yield
    finally:
        torch.set_num_threads(num_threads)
