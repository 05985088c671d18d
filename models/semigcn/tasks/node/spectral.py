"""The model ``spectral``: ridge regression of the label features on a spectral embedding, for every task."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from .inputs import GraphInputs
from .spectral_embedding import compute_spectral_basis, embed_nodes, extend_basis, normalize_embeddings
from .stored_ids import find_hashed_ids, hash_ids
from .task import Task
from .task_names import REGRESSION

# Each run selects one by the leave-one-out error on its own training labels.
RIDGE_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
# The width of the smooth clipping of scores to probabilities, in standard deviations of the scores.
CLIP_WIDTH = 0.5
MIN_CLIP_WIDTH = 1e-4
NUM_OUTPUT_COMPONENTS = 64


class RidgeModel(NamedTuple):
    """``scores = intercept + x @ weight``, and the width at which each column of scores is clipped to [0, 1]."""

    weight: Tensor
    intercept: Tensor
    clip_width: Tensor


def fit_ridge(x: Tensor, targets: Tensor) -> RidgeModel:
    """Fit ``targets``, shape ``[num_rows, num_targets]``. A zero row of ``x`` is predicted their mean."""
    intercept = targets.mean(0)
    residuals = targets - intercept
    eigenvalues, eigenvectors = torch.linalg.eigh((x.T @ x).double())
    eigenvalues = eigenvalues.clamp(min=0).float()
    eigenvectors = eigenvectors.float()
    rotated_x = x @ eigenvectors
    squared_x = rotated_x.square()
    moments = rotated_x.T @ residuals

    def compute_held_out_errors(penalty: float) -> Tensor:
        shrinkage = 1 / (eigenvalues + penalty)
        leverage = squared_x @ shrinkage
        return (residuals - rotated_x @ (moments * shrinkage[:, None])) / (1 - leverage[:, None])

    penalty = min(RIDGE_PENALTIES, key=lambda penalty: float(compute_held_out_errors(penalty).square().sum()))
    held_out_scores = targets - compute_held_out_errors(penalty)
    clip_width = (CLIP_WIDTH * held_out_scores.std(0, correction=0)).clamp(min=MIN_CLIP_WIDTH)
    return RidgeModel(eigenvectors @ (moments / (eigenvalues[:, None] + penalty)), intercept, clip_width)


def _predict_outputs(model: RidgeModel, embeddings: Tensor, task: Task) -> Tensor:
    scores = model.intercept + normalize_embeddings(embeddings) @ model.weight
    if task.name != REGRESSION:
        width = model.clip_width
        scores = width * (softplus(scores / width) - softplus((scores - 1) / width))
    return task.decode_label_sums(scores)


def train_spectral(
    inputs: GraphInputs,
    task: Task,
    train_masks: Tensor,
    held_out_nodes: Tensor,
    seed: int,
    on_run_finished: Callable[[], None],
) -> tuple[dict[str, Tensor], Tensor]:
    """Embed the graph once, and fit a run for each column of ``train_masks``, the last of which has all labels.

    Returns:
        The state of the last run, and the outputs of the others, shape ``[num_runs - 1, num_held_out, num_outputs]``.
    """
    basis = compute_spectral_basis(inputs, seed)
    embeddings = embed_nodes(inputs, basis)
    models = []
    for mask in train_masks.T:
        models.append(
            fit_ridge(normalize_embeddings(embeddings[mask]), task.encode_label_features(inputs.targets[mask]))
        )
        on_run_finished()
    outputs = [_predict_outputs(model, embeddings[held_out_nodes], task) for model in models[:-1]]
    digests = np.frombuffer(hash_ids(inputs.graph.ids, inputs.state.encoder.salt), np.uint8)
    weights = {
        "ids": torch.tensor(digests),
        "basis": basis,
        "weight": models[-1].weight,
        "intercept": models[-1].intercept,
        "clip_width": models[-1].clip_width,
    }
    return weights, torch.stack(outputs)


def predict_spectral(weights: Mapping[str, Tensor], inputs: GraphInputs, task: Task) -> tuple[Tensor, Tensor]:
    """Return all nodes' outputs and embeddings. A node without a path to the training graph gets the prior."""
    node_index = find_hashed_ids(
        weights["ids"].numpy(force=True).tobytes(), inputs.graph.ids, inputs.state.encoder.salt
    )
    if inputs.lacks_reference_edges:
        node_index = np.full_like(node_index, -1)
    device = inputs.device
    basis = extend_basis(inputs, weights["basis"].to(device), torch.as_tensor(node_index, device=device))
    embeddings = embed_nodes(inputs, basis)
    model = RidgeModel(weights["weight"].to(device), weights["intercept"].to(device), weights["clip_width"].to(device))
    outputs = inputs.map_rows(
        lambda rows: _predict_outputs(model, rows, task), embeddings, num_columns=sum(model.weight.shape)
    )
    return outputs, normalize(embeddings[:, :NUM_OUTPUT_COMPONENTS])
