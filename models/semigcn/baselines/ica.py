"""The iterative classification algorithm (ICA)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data import normalise_rows
from ..data.matrices import to_scipy, to_scipy_adjacency
from .base import FitContext, Method
from .logistic_regression import fit_logistic_regression


def _relabel_nodes_kernel(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    feature_logits: np.ndarray,
    neighbor_label_weight: np.ndarray,
    node_order: np.ndarray,
    y: np.ndarray,
) -> None:
    """Run one ICA iteration in place: set each node's label from its features and its neighbors' current labels.

    Args:
        indptr: The row pointers of the CSR adjacency matrix.
        indices: Its column indices.
        values: Its values.
        feature_logits: The part of the logits that depends on a node's features, ``[num_nodes, num_classes]``.
        neighbor_label_weight: The logits that a neighbor of each class adds, ``[num_classes, num_classes]``.
        node_order: The nodes to relabel, in order.
        y: The current class indices, ``[num_nodes]``.
    """
    logits = np.empty_like(feature_logits[0])
    for node in node_order:
        logits[:] = feature_logits[node]
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor_logits = neighbor_label_weight[y[indices[edge]]]
            for class_index in range(len(logits)):
                logits[class_index] += values[edge] * neighbor_logits[class_index]
        y[node] = logits.argmax()


@cache
def _compile_relabel_kernel() -> Callable[..., None]:
    """Return the JIT-compiled :func:`_relabel_nodes_kernel`. Numba is imported on the first call."""
    from ..kernels.cpu.compiler import jit_kernel

    return jit_kernel()(_relabel_nodes_kernel)


@dataclass
class ICA(Method):
    """The iterative classification algorithm, as Kipf & Welling ran it.

    From "Link-based Classification" (Lu & Getoor, 2003). A local logistic regression on the features labels every node.
    A relational one, which also reads the number of neighbors in each class, then relabels the unlabeled nodes one at a
    time. A run's seed determines their order.

    Args:
        penalty: The coefficient of the L2 penalty in both regressions.
        proportions: Whether the relational classifier reads the fraction of neighbors in each class, not their number.
        sweeps: The number of relabeling passes over the unlabeled nodes.
        scaling: The row normalization of the features: ``"l1"``, ``"l2"``, ``"sum"`` or ``"none"``.

    >>> from torch_geometric.datasets import KarateClub
    >>> ICA().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    penalty: float = 1.0
    proportions: bool = False
    sweeps: int = 10
    scaling: str = "none"
    positive_fields = ("penalty",)

    def _fit_runs(self, context: FitContext) -> Tensor:
        x = to_scipy(normalise_rows(context.data, self.scaling).x)
        adjacency = to_scipy_adjacency(context.data)
        if self.proportions:
            adjacency = sparse.csr_array(adjacency / adjacency.sum(1).clip(min=1e-30)[:, None])
        train_mask = context.data.train_mask.numpy(force=True)
        labels = context.data.y.numpy(force=True)
        nodes = context.nodes.numpy(force=True)
        num_classes = context.num_classes
        num_features = x.shape[1]
        one_hot = sparse.eye_array(num_classes, format="csr", dtype=np.float32)

        local = fit_logistic_regression(x[train_mask], labels[train_mask], num_classes, self.penalty)
        initial_y = np.where(train_mask, labels, (x @ local.weight + local.bias).argmax(1))

        relational_x = sparse.hstack([x[train_mask], adjacency[train_mask] @ one_hot[initial_y]], format="csr")
        relational = fit_logistic_regression(relational_x, labels[train_mask], num_classes, self.penalty)
        feature_logits = x @ relational.weight[:num_features] + relational.bias
        neighbor_label_weight = relational.weight[num_features:]

        def fit_run(seed: int) -> Tensor:
            y = initial_y.copy()
            generator = np.random.default_rng(seed)
            for _ in range(self.sweeps):
                node_order = generator.permutation(np.flatnonzero(~train_mask))
                relabel_nodes = _compile_relabel_kernel()
                relabel_nodes(
                    adjacency.indptr,
                    adjacency.indices,
                    adjacency.data,
                    feature_logits,
                    neighbor_label_weight,
                    node_order,
                    y,
                )
            logits = feature_logits[nodes] + adjacency[nodes] @ one_hot[y] @ neighbor_label_weight
            return torch.from_numpy(logits).softmax(1)

        return context.map_seeds(fit_run)
