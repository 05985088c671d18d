"""``predict`` converts or refuses an input that differs from that of ``fit``, and accepts ordinary new data."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from semigcn import NodeClassifier
from semigcn.errors import InputError, SemigcnWarning
from semigcn.io import column_names

pytestmark = pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")

NUM_NODES = 300
RNG = np.random.default_rng(0)
CLASSES = np.arange(NUM_NODES) % 3
DATES = pd.Series(pd.to_datetime("2023-01-01") + pd.to_timedelta(RNG.integers(270, size=NUM_NODES), "D"))
NODES = pd.DataFrame(
    {
        "id": [f"n{node}" for node in range(NUM_NODES)],
        "label": np.where(RNG.random(NUM_NODES) < 0.5, np.array(["x", "y", "z"])[CLASSES], None),
        "price": RNG.normal(5 + CLASSES, 1).round(3),
        "share": RNG.integers(1, 100, NUM_NODES) / 100,
        "rate": [f"{rate}%" for rate in RNG.integers(5, 60, NUM_NODES)],
        "salary": RNG.integers(1200, 9000, NUM_NODES),
        "cost": [f"${cost}" for cost in RNG.integers(5, 60, NUM_NODES)],
        "week": RNG.integers(1, 53, NUM_NODES),
        "flag": RNG.integers(2, size=NUM_NODES),
        "region_id": RNG.integers(8, 14, NUM_NODES),
        "color": RNG.choice(["red", "green", "blue"], NUM_NODES),
        "cities": RNG.choice(["New York;Lima", "San Jose", "Lima"], NUM_NODES),
        "joined": DATES.dt.strftime("%Y-%m-%d"),
        "seen": DATES.dt.strftime("%m/%d/%Y"),
    }
)
EDGES = pd.DataFrame(
    {
        "source": RNG.choice(NODES.id, 1200),
        "target": RNG.choice(NODES.id, 1200),
        "weight": RNG.integers(1, 50, 1200),
        "relation": RNG.choice(["likes", "knows"], 1200),
    }
)
DENSE_MATRIX = RNG.normal(size=(3, 24))[CLASSES] + RNG.normal(size=(NUM_NODES, 24))
COUNT_MATRIX = (RNG.random((NUM_NODES, 60)) < RNG.random(60) ** 2 / 3).astype(float)
MATRICES = {"dense": DENSE_MATRIX, "counts": COUNT_MATRIX}


@cache
def fit_model(model="features", matrix_name=None, has_weights=True):
    """Fit on the columns of ``NODES`` or, with ``matrix_name``, on that matrix alone."""
    nodes = NODES if matrix_name is None else NODES[["id", "label"]]
    edges = EDGES if has_weights else EDGES.drop(columns="weight")
    with warnings.catch_warnings(action="ignore"):
        return NodeClassifier(model, epochs=5).fit(edges, nodes=nodes, features=MATRICES.get(matrix_name))


def predict_nodes(nodes, **options):
    """Predict with a model that reads no edges."""
    edges = pd.DataFrame({"source": nodes.id, "target": nodes.id})
    return fit_model().predict_proba(edges, nodes=nodes, **options)


def predict_matrix(matrix_name, matrix, **options):
    nodes = NODES[["id"]][: matrix.shape[0]]
    edges = pd.DataFrame({"source": nodes.id, "target": nodes.id})
    return fit_model(matrix_name=matrix_name).predict_proba(edges, nodes=nodes, features=matrix, **options)


def format_decimal_commas(numbers):
    return [f"{number:.3f}".replace(".", ",") for number in numbers]


@pytest.mark.parametrize("num_rows", [NUM_NODES, 6])
@pytest.mark.parametrize(
    ("name", "values", "has_warning"),
    [
        ("price", format_decimal_commas(NODES.price), True),
        ("share", format_decimal_commas(NODES.share), False),
        ("share", [f"{share:.0%}" for share in NODES.share], True),
        ("share", [f"{share:.0%}" if row % 3 else str(share) for row, share in enumerate(NODES.share)], True),
        ("rate", NODES.rate.str[:-1].astype(int) / 100, True),
        ("rate", NODES.rate.str[:-1].astype(int), True),
        ("salary", [f"{salary:,}" for salary in NODES.salary], True),
        ("salary", [f"{salary:,}".replace(",", ".") for salary in NODES.salary], True),
        ("cost", NODES.cost.str[1:].astype(float), False),
        ("flag", np.where(NODES.flag, "Yes", "No"), False),
        ("region_id", [f"{region}.0" for region in NODES.region_id], False),
        ("region_id", [f"{region:03}" for region in NODES.region_id], False),
        ("joined", DATES.dt.strftime("%d/%m/%Y"), True),
        ("joined", DATES.dt.strftime("%d %b %Y"), False),
        ("seen", DATES.dt.strftime("%d/%m/%Y"), True),
        ("seen", DATES, False),
    ],
)
def test_another_notation_gives_the_same_predictions(name, values, has_warning, num_rows):
    with warnings.catch_warnings(record=True, action="always", category=SemigcnWarning) as records:
        actual = predict_nodes(NODES.assign(**{name: values})[:num_rows])
    assert actual == pytest.approx(fit_model().predict_proba()[:num_rows], abs=1e-5)
    assert [f"column '{name}' has another notation" in str(record.message) for record in records] == [
        True
    ] * has_warning


@pytest.mark.parametrize(
    ("name", "values", "expected_evidence"),
    [
        ("price", NODES.price * 100, r"has values from \d+.* but had from \d.* in fit"),
        ("price", NODES.price * 2.54, "has values from"),
        ("price", NODES.price - NODES.price.mean(), "has values from"),
        ("price", -NODES.price, "has values from -"),
        ("week", NODES.week / 52, "has values from"),
        ("salary", NODES.salary / 1000, "has values from"),
        ("price", None, "is empty for every node, but was for 0% in fit"),
        ("color", None, "is empty for every node"),
        ("price", 0, "is 100% zeros"),
        ("price", [*map(str, NODES.price[:-2] + 1e-4), "6,697", "5,012"], "could be 6697 or 6.697"),
        ("cost", NODES.cost.str.replace("$", "€"), r"currency signs €, but had \$"),
        ("color", NODES.color.str[0], "has 100% values that the model does not know"),
        ("joined", [*NODES.joined[:-1], "05/07/2023"], "'05/07/2023' could have the month or the day first"),
        ("joined", NODES.joined.str.replace("2023", "1923"), "has a median of 1923"),
        ("seen", [*NODES.seen[:-1], "25/07/2023"], "'25/07/2023' has the day first, but"),
        ("seen", [f"0{row % 7 + 1}/10/2023" for row in range(NUM_NODES)], "all dates fall on day 10"),
    ],
)
def test_a_severe_change_is_refused_unless_it_is_allowed(name, values, expected_evidence):
    nodes = NODES.assign(**{name: values})
    with pytest.raises(InputError, match=f"column '{name}'.*{expected_evidence}.* pass `allow_drift='{name}'`"):
        predict_nodes(nodes, allow_drift="flag")
    with pytest.warns(SemigcnWarning, match=expected_evidence):
        predict_nodes(nodes, allow_drift=[name.upper()])


def test_a_renamed_column_is_refused_unless_it_is_allowed_to_be_absent():
    nodes = NODES.rename(columns={"price": "amount"})
    with pytest.raises(InputError, match=r"requires price.* renamed to amount.*`allow_drift='price'`"):
        predict_nodes(nodes)
    with pytest.warns(SemigcnWarning, match="'price' is empty"):
        assert (
            predict_nodes(nodes, allow_drift=True) == predict_nodes(NODES.assign(price=None), allow_drift="all")
        ).all()
    with pytest.raises(InputError, match="`allow_drift='amount'` is not an input of the model"):
        predict_nodes(nodes, allow_drift="amount")


@pytest.mark.parametrize(
    "nodes",
    [
        NODES[:1],
        NODES[:5].assign(salary=[1000, 9500, 12000, 3000, 4000]),
        NODES[NODES.cities == "San Jose"],
        NODES[DATES.dt.day <= 12],
        NODES.assign(price=NODES.price + 0.3, joined=DATES + pd.Timedelta(days=270)),
        NODES.assign(color=["pink", *NODES.color[1:]], price=[None, *NODES.price[1:]]),
    ],
)
def test_ordinary_new_nodes_give_no_warning(nodes):
    assert len(predict_nodes(nodes)) == len(nodes)


def test_an_item_with_a_space_is_not_split_if_no_new_list_has_two_items():
    is_selected = NODES.cities == "San Jose"
    assert predict_nodes(NODES[is_selected]) == pytest.approx(fit_model().predict_proba()[is_selected], abs=1e-5)


@pytest.mark.parametrize(
    ("nodes", "expected_evidence"),
    [
        (NODES.assign(week=53), "'week' has values from 53"),
        (NODES.assign(price=NODES.price * 1.3), "'price' has values"),
        (NODES[NODES.week < 4], "'week' has values"),
        (NODES[:30].assign(salary=range(10, 40)), "'salary' has values"),
        (NODES.assign(salary=[*NODES.salary[:-5], *NODES.salary[-5:] * 1000]), "'salary' has values"),
        (NODES.assign(color="red"), "'color' has a category in 100% of its values"),
        (NODES.assign(color="pink"), "'color' has 100% values"),
        (NODES.assign(color=NODES.color.replace("red", "r")), "'color' has 40% values"),
        (NODES[:5].assign(price=None), "'price' is empty for every node"),
        (NODES.assign(price=NODES.price.where(CLASSES > 0)), "'price' is empty for 33%"),
        (NODES.assign(price=["unknown", *map(str, NODES.price[1:])]), "read as missing values: 'unknown'"),
    ],
)
def test_a_change_that_new_nodes_may_have_gives_a_warning(nodes, expected_evidence):
    with pytest.warns(SemigcnWarning, match=expected_evidence):
        predict_nodes(nodes)


@pytest.mark.parametrize(
    ("matrix_name", "matrix", "expected_evidence"),
    [
        ("dense", DENSE_MATRIX * 20, "differs in 24 of 24 columns"),
        ("dense", DENSE_MATRIX / 20, "differs in 24 of 24 columns"),
        ("dense", DENSE_MATRIX[:, ::-1], "another column order"),
        ("dense", DENSE_MATRIX[:100, RNG.permutation(24)], "another column order"),
        ("counts", sparse.csr_array(COUNT_MATRIX[:, RNG.permutation(60)]), "another column order"),
        ("counts", COUNT_MATRIX - COUNT_MATRIX.mean(), "nonzero counts per node"),
    ],
)
def test_a_matrix_with_another_scale_or_column_order_is_refused(matrix_name, matrix, expected_evidence):
    with pytest.raises(InputError, match=f"the feature matrix .*{expected_evidence}.*`allow_drift='features'`"):
        predict_matrix(matrix_name, matrix)


def test_two_interchanged_matrix_columns_are_refused():
    order = np.arange(24)
    extremes = DENSE_MATRIX.mean(axis=0).argsort()[[0, -1]]
    order[extremes] = extremes[::-1]
    with pytest.raises(InputError, match="another column order: 2 columns"):
        predict_matrix("dense", DENSE_MATRIX[:, order])


def test_the_matrix_rows_of_one_class_and_scaled_counts_are_accepted():
    with pytest.warns(SemigcnWarning, match="the feature matrix differs"):
        predict_matrix("dense", DENSE_MATRIX[CLASSES == 0])
    expected = fit_model(matrix_name="counts").predict_proba()
    assert predict_matrix("counts", COUNT_MATRIX * 100) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("edges", "expected_evidence"),
    [
        (EDGES.rename(columns={"weight": "amount"}), "no weights, but had .* 'weight' in fit; `weight='amount'`"),
        (EDGES.drop(columns="weight"), "have no weights"),
        (EDGES.assign(weight=EDGES.weight * 100), "the edge weight has values from 100 to 4900"),
        (EDGES.assign(relation=EDGES.relation.str[0]), "the edge type has 100% values"),
        (EDGES[:100].assign(target=EDGES.target[100:200].to_numpy()), "mean degree of 0.6.* not only the new ones"),
    ],
)
def test_changed_edges_are_refused_unless_they_are_allowed(edges, expected_evidence):
    with pytest.raises(InputError, match=f"{expected_evidence}.*`allow_drift='edges'`"):
        fit_model("root-gcn").predict(edges, nodes=NODES)
    with pytest.warns(SemigcnWarning, match=expected_evidence):
        fit_model("root-gcn").predict(edges, nodes=NODES, allow_drift="edges")


def test_the_error_for_a_renamed_edge_type_column_names_it():
    with pytest.raises(InputError, match=r"reads edge types.* unread columns are sort"):
        fit_model("root-gcn").predict(EDGES.rename(columns={"relation": "sort"}), nodes=NODES)


def test_a_sparse_induced_subgraph_gives_only_a_warning():
    nodes = NODES[:100]
    edges = EDGES[EDGES.source.isin(nodes.id) & EDGES.target.isin(nodes.id)]
    with pytest.warns(SemigcnWarning, match="mean degree"):
        fit_model("root-gcn").predict(edges, nodes=nodes)


def test_other_edges_of_the_same_density_give_only_a_warning():
    with pytest.warns(SemigcnWarning, match="lack most of the edges that their ids had"):
        fit_model("root-gcn").predict(EDGES.assign(target=np.roll(EDGES.target, 1)), nodes=NODES)


def test_weights_are_ignored_if_fit_had_none():
    classifier = fit_model("root-gcn", has_weights=False)
    with pytest.warns(SemigcnWarning, match="weights are ignored"):
        assert (classifier.predict_proba(EDGES, nodes=NODES) == classifier.predict_proba()).all()


def test_a_loaded_model_converts_and_refuses_out_of_core(tmp_path):
    fit_model("root-gcn").save(tmp_path / "model")
    classifier = NodeClassifier.load(tmp_path / "model", max_memory=1)
    with pytest.warns(SemigcnWarning, match="another notation"):
        actual = classifier.predict_proba(EDGES, nodes=NODES.assign(price=format_decimal_commas(NODES.price)))
    assert actual == pytest.approx(fit_model("root-gcn").predict_proba(), abs=1e-5)
    with pytest.raises(InputError, match="'price' has values"):
        classifier.predict(EDGES, nodes=NODES.assign(price=NODES.price * 100))


def test_columns_in_another_case_are_matched_in_linear_time(monkeypatch):
    num_columns = 200
    nodes = pd.DataFrame(DENSE_MATRIX[:20, :1].repeat(num_columns, axis=1)).add_prefix("f").assign(id=NODES.id)
    edges = pd.DataFrame({"source": nodes.id, "target": nodes.id})
    with warnings.catch_warnings(action="ignore"):
        classifier = NodeClassifier("features", epochs=1).fit(edges, ["x", "y"] * 10, nodes=nodes)
    normalized_names = []
    normalize = column_names.normalize_column_name
    monkeypatch.setattr(
        column_names, "normalize_column_name", lambda name: normalized_names.append(name) or normalize(name)
    )
    assert (classifier.predict_proba(edges, nodes=nodes.rename(columns=str.upper)) == classifier.predict_proba()).all()
    assert len(normalized_names) < 30 * num_columns
