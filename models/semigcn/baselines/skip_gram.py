"""The skip-gram loss of DeepWalk and Planetoid."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_skip_gram_loss(
    embeddings: Tensor, contexts: Tensor, negatives: Tensor, window: int, negative_mask: Tensor | None = None
) -> Tensor:
    """Return the skip-gram loss with negative sampling, as a mean over all pairs of positions in a walk.

    Args:
        embeddings: The embedding of each node of each walk, ``[num_walks, length, dimensions]``.
        contexts: The context vectors of the same nodes, of the same shape.
        negatives: The context vectors of each walk's negative samples, of the same shape.
        window: The maximum distance between the positions of a positive pair.
        negative_mask: Whether each walk takes negative samples, ``[num_walks]``. By default, all do.
    """
    position = torch.arange(embeddings.size(1), device=embeddings.device)
    distance = (position[:, None] - position).abs()
    is_positive_pair = (distance > 0) & (distance <= window)
    positive_loss = softplus(-embeddings @ contexts.mT) * is_positive_pair
    negative_loss = softplus(embeddings @ negatives.mT)
    if negative_mask is not None:
        negative_loss = negative_loss * negative_mask[:, None, None]
    return (positive_loss + negative_loss).mean()
