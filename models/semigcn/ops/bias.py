"""The gradient of a bias that a kernel has added."""

from torch import Tensor

from ..kernels import get_backend
from .recomputation import needs_recomputation

# Below this size, torch's operator costs less than the Python overhead of the kernel.
MIN_KERNEL_NUMEL = 2**16


def compute_grad_bias(grad_out: Tensor) -> Tensor:
    """Sum ``grad_out``, shape ``[..., num_nodes, num_channels]``, over the nodes."""
    if grad_out.numel() < MIN_KERNEL_NUMEL or needs_recomputation(grad_out):
        return grad_out.sum(-2)
    return get_backend(grad_out).sum_rows(grad_out)
