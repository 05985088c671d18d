"""The base classes of the layers."""

from collections.abc import Callable
from typing import Any, ClassVar, Optional

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch_geometric import nn as pyg
from torch_geometric.typing import Adj, OptTensor, Size

from ..._compat.pyg import generate_propagate, inherits_generated_propagate
from ...graph.features import Features
from ...graph.normalization import Normalization
from ...graph.views import FullGraphView, GraphView
from ...kernels.dropout import Dropout
from ..dispatch import run_layer
from ..functional import apply_bias_and_relu, apply_graph_conv
from ..inputs import are_linears_fusable
from ..kernel_support import KernelSupport, declare_kernel_support, get_reduction
from ..message_passing import build_normalized_edge_list


def mark_commuting[Method: Callable[..., Tensor]](convolve: Method) -> Method:
    """Mark a ``convolve`` in which aggregation commutes with the layer's input linears.

    An override of ``convolve`` does not inherit the mark.
    """
    convolve.commutes = True  # type: ignore[attr-defined]
    return convolve


@declare_kernel_support()
class Conv(pyg.MessagePassing):
    """Base class of the layers. By default it computes ``X' = M X Θ + b``, with ``M`` from :meth:`get_normalization`.

    Any other layer overrides :meth:`convolve`, and :meth:`_forward_scripted` if it is to compile to TorchScript. A
    layer holds one run or many: if its parameters have a leading run dimension, so does its output.

    Attributes:
        hops: The number of times that the layer aggregates, which is the radius of its receptive field.
        uses_edge_types: Whether the layer takes ``edge_type`` where the others take ``edge_weight``.
        uses_edge_weight: Whether the layer weights its edges as the graph does, which an attention layer does not.
        supports_blocks: Whether a network may call ``convolve`` in place of the module, on blocks and with runs.
        kernel_support: Which calls run on the kernels; set by ``declare_kernel_support``.
    """

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    hops = 1
    uses_edge_types = False
    uses_edge_weight = True
    supports_blocks = True
    kernel_support: ClassVar[KernelSupport]
    message = pyg.GCNConv.message
    _set_jittable_templates = generate_propagate

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG generates a `propagate` for each class, and must not mistake the base class's for the generic one.
        cls.propagate = pyg.MessagePassing.propagate if inherits_generated_propagate(cls) else cls.propagate

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Apply the layer.

        Args:
            x: Node features of shape ``[..., num_nodes, in_channels]``, dense or sparse.
            edge_index: Of shape ``[2, num_edges]``, or a sparse transposed adjacency.
            edge_weight: Of shape ``[num_edges]``; not allowed with a sparse adjacency.

        Returns:
            Node features of shape ``[..., num_nodes, out_channels]``.

        Raises:
            InputError: If an argument has the wrong shape, or a degree that is normalized is negative.
            IndexError: If a node index is out of range.
        """
        if not torch.jit.is_scripting():
            return run_layer(self, x, edge_index, edge_weight)
        return self._forward_scripted(x, edge_index, edge_weight)

    @mark_commuting
    def convolve(self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False) -> Tensor:
        """Apply dropout, the layer and ReLU to checked inputs, so that the kernels can fuse all three.

        Args:
            x: The features of the view's nodes, of shape ``[..., num_nodes, in_channels]``.
            graph: The view that supplies the layer's matrices and multiplies by them.
            dropout: The dropout on ``x``.
            relu: Whether to apply ReLU to the output.

        Returns:
            The features of the view's target nodes, of shape ``[..., num_dst, out_channels]``.
        """
        matrix = graph.get_matrix(self.get_normalization())
        return apply_graph_conv(matrix, x, self.lin, self.bias, graph, dropout, relu)

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: Optional[int] = None,  # noqa: UP045 (PyG cannot inspect `int | None`)
    ) -> Tensor:
        """Aggregate messages as PyG does, but accumulate half-precision sums and means in float32."""
        index = index.long()  # on the CPU, the backward pass of torch's scatter is wrong for int32 indices
        if isinstance(self.aggr, str) and inputs.dtype in [torch.float16, torch.bfloat16]:
            if self.aggr in ["add", "sum", "mean", "SumAggregation()", "MeanAggregation()"]:
                return self.aggr_module(inputs.float(), index, ptr, dim_size, self.node_dim).to(inputs.dtype)
        return self.aggr_module(inputs, index, ptr=ptr, dim_size=dim_size, dim=self.node_dim)

    def get_normalization(self) -> Normalization:
        """Return the normalization of the adjacency that gives the layer's matrix ``M``."""
        raise NotImplementedError

    def get_input_linears(self) -> list[torch.nn.Module]:
        """Return the linear submodules that read the layer's input."""
        return [self.lin]

    def count_runs(self) -> int | None:
        """Return the size of the parameters' leading run dimension, or ``None`` if they have none."""
        for module in self.modules():
            weight = getattr(module, "weight", None) if isinstance(module, (pyg.Linear, torch.nn.Linear)) else None
            if weight is not None and not isinstance(weight, UninitializedParameter):
                return weight.size(0) if weight.dim() == 3 else None
        return None

    def get_graph_arguments(self, graph: FullGraphView) -> tuple[Any, ...]:
        """Return a network's graph as the arguments of ``forward`` that follow ``x``."""
        return graph.edge_index, graph.edge_weight

    def commutes_with_aggregation(self) -> bool:
        """Return whether the layer gives the same output if its input is aggregated beforehand."""
        if get_reduction(self) is not None:
            return False
        return hasattr(self.convolve, "commutes") and are_linears_fusable(self, self.get_input_linears())

    def propagate_weighted(self, edge_index: Adj, x: Tensor, edge_weight: OptTensor, size: Size = None) -> Tensor:
        """Call ``propagate``, passing ``edge_weight`` under the name that the layer's ``message`` gives it."""
        return self.propagate(edge_index, x=x, edge_weight=edge_weight, size=size)

    def _forward_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        """Compute ``forward`` in TorchScript, which cannot call the kernels."""
        return self._convolve_scripted(x, edge_index, edge_weight)

    def _convolve_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Tensor:
        """Compute ``M X Θ + b`` in TorchScript. Overrides of ``_forward_scripted`` cannot reach it through super()."""
        index, weight = self._normalize_scripted(x, edge_index, edge_weight)
        return apply_bias_and_relu(self.propagate_weighted(index, self.lin(x), weight), self.bias)

    def _normalize_scripted(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> tuple[Tensor, Tensor]:
        """Return ``M`` as an edge list and its weights, in TorchScript."""
        num_nodes = x.shape[self.node_dim]
        normalization = self.get_normalization()
        return build_normalized_edge_list(edge_index, edge_weight, num_nodes, x.dtype, self.flow, normalization)


def create_glorot_linear(in_channels: int, out_channels: int) -> pyg.Linear:
    """Create a linear module with Glorot initialization and no bias."""
    return pyg.Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")


class LinearConv(Conv):
    """Base class of the layers that PyG lacks. It holds a linear module ``lin`` and an optional ``bias``.

    Args:
        in_channels: Size of each input sample, or -1 to derive it from the first input.
        out_channels: Size of each output sample.
        bias: Whether to learn an additive bias.
        **kwargs: Additional arguments of PyG's ``MessagePassing``.
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = create_glorot_linear(in_channels, out_channels)
        self.register_parameter("bias", Parameter(torch.zeros(out_channels)) if bias else None)

    def reset_parameters(self) -> None:
        """Reset the submodules, and set the layer's own parameters to zero."""
        for child in self.children():
            child.reset_parameters()
        for parameter in self.parameters(recurse=False):
            torch.nn.init.zeros_(parameter)
