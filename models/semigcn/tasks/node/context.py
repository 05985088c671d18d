"""The resources that a fit or a prediction runs with."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch

from ...training import Checkpoints
from ...utils.distributed import SINGLE_PROCESS, DistributedContext
from ...utils.files import get_cache_directory
from ...utils.progress import ProgressCallback
from ...utils.spill import IN_MEMORY, SpillContext
from .memory_limits import MemoryLimits

logger = logging.getLogger("semigcn")


@dataclass(frozen=True, kw_only=True)
class ExecutionContext:
    """The device, memory limits, directories and process group of one call to ``fit`` or ``predict``.

    ``workspace`` is the directory for checkpoints and temporary files. Without it there are no checkpoints, and
    temporary files go to the cache directory.
    """

    device: torch.device
    memory_limits: MemoryLimits
    workspace: Path | None
    progress: ProgressCallback
    distributed: DistributedContext = SINGLE_PROCESS
    checkpoint_seconds: float = 60

    def create_spill_context(self, *, enabled: bool) -> SpillContext:
        """Return a context that spills to the directory for temporary files if ``enabled``, else ``IN_MEMORY``."""
        if not enabled:
            return IN_MEMORY
        return SpillContext(self.workspace or get_cache_directory())

    def open_checkpoints(self, fingerprint: str) -> Checkpoints:
        """Return the checkpoints of the fit with this fingerprint in ``workspace``, and log if some exist."""
        assert self.workspace is not None
        directory = self.workspace / "checkpoints" / fingerprint
        if self.distributed.is_main_process and any(directory.glob("*.safetensors")):
            logger.info("Resuming from the checkpoints in %s.", directory)
        return Checkpoints(directory, self.checkpoint_seconds, is_exclusive=True)
