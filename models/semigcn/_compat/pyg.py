"""The private attributes of PyG's ``MessagePassing`` and ``GCNConv``.

PyG generates a TorchScript-compatible ``propagate`` from a template for each class, when the class is first
instantiated. It keeps the generated method in ``_jinja_propagate`` and the one it replaced in ``_orig_propagate``.
"""

import inspect
from typing import Any, Literal

from torch.nn import Module
from torch_geometric.nn import GCNConv, MessagePassing
from torch_geometric.typing import Adj, SparseTensor

Customization = Literal["aggregation", "decomposed_layers", "explain", "hook", "override"]


def find_customization(layer: MessagePassing, aggregations: tuple[type, ...]) -> Customization | None:
    """Return what changes or observes the layer's ``propagate``, or ``None`` if nothing does.

    This runs in every layer call, so it is a single function. ``"override"`` refers to ``propagate`` itself: the caller
    compares ``message``, ``aggregate`` and the other public methods.

    Args:
        layer: The layer to inspect.
        aggregations: The accepted classes of ``layer.aggr_module``. Their subclasses are not accepted.
    """
    aggr_module: Any = layer._modules.get("aggr_module")
    if type(aggr_module) not in aggregations:
        return "aggregation"
    if layer._decomposed_layers != 1:
        return "decomposed_layers"
    if layer._explain:
        return "explain"
    if (
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._message_and_aggregate_forward_pre_hooks
        or layer._message_and_aggregate_forward_hooks
        or aggr_module._forward_pre_hooks
        or aggr_module._forward_hooks
        or aggr_module._backward_pre_hooks
        or aggr_module._backward_hooks
    ):
        return "hook"
    if "forward" in aggr_module.__dict__:
        return "override"

    layer_class = type(layer)
    if layer_class._orig_propagate is not MessagePassing.propagate:
        return "override"
    # PyG switches between the generic and the generated method by binding one of them to the instance.
    bound_propagate = layer.__dict__.get("propagate")
    propagate = layer_class.propagate if bound_propagate is None else getattr(bound_propagate, "__func__", None)
    if propagate is MessagePassing.propagate or propagate is layer_class._jinja_propagate:
        return None
    return "override"


def has_message_hooks(layer: MessagePassing) -> bool:
    """Return whether hooks observe ``message`` or ``aggregate``."""
    return bool(
        layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    )


def has_message_and_aggregate_hooks(layer: MessagePassing) -> bool:
    """Return whether hooks observe ``message_and_aggregate``."""
    return bool(layer._message_and_aggregate_forward_pre_hooks or layer._message_and_aggregate_forward_hooks)


def has_edge_update_hooks(layer: MessagePassing) -> bool:
    """Return whether hooks observe ``edge_update``."""
    return bool(layer._edge_update_forward_pre_hooks or layer._edge_update_forward_hooks)


def inherits_generated_propagate(layer_class: type[MessagePassing]) -> bool:
    """Return whether the ``propagate`` of a newly defined class is one that PyG generated for a base class."""
    propagate = layer_class.propagate
    return any(
        base.__dict__.get("_jinja_propagate") is propagate and base.__dict__.get("_orig_propagate") is not propagate
        for base in layer_class.__mro__
    )


def generate_propagate(layer: MessagePassing) -> None:
    """Run PyG's ``_set_jittable_templates`` so that it reads each base class's own ``# propagate_type:`` comment.

    PyG caches source code by class name, so it would read a subclass in place of each base class of the same name.
    """
    inspector = layer.inspector
    inspector.get_source = _read_class_source
    try:
        MessagePassing._set_jittable_templates(layer)
    finally:
        vars(inspector).pop("get_source", None)


def _read_class_source(layer_class: type) -> str:
    """Return the source code of a layer class, or raise ``OSError``, for which PyG generates nothing."""
    return "" if layer_class in MessagePassing.__mro__ else inspect.getsource(layer_class)


def list_overridden_methods(subclass: type[MessagePassing], pyg_class: type[MessagePassing]) -> list[str]:
    """Return the methods of ``pyg_class`` that its ``forward`` may call, and that ``subclass`` overrides."""
    generated_prefixes = tuple(f"{base.__module__}_{base.__name__}" for base in subclass.__mro__)
    names = []
    for name in set(dir(pyg_class)) - set(dir(Module)) - {"reset_parameters", "explain_message"}:
        if name.startswith(("_orig_", "_jinja_")) or not inspect.isfunction(getattr(pyg_class, name)):
            continue
        for base in subclass.__mro__[: subclass.__mro__.index(pyg_class)]:
            if name in vars(base) and not getattr(vars(base)[name], "__module__", "").startswith(generated_prefixes):
                names.append(name)
                break
    return sorted(names)


def set_layer_class(layer: MessagePassing, layer_class: type[MessagePassing]) -> None:
    """Change the class of ``layer`` in place, and have PyG generate the ``propagate`` of that class."""
    layer.__class__ = layer_class
    # A second generation would record the generated method as the original, for every layer of the class.
    if "_jinja_propagate" not in layer_class.__dict__:
        layer._set_jittable_templates()


def get_gcn_cache(layer: GCNConv, edge_index: Adj) -> Any:
    """Return the normalized graph that PyG's ``GCNConv`` caches for inputs of the type of ``edge_index``.

    Returns:
        What ``gcn_norm`` returned: a ``SparseTensor``, or the pair ``(edge_index, edge_weight)``. ``None`` if the cache
        is empty.
    """
    return layer._cached_adj_t if isinstance(edge_index, SparseTensor) else layer._cached_edge_index


def set_gcn_cache(layer: GCNConv, normalized_graph: Any) -> None:
    """Store a result of ``gcn_norm`` in the attribute where PyG's ``GCNConv`` looks for it."""
    if isinstance(normalized_graph, SparseTensor):
        layer._cached_adj_t = normalized_graph
    else:
        layer._cached_edge_index = normalized_graph
