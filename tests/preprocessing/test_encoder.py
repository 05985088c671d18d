"""Type inference, parsing, target leakage and scaling, through ``FeatureEncoder``."""

import json

import numpy as np
import pandas as pd
import pytest

from semigcn.data.matrices import to_dense
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.preprocessing.column_types import ColumnReason
from semigcn.preprocessing.encoder import FeatureEncoder
from semigcn.tasks.node.model_file import decode_encoder, encode_encoder

NUM_NODES = 120
TRUE_LABELS = np.arange(NUM_NODES) % 2
Y = np.where(np.arange(NUM_NODES) < 80, TRUE_LABELS, -1)

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(2000, 900, NUM_NODES).round(2)
DATES = pd.to_datetime("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=NUM_NODES), "D")
WORDS = ["red", "green", "blue", "tall", "small", "old", "new", "river", "hill"]


def make_graph(**columns):
    """Return a graph with one edge, the labels ``Y`` and these feature columns."""
    edges = pd.DataFrame({"source": [0], "target": [1]})
    nodes = pd.DataFrame({"id": range(NUM_NODES), **columns})
    return read_graph(edges, nodes, y=Y)


def encode_column(values, column_type=None):
    """Fit an encoder on one column, and return its spec and its dense features, or ``None`` if there are none."""
    column_types = {"C": column_type} if column_type else {}  # column names are case-insensitive
    encoder, x = FeatureEncoder.fit(make_graph(c=values), Y, column_types)
    return encoder.columns[0], None if x is None else to_dense(x)


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        (NUMBERS, "number"),
        (RNG.integers(10**6, size=NUM_NODES), "number"),
        (RNG.choice(["Yes", "no", ""], NUM_NODES), "boolean"),
        (RNG.choice(["New York", "Lima", "Oslo, Norway"], NUM_NODES), "category"),
        (RNG.choice(["007", "012", "100"], NUM_NODES), "category"),
        (DATES, "date"),
        ([" ".join(RNG.choice(WORDS, 5)) for _ in range(NUM_NODES)], "text"),
        ([";".join(RNG.choice(WORDS, 1 + node % 3)) for node in range(NUM_NODES)], "list"),
        ([str(RNG.integers(50, size=node % 4).tolist()) for node in range(NUM_NODES)], "list"),
        ([",".join(map(str, RNG.integers(2, size=9))) for _ in range(NUM_NODES)], "vector"),
        ([" ".join(map(str, RNG.normal(size=3))) for _ in range(NUM_NODES)], "vector"),
        (list(RNG.normal(size=(NUM_NODES, 3))), "vector"),
    ],
)
def test_type_is_inferred_and_rows_have_unit_mean_squared_norm(values, expected_type):
    spec, x = encode_column(values)
    assert spec.column_type == expected_type
    assert np.square(x).sum(1).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "expected_reason"),
    [
        ([f"user{node}" for node in range(NUM_NODES)], ColumnReason.IDENTIFIER),
        (RNG.permutation(NUM_NODES), ColumnReason.IDENTIFIER),
        (["same"] * NUM_NODES, ColumnReason.CONSTANT),
        ([None] * NUM_NODES, ColumnReason.EMPTY),
    ],
)
def test_uninformative_column_is_ignored(values, expected_reason):
    spec, x = encode_column(values)
    assert spec.column_type == "ignore"
    assert spec.reason == expected_reason
    assert x is None


@pytest.mark.parametrize(
    ("canonical_values", "equivalent_values"),
    [
        (NUMBERS, [f"${number:,.2f}" for number in NUMBERS]),
        (NUMBERS, [f"{number:,.2f}".translate(str.maketrans(",.", ".,")) for number in NUMBERS]),
        ([np.nan, *NUMBERS[1:]], ["n/a", *map(str, NUMBERS[1:])]),
        (NUMBERS, NUMBERS + 1.7e9),
        (DATES, DATES.strftime("%d/%m/%Y")),
        (DATES, DATES.strftime("%m/%d/%Y")),
        (DATES, DATES.strftime("%d %b %Y")),
        (["é", "b", "c"] * 40, ["É ", "B.", "c"] * 20 + ["e\u0301", "b", "C"] * 20),
    ],
)
def test_equivalent_formats_give_the_same_features(canonical_values, equivalent_values):
    _, expected = encode_column(canonical_values)
    _, actual = encode_column(equivalent_values)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("values", "expected_message", "explicit_type"),
    [
        (["01/02/2020", "03/04/2021", "05/06/2021"] * 40, "month or the day first", "date-day-first"),
        (["1,234", "2,500", "7"] * 40, "decimal mark or a thousands separator", "decimal-comma"),
        ([*map(str, NUMBERS[1:]), "12 approx"], "row 120, column 'c': '12 approx' is not a finite number", "ignore"),
        ([np.inf, *NUMBERS[1:]], "row 1, column 'c': 'inf' is not a finite", "ignore"),
        (
            ["1,0,1"] * 60 + ["0,1,1"] * 59 + ["1,0"],
            "row 120, column 'c' has 2 numbers where other rows have 3",
            "list",
        ),
    ],
)
def test_ambiguous_or_invalid_column_requires_an_explicit_type(values, expected_message, explicit_type):
    with pytest.raises(InputError, match=expected_message):
        encode_column(values)
    spec, _ = encode_column(values, explicit_type)
    assert spec.column_type == explicit_type
    assert spec.reason == ColumnReason.SET_BY_USER


@pytest.mark.parametrize(
    ("values", "expected_reason"),
    [
        (np.array(["a", "b"])[TRUE_LABELS], ColumnReason.LEAKAGE_BY_VALUE),
        (TRUE_LABELS, ColumnReason.LEAKAGE_BY_VALUE),
        (np.where(Y >= 0, NUMBERS, np.nan), ColumnReason.LEAKAGE_BY_MISSINGNESS),
    ],
)
def test_column_with_target_leakage_is_ignored(values, expected_reason):
    spec, x = encode_column(values)
    assert x is None
    assert spec.reason == expected_reason
    assert spec.reason.is_target_leakage
    assert spec.reason.description.startswith("target leakage")


def test_numeric_column_that_sorts_the_labels_is_flagged_and_used():
    spec, _ = encode_column(NUMBERS + 10**5 * TRUE_LABELS)
    assert spec.column_type == "number"
    assert spec.reason == ColumnReason.POSSIBLE_LEAKAGE_BY_ORDER
    assert spec.reason.is_target_leakage
    assert spec.reason.description.startswith("possible target leakage")


def test_deserialized_encoder_ignores_unseen_input_and_requires_its_columns():
    cities = ["a", "b", "c"] * 40
    fitted_encoder, expected = FeatureEncoder.fit(make_graph(city=cities, size=NUMBERS), Y, {})
    encoder = decode_encoder(json.loads(json.dumps(encode_encoder(fitted_encoder))))

    # Node 0 has a missing number and an unseen category.
    new_graph = make_graph(Size=[None, *NUMBERS[1:]], city=["new", *cities[1:]], other=NUMBERS)
    actual = to_dense(encoder.transform(new_graph))
    assert actual[1:] == pytest.approx(to_dense(expected)[1:])
    assert not actual[0].any()
    with pytest.raises(InputError, match="the model requires size"):
        encoder.transform(make_graph(city=cities))
