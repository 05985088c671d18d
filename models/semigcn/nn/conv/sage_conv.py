"""The GraphSAGE operator."""

from typing import Any, NamedTuple, Union

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr import MeanAggregation
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size, SparseTensor

from ..._compat.torch_modules import get_submodules, has_backward_hooks
from ...graph import norm_kinds
from ...graph.features import Features, to_dense
from ...graph.normalization import Normalization
from ...graph.small_graph import SmallGraph
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ...ops.dtypes import cast_output
from ...ops.small_conv import apply_small_conv
from ...ops.sparse_matrix import SparseMatrix
from ..dispatch import create_view, run_layer
from ..feedforward import get_linear_parameters
from ..functional import (
    add_linear,
    apply_graph_conv,
    apply_graph_conv_with_root,
    apply_linear,
    get_fusable_weight,
    is_plain_linear,
    split_bias,
)
from ..inputs import BipartiteInput, is_sparse_adjacency, prepare_features
from ..kernel_support import FallbackReason, KernelPath, declare_kernel_support
from .base import mark_commuting
from .drop_in import DropInConv, run_drop_in

_MEAN = Normalization(norm_kinds.MEAN)
_ADJACENCY = Normalization(norm_kinds.ADJACENCY)

# An adjacency from ``get_graph_arguments`` holds, in this attribute, the ``edge_index`` and ``edge_weight`` that it was
# built from. They keep what a sparse tensor loses: the order of the edges, ``flow``, and the gradients of duplicates.
_GRAPH_ATTRIBUTE = "semigcn_weighted_graph"


class _WeightedGraph(NamedTuple):
    """Stands in for such an adjacency where there cannot be one."""

    semigcn_weighted_graph: tuple[Adj, OptTensor]


def _check_forward(
    layer: "SAGEConv", x: Tensor | OptPairTensor, edge_index: Adj, inputs: BipartiteInput | None
) -> FallbackReason | None:
    """Return why the arguments of ``SAGEConv.forward`` are left to PyG, to compute or to reject, or ``None``."""
    if inputs is None:
        return FallbackReason.INPUT_FORMAT
    if inputs.x_src.is_meta:
        return FallbackReason.META_DEVICE
    if not is_plain_linear(get_submodules(layer).get("lin_l")):
        return FallbackReason.MODIFIED_LINEAR
    return None


@declare_kernel_support(
    pyg_class=pyg.SAGEConv,
    mean_aggregation=True,
    extremum_aggregation=True,
    linear_bias=True,
    small_graphs=True,
    check_forward=_check_forward,
)
class SAGEConv(DropInConv, pyg.SAGEConv):
    """The GraphSAGE operator of Hamilton et al. (2017).

    From "Inductive Representation Learning on Large Graphs"::

        x'_i = Θ_r x_i + Θ_l mean_{j ∈ N(i)} x_j

    Arguments and parameters are those of PyG's ``SAGEConv``. The mean, the sum, the maximum and the minimum run on the
    fused kernels, and any other aggregation falls back to PyG.

    Shapes:
        - input: ``x`` ``[..., num_nodes, in_channels]``, dense or sparse, or a pair of source and target features if
          the graph is bipartite; ``edge_index`` ``[2, num_edges]``, or a sparse adjacency
        - output: ``[..., num_nodes, out_channels]``, or ``[..., num_dst, out_channels]`` if the graph is bipartite

    >>> SAGEConv((8, 5), 4)((torch.rand(3, 8), torch.rand(2, 5)), torch.tensor([[0, 2], [1, 1]])).shape
    torch.Size([2, 4])
    """

    # propagate_type: (x: OptPairTensor)
    message = pyg.SAGEConv.message

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007 (the signature is PyG's)
        edge_index: Adj,
        size: Size = None,
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: Node features, or the pair ``(x_src, x_dst)``, in which ``x_dst`` may be ``None``.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            size: ``(num_src, num_dst)``, where ``x`` does not determine them.

        Returns:
            The features of the target nodes, of shape ``[..., num_dst, out_channels]``.
        """
        weighted_graph = getattr(edge_index, _GRAPH_ATTRIBUTE, None)
        if weighted_graph is not None and isinstance(x, Tensor):
            return run_layer(self, x, *weighted_graph)
        if not self.root_weight and isinstance(x, Tensor) and is_sparse_adjacency(edge_index):
            if edge_index.size(0) != edge_index.size(1):
                x = (x, None)
        return run_drop_in(self, x, edge_index, size)

    def run_kernels(
        self, inputs: BipartiteInput, edge_index: Adj, path: KernelPath | FallbackReason, *args: Any, compiling: bool
    ) -> Tensor:
        x_src, x_dst, num_dst = inputs
        if isinstance(edge_index, SparseTensor):  # PyG ignores its values too
            edge_index = edge_index.set_value(None, layout=None)
        graph = create_view(self, path, x_src, edge_index, None, num_dst)
        if type(graph) is SmallGraph and not (self.project or self.normalize):
            # The fused operation checks its own operands, and leaves any error to the code below.
            submodules = get_submodules(self)
            parameters = get_linear_parameters(submodules["lin_l"])
            root_weight = get_fusable_weight(submodules["lin_r"]) if self.root_weight else None
            if parameters is not None and root_weight is not None and x_dst is not None:
                matrix = graph.get_matrix(self.get_normalization())
                out = apply_small_conv(matrix, x_src, (*parameters, False), None, x_dst, root_weight)
                if out is not None:
                    return out

        linears = self.get_input_linears()
        dst_features = None
        if x_dst is x_src:
            src_features = prepare_features(self, x_src, linears, compiling=compiling)
            dst_features = src_features
        else:
            src_features = prepare_features(self, x_src, linears[:1], compiling=compiling)
            if len(linears) > 1 and x_dst is not None:
                dst_features = prepare_features(self, x_dst, linears[1:], compiling=compiling)
        return cast_output(self.convolve_bipartite(src_features, dst_features, graph), x_src)

    @mark_commuting
    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply the layer with ``x`` as the features of both the source and the target nodes."""
        return self.convolve_bipartite(x, x, graph, dropout, relu)

    def convolve_bipartite(
        self,
        x_src: Features,
        x_dst: Features | None,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
    ) -> Tensor:
        """Aggregate ``x_src`` and add the root term of ``x_dst``."""
        src_dropout = dropout
        if self.project:
            lin, bias = split_bias(self.lin)
            x_src = apply_linear(lin, x_src, graph, dropout, bias, relu=True)
            src_dropout = None

        submodules = get_submodules(self)  # five times faster than attribute access
        lin, bias = split_bias(submodules["lin_l"])
        if not graph.is_linear:
            # The layer's aggr_module takes the mean, so the edges are not normalized.
            matrix = graph.get_matrix(_ADJACENCY)
            out = apply_linear(lin, graph.aggregate(matrix, to_dense(x_src), src_dropout), graph, bias=bias)
        else:
            matrix = graph.get_matrix(self.get_normalization())
            if x_dst is not None and self.root_weight and src_dropout is dropout and not self.normalize:
                return apply_graph_conv_with_root(
                    matrix, x_src, lin, submodules["lin_r"], bias, graph, dropout, relu, x_dst
                )
            out = apply_graph_conv(matrix, x_src, lin, bias, graph, src_dropout, relu=False)
        del matrix  # on the fallback path it is an edge list that no cache holds

        if self.root_weight and x_dst is not None:
            out = add_linear(out, self.lin_r, x_dst, graph, dropout)
        if self.normalize:
            out = normalize(out, dim=-1)
        return out.relu() if relu else out

    def get_normalization(self) -> Normalization:
        return _MEAN if type(get_submodules(self).get("aggr_module")) is MeanAggregation else _ADJACENCY

    def get_input_linears(self) -> list[torch.nn.Module]:
        """Return the linear that reads the source features, then the one for the target features if there is one."""
        submodules: dict[str, Any] = get_submodules(self)
        lin_src = submodules["lin" if self.project else "lin_l"]
        return [lin_src, submodules["lin_r"]] if self.root_weight else [lin_src]

    def get_graph_arguments(self, graph: FullGraphView) -> tuple[Any]:
        """Return the graph for ``forward``, which takes edge weights only as the values of a sparse adjacency."""
        if graph.edge_weight is None and not isinstance(graph.edge_index, SparseTensor):
            return (graph.edge_index,)
        if torch.compiler.is_compiling() or has_backward_hooks(self):  # neither supports sparse tensors
            return (_WeightedGraph((graph.edge_index, graph.edge_weight)),)
        source, target, weight, num_nodes = graph.get_edges()
        matrix = SparseMatrix.from_coo(target, source, weight, (num_nodes, num_nodes))
        csr = matrix.pattern.csr
        adjacency = torch.sparse_csr_tensor(
            csr.indptr.long(), csr.indices.long(), matrix.values, matrix.shape, check_invariants=False
        )
        setattr(adjacency, _GRAPH_ATTRIBUTE, (graph.edge_index, graph.edge_weight))
        return (adjacency,)

    def commutes_with_aggregation(self) -> bool:
        return super().commutes_with_aggregation() and not self.project
