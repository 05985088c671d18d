"""The result of cross-validation that every task stacks: the candidates' predictions for held-out nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False, kw_only=True)
class OutOfFoldOutputs:
    """Each candidate's outputs for labeled nodes that it was not trained on.

    Args:
        node_index: The held-out nodes, shape ``[num_held_out]``.
        y: Their encoded targets.
        fold_index: Their folds in the cross-validation of the ensemble.
        outputs_by_model: Each candidate's outputs, float32, shape ``[num_held_out, num_outputs]``.
        group_index: Equal for nodes that were kept in one fold because they are duplicates; ``None`` if none were.
        fold_outputs_by_model: If ``Task.needs_training_outputs``, the outputs of each fold's run for all labeled nodes,
            shape ``[num_folds, num_labeled, num_outputs]``. It omits the candidates that read labels.
        test_fold: With those, the run that holds out each labeled node, or -1, shape ``[num_labeled]``.
    """

    node_index: np.ndarray
    y: np.ndarray
    fold_index: np.ndarray
    outputs_by_model: Mapping[str, np.ndarray]
    group_index: np.ndarray | None = None
    fold_outputs_by_model: Mapping[str, np.ndarray] = field(default_factory=dict)
    test_fold: np.ndarray | None = None

    @property
    def model_names(self) -> list[str]:
        return list(self.outputs_by_model)
