"""Columns whose values are easily misread are read correctly, or refused."""

import numpy as np
import pyarrow as pa
import pytest

from semigcn.data.matrices import to_dense
from semigcn.errors import InputError, SemigcnWarning
from semigcn.io.decimal_marks import DecimalMarkEvidence
from semigcn.io.node_graph import Column, NodeGraph, make_sequential_ids
from semigcn.io.values import parse_numbers, to_arrow_array
from semigcn.preprocessing.column_types import ColumnType
from semigcn.preprocessing.feature_groups import parse_feature_groups
from semigcn.preprocessing.type_inference import infer_column_specs

NUM_ROWS = 120
RNG = np.random.default_rng(0)
AMOUNTS = RNG.normal(2000, 500, NUM_ROWS).round(2)
INTEGERS = RNG.integers(700, 1500, NUM_ROWS)
SHARES = RNG.integers(1, 100, NUM_ROWS) / 100
VECTORS = RNG.normal(size=(NUM_ROWS, 3)).round(2)
COUNTS = RNG.integers(10, size=(NUM_ROWS, 3))
IS_MISSING = np.arange(NUM_ROWS) % 4 == 0
DECIMAL_COMMAS = [f"{share:.2f}".replace(".", ",") for share in SHARES]
THOUSANDS_POINTS = [f"{integer:,}".replace(",", ".") for integer in INTEGERS]


def make_column(values):
    return Column(to_arrow_array(list(values)), "row {}".format)


def parse_column(values, overrides=None, **other_columns):
    """Return the spec of the column ``a``, and its unscaled values with one row per node."""
    columns = {name: make_column(column) for name, column in {"a": values, **other_columns}.items()}
    spec = infer_column_specs(columns, overrides or {})[0]
    graph = NodeGraph(make_sequential_ids(len(values)), np.zeros((2, 0), int), columns=columns)
    groups = parse_feature_groups(graph, [spec], uses_feature_matrix=False)
    return spec, to_dense(groups[0].matrix.values) if groups else None


def join_rows(rows, delimiter=" ", template="{}"):
    return [template.format(delimiter.join(map(str, row))) for row in rows]


def insert_word(values, word):
    return [word if is_missing else str(value) for value, is_missing in zip(values, IS_MISSING, strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1 234 567", 1234567), ("1'234.5", 1234.5), ("- $ 5", -5), ("12 %", 12), ("(1 200 €)", -1200)]
    + [(text, None) for text in ("3 17 12", "1 2", "5'11", "5% 10%", "3, 170", "1234 567", "0 100", "1.5 200")],
)
def test_only_thousands_may_be_separated_by_spaces(text, expected):
    numbers, is_invalid = parse_numbers(pa.array([text]))
    assert (None if is_invalid[0] else numbers[0]) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (join_rows(COUNTS), COUNTS),
        (join_rows(COUNTS, "\t"), COUNTS),
        (join_rows(COUNTS[:, :2], ", "), COUNTS[:, :2]),
        (join_rows(COUNTS[:, :2], ", ", "({})"), COUNTS[:, :2]),
        (join_rows(COUNTS[:, :2], ",", "({})"), COUNTS[:, :2]),
        ([" ".join(f"{value:+.2E}" for value in row) for row in VECTORS], VECTORS),
        ([text.replace(".", ",") for text in join_rows(VECTORS)], VECTORS),
        ([text.replace(".", ",") for text in join_rows(VECTORS, ";")], VECTORS),
        (insert_word(join_rows(VECTORS), "n/a"), np.where(IS_MISSING[:, None], np.nan, VECTORS)),
        ([f"{integer * 1001:,}".replace(",", " ") for integer in INTEGERS], INTEGERS * 1001),
        ([f"{amount} kg" for amount in AMOUNTS], AMOUNTS),
        ([f"{share:.0%}" if row % 2 else str(share) for row, share in enumerate(SHARES)], SHARES),
        ([f"{share:.0%}" if row % 2 else f"{share * 100:.0f}" for row, share in enumerate(SHARES)], SHARES * 100),
        ([f"{integer / 1000 + 1:.3f}" for integer in INTEGERS[1:]] + ["999"], [*(INTEGERS[1:] / 1000 + 1), 999]),
    ],
)
def test_numbers_and_vectors_are_read_as_written(values, expected):
    _, actual = parse_column(values)
    assert actual == pytest.approx(np.reshape(expected, (NUM_ROWS, -1)), nan_ok=True)


@pytest.mark.parametrize(("first_item", "single_item_fraction"), [(1, 0), (1, 0.8), (100, 0)])
def test_integers_separated_by_spaces_are_a_list(first_item, single_item_fraction):
    rng = np.random.default_rng(1)
    lengths = np.where(rng.random(NUM_ROWS) < single_item_fraction, 1, rng.integers(1, 5, NUM_ROWS))
    lists = [first_item + rng.permutation(40)[:length] for length in lengths]
    spec, actual = parse_column(join_rows(lists))
    assert spec.column_type == "list"
    assert actual.sum(axis=1).tolist() == lengths.tolist()


@pytest.mark.parametrize("word", ["unknown", "not given", "#DIV/0!", "—"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (AMOUNTS, AMOUNTS),
        (DECIMAL_COMMAS, SHARES),
        ([f"${amount:,}" for amount in AMOUNTS], AMOUNTS),
        (np.datetime64("1970-01-01") + INTEGERS, INTEGERS),
    ],
)
def test_a_word_among_numbers_or_dates_is_a_missing_value(values, expected, word):
    with pytest.warns(SemigcnWarning, match=f"column 'a', these are read as missing values: '{word}'"):
        spec, actual = parse_column(insert_word(values, word))
    assert actual[:, 0] == pytest.approx(np.where(IS_MISSING, np.nan, expected), nan_ok=True)
    assert spec.reason == "words_are_missing"


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        (insert_word(COUNTS[:, 0], "unknown"), "category"),
        ([f"PC {integer}" if row % 3 == 0 else str(integer // 20) for row, integer in enumerate(INTEGERS)], "text"),
        ([f"{'V' * (row % 5 == 0)}{integer // 20}.{row % 2}" for row, integer in enumerate(INTEGERS)], "category"),
        ([f"+44 7700 {900000 + row}" for row in range(NUM_ROWS)], "ignore"),
        (RNG.choice(["1st", "2nd", "3rd"], NUM_ROWS), "category"),
        (RNG.choice(["1.10", "1.9", "2.0.1"], NUM_ROWS), "category"),
        (insert_word(join_rows([range(row % 5 + 1) for row in range(NUM_ROWS)], ";"), "[]"), "list"),
    ],
)
def test_codes_with_digits_are_not_numbers(values, expected_type):
    assert parse_column(values)[0].column_type == expected_type


def test_the_other_columns_determine_an_ambiguous_separator():
    _, actual = parse_column(THOUSANDS_POINTS, b=DECIMAL_COMMAS)
    assert actual[:, 0].tolist() == INTEGERS.tolist()
    _, actual = parse_column([f"1,{integer % 1000:03}" for integer in INTEGERS], b=DECIMAL_COMMAS)
    assert actual[:, 0] == pytest.approx(1 + INTEGERS % 1000 / 1000)


@pytest.mark.parametrize(
    ("values", "expected_message", "explicit_type"),
    [
        (THOUSANDS_POINTS, r"the point in '1\.\d+' could be a decimal mark or a thousands", "decimal-comma"),
        (["25/03/2023", "03/25/2023", "01/02/2023"], "row 0: '25/03/2023' has the day first, but '03/25", "date"),
        (["05.03.2023", "03/25/2023"], "'05.03.2023' has the day first, but '03/25/2023'", "date"),
        (["25.03.2023", "03/04/2023"], "row 1: '03/04/2023' could have the month or the day", "date-day-first"),
        (["1,5", "2.5", "3"], "row 0: '1,5' has a decimal comma, but '2.5'", "category"),
        (["101 205", "333 120", "450"], "'101 205' could be one number or several", "list"),
        (["$5", "€7", "$9"], "row 1: '€7' is in another currency", "number"),
        (insert_word(AMOUNTS, "<500"), "row 0: '<500' is not a finite number", "category"),
        ([f"{amount} kg" if row % 5 == 0 else str(amount) for row, amount in enumerate(AMOUNTS)], "kg' is not", "text"),
    ],
)
def test_an_ambiguous_or_inconsistent_column_is_refused_until_its_type_is_set(values, expected_message, explicit_type):
    with pytest.raises(InputError, match=expected_message):
        parse_column(values)
    assert parse_column(values, {"a": ColumnType(explicit_type)})[0].column_type == explicit_type


def test_a_date_type_that_the_values_contradict_is_refused():
    with pytest.raises(InputError, match=r"'25/03/2023' contradicts .* pass `columns={'a': 'date-day-first'}`"):
        parse_column(["05/03/2023", "25/03/2023"], {"a": ColumnType.DATE})


@pytest.mark.parametrize(
    ("values", "expected_codes"),
    [(["11", "11.0", "12", "12.00"], [0, 0, 1, 1]), (["07", "7", "1.10", "1.1"], [0, 1, 2, 3])],
)
def test_a_zero_fraction_does_not_make_another_category(values, expected_codes):
    _, actual = parse_column(values, {"a": ColumnType.CATEGORY})
    assert actual.argmax(axis=1).tolist() == expected_codes


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [([["1,500"], ["7"], ["0,5"]], ","), ([["1.500"], ["2,25"]], ","), ([["1,500"], ["2.25"]], "."), ([["7"]], ".")],
)
def test_any_chunk_determines_the_decimal_mark_of_a_column(chunks, expected):
    evidence = DecimalMarkEvidence()
    for chunk in chunks:
        evidence.add_chunk(make_column(chunk))
    assert evidence.choose_mark("remedy") == expected


@pytest.mark.parametrize("marker", [-999, 99999])
def test_a_distant_marker_such_as_minus_999_is_a_missing_value(marker):
    values = np.where(IS_MISSING, marker, SHARES)
    with pytest.warns(SemigcnWarning, match=f"{marker} is read as a missing value"):
        _, actual = parse_column(values)
    np.testing.assert_array_equal(actual[:, 0], np.where(IS_MISSING, np.nan, SHARES))
    np.testing.assert_array_equal(parse_column(values, {"a": ColumnType.NUMBER})[1][:, 0], values)


def test_a_price_of_9999_among_similar_prices_is_a_number():
    values = np.where(IS_MISSING, 9999, AMOUNTS)
    np.testing.assert_array_equal(parse_column(values)[1][:, 0], values)
