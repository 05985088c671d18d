"""The jumping knowledge network."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor
from torch_geometric.nn import JumpingKnowledge

from ...errors import InputError
from ...graph.views import GraphView
from ..conv.base import Conv
from ..conv.gcn_conv import GCNConv
from ..conv.mlp_conv import MLPConv
from ..speculation import RngState
from .gcn import GCN, NetworkInput


class JKNet(GCN):
    """The jumping knowledge network of Xu et al. (2018).

    From "Representation Learning on Graphs with Jumping Knowledge Networks": a final linear layer reads the combined
    outputs of all convolutions.

    Args:
        in_channels: Size of each input sample.
        hidden_channels: Size of each convolution's output.
        out_channels: Number of classes.
        num_layers: Number of convolutions.
        mode: How their outputs are combined: ``"cat"`` or ``"max"``.
        dropout: Dropout probability on the input of every layer.
        layer: Called as ``layer(in_channels, out_channels, bias=True)`` to create each convolution.
        ignore_edge_weight: As in :class:`GCN`.

    >>> import torch
    >>> JKNet(8, 16, 2, 4)(torch.rand(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 4,
        *,
        mode: str = "cat",
        dropout: float = 0.5,
        layer: Callable[..., Conv] = GCNConv,
        ignore_edge_weight: bool = False,
    ) -> None:
        if mode not in ("cat", "max") or num_layers < 1:
            raise InputError(
                f"JKNet needs mode 'cat' or 'max' and num_layers ≥ 1, got mode={mode!r} and num_layers={num_layers}"
            )
        combined_channels = hidden_channels * num_layers if mode == "cat" else hidden_channels

        def create_output_layer(_: int, out_channels: int, bias: bool) -> Conv:
            return MLPConv(combined_channels, out_channels, bias)

        factories = [*[layer] * num_layers, create_output_layer]
        super().__init__(
            in_channels,
            hidden_channels,
            out_channels,
            len(factories),
            dropout=dropout,
            bias=True,
            layer=factories,
            ignore_edge_weight=ignore_edge_weight,
        )
        self.jump = JumpingKnowledge(mode)

    def iter_activations(
        self, x: NetworkInput, views: Sequence[GraphView], rng_state: RngState | None = None
    ) -> Iterator[Tensor]:
        """Yield the output of each convolution, then their combination, then the logits."""
        *conv_views, output_view = views
        outputs = []
        for layer_index, view in enumerate(conv_views):
            x = self.apply_layer(layer_index, x, view, rng_state)
            yield x
            outputs.append(x[..., : output_view.num_nodes, :])
        combined = self.jump(outputs)
        yield combined
        yield self.apply_layer(len(conv_views), combined, output_view, rng_state)
