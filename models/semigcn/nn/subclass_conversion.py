"""Combine a user's subclass of a PyG layer with this package's replacement for that layer."""

from copy import copy
from functools import cache
from typing import Any

from torch.nn.utils.parametrize import is_parametrized
from torch_geometric.nn import MessagePassing

from .._compat.pyg import list_overridden_methods, set_layer_class
from .kernel_support import ACCELERATED_CLASSES


def find_pyg_base(layer_class: type) -> type[MessagePassing] | None:
    """Return the nearest base class, or the class itself, that this package has a replacement for."""
    return next((base for base in layer_class.__mro__ if base in ACCELERATED_CLASSES), None)


def get_unsupported_reason(layer: MessagePassing, pyg_class: type[MessagePassing]) -> str | None:
    """Return why an instance of a subclass of ``pyg_class`` cannot be converted, or ``None`` if it can."""
    if is_parametrized(layer):
        return "it is parametrized; call accelerate before register_parametrization"
    subclass = type(layer)
    overridden_methods = list_overridden_methods(subclass, pyg_class)
    if overridden_methods:
        return f"it overrides {', '.join(overridden_methods)}"
    forward_code = getattr(subclass.forward, "__code__", None)
    if subclass.forward is not pyg_class.forward and forward_code is not None:
        if "propagate" in forward_code.co_names and "super" not in forward_code.co_names:
            return "its forward calls propagate, and not super().forward"

    added_names = set(dir(ACCELERATED_CLASSES[pyg_class])) - set(dir(pyg_class))
    added_names -= {"collect", "edge_collect"}  # PyG generates them for each class that has an instance
    conflicts = sorted(name for name in added_names.intersection(dir(layer)) if not name.startswith("_"))
    if conflicts:
        return f"its attribute {conflicts[0]} conflicts with that of semigcn's {pyg_class.__name__}"
    return None


@cache
def derive_accelerated_class(subclass: type) -> type[MessagePassing]:
    """Return a class whose method resolution order has this package's layer between ``subclass`` and PyG's layer.

    The subclass's methods therefore still come first, and its calls of ``super().forward`` reach the kernels.
    """
    accelerated_class = ACCELERATED_CLASSES[find_pyg_base(subclass) or subclass]

    def reduce_layer(layer: MessagePassing, protocol: int) -> tuple[Any, ...]:
        """Pickle a reference to ``subclass``, because the derived class cannot be imported."""
        return allocate_accelerated_layer, (subclass,), layer.__getstate__()

    def prepare_scriptable(layer: MessagePassing) -> MessagePassing:
        """Give TorchScript the user's class, with the same parameters."""
        original_layer = copy(layer)
        set_layer_class(original_layer, subclass)
        return original_layer

    namespace = {
        "__module__": subclass.__module__,
        "__qualname__": subclass.__qualname__,
        "__doc__": subclass.__doc__,
        "__reduce_ex__": reduce_layer,
        "__prepare_scriptable__": prepare_scriptable,
    }
    return type(subclass.__name__, (subclass, accelerated_class), namespace)


def allocate_accelerated_layer(subclass: type) -> MessagePassing:
    """Return an uninitialized instance of the class that is derived from ``subclass``. Pickles name this function."""
    return object.__new__(derive_accelerated_class(subclass))
