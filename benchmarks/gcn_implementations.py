"""``GCNConv`` in semigcn, PyG, DGL and cuSPARSE. The baselines preprocess a static graph before they are timed."""

from functools import partial

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import SparseTensor

import semigcn

from .layer_cases import LayerCase
from .layer_factory import (
    BuiltLayer,
    LayerFactory,
    LayerSpec,
    argsort_by_target,
    compile_module,
    find_missing_libraries,
    import_dgl,
)
from .torch_csr import CsrWithTranspose, TorchAddmmSpmm, TorchSpmm


def _build_default(conv_class: type[torch.nn.Module], spec: LayerSpec) -> BuiltLayer:
    """Build a ``GCNConv`` with default arguments, to be called on a plain ``edge_index``."""
    conv = conv_class(spec.in_channels, spec.out_channels)
    return BuiltLayer(conv, forward=conv)


def _normalize_adjacency(spec: LayerSpec) -> Tensor:
    """Return the GCN-normalized adjacency matrix as a coalesced COO tensor with one row per target node."""
    edge_index, edge_weight = gcn_norm(spec.edge_index, spec.edge_weight, spec.num_nodes)
    shape = (spec.num_nodes, spec.num_nodes)
    return torch.sparse_coo_tensor(edge_index.flip(0), edge_weight, shape, check_invariants=False).coalesce()


def _build_pyg_csr(spec: LayerSpec) -> BuiltLayer:
    """Build PyG's layer on a prenormalized torch CSR tensor."""
    conv = pyg.GCNConv(spec.in_channels, spec.out_channels, normalize=False)
    adjacency = _normalize_adjacency(spec).to_sparse_csr()
    return BuiltLayer(conv, forward=lambda x, *_: conv(x, adjacency))


def _build_pyg_torch_sparse(spec: LayerSpec) -> BuiltLayer:
    """Build PyG's layer on a prenormalized ``torch_sparse.SparseTensor``."""
    conv = pyg.GCNConv(spec.in_channels, spec.out_channels, normalize=False)
    adjacency = SparseTensor.from_torch_sparse_coo_tensor(_normalize_adjacency(spec))
    return BuiltLayer(conv, forward=lambda x, *_: conv(x, adjacency))


def _build_pyg_compiled_static(spec: LayerSpec) -> BuiltLayer:
    """Compile PyG's layer for prenormalized edges. They are sorted by target node, which makes it faster."""
    conv = pyg.GCNConv(spec.in_channels, spec.out_channels, normalize=False)
    adjacency = _normalize_adjacency(spec)
    compiled_conv = compile_module(conv)
    edge_index = adjacency.indices().flip(0)
    edge_weight = adjacency.values().clone()
    return BuiltLayer(conv, forward=lambda x, *_: compiled_conv(x, edge_index, edge_weight))


def _build_pyg_compiled_dynamic(spec: LayerSpec) -> BuiltLayer:
    """Compile PyG's layer including its normalization, for a graph or edge weights that change between calls."""
    conv = pyg.GCNConv(spec.in_channels, spec.out_channels)
    return BuiltLayer(conv, forward=compile_module(conv))


def _build_cusparse(spmm_function: type[torch.autograd.Function], spec: LayerSpec) -> BuiltLayer:
    """Build the layer from torch's CSR SpMM. Like DGL, it aggregates at the smaller of the two channel counts."""
    edge_index, edge_weight = gcn_norm(spec.edge_index, spec.edge_weight, spec.num_nodes)
    adjacency = CsrWithTranspose(edge_index.flip(0), edge_weight, (spec.num_nodes, spec.num_nodes)).pair
    linear = torch.nn.Linear(spec.in_channels, spec.out_channels)
    if spec.in_channels <= spec.out_channels:
        return BuiltLayer(linear, forward=lambda x, *_: linear(spmm_function.apply(x, adjacency)))
    return BuiltLayer(linear, forward=lambda x, *_: spmm_function.apply(x @ linear.weight.T, adjacency) + linear.bias)


def _build_dgl(spec: LayerSpec, normalize_in_layer: bool) -> BuiltLayer:
    """Build DGL's ``GraphConv``, which either scales by the degrees itself or takes prenormalized edge weights.

    Either variant can be the faster one.
    """
    dgl = import_dgl()
    edge_index, normalized_weight = gcn_norm(spec.edge_index, spec.edge_weight, spec.num_nodes)
    permutation = argsort_by_target(edge_index, spec.num_nodes)
    graph = dgl.graph(tuple(edge_index[:, permutation].int()), num_nodes=spec.num_nodes)
    edge_weight = None if normalize_in_layer else normalized_weight[permutation]
    graph.create_formats_()
    norm = "both" if normalize_in_layer else "none"
    conv = dgl.nn.GraphConv(spec.in_channels, spec.out_channels, norm=norm, allow_zero_in_degree=True)
    return BuiltLayer(conv, forward=lambda x, *_: conv(graph, x, edge_weight=edge_weight))


def get_gcn_factories(case: LayerCase, device: torch.device, include_compiled: bool) -> dict[str, LayerFactory]:
    """Return the factory of each ``GCNConv`` implementation that supports ``case``, in timing order.

    The keys are ``library`` or ``library-variant``.
    """
    factories: dict[str, LayerFactory] = {
        "semigcn": partial(_build_default, semigcn.GCNConv),
        "pyg": partial(_build_default, pyg.GCNConv),
    }
    if not case.has_static_graph:
        if include_compiled:
            factories["pyg-compiled"] = _build_pyg_compiled_dynamic
        return factories

    missing_libraries = find_missing_libraries(device)
    factories["pyg-csr"] = _build_pyg_csr
    if "torch-sparse" not in missing_libraries:
        factories["pyg-torch-sparse"] = _build_pyg_torch_sparse
    if include_compiled:
        factories["pyg-compiled"] = _build_pyg_compiled_static
    if device.type == "cuda" or case.in_gpu_suite:
        factories["cusparse"] = partial(_build_cusparse, TorchSpmm)
        factories["cusparse-addmm"] = partial(_build_cusparse, TorchAddmmSpmm)
    if "DGL" not in missing_libraries:
        factories["dgl-weights"] = partial(_build_dgl, normalize_in_layer=False)
        if not case.weighted:
            factories["dgl-degrees"] = partial(_build_dgl, normalize_in_layer=True)
    return factories
