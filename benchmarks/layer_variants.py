"""The layers and options that ``semigcn bench layers`` times. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# The work on the graph that a peer may do once, before it is timed.
type Preprocessing = Literal["sort", "add-self-loops", "normalize", "normalize-with-self-loops"]

EDGE_CHANNELS = 8


@dataclass(frozen=True, kw_only=True)
class LayerVariant:
    """A layer class with one set of options, which has the same name and arguments in semigcn and PyG.

    Attributes:
        class_name: The name of the class.
        option_title: What the results call the options, or an empty string for the defaults.
        options: The keyword arguments of the constructor.
        preprocessing: What a peer may do to the graph in advance.
        has_spmm: Whether PyG aggregates with one SpMM if it is given a sparse tensor. No other layer gains from one.
        keeps_width: Whether the output has as many channels as the input.
        has_edge_features: Whether the layer receives an ``edge_attr``, which does not require a gradient.
        returns_attention: Whether the call has ``return_attention_weights=True``.
        is_bipartite: Whether only the first half of the nodes are targets.
        uses_autocast: Whether every implementation runs under bfloat16 autocast.
        is_compiled: Whether semigcn's layer runs under ``torch.compile``, as one of PyG's forms always does.
    """

    class_name: str
    option_title: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    preprocessing: Preprocessing = "sort"
    has_spmm: bool = False
    keeps_width: bool = False
    has_edge_features: bool = False
    returns_attention: bool = False
    is_bipartite: bool = False
    uses_autocast: bool = False
    is_compiled: bool = False

    @property
    def title(self) -> str:
        return f"{self.class_name}, {self.option_title}" if self.option_title else self.class_name

    @property
    def is_attention(self) -> bool:
        return self.class_name in ("GATConv", "GATv2Conv", "TransformerConv")


def _with_edge_features(class_name: str, preprocessing: Preprocessing) -> LayerVariant:
    return LayerVariant(
        class_name=class_name,
        option_title="edge features",
        options={"edge_dim": EDGE_CHANNELS},
        preprocessing=preprocessing,
        has_edge_features=True,
    )


# By the name that ``--layers`` takes.
LAYER_VARIANTS = {
    "gcn": LayerVariant(class_name="GCNConv"),
    "sage": LayerVariant(class_name="SAGEConv", has_spmm=True),
    "gat": LayerVariant(class_name="GATConv", preprocessing="add-self-loops"),
    "rgcn": LayerVariant(class_name="RGCNConv"),
    "lg": LayerVariant(class_name="LGConv", preprocessing="normalize", has_spmm=True, keeps_width=True),
    "gatv2": LayerVariant(class_name="GATv2Conv", preprocessing="add-self-loops"),
    "transformer": LayerVariant(class_name="TransformerConv"),
    "gin": LayerVariant(class_name="GINConv", has_spmm=True),
    "gine": LayerVariant(class_name="GINEConv", has_edge_features=True),
    "graph": LayerVariant(class_name="GraphConv", has_spmm=True),
    "appnp": LayerVariant(
        class_name="APPNP",
        options={"K": 10, "alpha": 0.1},
        preprocessing="normalize-with-self-loops",
        has_spmm=True,
        keeps_width=True,
    ),
    "gcn2": LayerVariant(
        class_name="GCN2Conv",
        options={"alpha": 0.1, "theta": 0.5, "layer": 2},
        preprocessing="normalize-with-self-loops",
        has_spmm=True,
        keeps_width=True,
    ),
    "sg": LayerVariant(class_name="SGConv", options={"K": 2}, has_spmm=True),
    "tag": LayerVariant(class_name="TAGConv", preprocessing="normalize", has_spmm=True),
    "sage-max": LayerVariant(class_name="SAGEConv", option_title="max", options={"aggr": "max"}, has_spmm=True),
    "sage-bipartite": LayerVariant(class_name="SAGEConv", option_title="bipartite", has_spmm=True, is_bipartite=True),
    "sage-autocast": LayerVariant(class_name="SAGEConv", option_title="autocast", has_spmm=True, uses_autocast=True),
    "gat-edges": _with_edge_features("GATConv", "add-self-loops"),
    "gatv2-edges": _with_edge_features("GATv2Conv", "add-self-loops"),
    "transformer-edges": _with_edge_features("TransformerConv", "sort"),
    "gat-weights": LayerVariant(
        class_name="GATConv", option_title="attention weights", preprocessing="add-self-loops", returns_attention=True
    ),
    "gat-autocast": LayerVariant(
        class_name="GATConv", option_title="autocast", preprocessing="add-self-loops", uses_autocast=True
    ),
    "gat-compiled": LayerVariant(
        class_name="GATConv", option_title="compiled", preprocessing="add-self-loops", is_compiled=True
    ),
    "rgcn-compiled": LayerVariant(class_name="RGCNConv", option_title="compiled", is_compiled=True),
}
VARIANT_BY_TITLE = {variant.title: variant for variant in LAYER_VARIANTS.values()}
DEFAULT_LAYERS = ("gcn", "sage", "gat", "rgcn", "lg")
