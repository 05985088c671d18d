"""Features that predict the label only on the labeled nodes are left out, and strong honest features are kept."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from semigcn import NodeClassifier
from semigcn.io.assemble import read_graph
from semigcn.preprocessing.column_types import ColumnReason
from semigcn.preprocessing.encoder import FeatureEncoder

NUM_NODES = 600
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=NUM_NODES)
IS_LABELED = RNG.random(NUM_NODES) < 0.5
Y = np.where(IS_LABELED, LABELS, -1)
CLASS_NAMES = np.array(["red", "green", "blue"], object)[LABELS]
LEAKED_ONE_HOT = np.eye(3)[LABELS] * IS_LABELED[:, None]
NOISE = RNG.normal(size=(NUM_NODES, 64))
NOISY_LABELS = np.where(RNG.random(NUM_NODES) < 0.8, LABELS, RNG.integers(3, size=NUM_NODES))


def make_text(labels, rng):
    """Return ten words per node, about three of which are specific to its class."""
    shape = (len(labels), 10)
    class_words = 10 * labels[:, None] + rng.integers(10, size=shape)
    words = np.where(rng.random(shape) < 0.3, class_words, rng.integers(100, 400, size=shape))
    return np.array([" ".join(f"w{word}" for word in row) for row in words], object)


TEXT = make_text(LABELS, RNG)


def fit_encoder(y=Y, matrix=None, **columns):
    nodes = pd.DataFrame({"id": range(len(y)), **columns}) if columns else None
    graph = read_graph(sparse.eye_array(len(y), k=1), nodes, matrix, require_labels=False)
    return FeatureEncoder.fit(graph, y, {})


def get_leakage_reasons(encoder):
    return {spec.name: spec.reason for spec in encoder.columns if spec.reason.is_target_leakage}


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({f"is_{index}": LEAKED_ONE_HOT[:, index] for index in range(3)}, id="one-hot"),
        pytest.param({"score": np.where(IS_LABELED, (LABELS + 0.4 * NOISE[:, 0]).astype(str), "NA")}, id="marker"),
        pytest.param({"score": np.where(IS_LABELED, LABELS + 0.4 * NOISE[:, 0], 0)}, id="zero"),
        pytest.param({"score": np.where(IS_LABELED, LABELS + 0.3 * NOISE[:, 0], NOISE[:, 1])}, id="noise"),
        pytest.param({"score": NOISE[:, 0] + 3 * LABELS * IS_LABELED}, id="like one class"),
        pytest.param({"status": np.where(IS_LABELED, np.array(["a", "b", "c"])[NOISY_LABELS], "new")}, id="category"),
        pytest.param({"is_flagged": IS_LABELED & (LABELS == 1) & (NOISE[:, 0] > -0.5)}, id="flag"),
    ],
)
def test_leaking_columns_are_ignored_beside_an_honest_one(columns):
    encoder, x = fit_encoder(honest=LABELS + 0.5 * NOISE[:, 2], **columns)
    assert get_leakage_reasons(encoder) == dict.fromkeys(columns, ColumnReason.LEAKAGE_BY_DISTRIBUTION)
    assert x.shape[1] == 1


def test_columns_that_leak_only_together_are_ignored():
    offset = 5 * NOISE[:, 0]
    encoder, x = fit_encoder(gross=offset, net=np.where(IS_LABELED, offset + LABELS, 5 * NOISE[:, 1]))
    assert get_leakage_reasons(encoder).keys() == {"gross", "net"}
    assert x is None


@pytest.mark.parametrize("separator", [" ", ";"])
def test_only_the_leaking_tokens_are_removed(separator):
    text = np.array([row.replace(" ", separator) for row in TEXT], object)
    suffix = separator + "reviewed" + separator + CLASS_NAMES
    encoder, actual = fit_encoder(notes=text + np.where(IS_LABELED, suffix, ""))
    _, expected = fit_encoder(notes=text)
    assert get_leakage_reasons(encoder) == {"notes": ColumnReason.LEAKAGE_BY_TOKENS}
    assert abs(actual @ actual.T - expected @ expected.T).max() < 1e-5


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_only_the_leaking_matrix_columns_are_ignored(convert):
    honest = NOISE[:, :40] + np.eye(3, 40)[LABELS] > 1.3
    encoder, _ = fit_encoder(matrix=convert(np.hstack([honest, LEAKED_ONE_HOT])))
    assert encoder.ignored_matrix_columns == (40, 41, 42)


def test_leakage_that_is_spread_over_an_embedding_is_removed():
    centroids = 0.5 * np.random.default_rng(1).choice([-1, 1], size=(3, 64))
    encoder, _ = fit_encoder(matrix=NOISE + LEAKED_ONE_HOT @ centroids)
    informative_columns = np.flatnonzero(np.ptp(centroids, axis=0))
    assert np.isin(informative_columns, encoder.ignored_matrix_columns).mean() > 0.95


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_frequencies", [[0.97, 0.03], [0.7, 0.2, 0.05, 0.03, 0.02]])
def test_strong_honest_features_are_kept_with_20_labels_per_class(class_frequencies, seed):
    rng = np.random.default_rng(seed)
    num_classes = len(class_frequencies)
    labels = rng.choice(num_classes, 2000, p=class_frequencies)
    y = np.full(len(labels), -1)
    for class_index in range(num_classes):
        y[np.flatnonzero(labels == class_index)[:20]] = class_index
    encoder, _ = fit_encoder(
        y,
        matrix=rng.normal(size=(2000, 16)) + rng.normal(size=(num_classes, 16))[labels],
        score=2.5 * labels + rng.normal(size=2000),
        text=make_text(labels, rng),
    )
    assert not [spec for spec in encoder.columns if spec.reason.is_target_leakage and spec.reason.is_ignored]
    assert ColumnReason.LEAKAGE_BY_TOKENS not in get_leakage_reasons(encoder).values()
    assert encoder.ignored_matrix_columns == ()


def test_a_feature_that_some_unlabeled_nodes_lack_is_kept_and_reported():
    score = np.where(IS_LABELED | (NOISE[:, 1] > -0.3), 2 * LABELS + NOISE[:, 0], np.nan)
    encoder, _ = fit_encoder(score=score, other=NOISE[:, 2])
    assert get_leakage_reasons(encoder) == {"score": ColumnReason.POSSIBLE_LEAKAGE_BY_DISTRIBUTION}


def test_a_few_nodes_without_any_values_do_not_make_features_leak():
    is_described = np.arange(NUM_NODES) >= 15
    encoder, _ = fit_encoder(
        np.where(is_described, LABELS, -1), score=np.where(is_described, LABELS + NOISE[:, 0], np.nan)
    )
    assert get_leakage_reasons(encoder) == {}


def test_a_column_that_is_filled_in_for_one_class_is_ignored_without_unlabeled_nodes():
    step = np.where((LABELS == 2) & (NOISE[:, 0] > 0), RNG.integers(100, size=NUM_NODES), -1)
    encoder, _ = fit_encoder(LABELS, step=step, flag=step >= 0)
    assert get_leakage_reasons(encoder) == {"step": ColumnReason.LEAKAGE_BY_CLASS}


@pytest.mark.parametrize("options", [{}, {"fanout": 5, "epochs": 30}])
def test_the_warning_names_the_argument_that_keeps_the_features(options):
    def fit_metrics(columns):
        nodes = pd.DataFrame({"id": range(NUM_NODES), "score": np.where(IS_LABELED, LABELS + NOISE[:, 1] / 2, 0)})
        classifier = NodeClassifier("features", columns=columns, **options)
        matrix = np.hstack([NOISE[:, :1], LEAKED_ONE_HOT])
        return classifier.fit(sparse.eye_array(NUM_NODES, k=1), Y, nodes=nodes, features=matrix).metrics_

    metrics = fit_metrics({})
    column_warning, matrix_warning = metrics["warnings"][:2]
    assert "`columns={'score': 'number'}`" in column_warning
    assert "(1, 2, 3)" in matrix_warning
    assert "`columns={'features': 'vector'}`" in matrix_warning
    assert metrics["accuracy"] < 0.45
    assert fit_metrics({"score": "number", "features": "vector"})["accuracy"] > 0.9
