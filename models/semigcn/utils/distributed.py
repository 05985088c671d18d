"""The process group of a ``torchrun`` job."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import distributed as dist

from ..errors import InputError, TrainingError, format_argument

# One process may wait while another reads or encodes a large graph. torchrun itself detects a process that dies.
COLLECTIVE_TIMEOUT = timedelta(days=1)
# What torch needs, besides WORLD_SIZE, to connect the processes. torchrun sets them all.
RENDEZVOUS_VARIABLES = ("RANK", "MASTER_ADDR", "MASTER_PORT")


class DistributedContext(NamedTuple):
    """This process's ``rank`` among ``world_size`` processes. With one process, no method communicates."""

    rank: int = 0
    world_size: int = 1

    @staticmethod
    def from_process_group() -> "DistributedContext":
        """Return the context of torch's default process group, which must be initialized."""
        if not dist.is_initialized():
            raise InputError("distributed training needs a process group; call torch.distributed.init_process_group")
        return DistributedContext(dist.get_rank(), dist.get_world_size())

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def is_local_main_process(self) -> bool:
        """Whether this process has the lowest rank on its machine."""
        return _read_integer_variable("LOCAL_RANK", default=0) == 0

    def barrier(self) -> None:
        """Wait until every process has reached this call."""
        if self.world_size > 1:
            dist.barrier()

    def broadcast_object[Result](self, create: Callable[[], Result]) -> Result:
        """Call ``create`` in the main process only, and return its result in every process."""
        objects: list[Any] = [create() if self.is_main_process else None]
        if self.world_size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]

    def all_reduce_mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the elementwise mean of ``tensor`` over all processes."""
        if self.world_size > 1:
            tensor = tensor / self.world_size
            dist.all_reduce(tensor)
        return tensor


SINGLE_PROCESS = DistributedContext()


def _read_integer_variable(name: str, default: int) -> int:
    """Return an environment variable's value, or raise ``InputError`` if it is set and not a non-negative integer."""
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise InputError(f"the environment has {name}={text}, which is not a non-negative integer; correct or unset it")
    return int(text) if text else default


@contextmanager
def init_distributed(device: torch.device) -> Iterator[DistributedContext]:
    """Initialize the default process group within the ``with`` block, if ``torchrun`` started several processes.

    The backend is gloo on the CPU. On CUDA it is NCCL, with one GPU per process.
    """
    if _read_integer_variable("WORLD_SIZE", default=1) < 2:
        yield SINGLE_PROCESS
        return
    missing_variables = [name for name in RENDEZVOUS_VARIABLES if not os.environ.get(name)]
    if missing_variables:
        raise InputError(
            f"the environment has WORLD_SIZE={os.environ['WORLD_SIZE']} but no {', '.join(missing_variables)}; "
            "start the command with torchrun, or unset WORLD_SIZE to run one process"
        )
    _read_integer_variable("RANK", default=0)
    _read_integer_variable("MASTER_PORT", default=0)
    local_rank = _read_integer_variable("LOCAL_RANK", default=0)
    if device.type == "cuda":
        if device.index is not None or local_rank >= torch.cuda.device_count():
            raise InputError(
                "under torchrun each process needs its own GPU; start at most one process per GPU with "
                f"{format_argument('device', 'cuda')}, or pass {format_argument('device', 'cpu')}"
            )
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext.from_process_group()
    except RuntimeError as error:
        # gloo reports a lost peer as a plain RuntimeError.
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise TrainingError("another process of the job has stopped; run the same command to resume") from error
        raise
    finally:
        dist.destroy_process_group()
