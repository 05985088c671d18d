"""Helpers for mini-batch training with neighbor sampling."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..graph.csr_rows import CsrRows
from ..graph.features import to_dense
from ..graph.fused_graph import FusedGraph
from ..graph.mapped_graph import MappedGraph
from ..graph.normalization import Normalization
from ..graph.views import GraphView
from ..nn import GCN
from ..nn.label_inputs import LabeledFeatures
from ..nn.models.gcn import NetworkInput
from ..ops.sparse_matrix import SparseMatrix


def get_layer_normalizations(model: GCN, graph: GraphView | MappedGraph) -> list[Normalization | None]:
    """Return the adjacency normalization that the sampler must apply for each layer, or ``None`` if it has no hops.

    Raises:
        InputError: If ``model`` does not support neighbor sampling on ``graph``.
    """
    if not (
        model.supports_fused_kernel
        and isinstance(graph, FusedGraph | MappedGraph)
        and all(layer.hops <= 1 and layer.flow == graph.flow for layer in model.layers)
    ):
        raise InputError(
            "neighbor sampling needs layers with the same flow, at most one hop each, and no hooks or overridden "
            "methods; train this model full-batch"
        )
    if type(model).iter_activations is not GCN.iter_activations or model.uses_edge_types:
        raise InputError(
            "neighbor sampling needs layers that each read only the previous layer's output, and no edge types; "
            "train this model full-batch"
        )
    return [layer.get_normalization() if layer.hops else None for layer in model.layers]


def select_feature_rows(x: NetworkInput | CsrRows, nodes: Tensor) -> NetworkInput:
    """Return the rows of ``x`` at the indices ``nodes``. Sparse features stay sparse."""
    if isinstance(x, LabeledFeatures):
        return LabeledFeatures(select_feature_rows(x.features, nodes), x.labels.select_nodes(nodes))
    if isinstance(x, SparseMatrix | CsrRows):
        return x.select_rows(nodes)
    return to_dense(x).index_select(-2, nodes)


def make_batches(num_samples: int, batch_size: int, seed: int, first_step: int) -> tuple[Tensor, ...]:
    """Shuffle ``range(num_samples)`` and split it evenly into one epoch's batches of at most ``batch_size``.

    The permutation depends only on ``seed`` and on ``first_step``, the number of optimizer steps before the epoch.
    """
    permutation = torch.from_numpy(np.random.default_rng([seed, first_step]).permutation(num_samples))
    num_batches = (num_samples + batch_size - 1) // batch_size
    return permutation.tensor_split(num_batches)
