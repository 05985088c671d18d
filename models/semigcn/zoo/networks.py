"""The configurations of the networks that only ``fit`` uses.

They inherit the training settings of :class:`~semigcn.baselines.GraphSAGE`: weight decay on ``layers`` layers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ..baselines import GraphSAGE
from ..nn import GCN, Conv, FirstOrderConv, LGConv, MLPConv, ResidualGNN, RGCNConv, SAGEConv
from ..training import Settings

# With more relations, their weight matrices are linear combinations of this many basis matrices.
MAX_RGCN_BASES = 100
# Annealing makes the last epoch about as good as the best one, which no validation labels are set aside to find.
RESIDUAL_ANNEALING_FRACTION = 0.5


@dataclass
class LayerStack(GraphSAGE):
    """An MLP or, with ``aggregate_neighbors``, a GCN of first-order layers (Kipf & Welling, equation 6).

    ``dropout`` applies to the input features, and ``hidden_dropout`` to the input of every later layer.
    """

    aggregate_neighbors: bool = False
    hidden_dropout: float = 0.5

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        dropout_rates = [self.dropout] + [self.hidden_dropout] * (self.layers - 1)
        layer = FirstOrderConv if self.aggregate_neighbors else MLPConv
        return GCN(in_channels, self.hidden, out_channels, self.layers, dropout=dropout_rates, bias=True, layer=layer)


def _build_lg_conv(in_channels: int, out_channels: int, bias: bool) -> LGConv:
    """Adapt ``LGConv``, which has no parameters, to the signature of a layer factory."""
    return LGConv()


@dataclass
class SmoothedMLP(GraphSAGE):
    """A two-layer MLP with ``layers`` residual ``LGConv`` steps between its layers."""

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        layer_factories: list[Callable[..., Conv]] = [MLPConv, *[_build_lg_conv] * self.layers, MLPConv]
        dropout_rates = [self.dropout, *[0.0] * self.layers, self.dropout]
        return GCN(
            in_channels,
            self.hidden,
            out_channels,
            len(layer_factories),
            dropout=dropout_rates,
            residual=True,
            bias=True,
            layer=layer_factories,
        )


@dataclass
class ResidualNetwork(GraphSAGE):
    """A :class:`~semigcn.nn.ResidualGNN` of ``layers`` blocks, trained with AdamW and an annealed learning rate.

    Its convolution is ``SAGEConv`` or, with ``symmetric_normalization``, ``FirstOrderConv``.
    """

    input_dropout: float = 0.0
    label_inputs: bool = False
    symmetric_normalization: bool = False

    def build_settings(self) -> Settings:
        return replace(
            super().build_settings(),
            decayed_layers=self.layers + 2,  # with the input and output layers
            decoupled_weight_decay=True,
            annealing_fraction=RESIDUAL_ANNEALING_FRACTION,
        )

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        return ResidualGNN(
            in_channels,
            self.hidden,
            out_channels,
            self.layers,
            dropout=self.dropout,
            input_dropout=self.input_dropout,
            layer=FirstOrderConv if self.symmetric_normalization else SAGEConv,
            label_inputs=self.label_inputs,
        )


@dataclass
class RelationalGCN(GraphSAGE):
    """The R-GCN of Schlichtkrull et al. (2018), on a linear embedding of the input.

    With one-hot node ids as input, the embedding avoids a weight for every pair of relation and node.
    """

    num_relations: int = 1

    def build_settings(self) -> Settings:
        return replace(super().build_settings(), decayed_layers=self.layers + 1)  # the embedding is a layer too

    def build_model(self, in_channels: int, out_channels: int) -> GCN:
        num_bases = MAX_RGCN_BASES if self.num_relations > MAX_RGCN_BASES else None
        build_rgcn_conv = partial(RGCNConv, num_relations=self.num_relations, num_bases=num_bases)
        layer_factories: list[Callable[..., Conv]] = [MLPConv, *[build_rgcn_conv] * self.layers]
        dropout_rates = [0.0] + [self.dropout] * self.layers
        return GCN(
            in_channels,
            self.hidden,
            out_channels,
            len(layer_factories),
            dropout=dropout_rates,
            bias=True,
            layer=layer_factories,
        )
