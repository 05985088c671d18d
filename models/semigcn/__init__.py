"""Kipf & Welling's graph convolutional network on fused kernels, for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .graph.cache import clear_caches
    from .nn import (
        APPNP,
        GCN,
        ChebConv,
        GATConv,
        GATv2Conv,
        GCN2Conv,
        GCNConv,
        GINConv,
        GINEConv,
        GraphConv,
        LGConv,
        RGCNConv,
        SAGEConv,
        SGConv,
        TAGConv,
        TransformerConv,
        accelerate,
        aggregate_neighbors,
        trace_dispatch,
    )
    from .tasks import NodeClassifier, NodeRegressor, Recommender, prepare
    from .training import train

__version__ = "0.1.0"
__all__ = [
    "APPNP",
    "GCN",
    "ChebConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "LGConv",
    "NodeClassifier",
    "NodeRegressor",
    "RGCNConv",
    "Recommender",
    "SAGEConv",
    "SGConv",
    "TAGConv",
    "TransformerConv",
    "accelerate",
    "aggregate_neighbors",
    "clear_caches",
    "prepare",
    "trace_dispatch",
    "train",
]
_MODULE_BY_NAME = {
    **dict.fromkeys(__all__, ".nn"),  # unless a later entry names another module
    **dict.fromkeys(("NodeClassifier", "NodeRegressor", "Recommender", "prepare"), ".tasks"),
    "clear_caches": ".graph.cache",
    "train": ".training",
}
_PUBLIC_SUBMODULES = ("baselines", "data", "errors", "nn", "tasks", "training")


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that ``semigcn --help`` does not wait seconds for torch and PyG."""
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)
    if name in _PUBLIC_SUBMODULES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
