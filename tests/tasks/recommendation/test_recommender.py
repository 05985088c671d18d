"""``Recommender`` and ``semigcn recommend``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from semigcn import NodeClassifier, Recommender
from semigcn.errors import InputError, SemigcnWarning

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
NUM_CLUSTERS = 4


def make_clustered_interactions():
    """Return 8 interactions for each of 120 users, with 60 items. A user and an item share their id modulo 4."""
    generator = np.random.default_rng(0)
    rows = []
    for user in range(120):
        items = NUM_CLUSTERS * generator.choice(15, 8, replace=False) + user % NUM_CLUSTERS
        rows.extend((f"{user:03}", f"{item:03}") for item in items)
    return pd.DataFrame(rows, columns=["UserID", "ItemID"])


def test_recommendations_are_unseen_relevant_and_unchanged_after_loading(tmp_path):
    interactions = make_clustered_interactions()
    recommender = Recommender(top=5, epochs=60).fit(interactions[["ItemID", "UserID"]])
    recommendations = recommender.recommend()
    assert len(recommendations) == 600
    assert recommendations.merge(interactions, left_on=["user", "item"], right_on=["UserID", "ItemID"]).empty

    user_clusters = recommendations.user.astype(int) % NUM_CLUSTERS
    item_clusters = recommendations.item.astype(int) % NUM_CLUSTERS
    assert (user_clusters == item_clusters).mean() > 0.95
    popularity_metrics = recommender.metrics_["candidates"][0]
    assert recommender.metrics_["recall"] > 3 * popularity_metrics["recall"]
    assert len(recommender.recommend(["007"], top=1000)) == 60 - 8

    item_counts = interactions.ItemID.value_counts()
    top_item_for_unknown_user = recommender.recommend(["unknown"]).item[0]
    assert item_counts[top_item_for_unknown_user] == item_counts.max()

    model_path = tmp_path / "model"
    recommender.save(model_path)
    pd.testing.assert_frame_equal(Recommender.load(model_path).recommend(), recommendations)
    with pytest.raises(InputError, match="that semigcn fit wrote"):
        NodeClassifier.load(model_path)


# pytest.warns re-emits PyG's deprecation warning from another module, so the global filter misses it.
@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
def test_test_rows_do_not_affect_the_model_and_unknown_items_count_as_misses():
    interactions = make_clustered_interactions()
    test = interactions[::8]
    train = interactions.drop(test.index)
    extended_test = pd.concat([test, test.assign(ItemID="new"), test.assign(UserID="new")])

    expected = Recommender(top=5, epochs=20).fit(train, test)
    with pytest.warns(SemigcnWarning, match="120 of the 360 rows of `test` are not evaluated"):
        actual = Recommender(top=5, epochs=20).fit(train, extended_test)
    pd.testing.assert_frame_equal(actual.recommend(), expected.recommend())
    assert actual.metrics_["recall"] == pytest.approx(expected.metrics_["recall"] / 2)


def test_get_params_set_params_and_clone():
    recommender = Recommender(3, 8, 1, epochs=1, device="cpu")
    assert recommender.set_params(seed=2) is recommender
    expected_params = {
        "top": 3,
        "dimensions": 8,
        "layers": 1,
        "learning_rate": 0.01,
        "penalty": 1e-4,
        "epochs": 1,
        "seed": 2,
        "device": "cpu",
        "max_memory": None,
    }
    assert recommender.get_params() == expected_params

    cloned_recommender = clone(recommender.fit(make_clustered_interactions()))
    assert cloned_recommender.get_params() == expected_params
    with pytest.raises(InputError, match="has not been fitted"):
        cloned_recommender.recommend()


@pytest.mark.parametrize(
    ("name", "value"),
    [("top", 0), ("dimensions", 0), ("layers", -1), ("learning_rate", 0), ("penalty", -1), ("epochs", 0), ("seed", -1)],
)
def test_out_of_range_argument_is_rejected_by_the_constructor_and_after_set_params(name, value):
    expected_message = f"`{name}` must be .*, got {value}|`{name}={value}` is out of range"
    with pytest.raises(InputError, match=expected_message):
        Recommender(**{name: value})
    recommender = Recommender().set_params(**{name: value})
    with pytest.raises(InputError, match=expected_message):
        recommender.fit(make_clustered_interactions())


def test_command_writes_the_same_escaped_csv_after_fitting_and_loading(run_command, tmp_path):
    input_path = tmp_path / "in.csv"
    fit_directory = tmp_path / "fit"
    load_directory = tmp_path / "load"
    make_clustered_interactions().replace({"ItemID": {"001": "=1+1"}}).to_csv(input_path, sep=";", index=False)

    exit_code, _ = run_command("recommend", "--interactions", input_path, "--epochs", 10, "--out", fit_directory)
    assert exit_code == 0
    exit_code, _ = run_command("recommend", "--model", fit_directory, "--out", load_directory)
    assert exit_code == 0

    csv_text = (fit_directory / "recommendations.csv").read_text()
    assert csv_text == (load_directory / "recommendations.csv").read_text()
    assert csv_text.startswith("user,rank,item,score\n000,1,")
    assert ",'=1+1," in csv_text
    metrics = json.loads((fit_directory / "metrics.json").read_text())
    assert len(metrics["candidates"]) == 5


def test_command_rejects_too_few_interactions_and_missing_input(run_command, tmp_path):
    input_path = tmp_path / "in.csv"
    input_path.write_text("user,item\na,x\nb,y\n")
    message, _ = run_command("recommend", "--interactions", input_path, "--out", tmp_path)
    assert "too few users have several items" in message
    message, _ = run_command("recommend", "--out", tmp_path)
    assert "either --interactions" in message


def test_version_1_model_file_gives_its_stored_recommendations():
    """The stored files must never be regenerated."""
    actual = Recommender.load(STORED_DIRECTORY / "recommender1.safetensors").recommend()
    expected = pd.read_csv(STORED_DIRECTORY / "recommendations.csv", dtype={"user": str, "item": str})
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)
