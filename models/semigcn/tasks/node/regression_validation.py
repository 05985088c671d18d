"""Select a regression's ensemble from the out-of-fold predictions, and estimate how well it and its members do."""

from typing import Any, NamedTuple

import numpy as np

from ...reporting.intervals import compute_standard_error
from ...zoo.registry import MODELS
from ...zoo.spec import Algorithm, GraphUsage
from .inputs import GraphInputs
from .out_of_fold import OutOfFoldOutputs
from .prediction_intervals import IntervalWidth
from .regression_ensemble import LinearStack, StackingInputs
from .regression_metrics import RegressionGain, ScoredRows
from .regression_summary import format_verdict
from .residual_propagation import propagate_residuals
from .target_transform import TargetTransform
from .verdict import UNMEASURED_VERDICT, can_measure_graph_gain, compute_graph_gains

# The registry's titles that apply only to classification.
TITLE_BY_MODEL = {
    "majority": "Mean of the targets",
    "features": "Linear regression on node features",
    "best": "Deep propagation",
}


class StackSelection(NamedTuple):
    """The ``stack`` that is fitted on all held-out rows, and each row's prediction by one fitted on the other folds."""

    stack: LinearStack
    predictions: np.ndarray


class RegressionValidation:
    """The held-out rows of a regression.

    Args:
        out_of_fold: The candidates' standardized predictions.
        scored_rows: The indices of the rows that the metrics and the intervals use, or ``None`` for all.
        transform: Maps the standardized scale to the one that the candidates are scored on.
    """

    def __init__(
        self, out_of_fold: OutOfFoldOutputs, scored_rows: np.ndarray | None, transform: TargetTransform
    ) -> None:
        self._out_of_fold = out_of_fold
        self._transform = transform
        self._inputs = StackingInputs(out_of_fold.outputs_by_model)
        self._y = out_of_fold.y.astype(float)
        self.scored_rows = np.arange(len(self._y)) if scored_rows is None else scored_rows
        self.group_index = None if out_of_fold.group_index is None else out_of_fold.group_index[self.scored_rows]
        self._scored_targets = ScoredRows(self._unstandardize(self._y), self.group_index)

    def _unstandardize(self, values: np.ndarray) -> np.ndarray:
        """Return the scored rows of standardized ``values``, on the scale of the transform."""
        return values[self.scored_rows] * self._transform.std + self._transform.mean

    def _cross_val_predict(self, inputs: StackingInputs) -> np.ndarray:
        return inputs.cross_val_predict(self._y, self._out_of_fold.fold_index)

    def select_stack(self, graph_inputs: GraphInputs, y: np.ndarray) -> StackSelection:
        """Stack the candidates, with propagated residuals if those lower the error by more than one standard error."""
        inputs = self._inputs
        predictions = self._cross_val_predict(inputs)
        residuals_by_model = self._propagate_fold_residuals(graph_inputs, y)
        if residuals_by_model:
            corrected_inputs = StackingInputs(inputs.outputs_by_model, residuals_by_model)
            corrected_predictions = self._cross_val_predict(corrected_inputs)
            gains = ((self._y - predictions) ** 2 - (self._y - corrected_predictions) ** 2)[self.scored_rows]
            standard_error = compute_standard_error(gains.tolist())
            if standard_error is not None and gains.mean() > standard_error:
                return StackSelection(corrected_inputs.fit(self._y), corrected_predictions)
        return StackSelection(inputs.fit(self._y), predictions)

    def _propagate_fold_residuals(self, graph_inputs: GraphInputs, y: np.ndarray) -> dict[str, np.ndarray]:
        """Propagate each run's residuals from its training nodes to its held-out ones, as prediction does.

        Out-of-fold residuals would leak: the model that predicts a neighbor has been trained on the node itself.
        """
        out_of_fold = self._out_of_fold
        names = [name for name in out_of_fold.model_names if name in out_of_fold.fold_outputs_by_model]
        is_graph_allowed = any(MODELS[name].graph_usage is GraphUsage.NEIGHBORS for name in out_of_fold.model_names)
        if not (names and is_graph_allowed):
            return {}
        assert out_of_fold.test_fold is not None
        labeled_nodes = np.flatnonzero(~np.isnan(y))
        held_out_fold = out_of_fold.test_fold[np.searchsorted(labeled_nodes, out_of_fold.node_index)]
        estimates = np.zeros((len(held_out_fold), len(names)), np.float32)
        for fold in np.unique(held_out_fold):
            is_trained_on = out_of_fold.test_fold != fold
            training_nodes = labeled_nodes[is_trained_on]
            outputs = np.hstack([out_of_fold.fold_outputs_by_model[name][fold, is_trained_on] for name in names])
            fold_estimates = propagate_residuals(graph_inputs, training_nodes, y[training_nodes, None] - outputs)
            estimates[held_out_fold == fold] = fold_estimates[out_of_fold.node_index[held_out_fold == fold]]
        return {name: estimates[:, index] for index, name in enumerate(names)}

    def calibrate_intervals(self, predictions: np.ndarray) -> tuple[IntervalWidth, np.ndarray]:
        """Return the width of the intervals, and for each held-out row the half-width that the other folds give."""
        fold_index = self._out_of_fold.fold_index

        def fit_width(rows: np.ndarray) -> IntervalWidth:
            return IntervalWidth.fit(predictions[rows], self._y[rows] - predictions[rows])

        radii = np.empty(len(predictions))
        for fold in np.unique(fold_index):
            width = fit_width(self.scored_rows[fold_index[self.scored_rows] != fold])
            radii[fold_index == fold] = width.compute_radii(predictions[fold_index == fold])
        return fit_width(self.scored_rows), radii

    def summarize_candidates(self, stack: LinearStack, headline_key: str) -> list[dict[str, Any]]:
        """Return each candidate's scores on the scale of the transform, after calibration, and its weights."""
        rows = []
        for name in self._out_of_fold.model_names:
            predictions = np.zeros(len(self._y))
            if MODELS[name].algorithm is not Algorithm.CLASS_PRIOR:
                predictions = self._cross_val_predict(self._inputs.select_models([name]))
            scores = dict(self._scored_targets.compute_scores(self._unstandardize(predictions)))
            rows.append(
                {
                    "model": name,
                    "title": TITLE_BY_MODEL.get(name, MODELS[name].title),
                    **scores,
                    "score": scores[headline_key],
                    "weight": stack.ensemble.weights.get(name, 0.0),
                    "residual_weight": stack.residual_weights.get(name, 0.0),
                }
            )
        return rows

    def measure_graph_effect(self, predictions: np.ndarray) -> dict[str, Any]:
        """Return ``verdict`` and, after a search, the gains ``graph`` and ``neighbours``."""
        model_names = self._out_of_fold.model_names
        if not can_measure_graph_gain(model_names):
            return {"verdict": UNMEASURED_VERDICT}

        def compute_gain_over(baseline_names: list[str]) -> RegressionGain:
            baseline = self._cross_val_predict(self._inputs.select_models(baseline_names))
            return self._scored_targets.compute_gain(self._unstandardize(predictions), self._unstandardize(baseline))

        graph_gain, neighbor_gain = compute_graph_gains(model_names, compute_gain_over)
        has_features = any(MODELS[name].requires_features for name in model_names)
        verdict = format_verdict(graph_gain, neighbor_gain, self._transform.formula, has_features=has_features)
        return {"verdict": verdict, "graph": graph_gain, "neighbours": neighbor_gain}
