"""The attributes in which PyG's layers with ``cached=True`` expose their normalized graph."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from ...graph.normalization import Normalization
from ...ops import modes
from ..message_passing import build_normalized_edge_list, to_adjacency_like
from .base import Conv


class _CachedCall:
    """The arguments of a call with ``cached=True``. PyG's cache is computed from them only if someone reads it."""

    def __init__(
        self,
        edge_index: Adj,
        edge_weight: OptTensor,
        num_nodes: int,
        dtype: torch.dtype,
        flow: str,
        normalization: Normalization,
    ) -> None:
        self.edge_index = edge_index
        self.edge_weight = edge_weight
        self.num_nodes = num_nodes
        self.dtype = dtype
        self.flow = flow
        self.normalization = normalization

    @torch.no_grad()
    def normalize_graph(self) -> Any:
        """Return the normalized graph as PyG caches it: a ``SparseTensor``, or ``(edge_index, edge_weight)``."""
        edge_index, edge_weight = build_normalized_edge_list(
            self.edge_index, self.edge_weight, self.num_nodes, self.dtype, self.flow, self.normalization
        )
        if isinstance(self.edge_index, SparseTensor):
            return to_adjacency_like(self.edge_index, edge_index, edge_weight)
        if self.edge_index.layout is torch.strided:
            return edge_index, edge_weight
        return to_adjacency_like(self.edge_index, edge_index, edge_weight), None


class CachedGraphConv(Conv):
    """Base class of the layers that have PyG's ``_cached_edge_index`` and ``_cached_adj_t``, but never read them."""

    __jit_unused_properties__: ClassVar = ["_cached_edge_index", "_cached_adj_t"]

    def record_cached_call(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> None:
        """Remember the graph of a call with ``cached=True``, unless its tensors belong to an export or a transform."""
        if torch.compiler.is_exporting() or modes.is_transform_active():
            return
        self._last_graph = _CachedCall(
            edge_index=edge_index,
            edge_weight=None if edge_weight is None else edge_weight.detach(),
            num_nodes=x.shape[self.node_dim],
            dtype=x.dtype,
            flow=self.flow,
            normalization=self.get_normalization(),
        )

    @property
    def _cached_edge_index(self) -> Any:
        """The normalized ``(edge_index, edge_weight)`` of the last cached call, if its graph was a torch tensor."""
        cache = self._materialize_cache()
        return cache if isinstance(cache, tuple) else None

    @_cached_edge_index.setter
    def _cached_edge_index(self, cache: Any) -> None:
        self._last_graph = cache

    @property
    def _cached_adj_t(self) -> Any:
        """The normalized adjacency of the last cached call, if its graph was a ``SparseTensor``."""
        cache = self._materialize_cache()
        return None if isinstance(cache, tuple) else cache

    @_cached_adj_t.setter
    def _cached_adj_t(self, cache: Any) -> None:
        self._last_graph = cache

    def _materialize_cache(self) -> Any:
        """Return the normalized graph of the last cached call, computing it on the first read."""
        cache: Any = self._last_graph
        if isinstance(cache, _CachedCall):
            cache = cache.normalize_graph()
            self._last_graph = cache
        return cache

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached graph out of pickles and copies."""
        return super().__getstate__() | {"_last_graph": None}
