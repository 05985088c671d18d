"""The base class of the package's autograd functions."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._compat.torch_transforms import is_functorch_active, tree_map
from .modes import is_transform_active


class KernelFunction(torch.autograd.Function):
    """An autograd function that supports ``torch.func`` and has little Python overhead outside it.

    ``torch.func`` requires a separate ``setup_context``, for which ``apply`` spends 20 µs binding the signature of
    ``forward``. Each subclass therefore gets an equivalent function of the same name whose ``forward`` takes ``ctx``.
    """

    _combined_function: ClassVar[type[torch.autograd.Function]]

    def __init_subclass__(cls) -> None:
        def forward(ctx: Any, *args: Any) -> Tensor:
            out = cls.forward(*args)
            cls.setup_context(ctx, args, out)
            return out

        methods = {"forward": forward, "backward": cls.backward, "jvp": cls.jvp}
        attributes = {name: staticmethod(method) for name, method in methods.items()}
        cls._combined_function = type(cls.__name__, (torch.autograd.Function,), attributes)

    @classmethod
    def call(cls, *args: Any) -> Tensor:
        """Run the function like ``apply``, with the least overhead that the active transforms allow."""
        if is_functorch_active():
            return cls.apply(*args)
        if torch.is_grad_enabled() or is_transform_active():
            return cls._combined_function.apply(*args)
        return cls.forward(*args)

    @classmethod
    def vmap_sequentially(cls, info: Any, in_dims: tuple[Any, ...], args: tuple[Any, ...]) -> tuple[Tensor, int]:
        """Implement ``vmap`` with one call per batch element; return the stacked outputs and their batch dimension."""

        def select_element(batch_index: int, argument: Any, batch_dim: int | None) -> Any:
            return argument if batch_dim is None else argument.select(batch_dim, batch_index)

        outputs = [
            cls.call(*tree_map(partial(select_element, batch_index), args, in_dims))
            for batch_index in range(info.batch_size)
        ]
        return torch.stack(outputs), 0
