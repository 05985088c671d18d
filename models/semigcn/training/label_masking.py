"""Choose the labels that a network with label inputs sees, so that no node's output depends on its own label."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.dropout import Dropout, DropoutMask, DropoutTarget, compute_rng_offsets, materialize_mask
from ..nn.speculation import RngState

# The probability that a training label is an input of a step. The other labels are its targets.
VISIBLE_FRACTION = 0.5
# Labeled nodes are predicted in this many passes, each of which hides the labels of its own nodes.
NUM_LABEL_FOLDS = 3
_RNG_LAYER = -1  # distinct from the dropout masks of all layers


class LabelFold(NamedTuple):
    """One forward pass over labeled nodes: their mask, and that of the other labels, which the pass may read."""

    is_predicted: Tensor
    is_visible: Tensor


def sample_target_weights(nodes: Tensor, rng_state: RngState, dtype: torch.dtype) -> Tensor:
    """Choose the targets of one training step. Like dropout, the choice is a hash of the seed, the step and the node.

    Args:
        nodes: Node ids, shape ``[num_nodes]``.
        rng_state: The seed and the step of each run.
        dtype: The dtype of the result.

    Returns:
        The factor of each node's loss, ``[num_runs, num_nodes]``. It is 0 if the node's label is an input, and
        otherwise makes the loss unbiased.
    """
    dropout = Dropout(VISIBLE_FRACTION, *rng_state, _RNG_LAYER)
    mask = DropoutMask(dropout, DropoutTarget.VALUES, compute_rng_offsets(nodes))
    return materialize_mask(mask, like=nodes.new_empty(0, dtype=dtype)).squeeze(-1)


def iter_label_folds(labeled_nodes: Tensor, is_visible: Tensor) -> Iterator[LabelFold]:
    """Partition the visible labels into folds, and yield each nonempty one.

    Args:
        labeled_nodes: The indices of the labeled nodes. A node's position here determines its fold; -1 is skipped.
        is_visible: The labels that a node without a label may read, shape ``[num_nodes]``.
    """
    for fold_index in range(NUM_LABEL_FOLDS):
        nodes = labeled_nodes[fold_index::NUM_LABEL_FOLDS]
        is_predicted = torch.zeros_like(is_visible).index_fill_(0, nodes[nodes >= 0], True) & is_visible
        if is_predicted.any():
            yield LabelFold(is_predicted, is_visible & ~is_predicted)
