"""Train LightGCN with the Bayesian personalized ranking (BPR) loss.

``interactions`` is always a binary CSR matrix of shape ``[num_users, num_items]``.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ...errors import InputError, TrainingError, format_argument
from ...nn import LightGCN
from ...utils.seeding import fork_rng
from .ranking import UserItemEmbeddings

# Every step convolves the whole graph, so batches grow past the target size instead of becoming more numerous.
TARGET_BATCH_SIZE = 1024
MAX_STEPS_PER_EPOCH = 10
MAX_NEGATIVE_SAMPLING_ATTEMPTS = 3


@dataclass(frozen=True)
class BPRConfig:
    """The hyperparameters of LightGCN and of its training with Adam.

    Args:
        dimensions: The embedding size.
        layers: The number of convolutions. With 0, the model is matrix factorization.
        learning_rate: The learning rate of Adam.
        penalty: The coefficient of the L2 penalty on the embeddings in each batch.
    """

    dimensions: int = 64
    layers: int = 3
    learning_rate: float = 0.01
    penalty: float = 1e-4

    def __post_init__(self) -> None:
        check_minimum("dimensions", self.dimensions, 1)
        check_minimum("layers", self.layers, 0)
        check_minimum("penalty", self.penalty, 0)
        if not self.learning_rate > 0:
            raise InputError(f"{format_argument('learning_rate')} must be positive, got {self.learning_rate}")


def check_minimum(name: str, value: float, minimum: float) -> None:
    """Raise an ``InputError`` if the argument ``name`` is below ``minimum`` or is NaN."""
    if not value >= minimum:
        raise InputError(f"{format_argument(name)} must be at least {minimum}, got {value}")


def build_bipartite_edge_index(interactions: sparse.csr_array) -> Tensor:
    """Return the user-item edges in both directions, shape ``[2, 2 * nnz]``. Item ``i`` is node ``num_users + i``."""
    num_users = interactions.shape[0]
    users, items = interactions.tocoo().coords
    edge_index = torch.as_tensor(np.stack([users, items + num_users])).long()
    return torch.cat([edge_index, edge_index.flip(0)], dim=1)


def _sample_negative_items(
    interactions: sparse.csr_array, users: np.ndarray, positive_items: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draw an item that each user has not interacted with, by rejection sampling.

    Where every attempt is rejected, the result is the positive item, for which the BPR loss has no gradient.
    """
    num_items = interactions.shape[1]
    negative_items = np.empty_like(positive_items)
    pending_index = np.arange(len(users))
    for _ in range(MAX_NEGATIVE_SAMPLING_ATTEMPTS):
        if len(pending_index) == 0:
            break
        negative_items[pending_index] = generator.integers(num_items, size=len(pending_index))
        is_rejected = interactions[users[pending_index], negative_items[pending_index]] > 0
        pending_index = pending_index[is_rejected]
    negative_items[pending_index] = positive_items[pending_index]
    return negative_items


def sample_bpr_batches(interactions: sparse.csr_array, generator: np.random.Generator) -> list[Tensor]:
    """Shuffle the interactions into the batches of one epoch, and sample a negative item for each.

    Returns:
        For each batch, the node indices of the users, positive items and negative items, shape ``[3, batch_size]``.
    """
    num_users = interactions.shape[0]
    permutation = generator.permutation(interactions.nnz)
    users, positive_items = (index[permutation] for index in interactions.tocoo().coords)
    negative_items = _sample_negative_items(interactions, users, positive_items, generator)
    triples = torch.as_tensor(np.stack([users, positive_items + num_users, negative_items + num_users])).long()
    num_batches = min(MAX_STEPS_PER_EPOCH, math.ceil(interactions.nnz / TARGET_BATCH_SIZE))
    return list(triples.tensor_split(num_batches, dim=1))


def iter_training_epochs(
    interactions: sparse.csr_array, config: BPRConfig, seed: int, device: torch.device
) -> Iterator[UserItemEmbeddings]:
    """Train a new LightGCN indefinitely, and yield its embeddings after each epoch.

    Raises:
        TrainingError: If the embeddings become infinite or NaN.
    """
    num_users, num_items = interactions.shape
    with fork_rng(seed), torch.device("cpu"):
        model = LightGCN(num_users + num_items, config.dimensions, config.layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=config.learning_rate, fused=True)
    edge_index = build_bipartite_edge_index(interactions).to(device)
    generator = np.random.default_rng(seed)
    while True:
        for triples in sample_bpr_batches(interactions, generator):
            model.weight.grad = model.compute_bpr_gradient(edge_index, triples.to(device), config.penalty)
            optimizer.step()
        with torch.no_grad():
            node_embeddings = model(edge_index)
        if not node_embeddings.norm().isfinite():
            raise TrainingError(f"the embeddings are no longer finite; lower {format_argument('learning_rate')}")
        yield UserItemEmbeddings(*node_embeddings.split([num_users, num_items]))
