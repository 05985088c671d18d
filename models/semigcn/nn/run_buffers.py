"""Buffers of which each training run has its own copy, such as the running statistics of a batch normalization."""

import torch
from torch import Tensor


def get_run_buffers(model: torch.nn.Module) -> dict[str, Tensor]:
    """Return the buffers that the modules of ``model`` list in ``run_buffer_names``, by their ``state_dict`` keys.

    :func:`~semigcn.train` gives them a leading run dimension like the parameters. A module updates them in place.
    """
    buffers = {}
    for module_name, module in model.named_modules():
        prefix = f"{module_name}." if module_name else ""
        for buffer_name in getattr(module, "run_buffer_names", ()):
            buffers[prefix + buffer_name] = module.get_buffer(buffer_name)
    return buffers
