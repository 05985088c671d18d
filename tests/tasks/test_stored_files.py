"""Files that releases wrote, and their schemas. The files in ``stored`` must never be generated again.

Each model in ``stored/classifier2`` reads every column type, a feature matrix, and weighted, typed, directed edges.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import xxhash
from torch.testing import assert_close

from semigcn import NodeClassifier, NodeRegressor, Recommender
from semigcn.errors import InputError
from semigcn.io.assemble import read_graph
from semigcn.preprocessing.column_types import ColumnReason, ColumnType
from semigcn.serialization import checkpoint, classifier, recommender
from semigcn.serialization.schema import Schema, SchemaError
from semigcn.training import Checkpoints
from semigcn.utils.distributed import SINGLE_PROCESS

STORED_DIRECTORY = Path(__file__).with_name("stored")
CLASSIFIER_DIRECTORY = STORED_DIRECTORY / "classifier2"
VERSION_2_MODEL_NAMES = [
    *("majority", "features", "mlp", "structure", "lp", "gcn", "root-gcn", "best", "rgcn"),
    *("sage", "gat", "jk", "light"),
]
parametrize_stored_classifiers = pytest.mark.parametrize(
    "name", ["auto", *VERSION_2_MODEL_NAMES, "balanced-gcn", "featureless-gcn", "featureless-sampled-sage"]
)


@parametrize_stored_classifiers
def test_a_stored_classifier_gives_its_stored_predictions(name):
    model = NodeClassifier.load(CLASSIFIER_DIRECTORY / f"{name}.safetensors")
    features = None if name.startswith("featureless") else CLASSIFIER_DIRECTORY / "features.npy"
    edges = CLASSIFIER_DIRECTORY / "edges.csv"
    actual = model.predict_proba(edges, nodes=CLASSIFIER_DIRECTORY / "nodes.csv", features=features, directed=True)
    with np.load(CLASSIFIER_DIRECTORY / "probabilities.npz") as expected:
        assert actual == pytest.approx(expected[name], abs=1e-5)


@parametrize_stored_classifiers
def test_a_stored_classifier_is_saved_again_unchanged(name, tmp_path):
    NodeClassifier.load(CLASSIFIER_DIRECTORY / f"{name}.safetensors").save(tmp_path / "model")
    actual = classifier.FORMAT.read(tmp_path / "model")
    expected = classifier.FORMAT.read(CLASSIFIER_DIRECTORY / f"{name}.safetensors")
    assert actual.description == classifier.migrate_description(expected.description, expected.version)
    assert_close(actual.tensors, expected.tensors, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["root-gcn", "lp"])
def test_a_stored_classifier_of_version_3_gives_its_stored_predictions(name):
    model = NodeClassifier.load(STORED_DIRECTORY / "classifier3" / f"{name}.safetensors")
    inputs = {"nodes": CLASSIFIER_DIRECTORY / "nodes.csv", "features": CLASSIFIER_DIRECTORY / "features.npy"}
    actual = model.predict_proba(CLASSIFIER_DIRECTORY / "edges.csv", **inputs, directed=True)
    assert actual == pytest.approx(np.load(STORED_DIRECTORY / "classifier3" / f"{name}.npy"), abs=1e-5)
    assert "<html" in model.report()


@pytest.mark.parametrize("name", ["trees", "feature-trees", "resnet", "spectral", "regression", "multilabel"])
def test_a_stored_model_of_version_4_gives_its_stored_predictions(name):
    """The edges have an amount and a date. The regression has a log transform, and propagates residuals."""
    directory = STORED_DIRECTORY / "classifier4"
    estimator_class = NodeRegressor if name == "regression" else NodeClassifier
    model = estimator_class.load(directory / f"{name}.safetensors")
    predictions = model.answers(directory / "edges.csv", nodes=directory / "nodes.csv", directed=True)
    with np.load(directory / "values.npz") as expected:
        assert predictions.values == pytest.approx(expected[name], rel=1e-4, abs=1e-5)
    assert "<html" in model.report()


def test_a_stored_recommender_of_version_2_has_integer_ids():
    """User 3 has interacted with every odd item below 16, except for item 3."""
    recommendations = Recommender.load(STORED_DIRECTORY / "recommender2.safetensors").recommend([3], top=1)
    assert recommendations[["user", "item"]].to_numpy().tolist() == [[3, 3]]


def test_a_version_2_classifier_checks_no_statistics_and_reads_numbers_as_before():
    model = NodeClassifier.load(CLASSIFIER_DIRECTORY / "features.safetensors")
    nodes = pd.read_csv(CLASSIFIER_DIRECTORY / "nodes.csv")
    expected, actual = (
        model.predict_proba(
            CLASSIFIER_DIRECTORY / "edges.csv",
            nodes=nodes.assign(number=number),
            features=CLASSIFIER_DIRECTORY / "features.npy",
        )
        for number in (31712, "3 17 12")
    )
    assert (actual == expected).all()


def test_the_stored_classifiers_cover_every_column_type():
    description = classifier.FORMAT.read(CLASSIFIER_DIRECTORY / "gcn.safetensors").description
    stored_columns = description["memory"]["encoder"]["uses"]
    assert sorted(column_type for _, column_type, *_ in stored_columns) == sorted(ColumnType)


@pytest.mark.parametrize("reason", ColumnReason)
def test_every_column_reason_has_a_stored_key(reason):
    schema = classifier.COLUMN_REASONS
    assert schema.decode_key(schema.encode_name(reason.value)) == reason


def predict_stored_graph(model_path):
    model = NodeClassifier.load(model_path)
    return model.predict_proba(STORED_DIRECTORY / "edges.csv", nodes=STORED_DIRECTORY / "nodes.csv")


@pytest.mark.parametrize(
    ("model_file", "probabilities_file"),
    [("version1.safetensors", "probabilities.txt"), ("version2.safetensors", "probabilities2.txt")],
)
def test_each_format_version_gives_its_stored_predictions(model_file, probabilities_file):
    """Together, the two files have every column type and every searched model."""
    actual = predict_stored_graph(STORED_DIRECTORY / model_file)
    assert actual == pytest.approx(np.loadtxt(STORED_DIRECTORY / probabilities_file), abs=1e-4)


def test_a_version_1_classifier_is_saved_in_the_latest_version(tmp_path):
    NodeClassifier.load(STORED_DIRECTORY / "version1.safetensors").save(tmp_path / "model")
    actual = predict_stored_graph(tmp_path / "model")
    assert classifier.FORMAT.read(tmp_path / "model").version == 4
    assert actual == pytest.approx(np.loadtxt(STORED_DIRECTORY / "probabilities.txt"), abs=1e-4)


def test_a_truncated_corrupt_newer_or_foreign_model_is_refused(tmp_path):
    valid_content = (STORED_DIRECTORY / "version1.safetensors").read_bytes()
    for content, message in [
        (valid_content[:-9], "truncated"),
        (b"", "truncated"),
        (valid_content[:-9] + bytes(9), "corrupt"),
        (valid_content.replace(b'"version":"1"', b'"version":"9"'), "format version 9.*upgrade"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a semigcn model"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(InputError, match=f"model (is|has) {message}"):
            NodeClassifier.load(tmp_path / "model")


def read_migrated_classifier(name):
    description, tensors, version = classifier.FORMAT.read(CLASSIFIER_DIRECTORY / f"{name}.safetensors")
    return classifier.migrate_description(description, version), tensors


def set_nested_item(record, keys, value):
    for key in keys[:-1]:
        record = record[key]
    record[keys[-1]] = value


@pytest.mark.parametrize(
    "keys",
    [
        ["surprise"],
        ["options", "surprise"],
        ["task", 0],
        ["task", 1, "surprise"],
        ["reading", "surprise"],
        ["candidates", "surprise"],
        ["candidates", "root-gcn", "surprise"],
        ["blend", 0, "surprise"],
        ["memory", "surprise"],
        ["memory", "encoder", "surprise"],
        ["memory", "encoder", "uses", 0, 1],
        ["memory", "encoder", "uses", 0, 2],
        ["memory", "encoder", "uses", 0, 3, "surprise"],
        ["memory", "encoder", "scalings", 0, "surprise"],
        ["memory", "structure", "numbers", 0],
    ],
    ids=str,
)
def test_an_unknown_key_in_a_classifier_is_refused(keys, tmp_path):
    description, tensors = read_migrated_classifier("root-gcn")
    set_nested_item(description, keys, "surprise")
    (tmp_path / "model").write_bytes(classifier.FORMAT.to_bytes(description, tensors))
    with pytest.raises(InputError, match=r"model cannot be read: the key 'surprise' in the .* is unknown; upgrade"):
        NodeClassifier.load(tmp_path / "model")


def test_a_missing_hyperparameter_is_not_replaced_by_a_default(tmp_path):
    description, tensors = read_migrated_classifier("best")
    del description["candidates"]["best"]["hops"]
    (tmp_path / "model").write_bytes(classifier.FORMAT.to_bytes(description, tensors))
    with pytest.raises(InputError, match="the key 'hops' in the network configuration is missing"):
        NodeClassifier.load(tmp_path / "model")


def read_checkpoint(path):
    return Checkpoints(path.parent, 0).read_state(0, SINGLE_PROCESS)


@pytest.mark.parametrize(
    ("file_format", "source_path", "load"),
    [
        (classifier.FORMAT, CLASSIFIER_DIRECTORY / "gcn.safetensors", NodeClassifier.load),
        (recommender.FORMAT, STORED_DIRECTORY / "recommender1.safetensors", Recommender.load),
        (checkpoint.FORMAT, STORED_DIRECTORY.parents[1] / "training" / "stored" / "run-0.safetensors", read_checkpoint),
    ],
    ids=["classifier", "recommender", "checkpoint"],
)
def test_an_unknown_tensor_or_top_level_key_is_refused(file_format, source_path, load, tmp_path):
    description, tensors, version = file_format.read(source_path)
    file_format = file_format._replace(version=version)
    path = tmp_path / "run-0.safetensors"
    path.write_bytes(file_format.to_bytes(description, tensors | {"surprise": torch.ones(1)}))
    with pytest.raises(InputError, match="'surprise'"):
        load(path)
    path.write_bytes(file_format.to_bytes(description | {"surprise": 1}, tensors))
    with pytest.raises(InputError, match="'surprise'"):
        load(path)


@pytest.mark.parametrize("section", [[], ["reading"], ["graph"], ["links"]], ids=str)
def test_an_unknown_key_in_a_store_is_refused(section, tmp_path):
    manifest_path = shutil.copytree(STORED_DIRECTORY / "store1", tmp_path / "store") / "semigcn-store.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["checksum"]
    set_nested_item(manifest, [*section, "surprise"], 1)
    manifest["checksum"] = xxhash.xxh3_128_hexdigest(json.dumps(manifest).encode())
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="the key 'surprise'"):
        read_graph(tmp_path / "store")


def test_a_name_that_was_renamed_only_in_the_code_is_not_written():
    schema = Schema("record", renamed={"lone": "is_isolated"})
    assert schema.encode({"is_isolated": True}) == {"lone": True}
    with pytest.raises(SchemaError, match="'has_no_edges'"):
        schema.encode({"has_no_edges": True})


def test_empty_and_broadcast_tensors_round_trip(tmp_path):
    tensors = {"empty": torch.from_numpy(np.empty(0, np.int64)), "broadcast": torch.tensor(7).expand(1)}
    (tmp_path / "model").write_bytes(classifier.FORMAT.to_bytes({}, tensors))
    assert_close(classifier.FORMAT.read(tmp_path / "model").tensors, tensors)


def test_a_model_converted_to_bfloat16_is_refused(tmp_path):
    metadata = {"format": classifier.FORMAT.name, "version": "4"}
    safetensors.torch.save_file({"weight": torch.ones(2, dtype=torch.bfloat16)}, tmp_path / "model", metadata)
    with pytest.raises(InputError, match="is corrupt"):
        NodeClassifier.load(tmp_path / "model")
