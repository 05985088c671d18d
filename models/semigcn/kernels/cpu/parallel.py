"""Split a kernel call into tasks, and run them on up to ``torch.get_num_threads()`` threads.

Scheduling is dynamic: an idle thread claims the next task, so a busy core delays only the task that it is running. The
threads are torch's if it uses OpenMP, and Python threads otherwise. Numba's threading layers are not used, because they
are unsafe after a fork or when several threads call kernels.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

from ..replay import launch
from . import openmp

# The unit of work is one multiply-add on 64 bytes, which takes about 0.5 ns.
MIN_WORK_PER_TASK = 10_000
MIN_WORK_PER_PYTHON_TASK = 200_000  # a Python thread takes about 50 µs to wake
TASKS_PER_THREAD = 4


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="semigcn-kernel")


def _reset_after_fork() -> None:
    """Stop using the parent's threads, which do not exist in the child."""
    openmp.IS_AVAILABLE = False  # a parallel region would wait for them forever
    _get_thread_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def plan_static_tasks(max_tasks: int) -> tuple[int, int]:
    """Return a kernel's ``task_index`` and ``num_tasks`` for at most one task on each OpenMP thread.

    This is for a kernel that is too short for :func:`parallel_for`, and whose tasks each repeat some preparation.
    """
    if max_tasks < 2 or not openmp.IS_AVAILABLE or (num_threads := torch.get_num_threads()) < 2:
        return 0, 1
    return -num_threads, min(num_threads, max_tasks)


def parallel_for_python(function: Callable[..., None], work: int, *args: Any) -> None:
    """Call ``function(*args, task_index, num_tasks)`` for every task, on Python threads.

    This is :func:`parallel_for` for any function that releases the GIL.
    """
    num_threads = torch.get_num_threads()
    num_tasks = max(1, min(num_threads * TASKS_PER_THREAD, work // MIN_WORK_PER_PYTHON_TASK))
    unclaimed_tasks = iter(range(num_tasks))

    def run_unclaimed_tasks() -> None:
        for task_index in unclaimed_tasks:
            function(*args, task_index, num_tasks)

    futures = [_get_thread_pool().submit(run_unclaimed_tasks) for _ in range(min(num_threads, num_tasks) - 1)]
    run_unclaimed_tasks()
    for future in futures:
        if not future.cancel():
            future.result()


def parallel_for(kernel: Callable[..., None], work: int, *args: Any) -> None:
    """Call ``kernel(*args, task_index, num_tasks)`` for every task, in parallel if ``work`` is large enough.

    Args:
        kernel: A Numba kernel whose result does not depend on ``num_tasks``. It must start with
            ``if task_index < 0: return run_parallel_region(-task_index)``: a negative index is a thread count.
        work: The estimated cost of the entire call, in multiply-adds on 64 bytes.
        args: The kernel's other arguments.
    """
    if work < 2 * MIN_WORK_PER_TASK or (num_threads := torch.get_num_threads()) < 2:
        launch(kernel, *args, 0, 1)
    elif openmp.IS_AVAILABLE:
        # All threads take part even if there are fewer tasks, because OpenMP terminates those that a region omits.
        num_tasks = min(num_threads * TASKS_PER_THREAD, work // MIN_WORK_PER_TASK)
        launch(kernel, *args, -num_threads, num_tasks)
    else:
        launch(parallel_for_python, kernel, work, *args)
