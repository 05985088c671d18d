"""The metrics of a regression, with their confidence intervals. The keys are public and never change."""

from typing import Literal, NamedTuple, TypedDict

import numpy as np

from ...reporting.intervals import compute_mean_half_width
from .target_transform import TargetTransform
from .verdict import compute_loss_gain

RegressionMetricKey = Literal["r2", "rmse", "mae"]
REGRESSION_METRIC_TITLES: dict[RegressionMetricKey, str] = {"r2": "R²", "rmse": "RMSE", "mae": "MAE"}

MAX_CALIBRATION_BINS = 10
MIN_CALIBRATION_BIN_ROWS = 20
# It keeps the exponential of a relative half-width finite.
MAX_RELATIVE_HALF_WIDTH = 20
# A squared error divided by a smaller variance could overflow.
MIN_VARIANCE = 1e-200


class RegressionScores(TypedDict):
    """The scalar metrics. ``r2`` is ``None`` if the scored targets are all equal."""

    r2: float | None
    rmse: float
    mae: float


class ScaleMetrics(RegressionScores):
    """The metrics on one scale, their 95% intervals, and those of predicting the mean of the training targets."""

    intervals: dict[str, list[float] | None]
    baseline: RegressionScores


class RegressionHeadline(TypedDict):
    """The metric to report first. ``scale`` is the formula of the transform that it refers to, or ``y`` for none."""

    metric: RegressionMetricKey
    scale: str
    value: float | None
    interval: list[float] | None
    baseline: float | None


class CoverageBin(TypedDict):
    """The size, the median prediction and the coverage of a range of predictions."""

    count: int
    prediction: float
    coverage: float


class RegressionMetrics(ScaleMetrics):
    """The metrics in the units of the target, for ``held_out_labels`` nodes that the model was not trained on.

    ``transformed`` has the same on the scale of ``transform``, if the target is long-tailed. ``coverage`` is the
    fraction of the targets within their 90% intervals, and ``interval_width`` the median width of those.
    """

    headline: RegressionHeadline
    held_out_labels: int
    transform: str | None
    transformed: ScaleMetrics | None
    coverage: float
    interval_width: float
    coverage_by_prediction: list[CoverageBin]


class RegressionGain(TypedDict):
    """The paired gain in R² over a baseline, with its 95% interval. ``helps`` is ``None`` if that is inconclusive."""

    gain: float | None
    interval: list[float] | None
    baseline_score: float | None
    helps: bool | None


class ScoredRows(NamedTuple):
    """Targets, and ``group_index``, which is equal for rows that are not independent or ``None`` if all are."""

    y_true: np.ndarray
    group_index: np.ndarray | None = None

    @property
    def is_constant(self) -> bool:
        """Whether the targets are equal, or so close that their variance underflows. R² is then undefined."""
        return bool(np.ptp(self.y_true) == 0 or self.y_true.var() < MIN_VARIANCE)

    def compute_scores(self, y_pred: np.ndarray | float) -> RegressionScores:
        errors = self.y_true - y_pred
        mean_squared_error = float(np.mean(errors**2))
        return {
            "r2": None if self.is_constant else 1 - mean_squared_error / float(self.y_true.var()),
            "rmse": mean_squared_error**0.5,
            "mae": float(np.abs(errors).mean()),
        }

    def compute_scale_metrics(self, y_pred: np.ndarray, training_mean: float) -> ScaleMetrics:
        scores = self.compute_scores(y_pred)
        intervals: dict[str, list[float] | None] = dict.fromkeys(REGRESSION_METRIC_TITLES)
        if len(y_pred) > 1 and scores["rmse"] > 0:
            absolute_errors = np.abs(self.y_true - y_pred)
            relative_squared_errors = (absolute_errors / scores["rmse"]) ** 2
            intervals["mae"] = (scores["mae"] * self._compute_factors(absolute_errors / scores["mae"])).tolist()
            intervals["rmse"] = (scores["rmse"] * self._compute_factors(relative_squared_errors) ** 0.5).tolist()
            if scores["r2"] is not None:
                relative_deviations = (self.y_true - self.y_true.mean()) ** 2 / self.y_true.var()
                factors = self._compute_factors(relative_squared_errors - relative_deviations)
                intervals["r2"] = (1 - (1 - scores["r2"]) * factors[::-1]).tolist()
        return {**scores, "intervals": intervals, "baseline": self.compute_scores(training_mean)}

    def _compute_factors(self, influences: np.ndarray) -> np.ndarray:
        """Return the factors that bound a positive statistic, by the delta method on its logarithm."""
        half_width = min(compute_mean_half_width(influences, self.group_index), MAX_RELATIVE_HALF_WIDTH)
        return np.exp([-half_width, half_width])

    def compute_gain(self, y_pred: np.ndarray, baseline_y_pred: np.ndarray) -> RegressionGain:
        """Compare the squared errors of two predictions, as fractions of the variance of the targets."""
        if self.is_constant:
            return {"gain": None, "interval": None, "baseline_score": None, "helps": None}
        gains = ((self.y_true - baseline_y_pred) ** 2 - (self.y_true - y_pred) ** 2) / self.y_true.var()
        loss_gain = compute_loss_gain(gains, self.group_index, constant_model_loss=1)
        return {
            "gain": loss_gain.mean,
            "interval": loss_gain.interval,
            "baseline_score": self.compute_scores(baseline_y_pred)["r2"],
            "helps": loss_gain.helps,
        }


def compute_regression_metrics(
    rows: ScoredRows,
    values: np.ndarray,
    *,
    transform: TargetTransform,
    training_mean: float,
    metric: RegressionMetricKey | None,
) -> RegressionMetrics:
    """Score predictions against their targets.

    Args:
        rows: The targets, in their own units.
        values: The prediction and the bounds of its interval, shape ``[num_rows, 3]``.
        transform: The scale that the models were trained on.
        training_mean: The mean of the training targets.
        metric: The metric to report first, or ``None`` for R² on the scale of ``transform``.
    """
    y_pred, lower, upper = values.T
    metrics = rows.compute_scale_metrics(y_pred, training_mean)
    transformed = None
    if not transform.is_linear:
        transformed_rows = rows._replace(y_true=transform.compress(rows.y_true))
        transformed = transformed_rows.compute_scale_metrics(transform.compress(y_pred), transform.mean)
    key = metric or "r2"
    headline_metrics = transformed if metric is None and transformed is not None else metrics
    is_covered = (lower <= rows.y_true) & (rows.y_true <= upper)
    return {
        "headline": {
            "metric": key,
            "scale": transform.formula if headline_metrics is transformed else "y",
            "value": headline_metrics[key],
            "interval": headline_metrics["intervals"][key],
            "baseline": headline_metrics["baseline"][key],
        },
        **metrics,
        "held_out_labels": len(y_pred),
        "transform": None if transform.is_linear else transform.formula,
        "transformed": transformed,
        "coverage": float(is_covered.mean()),
        "interval_width": float(np.median(upper - lower)),
        "coverage_by_prediction": _compute_coverage_bins(y_pred, is_covered),
    }


def _compute_coverage_bins(y_pred: np.ndarray, is_covered: np.ndarray) -> list[CoverageBin]:
    num_bins = int(np.clip(len(y_pred) // MIN_CALIBRATION_BIN_ROWS, 1, MAX_CALIBRATION_BINS))
    return [
        {"count": len(rows), "prediction": float(np.median(y_pred[rows])), "coverage": float(is_covered[rows].mean())}
        for rows in np.array_split(y_pred.argsort(kind="stable"), num_bins)
    ]
