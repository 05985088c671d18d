"""The interface through which ``semigcn bench layers`` builds a layer in any library, and the optional libraries."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SPARSE

from .layer_variants import VARIANT_BY_TITLE, LayerVariant

NUM_RELATIONS = 20


class LayerSpec(NamedTuple):
    """The layer to build, and the graph on which it will be called."""

    layer_name: str
    in_channels: int
    out_channels: int
    edge_index: Tensor
    edge_weight: Tensor | None
    num_nodes: int
    num_relations: int = NUM_RELATIONS

    @property
    def variant(self) -> LayerVariant:
        return VARIANT_BY_TITLE[self.layer_name]

    @property
    def num_targets(self) -> int:
        return self.num_nodes // 2 if self.variant.is_bipartite else self.num_nodes


class BuiltLayer(NamedTuple):
    """A layer that is ready to be timed.

    Attributes:
        module: The module that holds the parameters.
        forward: Computes the output from ``x``, ``edge_index`` and ``edge_weight``. An implementation that has
            preprocessed the graph ignores the last two.
    """

    module: torch.nn.Module
    forward: Callable[[Tensor, Tensor, Tensor | None], Tensor]


# A factory runs before the timer starts, so any graph preprocessing that it does is not timed.
type LayerFactory = Callable[[LayerSpec], BuiltLayer]


def compile_module(module: torch.nn.Module) -> Callable[..., Tensor]:
    """Apply ``torch.compile``. The caller resets the compiler before each case, so that its shapes are static."""
    return torch.compile(module)


def argsort_by_target(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return the permutation that sorts the edges by target node, then by source node."""
    return (edge_index[1] * num_nodes + edge_index[0]).argsort()


def import_dgl() -> ModuleType:
    """Import DGL 2.1 without GraphBolt, its data loader, which requires torch 2.2 or older. No layer uses it."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    return import_module("dgl")


def find_missing_libraries(device: torch.device) -> list[str]:
    """Return the optional libraries that cannot be timed on ``device``. DGL is timed on the CPU only."""
    missing_libraries = []
    if not WITH_TORCH_SPARSE:
        missing_libraries.append("torch-sparse")
    if device.type != "cpu" or find_spec("dgl") is None:
        missing_libraries.append("DGL")
    return missing_libraries
