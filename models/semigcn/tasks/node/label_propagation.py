"""Label propagation after Zhou et al. (2004): ``F ← α S F + (1 − α) Y``, with ``S = D^-1/2 A D^-1/2``.

It is more accurate than the variant that clamps the labeled nodes.
"""

import torch
from torch import Tensor

from ...ops.spmm import spmm
from .inputs import GraphInputs
from .task import Task

NUM_ITERATIONS = 30
ALPHA = 0.9


def propagate_labels(inputs: GraphInputs, task: Task, train_mask: Tensor | None = None) -> Tensor:
    """Predict every node from the labels under ``train_mask``.

    The iteration runs on ``D^-1/2 F``, so that it multiplies by the unnormalized adjacency.

    Args:
        inputs: The graph and its labels.
        task: Encodes the labels as ``Y``, and decodes ``F``.
        train_mask: The labels to propagate, shape ``[num_nodes]``. The default is all labels.

    Returns:
        The task's outputs on ``inputs.storage_device``, shape ``[num_nodes, num_outputs]``.
    """
    device = inputs.storage_device
    targets = inputs.targets.to(device)
    mask = (
        torch.ones(inputs.num_nodes, dtype=torch.bool, device=device) if train_mask is None else train_mask.to(device)
    )
    num_channels = task.num_label_features

    degree = torch.tensor(inputs.adjacency.matrix.sum(axis=1), device=device)[:, None]
    inverse_sqrt_degree = degree.masked_fill(degree == 0, 1).rsqrt()
    neighbor_scale = ALPHA * inverse_sqrt_degree**2

    def encode_labels(targets: Tensor, mask: Tensor, inverse_sqrt_degree: Tensor) -> Tensor:
        return task.encode_label_features(targets, mask) * ((1 - ALPHA) * inverse_sqrt_degree)

    def decode_scores(scores: Tensor, inverse_sqrt_degree: Tensor) -> Tensor:
        return task.decode_label_sums(scores / inverse_sqrt_degree)

    label_term = inputs.map_rows(encode_labels, targets, mask, inverse_sqrt_degree, num_columns=num_channels)
    scores = label_term
    for _ in range(NUM_ITERATIONS):
        scores = inputs.concatenate_rows(
            spmm(adjacency_rows, scores).mul_(neighbor_scale[rows]).add_(label_term[rows])
            for rows, adjacency_rows in inputs.iter_adjacency_chunks(num_channels)
        )
    return inputs.map_rows(decode_scores, scores, inverse_sqrt_degree, num_columns=num_channels)
