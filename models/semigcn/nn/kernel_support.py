"""The declaration of what a layer's kernels support, and the decisions that :mod:`.dispatch` derives from it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

import torch_geometric
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation

from .._compat.torch_modules import get_submodules
from ..graph.reduction_graph import Reduction


class KernelPath(Enum):
    """How a layer call reaches the kernels."""

    FUSED = "the kernels are called directly"
    CUSTOM_OPERATOR = "the kernels are called through the operator semigcn::propagate, which a tracer records"


class FallbackReason(Enum):
    """Why a layer call runs on PyG's message passing instead of the kernels."""

    # The state of the layer.
    NOT_CONVERTED = "the layer is not from semigcn, and accelerate has not converted it"
    AGGREGATION = "the kernels do not implement the layer's aggr"
    DECOMPOSED_LAYERS = "decomposed_layers is greater than 1"
    EXPLAIN = "explain is set"
    HOOK = "a hook observes propagate, edge_update or one of their steps"
    OVERRIDE = "propagate, edge_update or one of their steps is overridden"
    NODE_DIM = "node_dim is not the second to last dimension of x"
    FLOW = "flow is 'target_to_source'"
    NUM_BLOCKS = "num_blocks is set"
    MODIFIED_LINEAR = "a linear submodule is hooked, wrapped or replaced"

    # The arguments of the call.
    INPUT_FORMAT = "x is not a tensor of a supported layout and number of dimensions, or it contradicts size"
    GRAPH_FORMAT = "the kernels do not take this format of edge_index together with the other arguments"
    DTYPE = "the kernels do not support the dtype of an operand, or edge_weight has another dtype than x"
    META_DEVICE = "an operand is on the meta device"
    EDGE_FEATURES = "edge_attr is sparse or has more than two dimensions, or TransformerConv gets it without edge_dim"

    # The mode of torch.
    TRANSFORM = "a torch.func transform or forward-mode differentiation is active"
    NATIVE_OPERATORS = "jit.trace, ONNX export, functionalize or vmap over graphs accepts only torch's operators"
    TRACED_SPARSE_ADJACENCY = "the call is traced, and the custom operator does not take a sparse adjacency"
    TRACED_TRANSFORM = "the call is traced, and the custom operator does not support torch.func or forward mode"


FallbackCheck = Callable[..., FallbackReason | None]

_LIBRARY_DIRECTORIES = (Path(torch_geometric.__file__).parent, Path(__file__).parents[1])

# The class that ``accelerate`` gives to an instance of each PyG class. ``declare_kernel_support`` fills it.
ACCELERATED_CLASSES: dict[type[MessagePassing], type[MessagePassing]] = {}


def get_unpatched_method(layer_class: type, name: str) -> Callable[..., Any] | None:
    """Return a method that PyG, this package or the class's own module defines, or ``None`` for any other.

    A program can patch PyG's classes before it imports this package. The kernels would skip such a patch.
    """
    method = getattr(layer_class, name)
    if not isinstance(method, FunctionType):
        return None
    is_library_method = any(map(Path(method.__code__.co_filename).is_relative_to, _LIBRARY_DIRECTORIES))
    return method if is_library_method or method.__globals__.get("__name__") == layer_class.__module__ else None


PYG_AGGREGATE = get_unpatched_method(MessagePassing, "aggregate")


@dataclass(frozen=True)
class KernelSupport:
    """What :func:`declare_kernel_support` records about a layer class, whose arguments describe most fields.

    The last five fields are the methods that the class had when it was declared. Its kernels compute the same result
    as those functions, so a subclass or an instance that replaces one of them must have the replacement called.
    """

    aggregations: tuple[type, ...]
    reductions: dict[type, Reduction]
    linear_bias: bool
    small_graphs: bool
    pyg_class: type[MessagePassing] | None
    check_options: FallbackCheck | None
    check_forward: FallbackCheck | None
    forward: Callable[..., Any]
    message: Callable[..., Any] | None
    aggregate: Callable[..., Any] | None
    message_and_aggregate: Callable[..., Any] | None
    update: Callable[..., Any] | None


def declare_kernel_support[LayerClass: type[MessagePassing]](
    *,
    mean_aggregation: bool = False,
    extremum_aggregation: bool = False,
    linear_bias: bool = False,
    small_graphs: bool = False,
    pyg_class: type[MessagePassing] | None = None,
    check_options: FallbackCheck | None = None,
    check_forward: FallbackCheck | None = None,
) -> Callable[[LayerClass], LayerClass]:
    """Return a class decorator that declares which calls of a layer can run on the kernels.

    A subclass inherits the declaration as ``kernel_support``. It needs its own if it defines ``forward``, ``message``
    or another step of ``propagate``, and its ``convolve`` computes the same result.

    Args:
        mean_aggregation: Whether the kernels implement ``aggr="mean"`` as well as the sum.
        extremum_aggregation: Whether the layer runs ``"max"``, ``"min"`` and, without ``mean_aggregation``, ``"mean"``
            on a reduction view, which is not linear.
        linear_bias: Whether ``convolve`` splits the biases off its input linears, and passes them to the kernels.
        small_graphs: Whether the layer multiplies by its matrix only once or twice, and uses nothing else of its view.
            It then reads a small graph anew in each call, as a ``SmallGraph``.
        pyg_class: The PyG layer that this one replaces. ``accelerate`` converts it to the last class of this package
            that names it. A ``DropInConv`` falls back to its ``forward``, and gives it to TorchScript.
        check_options: Called as ``check_options(layer)``, and returns why the kernels do not support the layer's
            attributes, or ``None``.
        check_forward: Called as ``check_forward(layer, x, edge_index, *forward_args)`` for a layer whose ``forward``
            can delegate to PyG's. Returns why the kernels do not support those arguments, or ``None``.
    """
    linear_aggregations = (SumAggregation, MeanAggregation) if mean_aggregation else (SumAggregation,)
    reductions: dict[type, Reduction] = {}
    if extremum_aggregation:
        reductions = {MaxAggregation: "max", MinAggregation: "min"}
        if not mean_aggregation:
            reductions[MeanAggregation] = "mean"

    def set_kernel_support(layer_class: LayerClass) -> LayerClass:
        layer_class.kernel_support = KernelSupport(
            aggregations=(*linear_aggregations, *reductions),
            reductions=reductions,
            linear_bias=linear_bias,
            small_graphs=small_graphs,
            pyg_class=pyg_class,
            check_options=check_options,
            check_forward=check_forward,
            forward=layer_class.forward,
            message=get_unpatched_method(layer_class, "message"),
            aggregate=get_unpatched_method(layer_class, "aggregate"),
            message_and_aggregate=get_unpatched_method(layer_class, "message_and_aggregate"),
            update=get_unpatched_method(layer_class, "update"),
        )
        if pyg_class is not None and layer_class.__module__.startswith(f"{__package__}."):
            ACCELERATED_CLASSES[pyg_class] = layer_class
        return layer_class

    return set_kernel_support


def get_reduction(layer: MessagePassing) -> Reduction | None:
    """Return the reduction that the layer's view must apply, or ``None`` if its matrix gives a weighted sum."""
    return layer.kernel_support.reductions.get(type(get_submodules(layer).get("aggr_module")))
