"""The parts of the pipeline that are specific to regression."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, format_argument, warn
from ...io.column_names import format_names
from ...io.label_markers import LabelMarkers
from ...io.node_graph import Column, NodeGraph
from ...preprocessing.column_types import ColumnSpec
from ...serialization.classifier import INTERVAL_WIDTH, MODEL_NAMES, REGRESSION_TASK, TARGET_TRANSFORM, TRANSFORM_KINDS
from ...training import Settings
from ...utils.chunks import split_rows
from ...utils.spill import concatenate_chunks
from . import regression_summary
from .diagnostics import MAX_LISTED_NODES
from .ensemble import StackingEnsemble
from .held_out_labels import HeldOutLabels
from .inputs import GraphInputs
from .metric_names import AUTO_METRIC, normalize_metric_name
from .numeric_targets import parse_targets
from .options import FitOptions
from .out_of_fold import OutOfFoldOutputs
from .prediction_intervals import COVERAGE, MIN_CALIBRATION_ROWS, IntervalWidth
from .predictions import NodePredictions
from .regression_ensemble import LinearStack, StackingInputs
from .regression_metrics import RegressionMetricKey, RegressionMetrics, ScoredRows, compute_regression_metrics
from .regression_predictions import RegressionPredictions
from .regression_validation import RegressionValidation
from .residual_propagation import propagate_residuals
from .results import Metrics
from .target_transform import TargetTransform
from .task import EnsembleFit, FitEvidence, Task, TaskDiagnostics
from .task_names import REGRESSION

MIN_LABELS = 3
# It keeps the variance of the targets far from underflow.
MIN_TARGET_RANGE = 1e-38
# Strata are quantile bins of the target.
MAX_STRATA = 10
MIN_STRATUM_LABELS = 20
# The weight of the mean in a sum of targets. It decides the nodes that no label reaches.
LABEL_SUM_PRIOR_WEIGHT = 1e-6
# A target is a possible error if its residual is this multiple of the interval's radius: 4.1 σ for normal residuals.
MIN_OUTLIER_RADII = 2.5
# The best prediction for these metrics is the mean, which a transform would turn into the median.
MEAN_METRICS = ("r2", "rmse")


def _check_targets_vary(targets: np.ndarray) -> None:
    """Raise ``InputError`` unless there are enough ``targets`` to standardize, and they differ enough."""
    if len(targets) < MIN_LABELS:
        problem = {0: "no node has", 1: "only 1 node has"}.get(len(targets), f"only {len(targets)} nodes have")
        problem += " a label"
    elif np.ptp(targets) == 0:
        problem = f"every label is {targets[0]:g}"
    elif np.ptp(targets) < MIN_TARGET_RANGE:
        raise InputError(f"the labels differ by less than {MIN_TARGET_RANGE:g}; rescale them, or use their logarithm")
    else:
        return
    raise InputError(
        f"{problem}; regression needs at least {MIN_LABELS} labels that are not all equal, so add labels or "
        f"name another column with {format_argument('label')}"
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionTask(Task):
    """Regression of one number per node, with conformal prediction intervals.

    Args:
        transform: Maps the targets to the standardized scale of the models.
        training_mean: The mean of the training targets, which the baseline predicts.
        decimal_mark: That of the training labels, which decides ambiguous ones in other files; ``None`` if unknown.
        metric: The name of the headline metric, or ``auto``.
        interval_width: The calibration of the prediction intervals.
        residual_weights: The weight of the propagated residuals of some models.
    """

    name: ClassVar[str] = REGRESSION
    needs_training_outputs: ClassVar[bool] = True

    transform: TargetTransform
    training_mean: float
    decimal_mark: str | None = None
    metric: str = AUTO_METRIC
    interval_width: IntervalWidth = field(default_factory=IntervalWidth)
    residual_weights: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def from_labels(
        labels: Column,
        *,
        missing_label: LabelMarkers,
        balanced: bool,
        metric: str,
        column_name: str | None = None,
        decimal_mark: str | None = None,
    ) -> tuple["RegressionTask", np.ndarray]:
        """Parse and standardize the targets. The last two arguments are those of :func:`parse_targets`.

        Raises:
            InputError: If a label is not a number, there are too few or they are all equal, or ``balanced`` is set.

        Warns:
            SemigcnWarning: If unusual words or a number such as -999 are read as missing values.
        """
        if balanced:
            raise InputError(
                f"{format_argument('balanced', True)} weights classes, so regression cannot use it; omit it"
            )
        parsed = parse_targets(labels, missing_label, column_name=column_name, decimal_mark=decimal_mark)
        if parsed.missing_markers:
            warn(f"These labels are read as missing values: {format_names(list(map(repr, parsed.missing_markers)))}.")
        targets = parsed.values[~np.isnan(parsed.values)]
        _check_targets_vary(targets)
        transform = TargetTransform.fit(targets, allows_compression=normalize_metric_name(metric) not in MEAN_METRICS)
        task = RegressionTask(
            transform=transform, training_mean=float(targets.mean()), decimal_mark=parsed.decimal_mark, metric=metric
        )
        return task, transform.encode(parsed.values)

    @staticmethod
    def from_record(record: Mapping[str, Any], options: FitOptions) -> "RegressionTask":
        values = REGRESSION_TASK.decode(record)
        transform = TARGET_TRANSFORM.decode(values["transform"])
        transform["kind"] = TRANSFORM_KINDS.decode_key(transform["kind"])
        values["transform"] = TargetTransform(**transform)
        values["residual_weights"] = {
            MODEL_NAMES.decode_key(key): weight for key, weight in values["residual_weights"].items()
        }
        values["interval_width"] = IntervalWidth(**INTERVAL_WIDTH.decode(values["interval_width"]))
        return RegressionTask(**values, metric=options.metric)

    def to_record(self) -> dict[str, Any]:
        transform = asdict(self.transform) | {"kind": TRANSFORM_KINDS.encode_name(self.transform.kind)}
        return REGRESSION_TASK.encode(
            {
                "transform": TARGET_TRANSFORM.encode(transform),
                "training_mean": self.training_mean,
                "decimal_mark": self.decimal_mark,
                "interval_width": INTERVAL_WIDTH.encode(self.interval_width._asdict()),
                "residual_weights": {
                    MODEL_NAMES.encode_name(name): weight for name, weight in self.residual_weights.items()
                },
            }
        )

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def reads_labels(self) -> bool:
        return bool(self.residual_weights)

    def compute_strata(self, y: np.ndarray) -> np.ndarray:
        """Return each target's quantile bin. Equal targets share the bin of their middle rank."""
        is_labeled = ~np.isnan(y)
        _, value_index, counts = np.unique(y[is_labeled], return_inverse=True, return_counts=True)
        num_strata = np.clip(counts.sum() // MIN_STRATUM_LABELS, 2, MAX_STRATA)
        bins = ((counts.cumsum() - counts / 2) / counts.sum() * num_strata).astype(int)
        strata = np.full(len(y), -1, np.int64)
        strata[is_labeled] = np.unique(bins, return_inverse=True)[1][value_index]
        return strata

    def decode_label_sums(self, sums: Tensor) -> Tensor:
        return sums[:, :1] / (sums[:, 1:] + LABEL_SUM_PRIOR_WEIGHT)

    def get_prior_output(self, device: torch.device) -> Tensor:
        return torch.zeros(1, device=device)

    def configure_loss(self, settings: Settings) -> Settings:
        return replace(settings, unlabelled=None)

    def activate_outputs(self, outputs: Tensor) -> Tensor:
        return outputs

    def compute_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (outputs[:, 0] - y) ** 2

    def fit_stacking(self, outputs_by_model: Mapping[str, np.ndarray], y: np.ndarray) -> StackingEnsemble:
        return StackingInputs(outputs_by_model).fit(y).ensemble

    def fit_ensemble(
        self, out_of_fold: OutOfFoldOutputs, inputs: GraphInputs, y: np.ndarray, scored_rows: np.ndarray | None
    ) -> EnsembleFit:
        validation = RegressionValidation(out_of_fold, scored_rows, self.transform)
        stack, predictions = validation.select_stack(inputs, y)
        interval_width, fold_radii = validation.calibrate_intervals(predictions)
        values = self._decode_with_intervals(predictions, fold_radii)
        rows = validation.scored_rows
        scores = self._compute_metrics(
            ScoredRows(self.transform.decode(out_of_fold.y[rows]), validation.group_index), values[rows]
        )
        weights = stack.ensemble.weights
        metrics = {
            "model": " + ".join(sorted(weights, key=lambda name: -weights[name])),
            **scores,
            "decision_rule": regression_summary.describe_predictions(
                self.transform, propagates_residuals=bool(stack.residual_weights)
            ),
            "candidates": validation.summarize_candidates(stack, scores["headline"]["metric"]),
            **validation.measure_graph_effect(predictions),
        }
        task = replace(self, interval_width=interval_width, residual_weights=stack.residual_weights)
        return EnsembleFit(task, stack.ensemble, values, metrics)

    def _decode_with_intervals(self, predictions: np.ndarray, radii: np.ndarray | None = None) -> np.ndarray:
        if radii is None:
            radii = self.interval_width.compute_radii(predictions)
        return self.transform.decode(np.stack([predictions, predictions - radii, predictions + radii], axis=1))

    def _compute_metrics(self, rows: ScoredRows, values: np.ndarray) -> RegressionMetrics:
        name = normalize_metric_name(self.metric)
        return compute_regression_metrics(
            rows,
            values,
            transform=self.transform,
            training_mean=self.training_mean,
            metric=None if name == AUTO_METRIC else cast(RegressionMetricKey, name),
        )

    def combine_outputs(self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the values without the propagated residuals, which depend on other rows."""
        predictions = StackingInputs(outputs_by_model).predict(LinearStack(ensemble, {}))
        return self._decode_with_intervals(predictions)

    def predict_values(
        self, ensemble: StackingEnsemble, outputs_by_model: Mapping[str, np.ndarray], inputs: GraphInputs
    ) -> np.ndarray:
        stack = LinearStack(ensemble, self.residual_weights)
        stacking_inputs = StackingInputs(outputs_by_model, self._propagate_residuals(outputs_by_model, inputs))
        chunks = (
            self._decode_with_intervals(stacking_inputs.select_rows(rows).predict(stack))
            for rows in split_rows(inputs.num_nodes, len(outputs_by_model))
        )
        return concatenate_chunks(chunks, inputs.spill)

    def _propagate_residuals(
        self, outputs_by_model: Mapping[str, np.ndarray], inputs: GraphInputs
    ) -> dict[str, np.ndarray]:
        """Propagate the residuals of those training nodes that are in the graph."""
        if not self.residual_weights:
            return {}
        y = inputs.targets.numpy(force=True)
        training_nodes = np.flatnonzero(~np.isnan(y))
        outputs = np.hstack([outputs_by_model[name][training_nodes] for name in self.residual_weights])
        estimates = propagate_residuals(inputs, training_nodes, y[training_nodes, None] - outputs)
        return {name: estimates[:, index] for index, name in enumerate(self.residual_weights)}

    def create_predictions(self, graph: NodeGraph, values: np.ndarray, embeddings: np.ndarray) -> RegressionPredictions:
        return RegressionPredictions(graph, self, values, embeddings)

    def encode_held_out_labels(self, labels: Column, mask: np.ndarray, markers: LabelMarkers) -> HeldOutLabels:
        """Return the targets in their own units."""
        targets = parse_targets(labels, markers, decimal_mark=self.decimal_mark).values
        node_index = np.flatnonzero(mask & ~np.isnan(targets))
        return HeldOutLabels(node_index, targets[node_index], [])

    def score_held_out_labels(self, held_out: HeldOutLabels, values: np.ndarray) -> RegressionMetrics:
        return self._compute_metrics(ScoredRows(held_out.y), values[held_out.node_index])

    def compute_diagnostics(self, evidence: FitEvidence) -> TaskDiagnostics:
        """Warn if the intervals cannot be calibrated, and list the targets far outside them, the farthest first."""
        num_scored = evidence.ensemble_fit.metrics["held_out_labels"]
        if num_scored < MIN_CALIBRATION_ROWS:
            message = (
                f"With {num_scored} held-out labels, the {COVERAGE:.0%} intervals assume normal errors. They need "
                f"{MIN_CALIBRATION_ROWS} to be calibrated."
            )
            return TaskDiagnostics(warnings=[message])
        out_of_fold = evidence.out_of_fold
        values = evidence.ensemble_fit.values
        predictions = self.transform.encode(values[:, 0])
        errors = np.abs(out_of_fold.y - predictions)
        rows = np.flatnonzero(errors > MIN_OUTLIER_RADII * self.interval_width.compute_radii(predictions))
        rows = rows[np.argsort(-errors[rows], kind="stable")[:MAX_LISTED_NODES]]
        ids = evidence.inputs.graph.ids.take(out_of_fold.node_index[rows]).to_pylist()
        label_errors = [
            {"id": node_id, "given": given, "prediction": prediction, "lower": lower, "upper": upper}
            for node_id, given, (prediction, lower, upper) in zip(
                ids, self.transform.decode(out_of_fold.y[rows]).tolist(), values[rows].tolist(), strict=True
            )
        ]
        return TaskDiagnostics(label_errors=label_errors)

    def describe_labels(self) -> str:
        return f"with a mean of {regression_summary.format_number(self.training_mean)}"

    def format_metrics(self, metrics: Metrics, prefix: str) -> list[str]:
        return regression_summary.format_metrics(metrics, prefix)

    def tabulate_candidates(self, metrics: Metrics) -> tuple[list[str], list[list[str]]]:
        return regression_summary.tabulate_candidates(metrics)

    def render_report(
        self, metrics: Metrics, predictions: NodePredictions | None, columns: Sequence[ColumnSpec]
    ) -> str:
        from .regression_report import render_regression_report

        return render_regression_report(metrics, cast(RegressionPredictions | None, predictions), columns)
