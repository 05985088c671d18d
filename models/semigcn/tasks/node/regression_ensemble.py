"""Stack regression models by non-negative least squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .ensemble import MIN_WEIGHT_FRACTION, StackingEnsemble

# L2 penalties on the summed squared error of standardized targets. The weights shrink toward a plain average.
WEIGHT_PENALTY = 1.0
BIAS_PENALTY = 12.0


class LinearStack(NamedTuple):
    """``bias + Σ weights[model] · outputs[model] + Σ residual_weights[model] · propagated_residuals[model]``."""

    ensemble: StackingEnsemble
    residual_weights: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class StackingInputs:
    """The columns that a :class:`LinearStack` combines.

    Args:
        outputs_by_model: Each model's standardized prediction, shape ``[num_rows, 1]``.
        residuals_by_model: For some of them, the propagated residuals, shape ``[num_rows]``.
    """

    outputs_by_model: Mapping[str, np.ndarray]
    residuals_by_model: Mapping[str, np.ndarray] = field(default_factory=dict)

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            {name: outputs[rows] for name, outputs in self.outputs_by_model.items()},
            {name: residuals[rows] for name, residuals in self.residuals_by_model.items()},
        )

    def select_models(self, names: Sequence[str]) -> Self:
        return type(self)(
            {name: self.outputs_by_model[name] for name in names},
            {name: residuals for name, residuals in self.residuals_by_model.items() if name in names},
        )

    def drop_residuals(self) -> Self:
        return replace(self, residuals_by_model={})

    def predict(self, stack: LinearStack) -> np.ndarray:
        """Return the standardized predictions in float64, shape ``[num_rows]``."""
        predictions = np.full(len(next(iter(self.outputs_by_model.values()))), stack.ensemble.bias[0], float)
        for name, weight in stack.ensemble.weights.items():
            predictions += weight * self.outputs_by_model[name][:, 0]
        for name, weight in stack.residual_weights.items():
            predictions += weight * self.residuals_by_model[name]
        return predictions

    def fit(self, y: np.ndarray) -> LinearStack:
        """Fit a stack to the standardized targets ``y``.

        Models with a negligible weight are dropped and the rest refitted. If all weights are zero, the first stays.
        """
        stack = self._fit_all_models(y)
        total_weights = {
            name: weight + stack.residual_weights.get(name, 0) for name, weight in stack.ensemble.weights.items()
        }
        min_weight = MIN_WEIGHT_FRACTION * sum(total_weights.values())
        names = [name for name, weight in total_weights.items() if weight > min_weight] or list(total_weights)[:1]
        return stack if len(names) == len(total_weights) else self.select_models(names).fit(y)

    def _fit_all_models(self, y: np.ndarray) -> LinearStack:
        from scipy.optimize import lsq_linear

        num_models = len(self.outputs_by_model)
        columns = [*self.outputs_by_model.values(), *self.residuals_by_model.values(), np.ones(len(y))]
        design = np.column_stack(columns)
        num_columns = design.shape[1]
        is_varying = design[:, :num_models].any(axis=0)  # the constant model's output is 0
        prior = np.zeros(num_columns)
        prior[:num_models] = is_varying / max(1, int(np.count_nonzero(is_varying)))
        penalties = np.full(num_columns, WEIGHT_PENALTY)
        penalties[-1] = BIAS_PENALTY

        # The Cholesky factor of the normal equations has the same minimizer as the design, and is small.
        factor = np.linalg.cholesky(design.T @ design + np.diag(penalties))
        right_side = np.linalg.solve(factor, design.T @ y + penalties * prior)
        lower_bounds = np.append(np.zeros(num_columns - 1), -np.inf)
        solution = lsq_linear(factor.T, right_side, (lower_bounds, np.inf), method="bvls").x
        solution = np.maximum(solution, lower_bounds)

        weights = dict(zip(self.outputs_by_model, solution[:num_models].tolist(), strict=True))
        residual_solution = zip(self.residuals_by_model, solution[num_models:-1].tolist(), strict=True)
        residual_weights = {name: weight for name, weight in residual_solution if weight > 0}
        return LinearStack(StackingEnsemble(weights, solution[-1:].tolist()), residual_weights)

    def cross_val_predict(self, y: np.ndarray, fold_index: np.ndarray) -> np.ndarray:
        """Predict each fold with a stack that is fitted on the other folds."""
        predictions = np.empty(len(y))
        for fold in np.unique(fold_index):
            is_held_out = fold_index == fold
            stack = self.select_rows(~is_held_out).fit(y[~is_held_out])
            predictions[is_held_out] = self.select_rows(is_held_out).predict(stack)
        return predictions
