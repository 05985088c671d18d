"""The relational graph convolutional operator."""

from functools import partial
from typing import Any, Tuple, Union  # noqa: UP035 (the signature is PyG's)

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr import MeanAggregation
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from ...errors import InputError
from ...graph import norm_kinds
from ...graph.features import Features, to_dense
from ...graph.fused_graph import FusedGraph
from ...graph.normalization import Normalization
from ...graph.relations import RelationMatrices, check_typed_edges
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ...ops import modes
from ...ops.dtypes import get_accumulation_dtype
from ..dispatch import compile_or_run_eagerly, create_view, get_view_path, select_path
from ..inputs import is_edge_list
from ..kernel_support import FallbackReason, KernelPath, declare_kernel_support, get_reduction
from ..relational import RelationalParameters, convolve_features, convolve_one_hot, convolve_typed_edges
from ..traced_relational import trace_relational_conv
from .drop_in import DropInConv, map_over_leading_dims


def _check_options(layer: "RGCNConv") -> FallbackReason | None:
    """Return why the attributes of an ``RGCNConv`` need PyG's code, or ``None``."""
    if layer.num_blocks is not None:
        return FallbackReason.NUM_BLOCKS
    if layer.flow != "source_to_target":
        return FallbackReason.FLOW
    return None


def _check_forward(
    layer: "RGCNConv", _: Tensor, edge_index: Adj, x: Any, edge_type: OptTensor
) -> FallbackReason | None:
    """Return why the arguments of ``RGCNConv.forward`` need PyG's code, or ``None``."""
    if not (isinstance(edge_index, SparseTensor) or (is_edge_list(edge_index) and edge_type is not None)):
        return FallbackReason.GRAPH_FORMAT
    x_src, x_dst = x if isinstance(x, tuple) else (x, x)
    if x_src is not None or x_dst is not None:
        for features in (x_src, x_dst):
            if features is None or features.dim() != 2 or not features.is_floating_point():
                return FallbackReason.INPUT_FORMAT
    return None


@declare_kernel_support(
    pyg_class=pyg.RGCNConv,
    mean_aggregation=True,
    extremum_aggregation=True,
    check_options=_check_options,
    check_forward=_check_forward,
)
class RGCNConv(DropInConv, pyg.RGCNConv):
    """The relational graph convolutional operator of Schlichtkrull et al. (2018).

    From "Modeling Relational Data with Graph Convolutional Networks"::

        x'_i = Θ_root x_i + Σ_r Θ_r mean_{j ∈ N_r(i)} x_j

    Arguments and parameters are those of PyG's ``RGCNConv``. With ``x=None`` the nodes are one-hot encoded, and a
    basis decomposition (``num_bases``) is never multiplied out. ``num_blocks`` falls back to PyG.

    Shapes:
        - input: ``x`` ``[num_nodes, in_channels]``, a pair of source and target features if the graph is bipartite, or
          ``None``; ``edge_index`` ``[2, num_edges]``; ``edge_type`` ``[num_edges]``
        - output: ``[num_dst, out_channels]``

    >>> RGCNConv(3, 4, 2, num_bases=2)(None, torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])).shape
    torch.Size([3, 4])
    """

    # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
    uses_edge_types = True
    message = pyg.RGCNConv.message

    def forward(
        self,
        x: Union[OptTensor, Tuple[OptTensor, Tensor]],  # noqa: UP006, UP007
        edge_index: Adj,
        edge_type: OptTensor = None,
    ) -> Any:
        """Apply the layer.

        Args:
            x: Node features, the pair ``(x_src, x_dst)``, or ``None`` for one-hot features.
            edge_index: Of shape ``[2, num_edges]``, or a ``SparseTensor`` whose values are the edge types.
            edge_type: The relation of each edge, of shape ``[num_edges]``.

        Returns:
            The features of the target nodes, of shape ``[num_dst, out_channels]``.
        """
        x = (_densify(x[0]), _densify(x[1])) if isinstance(x, tuple) else _densify(x)
        # The dispatch reads the device and the dimensions from a tensor, and x may be None.
        return _run_rgcn(self, self.weight.new_empty(0, 0), edge_index, x, edge_type)

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply the layer in a network, whose ``graph.edge_weight`` holds the edge types. Runs are computed in turn."""
        if not isinstance(graph, FullGraphView) or graph.edge_weight is None or graph.edge_weight.is_floating_point():
            raise InputError("RGCNConv needs the full graph, with an integer edge_type for each edge")
        x = graph.apply_dropout(to_dense(x), dropout)
        path = get_view_path(graph)
        convolve_run = partial(self.convolve_run, path, graph.edge_index, graph.edge_weight, graph)
        parameters = self.get_parameters()
        num_runs = self.count_runs()
        if num_runs is None:
            out = map_over_leading_dims(partial(convolve_run, parameters), x)
        else:
            unbound = [[None] * num_runs if parameter is None else parameter.unbind() for parameter in parameters]
            run_parameters = map(RelationalParameters, *unbound)
            out = torch.stack(list(map(convolve_run, run_parameters, x.expand(num_runs, -1, -1).unbind())))
        out = out.to(x.dtype)  # PyG returns float32 for half precision, which the next layer would reject
        return out.relu() if relu else out

    def convolve_run(
        self,
        path: KernelPath | FallbackReason,
        edge_index: Adj,
        edge_type: OptTensor,
        view: GraphView | None,
        parameters: RelationalParameters,
        x: Any,
    ) -> Tensor:
        """Compute ``forward`` on ``path`` with one run's parameters. A network's ``view`` may hold the matrices."""
        if (edge_index.storage.value() if isinstance(edge_index, SparseTensor) else edge_type) is None:
            raise InputError("RGCNConv needs an edge_type for each edge, or a SparseTensor whose values are the types")
        if isinstance(path, FallbackReason) and not self.explain:
            return self.run_pyg_forward(x, edge_index, edge_type)
        if isinstance(edge_index, SparseTensor):
            rows, columns, edge_type = edge_index.coo()
            edge_index = torch.stack([columns, rows])
        assert edge_type is not None
        x_src, x_dst = x if isinstance(x, tuple) else (x, x)
        if x_src is not None and x_src.is_floating_point() and x_src.size(1) != self.in_channels_l:
            raise InputError(f"x has {x_src.size(1)} channels but {self} has in_channels={self.in_channels_l}")
        num_src = self.in_channels_l if x_src is None else x_src.shape[0]
        num_dst = self.in_channels_l if x_dst is None else x_dst.shape[0]
        shape = (self.num_relations, num_dst, num_src)

        # As in PyG, the result has at least single precision, under autocast too.
        device_type = parameters.weight.device.type
        is_autocast = device_type != "meta" and torch.is_autocast_enabled(device_type)
        if is_autocast or parameters.weight.element_size() < 4:
            dtype = get_accumulation_dtype(parameters.weight.dtype)
            cast = partial(_cast_floating_point, dtype=dtype)
            with torch.autocast(device_type, enabled=False):
                parameters = RelationalParameters(*map(cast, parameters))
                return self.convolve_run(path, edge_index, edge_type, None, parameters, (cast(x_src), cast(x_dst)))

        reduction = get_reduction(self)
        use_mean = type(self.aggr_module) is MeanAggregation
        if path is KernelPath.CUSTOM_OPERATOR and x_src is not None and reduction is None:
            return trace_relational_conv(x_src, x_dst, edge_index, edge_type, parameters, use_mean)
        has_matrices = path is KernelPath.FUSED and not modes.is_transform_active()
        if not has_matrices or (x_src is None and reduction is not None):
            if self.flow != "source_to_target":
                edge_index = edge_index.flip(0)
            edge_index = check_typed_edges(edge_index, edge_type, shape)
            aggregate = partial(self._aggregate_pairs, path)
            return convolve_typed_edges(aggregate, x_src, x_dst, edge_index, edge_type, shape, parameters)

        if isinstance(view, FusedGraph):
            matrices = view.get_relation_matrices(self.num_relations, use_mean)
        else:
            matrices = RelationMatrices.from_edges(edge_index, edge_type, shape, use_mean, parameters.weight.dtype)
        if x_src is None:
            return convolve_one_hot(matrices, parameters)
        return convolve_features(matrices, x_src, x_dst, parameters, reduction)

    def _aggregate_pairs(self, path: KernelPath | FallbackReason, x: Tensor, edge_index: Tensor, size: int) -> Tensor:
        """Aggregate ``x`` from ``edge_index[0]`` into the ``size`` targets of ``edge_index[1]``, in one step."""
        if isinstance(path, KernelPath):
            view = create_view(self, path, x, edge_index, None, size)
            kind = norm_kinds.MEAN if type(self.aggr_module) is MeanAggregation else norm_kinds.ADJACENCY
            return view.aggregate(view.get_matrix(Normalization(kind)), x)
        # An explainer's mask has an element for each edge, so it cannot apply to PyG's calls for single relations.
        if self.flow == "source_to_target":
            return self.propagate(edge_index, x=(x, None), edge_type_ptr=None, size=(x.shape[0], size))
        return self.propagate(edge_index.flip(0), x=(None, x), edge_type_ptr=None, size=(size, x.shape[0]))

    def get_parameters(self) -> RelationalParameters:
        """Return the parameters as a record."""
        return RelationalParameters(self.weight, self.comp, self.root, self.bias)

    def get_input_linears(self) -> list[torch.nn.Module]:
        return []

    def count_runs(self) -> int | None:
        has_runs = self.weight.dim() > (3 if self.num_blocks is None else 4)
        return self.weight.size(0) if has_runs else None


def _densify(x: OptTensor) -> Any:
    return x if x is None or x.layout is torch.strided else x.to_dense()


def _cast_floating_point(tensor: OptTensor, dtype: torch.dtype) -> Any:
    return tensor.to(dtype) if tensor is not None and tensor.is_floating_point() else tensor


@compile_or_run_eagerly
def _run_rgcn(
    layer: RGCNConv, placeholder: Tensor, edge_index: Adj, x: Any, edge_type: OptTensor, *, compiling: bool = False
) -> Tensor:
    """Compute ``RGCNConv.forward``."""
    path = select_path(layer, placeholder, edge_index, forward_args=(x, edge_type), compiling=compiling)
    return layer.convolve_run(path, edge_index, edge_type, None, layer.get_parameters(), x)
