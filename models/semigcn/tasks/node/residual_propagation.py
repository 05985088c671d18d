"""Predict a model's error at each node from its residuals on the training nodes nearby.

This is the conditional mean of a Gaussian field with the precision ``I - α D^-1 A`` (Jia & Benson, 2020).
"""

from collections.abc import Iterator
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from ...ops.spmm import spmm
from ...utils.chunks import split_rows
from .inputs import GraphInputs

# The α above. A second estimate with 0.5 got no weight in cross-validation.
DECAY_RATE = 0.95
NUM_ITERATIONS = 12


def propagate_residuals(inputs: GraphInputs, training_nodes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Iterate ``r ← α D^-1 A r``, with the rows of the training nodes reset to their residuals before each step.

    The result at a node that is not among ``training_nodes`` therefore does not depend on its own target.

    Args:
        inputs: The graph.
        training_nodes: The sorted nodes whose residuals are known, shape ``[num_training_nodes]``.
        residuals: Each model's residuals on them, float32, shape ``[num_training_nodes, num_models]``.

    Returns:
        The estimates, shape ``[num_nodes, num_models]``.
    """
    device = inputs.storage_device
    num_columns = residuals.shape[1]
    known_residuals = torch.as_tensor(residuals, device=device)
    known_rows = torch.as_tensor(training_nodes, device=device)
    degree = torch.tensor(inputs.adjacency.matrix.sum(axis=1), device=device)[:, None]
    row_scale = DECAY_RATE / degree.masked_fill(degree == 0, 1)

    def reset_training_rows(chunk: Tensor, rows: slice) -> Tensor:
        start, stop, _ = rows.indices(inputs.num_nodes)
        known = slice(*np.searchsorted(training_nodes, [start, stop]))
        chunk[known_rows[known] - start] = known_residuals[known]
        return chunk

    def iter_products(estimates: Tensor) -> Iterator[tuple[Tensor, slice]]:
        for rows, adjacency_rows in inputs.iter_adjacency_chunks(num_columns):
            yield spmm(adjacency_rows, estimates).mul_(row_scale[rows]), rows

    # Each chunk is changed before it is concatenated, since a spilled tensor is read-only.
    chunks: Iterator[tuple[Tensor, slice]] = (
        (degree.new_zeros(len(degree[rows]), num_columns), rows) for rows in split_rows(inputs.num_nodes, num_columns)
    )
    for _ in range(NUM_ITERATIONS):
        chunks = iter_products(inputs.concatenate_rows(starmap(reset_training_rows, chunks)))
    return inputs.concatenate_rows(chunk for chunk, _ in chunks).numpy(force=True)
