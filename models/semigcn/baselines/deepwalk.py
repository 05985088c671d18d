"""DeepWalk: skip-gram node embeddings from random walks."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import embedding, normalize

from .base import FitContext, Method
from .logistic_regression import fit_logistic_regression
from .random_walk import RandomWalkSampler
from .skip_gram import compute_skip_gram_loss

INITIAL_SCALE = 0.01
MIN_STEPS = 100
VISITS_PER_STEP = 2  # the mean number of occurrences of a node in one batch of walks, which bounds the batch size
MIN_BATCH_SIZE = 16  # walks


@dataclass
class DeepWalk(Method):
    """Skip-gram embeddings of random walks, scaled to unit length and classified by logistic regression.

    From "DeepWalk: Online Learning of Social Representations" (Perozzi et al., 2014). It reads no node features.

    Args:
        dimensions: The size of each embedding.
        walks: The number of walks that start at each node.
        length: The number of nodes in each walk.
        window: The maximum distance between a node and its context in a walk.
        penalty: The coefficient of the L2 penalty in the logistic regression.
        learning_rate: The initial learning rate of Adam on the skip-gram loss. It decays linearly to zero.

    >>> from torch_geometric.datasets import KarateClub
    >>> DeepWalk().fit(KarateClub()[0]).predict_proba().shape
    torch.Size([34, 4])
    """

    dimensions: int = 64
    walks: int = 10
    length: int = 20
    window: int = 20
    penalty: float = 1.0
    learning_rate: float = 0.01
    needs_features = False
    positive_fields = ("dimensions", "walks", "length", "window", "penalty", "learning_rate")

    def _train_embeddings(
        self, sampler: RandomWalkSampler, num_nodes: int, seed: int, device: torch.device
    ) -> np.ndarray:
        """Train skip-gram on random walks, and return the unit-length embeddings, ``[num_nodes, dimensions]``."""
        generator = np.random.default_rng(seed)
        initial_values = INITIAL_SCALE * generator.standard_normal((num_nodes, self.dimensions), np.float32)
        node_vectors = Parameter(torch.as_tensor(initial_values, device=device))
        context_vectors = Parameter(torch.zeros_like(node_vectors))
        optimizer = torch.optim.Adam([node_vectors, context_vectors], self.learning_rate, fused=True)

        # Adam updates every row in each step, so the batch grows with the graph and the step count does not.
        start_nodes = np.concatenate([generator.permutation(num_nodes) for _ in range(self.walks)])
        num_steps = max(MIN_STEPS, self.walks * self.length // VISITS_PER_STEP)
        num_steps = min(num_steps, math.ceil(len(start_nodes) / MIN_BATCH_SIZE))
        scheduler = torch.optim.lr_scheduler.LinearLR(
            optimizer, start_factor=1.0, end_factor=0.0, total_iters=num_steps
        )
        for batch in np.array_split(start_nodes, num_steps):
            walks = torch.as_tensor(sampler.sample_walks(batch, self.length, generator), device=device)
            embeddings = embedding(walks, node_vectors)
            contexts = embedding(walks, context_vectors)
            # Each walk's negative samples come from `length` different walks of the batch.
            negatives = contexts.transpose(0, 1).reshape_as(contexts)
            optimizer.zero_grad()
            compute_skip_gram_loss(embeddings, contexts, negatives, self.window).backward()
            optimizer.step()
            scheduler.step()
        return normalize(node_vectors).numpy(force=True)

    def _fit_runs(self, context: FitContext) -> Tensor:
        sampler = RandomWalkSampler(context.data)
        train_mask = context.data.train_mask.numpy(force=True)
        y = context.data.y.numpy(force=True)
        nodes = context.nodes.numpy(force=True)

        def fit_run(seed: int) -> Tensor:
            features = self._train_embeddings(sampler, len(y), seed, context.nodes.device)
            classifier = fit_logistic_regression(features[train_mask], y[train_mask], context.num_classes, self.penalty)
            return torch.from_numpy(features[nodes] @ classifier.weight + classifier.bias).softmax(1)

        return context.map_seeds(fit_run)
