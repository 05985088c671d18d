"""The layers other than ``GCNConv`` in semigcn, PyG and DGL, on static unweighted graphs."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from semigcn import nn

from .layer_factory import (
    BuiltLayer,
    LayerFactory,
    LayerSpec,
    argsort_by_target,
    compile_module,
    find_missing_libraries,
    import_dgl,
)
from .layer_variants import EDGE_CHANNELS, VARIANT_BY_TITLE

# An attention layer has the first of these numbers of heads that divides its output channels.
HEAD_COUNTS = (4, 3, 2, 1)
# The arguments that turn off in a PyG layer what _preprocess_edges has done already.
_OPTIONS_BY_PREPROCESSING = {
    "sort": {},
    "add-self-loops": {"add_self_loops": False},
    "normalize": {"normalize": False},
    "normalize-with-self-loops": {"normalize": False, "add_self_loops": False},
}
_LAYERS_WITHOUT_DGL = ("TransformerConv", "GraphConv")


def _get_constructor_arguments(spec: LayerSpec) -> tuple[Any, ...]:
    """Return the positional constructor arguments that give the layer ``spec.out_channels`` channels in total."""
    if spec.variant.is_attention:
        num_heads = next(count for count in HEAD_COUNTS if spec.out_channels % count == 0)
        return spec.in_channels, spec.out_channels // num_heads, num_heads
    match spec.variant.class_name:
        case "RGCNConv":
            return spec.in_channels, spec.out_channels, spec.num_relations
        case "GINConv" | "GINEConv":
            return (torch.nn.Linear(spec.in_channels, spec.out_channels),)
        case "GCN2Conv":
            return (spec.in_channels,)
        case "LGConv" | "APPNP":
            return ()
        case _:
            return spec.in_channels, spec.out_channels


def _create_conv(package: ModuleType, spec: LayerSpec, *, is_preprocessed: bool) -> torch.nn.Module:
    variant = spec.variant
    options = _OPTIONS_BY_PREPROCESSING[variant.preprocessing] if is_preprocessed else {}
    return getattr(package, variant.class_name)(*_get_constructor_arguments(spec), **variant.options, **options)


def _create_edge_values(spec: LayerSpec, edge_index: Tensor) -> Tensor | None:
    """Derive the ``edge_type`` or ``edge_attr`` that the layer takes, if any, from each edge's endpoints."""
    edge_keys = edge_index[0] * 7 + edge_index[1] * 13
    if spec.variant.class_name == "RGCNConv":
        return edge_keys % spec.num_relations
    if not spec.variant.has_edge_features:
        return None
    num_channels = EDGE_CHANNELS if spec.variant.is_attention else spec.in_channels
    return (edge_keys[:, None] % 1000 + torch.arange(num_channels, device=edge_keys.device)).sin()


def _call_conv(
    spec: LayerSpec, conv: Callable[..., Any], x: Tensor, graph: Any, edge_values: Tensor | None = None
) -> Tensor:
    """Call a layer of semigcn or PyG with the arguments of its variant, and return its output in float32."""
    variant = spec.variant
    arguments: list[Any] = [(x, x[: spec.num_targets]) if variant.is_bipartite else x]
    if variant.class_name == "GCN2Conv":
        arguments.append(x)
    arguments.append(graph)
    if edge_values is not None:
        arguments.append(edge_values)
    if variant.returns_attention:
        return conv(*arguments, return_attention_weights=True)[0]
    if variant.uses_autocast:
        with torch.autocast(x.device.type, torch.bfloat16):
            return conv(*arguments).float()
    return conv(*arguments)


def _build_default(package: ModuleType, spec: LayerSpec) -> BuiltLayer:
    """Build the layer from ``package``, to be called on a plain ``edge_index``."""
    conv = _create_conv(package, spec, is_preprocessed=False)
    function = compile_module(conv) if spec.variant.is_compiled and package is nn else conv
    edge_values = _create_edge_values(spec, spec.edge_index)
    return BuiltLayer(conv, forward=lambda x, edge_index, _: _call_conv(spec, function, x, edge_index, edge_values))


def _preprocess_edges(spec: LayerSpec) -> tuple[Tensor, Tensor | None]:
    """Sort the edges by target node, with the self-loops and the normalized weights that the layer would compute."""
    preprocessing = spec.variant.preprocessing
    add_self_loops = preprocessing.endswith("self-loops")
    edge_index, edge_weight = gcn_norm(spec.edge_index, num_nodes=spec.num_nodes, add_self_loops=add_self_loops)
    permutation = argsort_by_target(edge_index, spec.num_nodes)
    return edge_index[:, permutation], edge_weight[permutation] if preprocessing.startswith("normalize") else None


def _build_pyg_sparse(create_adjacency: Callable[..., Any], spec: LayerSpec) -> BuiltLayer:
    """Build PyG's layer on the preprocessed matrix that ``create_adjacency(indices, values, shape)`` returns."""
    conv = _create_conv(pyg, spec, is_preprocessed=True)
    edge_index, edge_weight = _preprocess_edges(spec)
    adjacency = create_adjacency(edge_index.flip(0), edge_weight, (spec.num_targets, spec.num_nodes))
    return BuiltLayer(conv, forward=lambda x, *_: _call_conv(spec, conv, x, adjacency))


def _build_pyg_sorted(spec: LayerSpec, *, is_compiled: bool) -> BuiltLayer:
    """Build PyG's layer for a preprocessed ``edge_index``."""
    conv = _create_conv(pyg, spec, is_preprocessed=True)
    edge_index, edge_weight = _preprocess_edges(spec)
    edge_values = _create_edge_values(spec, edge_index) if edge_weight is None else edge_weight
    function = compile_module(conv) if is_compiled else conv
    return BuiltLayer(conv, forward=lambda x, *_: _call_conv(spec, function, x, edge_index, edge_values))


def _create_dgl_conv(spec: LayerSpec) -> torch.nn.Module:
    """Create DGL's counterpart of the PyG layer."""
    layers = import_dgl().nn
    arguments = _get_constructor_arguments(spec)
    options = spec.variant.options
    match spec.variant.class_name:
        case "SAGEConv":
            return layers.SAGEConv(*arguments, aggregator_type="mean")
        case "GATConv" | "GATv2Conv" | "GINConv" | "GINEConv":
            return getattr(layers, spec.variant.class_name)(*arguments)
        case "RGCNConv":
            return layers.RelGraphConv(*arguments)
        case "LGConv":
            return layers.GraphConv(1, 1, weight=False, bias=False, allow_zero_in_degree=True)
        case "APPNP":
            return layers.APPNPConv(options["K"], options["alpha"])
        case "GCN2Conv":
            return layers.GCN2Conv(*arguments, options["layer"], options["alpha"], options["theta"], bias=False)
        case "SGConv":
            return layers.SGConv(*arguments, k=options["K"], allow_zero_in_degree=True)
        case "TAGConv":
            return layers.TAGConv(*arguments, k=3)
    raise ValueError(f"layer_name={spec.layer_name!r} has no DGL implementation")


def _build_dgl(spec: LayerSpec) -> BuiltLayer:
    """Build DGL's layer on a graph whose sparse formats are created in advance."""
    dgl = import_dgl()
    graph = dgl.graph(tuple(spec.edge_index.int()), num_nodes=spec.num_nodes)
    if spec.variant.preprocessing.endswith("self-loops"):
        graph = dgl.add_self_loop(graph)
    graph.create_formats_()
    conv = _create_dgl_conv(spec)
    edge_values = _create_edge_values(spec, spec.edge_index)

    def call_conv(x: Tensor, *_: object) -> Tensor:
        second_input = x if spec.variant.class_name == "GCN2Conv" else edge_values
        out = conv(graph, x) if second_input is None else conv(graph, x, second_input)
        return out.flatten(1)  # concatenates the heads of an attention layer

    return BuiltLayer(conv, forward=call_conv)


def get_conv_factories(layer_name: str, device: torch.device, include_compiled: bool) -> dict[str, LayerFactory]:
    """Return the factory of each available implementation of a layer other than ``GCNConv``, in timing order.

    The keys are ``library`` or ``library-variant``.
    """
    variant = VARIANT_BY_TITLE[layer_name]
    missing_libraries = find_missing_libraries(device)
    factories: dict[str, LayerFactory] = {
        "semigcn": partial(_build_default, nn),
        "pyg": partial(_build_default, pyg),
    }
    if not variant.has_spmm:
        factories["pyg-sorted"] = partial(_build_pyg_sorted, is_compiled=False)
    elif not variant.uses_autocast:  # torch has no bfloat16 CSR product on the CPU
        factories["pyg-csr"] = partial(_build_pyg_sparse, to_torch_csr_tensor)
    if variant.has_spmm and "torch-sparse" not in missing_libraries:
        factories["pyg-torch-sparse"] = partial(_build_pyg_sparse, SparseTensor.from_edge_index)
    # PyG's RGCNConv breaks the graph at each relation, so compiling it gains nothing.
    if include_compiled and layer_name != "RGCNConv":
        factories["pyg-compiled"] = partial(_build_pyg_sorted, is_compiled=True)
    has_dgl_layer = not variant.option_title and variant.class_name not in _LAYERS_WITHOUT_DGL
    if has_dgl_layer and "DGL" not in missing_libraries:
        factories["dgl"] = _build_dgl
    return factories
