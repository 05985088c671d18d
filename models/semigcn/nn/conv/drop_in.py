"""What the layers that fall back to PyG's own ``forward`` have in common."""

from collections.abc import Callable
from copy import copy
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor, Size, SparseTensor

from ..._compat.pyg import set_layer_class
from ...errors import InputError
from ...graph.features import Features
from ...graph.views import GraphView
from ...kernels.dropout import Dropout
from ...kernels.fingerprint import end_speculation
from ...ops import modes
from ...ops.checks import check_index_range
from ..dispatch import compile_or_run_eagerly, select_path, uses_message_and_aggregate
from ..inputs import BipartiteInput, is_edge_list, is_sparse_adjacency, unpack_bipartite_input, widen_indices
from ..kernel_support import FallbackReason, KernelPath
from .base import Conv


class DropInConv(Conv):
    """Base class of a layer that extends PyG's class of the same name, and delegates to it what the kernels lack."""

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """Give TorchScript PyG's layer with the same parameters, unless a subclass overrides ``forward``."""
        support = self.kernel_support
        if support.pyg_class is None or type(self).forward is not support.forward:
            return self
        pyg_layer = copy(self)
        set_layer_class(pyg_layer, support.pyg_class)
        return pyg_layer

    def run_pyg_forward(self, x: Any, edge_index: Adj, *args: Any) -> Any:
        """Call the ``forward`` of PyG's class, after the checks that the kernels' path would have made.

        That class is the one that the layer declared: a program may have assigned this layer to PyG's name since.

        Raises:
            InputError: If ``x`` holds integers and the layer multiplies it by a weight.
            IndexError: If a node index is out of range.
        """
        x_src = x[0] if isinstance(x, (tuple, list)) else x
        if isinstance(x_src, Tensor) and not (x_src.is_floating_point() or x_src.is_complex()):
            if self.get_input_linears():
                raise InputError(f"{self} needs floating-point x, got {x_src.dtype}; pass x.float()")
        elif isinstance(x, Tensor) and x.dim() >= 2 and is_edge_list(edge_index) and not modes.is_tracing():
            # PyG removes self-loops before it checks their range.
            check_index_range("edge_index", edge_index, x.shape[self.node_dim])
        end_speculation()  # PyG's code calls the user's hooks, and draws random numbers
        pyg_class = cast(type[MessagePassing], self.kernel_support.pyg_class)
        return pyg_class.forward(self, x, widen_indices(edge_index), *args)

    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Raise ``InputError``. A subclass that a network can apply overrides this method."""
        raise InputError(f"{type(self).__name__} cannot be a layer of semigcn.GCN; call it from a module of your own")

    def run_kernels(
        self, inputs: BipartiteInput, edge_index: Adj, path: KernelPath | FallbackReason, *args: Any, compiling: bool
    ) -> Tensor:
        """Compute ``forward`` for :func:`run_drop_in`, on the view that ``create_view`` returns for ``path``."""
        raise NotImplementedError

    def propagate_weighted(self, edge_index: Adj, x: Tensor, edge_weight: OptTensor, size: Size = None) -> Tensor:
        """Call ``propagate`` for a layer whose ``message`` takes a pair of features, and no weights.

        Each weighted edge gets a source node of its own, which holds the product. The messages keep their order, so
        hooks, overrides and an explainer's mask apply to them as they do without weights.
        """
        if isinstance(edge_index, SparseTensor):  # PyG would discard its values
            edge_index = edge_index.to_torch_sparse_csr_tensor()
        x_dst = x if size is None else None
        if edge_weight is None:
            return self.propagate(edge_index, x=(x, x_dst), size=size)

        node_dim: int = self.node_dim
        num_dst = x.size(node_dim) if size is None else size[1]
        source, target = edge_index if self.flow == "source_to_target" else edge_index.flip(0)
        weight_shape = [1] * x.dim()
        weight_shape[node_dim] = source.size(0)
        products = x.index_select(node_dim, source) * edge_weight.view(weight_shape)
        source = torch.arange(source.size(0), device=x.device)
        if self.flow == "source_to_target":
            return self.propagate(torch.stack([source, target]), x=(products, x_dst), size=(source.size(0), num_dst))
        # In this flow, PyG's generated and generic propagate disagree on the order of a pair, so there is one node set.
        nodes = torch.cat([x, products], node_dim)
        out = self.propagate(torch.stack([target, source + num_dst]), x=(nodes, nodes), size=None)
        return out.narrow(node_dim, 0, num_dst)


@compile_or_run_eagerly
def run_drop_in(layer: DropInConv, x: Any, edge_index: Adj, size: Size, *args: Any, compiling: bool = False) -> Tensor:
    """Compute a ``forward(x, edge_index, *args, size)`` that takes bipartite input, on the kernels or with PyG's code.

    The layer's ``check_forward`` is called with the arguments ``(layer, x, edge_index, inputs, *args)``.
    """
    inputs = unpack_bipartite_input(x, size, edge_index, layer.flow)
    path = select_path(layer, x, edge_index, forward_args=(inputs, *args), compiling=compiling)
    if inputs is None or (isinstance(path, FallbackReason) and not _needs_edge_list(layer, path, edge_index)):
        return layer.run_pyg_forward(x, edge_index, *args, size)
    return layer.run_kernels(inputs, edge_index, path, *args, compiling=compiling)


def _needs_edge_list(layer: DropInConv, reason: FallbackReason, edge_index: Adj) -> bool:
    """Return whether a fallback must convert a sparse adjacency to weighted edges.

    For such an input, PyG's ``forward`` skips a hooked or overridden ``message``, and explains an unweighted graph.
    """
    if reason not in (FallbackReason.EXPLAIN, FallbackReason.HOOK, FallbackReason.OVERRIDE):
        return False
    return layer.fuse and is_sparse_adjacency(edge_index) and not uses_message_and_aggregate(layer, edge_index)


def map_over_leading_dims(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of ``[num_nodes, channels]`` to each such slice of ``x``, and stack the results."""
    if x.dim() == 2:
        return function(x)
    return torch.stack([map_over_leading_dims(function, x_slice) for x_slice in x.unbind()])
