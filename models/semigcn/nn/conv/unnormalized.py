"""What ``GraphConv``, ``GINConv`` and ``GINEConv`` have in common: they aggregate neighbors without degree scaling."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import MeanAggregation
from torch_geometric.typing import Adj, OptTensor

from ..._compat.torch_modules import get_submodules
from ...graph import norm_kinds
from ...graph.features import to_dense
from ...graph.normalization import Normalization
from ...graph.views import GraphView
from ..inputs import BipartiteInput
from ..kernel_support import FallbackReason
from .base import Conv

SUM_NORMALIZATION = Normalization(norm_kinds.ADJACENCY)
MEAN_NORMALIZATION = Normalization(norm_kinds.MEAN)


def get_neighbor_normalization(layer: Conv, graph: GraphView | None = None) -> Normalization:
    """Return the normalization that implements the layer's ``aggr``. A view that is not linear applies that itself."""
    is_mean = type(get_submodules(layer).get("aggr_module")) is MeanAggregation
    return MEAN_NORMALIZATION if is_mean and (graph is None or graph.is_linear) else SUM_NORMALIZATION


def check_features(
    layer: Conv, x: Any, edge_index: Adj, inputs: BipartiteInput | None, *_: Any
) -> FallbackReason | None:
    """Return why the node features are left to PyG, to compute or to reject, or ``None``."""
    if inputs is None:
        return FallbackReason.INPUT_FORMAT
    return None if inputs.x_src.is_floating_point() else FallbackReason.DTYPE


def promote_with_root(inputs: BipartiteInput, eps: Tensor) -> tuple[Tensor, OptTensor]:
    """Return the dense source and target features in the dtype of ``aggregated + (1 + eps) * x_dst``."""
    x_src, x_dst, _ = inputs
    if x_dst is None:
        return to_dense(x_src), None
    if x_src.dtype is x_dst.dtype is eps.dtype and x_src.layout is x_dst.layout is torch.strided:
        return x_src, x_dst
    dtype = torch.promote_types(torch.promote_types(x_src.dtype, x_dst.dtype), eps.dtype)
    dense_src = to_dense(x_src).to(dtype)
    return dense_src, dense_src if x_dst is x_src else to_dense(x_dst).to(dtype)
