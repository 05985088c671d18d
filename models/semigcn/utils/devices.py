"""Device selection and synchronization."""

import torch

from ..errors import InputError, format_argument


def resolve_device(name: str = "auto") -> torch.device:
    """Return the device that ``name`` refers to.

    Args:
        name: ``cpu``, ``cuda``, ``cuda:N``, or ``auto`` for CUDA if it is available and the CPU otherwise.

    Raises:
        InputError: If there is no such device.
    """
    name = name.strip().lower()
    num_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if num_gpus else "cpu")

    valid_names = ["auto", "cpu"]
    if num_gpus:
        valid_names.append("cuda")
        valid_names.extend(f"cuda:{index}" for index in range(num_gpus))
    if name not in valid_names:
        reason = "torch finds no such GPU" if name.startswith("cuda") else "the device is unknown"
        raise InputError(
            f"{format_argument('device', name)} cannot be used: {reason}; choose from {', '.join(valid_names)}"
        )
    return torch.device(name)


def synchronize_stream(device: torch.device) -> None:
    """Wait for the kernels on the current stream of ``device``.

    Synchronizing the whole device would be an error while another thread captures a CUDA graph.
    """
    if device.type != "cpu":
        torch.accelerator.current_stream(device).synchronize()
