"""Feature normalization, dimensionality reduction and random splits. Each returns a shallow copy of its input."""

import copy

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from ..errors import InputError
from .matrices import to_scipy

ROW_NORMS = ("sum", "l1", "l2", "none")
# With more features than this, PCA uses ARPACK instead of a dense covariance matrix.
MAX_COVARIANCE_FEATURES = 4096


def normalise_rows(data: Data, norm: str = "sum") -> Data:
    """Divide each row of the node features by its sum or norm. A row for which that is zero is unchanged.

    Args:
        data: A graph with dense or sparse ``x`` of shape ``[num_nodes, num_features]``.
        norm: ``sum``, ``l1``, ``l2``, or ``none`` to leave all rows unchanged.

    Returns:
        A shallow copy of ``data``. Its ``x`` is dense if the input's is, and sparse otherwise.

    Raises:
        InputError: If ``norm`` is unknown.
    """
    if norm not in ROW_NORMS:
        raise InputError(f"unknown row norm '{norm}'; choose from {', '.join(ROW_NORMS)}")
    data = copy.copy(data)
    if norm == "none":
        return data

    x = data.x.to_sparse_coo().coalesce()
    rows = x.indices()[0]
    values = x.values()
    exponent = 2 if norm == "l2" else 1
    row_sums = values.new_zeros(len(x)).index_add(0, rows, values if norm == "sum" else values.abs() ** exponent)
    row_norms = row_sums.masked_fill(row_sums == 0, 1) ** (1 / exponent)
    values = values / row_norms[rows]
    x = torch.sparse_coo_tensor(x.indices(), values, x.shape, is_coalesced=True, check_invariants=False)
    data.x = x.to_dense() if data.x.layout is torch.strided else x
    return data


def reduce_features(data: Data, components: int) -> Data:
    """Project the node features onto their leading principal components (PCA).

    Args:
        data: A graph with dense or sparse ``x`` of shape ``[num_nodes, num_features]``.
        components: The number of principal components.

    Returns:
        A shallow copy of ``data`` with dense ``x`` of shape ``[num_nodes, components]``.

    Raises:
        InputError: Unless ``0 < components < min(num_nodes, num_features)``.
    """
    from sklearn.decomposition import PCA

    max_components = min(data.x.shape) - 1
    if not 0 < components <= max_components:
        raise InputError(
            f"PCA requires from 1 to {max_components} components for x of shape {list(data.x.shape)}, got {components}"
        )
    solver = "covariance_eigh" if data.x.size(1) <= MAX_COVARIANCE_FEATURES else "arpack"
    projection = PCA(components, svd_solver=solver, random_state=0).fit_transform(to_scipy(data.x))
    data = copy.copy(data)
    data.x = torch.as_tensor(projection, dtype=data.x.dtype, device=data.x.device).contiguous()
    return data


def random_split(data: Data, seed: int, per_class: int = 20, validation: int = 500, test: int = 1000) -> Data:
    """Draw disjoint training, validation and test masks from the labeled nodes.

    Args:
        data: A graph with ``y`` of shape ``[num_nodes]``. A node with a negative label is unlabeled, and in no mask.
        seed: The random seed.
        per_class: The number of training nodes in each class. A smaller class is used entirely for training.
        validation: The number of validation nodes, drawn from the remaining labeled nodes.
        test: The number of test nodes, drawn likewise.

    Returns:
        A shallow copy of ``data`` with new ``train_mask``, ``val_mask`` and ``test_mask``.

    Raises:
        InputError: If too few labeled nodes remain for ``validation`` and ``test``.
    """
    y = data.y.numpy()
    shuffled_nodes = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
    shuffled_labels = y[shuffled_nodes]
    is_train = np.zeros(len(shuffled_nodes), bool)
    for label in np.unique(shuffled_labels):
        is_train[np.flatnonzero(shuffled_labels == label)[:per_class]] = True

    remaining_nodes = shuffled_nodes[~is_train]
    if len(remaining_nodes) < validation + test:
        raise InputError(
            f"{len(remaining_nodes)} labeled nodes remain after drawing {per_class} per class, "
            f"too few for {validation} validation and {test} test nodes"
        )
    data = copy.copy(data)
    data.train_mask = index_to_mask(torch.from_numpy(shuffled_nodes[is_train]), len(y))
    data.val_mask = index_to_mask(torch.from_numpy(remaining_nodes[:validation]), len(y))
    data.test_mask = index_to_mask(torch.from_numpy(remaining_nodes[validation : validation + test]), len(y))
    return data
