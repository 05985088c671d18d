"""A model file contains no node id and no cell value, and still identifies its nodes and tokens."""

import hashlib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from torch.testing import assert_close

from semigcn import NodeClassifier
from semigcn.serialization import classifier as schemas

NUM_NODES = 60
RNG = np.random.default_rng(0)
FAMILIES = np.arange(NUM_NODES) // 3
PHONE_NUMBERS = RNG.integers(447_000_000_000, 448_000_000_000, NUM_NODES // 3)[FAMILIES]
NODES = pd.DataFrame(
    {
        "id": [f"secret{node}@example.org" for node in range(NUM_NODES)],
        "label": RNG.choice(["x", "y", None], NUM_NODES),
        "email": [f"secret{family}@family.org" for family in FAMILIES],
        "notes": [f"spoke to Secret{family} about unique{node}" for node, family in enumerate(FAMILIES)],
        "contacts": [f"secret{family};secret{family + 1}" for family in FAMILIES],
        "phone": PHONE_NUMBERS,
    }
)
EDGES = pd.DataFrame(
    {
        "source": RNG.choice(NODES.id, 200),
        "target": RNG.choice(NODES.id, 200),
        "relation": RNG.choice(["secret type", "secret kind"], 200),
    }
)
LONG_FEATURES = pd.DataFrame({"id": NODES.id, "feature": [*NODES.email[:-1], "unique"], "value": 1})


def fit_model(model, *, has_features=True):
    inputs = {"nodes": NODES, "features": LONG_FEATURES} if has_features else {"nodes": NODES[["id", "label"]]}
    with warnings.catch_warnings(action="ignore"):
        return NodeClassifier(model, epochs=None if model == "lp" else 2).fit(EDGES, **inputs), inputs


def read_preprocessor(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    return schemas.FORMAT.read(tmp_path / "model").description["memory"]


@pytest.mark.parametrize(("model", "has_features"), [("root-gcn", True), ("lp", True), ("rgcn", False)])
def test_a_model_file_has_no_id_or_value_and_predicts_the_same(model, has_features, tmp_path):
    classifier, inputs = fit_model(model, has_features=has_features)
    content = classifier.to_bytes().lower()
    assert [text for text in ["secret", "unique", *map(str, PHONE_NUMBERS)] if text.encode() in content] == []
    classifier.save(tmp_path / "model")
    actual = NodeClassifier.load(tmp_path / "model").predict_proba(EDGES, **inputs)
    assert (actual == classifier.predict_proba()).all()


def test_only_repeated_tokens_are_stored_as_salted_blake2b_digests(tmp_path):
    encoder = read_preprocessor(fit_model("features")[0], tmp_path)["encoder"]
    stored_names = {name for scaler in encoder["scalings"] for name in scaler["counts"] + scaler["numbers"]}
    salt = bytes.fromhex(encoder["salt"])
    tokens = ["secret0@family.org", "secret0", "spoke", "unique0", "unique"]
    digests = [hashlib.blake2b(token.encode(), digest_size=8, salt=salt).hexdigest() for token in tokens]
    assert [digest in stored_names for digest in digests] == [True, True, True, False, False]


def test_a_model_file_has_only_what_its_models_read(tmp_path):
    preprocessor = read_preprocessor(fit_model("lp")[0], tmp_path)
    assert preprocessor["encoder"]["scalings"] == preprocessor["encoder"]["statistics"] == preprocessor["types"] == []
    assert read_preprocessor(fit_model("gcn", has_features=False)[0], tmp_path)["y"] == []
    assert read_preprocessor(fit_model("features")[0], tmp_path)["ids"] == ""


def test_a_model_file_is_reproducible():
    actual, expected = (safetensors.torch.load(fit_model("features")[0].to_bytes()) for _ in range(2))
    assert_close(actual, expected, rtol=0, atol=0)


def test_hashed_ids_are_found_in_another_case():
    classifier, _ = fit_model("lp")
    edges = EDGES.assign(source=EDGES.source.str.upper(), target=EDGES.target.str.upper())
    actual = classifier.predict_proba(edges, nodes=NODES.assign(id=NODES.id.str.upper()))
    assert (actual == classifier.predict_proba()).all()


def test_saving_a_version_2_model_again_removes_its_plain_text():
    path = Path(__file__).parents[1] / "stored" / "classifier2" / "auto.safetensors"
    texts = [b'"n1"', b'"red"', b'"near"']
    assert [text in path.read_bytes() for text in texts] == [True] * 3
    assert [text in NodeClassifier.load(path).to_bytes() for text in texts] == [False] * 3


def test_phone_numbers_with_one_area_code_are_hashed():
    nodes = NODES[["id", "label"]].assign(phone=4155550100 + FAMILIES)
    with warnings.catch_warnings(action="ignore"):
        assert b"415555" not in NodeClassifier("features", epochs=2).fit(EDGES, nodes=nodes).to_bytes()
