"""The parsing, transform, stacking, intervals and metrics of regression, and the inference of the task."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import nnls
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from semigcn import NodeClassifier
from semigcn.errors import InputError
from semigcn.io.node_graph import Column
from semigcn.tasks.node.estimators import NodeEstimator
from semigcn.tasks.node.numeric_targets import parse_targets
from semigcn.tasks.node.prediction_intervals import IntervalWidth, compute_interval_radius
from semigcn.tasks.node.regression_ensemble import StackingInputs
from semigcn.tasks.node.regression_metrics import ScoredRows
from semigcn.tasks.node.target_transform import TargetTransform
from semigcn.tasks.node.task_inference import encode_training_labels
from semigcn.tasks.node.task_names import TASK_NAMES

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=600)
COUNTS = np.exp(7 + 2 * NORMAL).round()


def make_column(values):
    return Column(pa.array(values), "row {}".format)


def encode_labels(values, label_name="label", **parameters):
    options = NodeEstimator(**parameters)._get_fit_options()
    return encode_training_labels(make_column(values), label_name, None, options, TASK_NAMES)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$1,200.50", "($30)", "n/a", None], [1200.5, -30, np.nan, np.nan]),
        (["1.200,5 €", "0,25 €", "?"], [1200.5, 0.25, np.nan]),
        (["12.5 kg", "3 kg", "unknown"], [12.5, 3, np.nan]),
        (["67%", "0.45", "12%"], [0.67, 0.45, 0.12]),
        ([3, -999, 5, -999, 8], [3, np.nan, 5, np.nan, 8]),
    ],
)
def test_targets_are_parsed_like_numeric_features(values, expected):
    assert parse_targets(make_column(values), None).values == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["$5", "€7", "$9"], "several currencies"),
        (["5", "<3", "9"], "row 1: '<3' is not a finite number"),
        ([*range(20), -1, -1, -1], "row 20: '-1' could be a target or mean no label"),
        (["1,200", "3,400", "5,100"], "decimal mark or a thousands separator; pass `columns="),
    ],
)
def test_ambiguous_targets_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        encode_labels(values, task="regression")


@pytest.mark.parametrize(("column_type", "expected_mean"), [("number", 3000), ("decimal-comma", 3)])
def test_the_type_of_the_label_column_states_its_decimal_mark(column_type, expected_mean):
    encoded = encode_labels(["1,200", "3,400", "4,400"], "price", columns={"Price": column_type, "zip": "category"})
    assert encoded.task.training_mean == pytest.approx(expected_mean)
    assert encoded.feature_types == {"zip": "category"}


@pytest.mark.parametrize(
    ("targets", "expected_kind"),
    [
        (NORMAL, "identity"),
        (1.7e9 + NORMAL, "identity"),
        ((NORMAL > 2).astype(float), "identity"),
        (COUNTS + 1, "log"),
        (np.exp(2 * NORMAL).round(), "log"),
        (COUNTS * np.sign(NORMAL[::-1]), "asinh"),
        (np.append(100 + NORMAL, 1e6), "asinh"),
    ],
    ids=["normal", "timestamps", "rare ones", "positive", "zeros", "signed", "outlier"],
)
def test_the_transform_suits_the_tail_and_is_invertible(targets, expected_kind):
    transform = TargetTransform.fit(targets)
    standardized = transform.encode(targets)
    assert transform.kind == expected_kind
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=1e-4)
    assert transform.decode(standardized) - targets == pytest.approx(0, abs=1e-5 * np.ptp(targets))


def test_stacking_is_non_negative_least_squares():
    rng = np.random.default_rng(1)
    y = rng.normal(size=20_000)
    outputs = np.stack([y + rng.normal(size=len(y)), 2 * y + rng.normal(size=len(y)), -y], axis=1)
    stack = StackingInputs({name: outputs[:, [index]] for index, name in enumerate("abc")}).fit(y)
    expected, _ = nnls(outputs, y)
    assert stack.ensemble.weights == pytest.approx({"a": expected[0], "b": expected[1]}, abs=1e-3)


@pytest.mark.parametrize("num_rows", [4, 19, 199])
def test_the_interval_covers_a_new_residual_nine_times_in_ten(num_rows):
    samples = np.random.default_rng(2).normal(size=(3000, num_rows + 1))
    coverage = np.mean([abs(sample[0]) <= compute_interval_radius(sample[1:]) for sample in samples])
    assert coverage == pytest.approx(0.9, abs=0.02)


def test_intervals_widen_where_the_errors_are_larger():
    predictions, noise = np.random.default_rng(4).normal(size=(2, 12_000))
    residuals = 0.3 * np.exp(0.4 * predictions) * noise
    width = IntervalWidth.fit(predictions[:2000], residuals[:2000])
    is_covered = np.abs(residuals) <= width.compute_radii(predictions)
    assert [is_covered[predictions > 1].mean(), is_covered[predictions < -1].mean()] == pytest.approx(
        [0.9] * 2, abs=0.03
    )
    assert IntervalWidth.fit(predictions, noise).slope == 0


def test_metrics_match_scikit_learn_and_their_intervals_cover_the_population_values():
    rng = np.random.default_rng(3)
    population_values = {"r2": 0.8, "rmse": 0.5, "mae": 0.5 * (2 / np.pi) ** 0.5}
    is_covered = []
    for _ in range(400):
        y_pred = rng.normal(size=150)
        y_true = y_pred + 0.5 * rng.normal(size=150)
        metrics = ScoredRows(y_true).compute_scale_metrics(y_pred, training_mean=0)
        intervals = metrics["intervals"]
        is_covered.append([intervals[key][0] < value < intervals[key][1] for key, value in population_values.items()])
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=0.03)
    assert metrics["r2"] == pytest.approx(r2_score(y_true, y_pred))
    assert metrics["rmse"] == pytest.approx(root_mean_squared_error(y_true, y_pred))
    assert metrics["mae"] == pytest.approx(mean_absolute_error(y_true, y_pred))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (COUNTS.astype(int), "regression"),
        (NORMAL[:12], "regression"),
        ([f"{value:.2f}".replace(".", ",") for value in 50 + NORMAL], "regression"),
        ([0.0, 1.0] * 50, "classification"),
        ([1, 2, 3, 4, 5] * 20, "classification"),
        ([0.5, 1.0, 1.5] * 20, "classification"),
        (list(range(40)) * 5, "classification"),
        ([f"{code * 37:05}" for code in range(40)] * 5, "classification"),
        (["a;b", "a", "b", "c;a", "b;c"] * 5, "multilabel"),
    ],
    ids=["counts", "few", "commas", "binary", "ratings", "levels", "codes", "padded codes", "lists"],
)
def test_the_task_is_inferred(values, expected):
    assert encode_labels(values).task.name == expected


def test_few_fractions_are_classes_with_a_note_on_regression():
    (note,) = encode_labels([1, 1.5, 2, 2.5, 3] * 20).notes
    assert "5 distinct numbers, which are read as classes. For a quantity, pass `task='regression'`" in note
    assert encode_labels([1, 2, 3] * 20).notes == []


def test_dates_are_refused_with_the_remedy_for_a_quantity():
    with pytest.raises(InputError, match=r"such as a date.*write it as a number and pass `task='regression'`"):
        encode_labels([str(date) for date in np.datetime64("2020-01-01") + np.arange(50)])


def test_repeated_integers_that_are_not_class_indices_need_a_task_or_an_option_that_implies_one():
    ages = list(range(18, 80)) * 5
    with pytest.raises(InputError, match=r"62 distinct numbers, which could be.*task='regression'"):
        encode_labels(ages, "age")
    assert encode_labels(ages, "age", metric="mae").task.name == "regression"
    assert encode_labels(ages, "age", balanced=True).task.name == "classification"
    assert encode_labels(ages, "product_category").task.name == "classification"


def test_a_classifier_refers_a_continuous_target_to_the_regressor():
    with pytest.raises(InputError, match="use NodeRegressor"):
        NodeClassifier().fit(nx.path_graph(len(NORMAL)), NORMAL)
    with pytest.raises(InputError, match="needs the estimator NodeRegressor"):
        NodeClassifier(task="regression").fit(nx.path_graph(4), [0, 1, 2, 3])
