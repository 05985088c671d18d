"""The precision of sums, and the dtype of a layer's output."""

import torch
from torch import Tensor

from .._compat.torch_transforms import is_any_autocast_enabled


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which values of ``dtype`` are summed: float64 for float64, and otherwise float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast_output(out: Tensor, x: Tensor, *addends: Tensor | None) -> Tensor:
    """Cast a layer's output to the dtype that PyG's layer returns under autocast; otherwise return it unchanged.

    The layers compute in at least the precision of their input, whereas PyG's continue in that of their linears.

    Args:
        out: The output of the layer.
        x: The input of the layer's linear modules.
        addends: The tensors that PyG combines elementwise with the output of those modules, such as a separate bias.
    """
    if not (is_any_autocast_enabled() and torch.is_autocast_enabled(x.device.type)):
        return out
    dtype = x.dtype if x.dtype is torch.float64 else torch.get_autocast_dtype(x.device.type)
    for addend in addends:
        if addend is not None:
            dtype = torch.promote_types(dtype, addend.dtype)
    return out.to(dtype)
