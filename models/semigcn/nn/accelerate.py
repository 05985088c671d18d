"""Move the PyG layers of an existing model onto the fused kernels, keeping PyG's results, including its bugs."""

import logging
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, SparseTensor

from .._compat.pyg import set_layer_class
from ..errors import warn
from ..graph.features import Features
from ..graph.normalization import Normalization
from ..graph.views import GraphView
from ..kernels.dropout import Dropout
from .conv import cheb_conv, gcn_conv, lg_conv
from .conv.base import Conv
from .dispatch import find_layer_fallback, run_layer
from .functional import apply_graph_conv
from .inputs import is_edge_list, widen_indices
from .kernel_support import ACCELERATED_CLASSES, FallbackReason, declare_kernel_support
from .pyg_normalization import check_dtypes, copy_pyg_forward, needs_pyg_forward, resolve_pyg_graph
from .subclass_conversion import derive_accelerated_class, find_pyg_base, get_unsupported_reason

_logger = logging.getLogger(__name__)


def accelerate[Model: torch.nn.Module](model: Model) -> Model:
    """Move every PyG layer in ``model`` that this package implements onto the fused kernels, in place.

    The layers keep their identity, parameters and hooks, so optimizers and checkpoints still work. Their outputs stay
    PyG's, even where the layers of this package differ. A subclass of a PyG layer is converted too, unless it overrides
    a step of message passing. The logger ``semigcn.nn.accelerate`` reports each layer at the level ``INFO``.

    Args:
        model: A layer, or a module that contains layers.

    Returns:
        ``model``.

    Warns:
        SemigcnWarning: If no layer was converted, unless all of them were from this package already.

    >>> layer = accelerate(pyg.GCNConv(8, 4))
    >>> isinstance(layer, gcn_conv.GCNConv)
    True
    """
    converted_count = 0
    existing_count = 0
    skipped_layers = []
    for name, module in model.named_modules():
        if not isinstance(module, pyg.MessagePassing):
            continue
        description = f"{name} ({type(module).__name__})" if name else type(module).__name__
        if isinstance(module, Conv):
            existing_count += 1
            _logger.info("Left %s: it is a layer of semigcn already.", description)
        elif (skip_reason := _convert_layer(module)) is not None:
            skipped_layers.append(f"{description}: {skip_reason}")
            _logger.info("Left %s: %s.", description, skip_reason)
        else:
            converted_count += 1
            fallback_reason = find_layer_fallback(cast(Conv, module))
            remark = "" if fallback_reason is None else f", but it falls back to PyG while {fallback_reason.value}"
            _logger.info("Converted %s%s.", description, remark)

    if converted_count == 0 and skipped_layers:
        warn(f"accelerate converted no layer, and left {len(skipped_layers)}; the first is {skipped_layers[0]}")
    elif converted_count == 0 and existing_count == 0:
        warn(f"accelerate converted no layer: {type(model).__name__} has no MessagePassing submodule")
    return model


def _convert_layer(layer: pyg.MessagePassing) -> str | None:
    """Change the class of a PyG layer to one that runs on the kernels, or return why that is not possible."""
    layer_class: type = type(layer)
    pyg_class = find_pyg_base(layer_class)
    if pyg_class is None:
        return "semigcn has no replacement for it"
    if layer_class is pyg_class:
        set_layer_class(layer, ACCELERATED_CLASSES[pyg_class])
        return None
    reason = get_unsupported_reason(layer, pyg_class)
    if reason is None:
        set_layer_class(layer, derive_accelerated_class(layer_class))
    return reason


def _check_lg_forward(layer: Conv, x: Any, edge_index: Adj, edge_weight: OptTensor) -> FallbackReason | None:
    """Return why the arguments of an accelerated ``LGConv`` need PyG's code, or ``None``."""
    if edge_weight is not None and not is_edge_list(edge_index):
        return FallbackReason.GRAPH_FORMAT
    return check_dtypes(layer, x, edge_index, edge_weight)


@declare_kernel_support(pyg_class=pyg.GCNConv, extremum_aggregation=True, small_graphs=True, check_forward=check_dtypes)
class GCNConv(gcn_conv.GCNConv):
    """PyG's ``GCNConv`` after :func:`accelerate`."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    # Ordinary attributes, as in PyG, in place of the base class's properties.
    _cached_edge_index: OptPairTensor | None = None
    _cached_adj_t: SparseTensor | None = None
    _pyg_forward = copy_pyg_forward(pyg.GCNConv.forward)
    aggregate = pyg.GCNConv.aggregate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute what PyG's ``GCNConv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                return run_layer(
                    self, x, *resolve_pyg_graph(self, x, edge_index, edge_weight, self.get_normalization())
                )
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight)

    def convolve(
        self,
        x: Features,
        graph: GraphView,
        dropout: Dropout | None = None,
        relu: bool = False,
        normalization: Normalization | None = None,
    ) -> Tensor:
        """Apply the layer with ``normalization``, if it is passed, in place of the layer's own."""
        matrix = graph.get_matrix(normalization or self.get_normalization())
        return apply_graph_conv(matrix, x, self.lin, self.bias, graph, dropout, relu)


@declare_kernel_support(pyg_class=pyg.ChebConv, check_forward=check_dtypes)
class ChebConv(cheb_conv.ChebConv):
    """PyG's ``ChebConv`` after :func:`accelerate`."""

    # propagate_type: (x: Tensor, norm: Tensor)
    _pyg_forward = copy_pyg_forward(pyg.ChebConv.forward)
    aggregate = pyg.ChebConv.aggregate

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: OptTensor = None,
    ) -> Tensor:
        """Compute what PyG's ``ChebConv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                if lambda_max is None:
                    batch = None  # PyG derives one λmax for the whole batch
                return super().forward(x, edge_index, edge_weight, batch, lambda_max)
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight, batch, lambda_max)


@declare_kernel_support(
    pyg_class=pyg.LGConv, extremum_aggregation=True, small_graphs=True, check_forward=_check_lg_forward
)
class LGConv(lg_conv.LGConv):
    """PyG's ``LGConv`` after :func:`accelerate`."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    _pyg_forward = copy_pyg_forward(pyg.LGConv.forward)
    aggregate = pyg.LGConv.aggregate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Compute what PyG's ``LGConv.forward`` does, on the kernels where they support the call."""
        if not torch.jit.is_scripting():
            if not needs_pyg_forward(self, x, edge_index, edge_weight):
                return run_layer(self, x, edge_index, edge_weight)
            edge_index = widen_indices(edge_index)
        return self._pyg_forward(x, edge_index, edge_weight)
