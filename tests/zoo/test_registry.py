"""Each registry entry is consistent with the file format, its network, and the documentation."""

import subprocess
import sys
from dataclasses import asdict

import pytest

from semigcn import GCN, NodeClassifier
from semigcn.serialization.classifier import MODEL_NAMES, SETTINGS_BY_MODEL
from semigcn.zoo.registry import DEFAULT_NETWORK, MODELS
from semigcn.zoo.spec import DatasetStats

SMALL_DATASET = DatasetStats(num_labels=50, num_classes=3, num_dense_features=None, num_relations=2)
LARGE_DATASET = DatasetStats(num_labels=10**6, num_classes=500, num_dense_features=8, num_relations=200)


def test_the_registry_and_the_file_format_have_the_same_models():
    assert sorted(map(MODEL_NAMES.encode_name, MODELS)) == sorted(SETTINGS_BY_MODEL)
    assert MODELS[DEFAULT_NETWORK].is_network


@pytest.mark.parametrize("name", MODELS)
def test_an_entry_is_complete_and_documented(name):
    spec = MODELS[name]
    assert spec.is_network == (spec.config_class is not None)
    assert [entry.title for entry in MODELS.values()].count(spec.title) == 1
    assert f"``{name}``" in NodeClassifier.__doc__
    if not spec.is_network:
        assert SETTINGS_BY_MODEL[MODEL_NAMES.encode_name(name)].encode({}) == {}


@pytest.mark.parametrize("stats", [SMALL_DATASET, LARGE_DATASET], ids=["small", "large"])
@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if spec.is_network])
def test_a_default_config_matches_its_schema_and_builds_the_declared_network(name, stats):
    spec = MODELS[name]
    config = spec.get_default_config(stats)
    schema = SETTINGS_BY_MODEL[MODEL_NAMES.encode_name(name)]
    assert spec.create_config(schema.decode(schema.encode(asdict(config)))) == config

    model = config.build_model(in_channels=8, out_channels=stats.num_classes)
    assert isinstance(model, GCN)
    assert model.uses_edge_types == spec.uses_edge_types
    assert spec.requires_full_batch or not spec.uses_edge_types  # a memory-mapped graph has no edge types


def test_importing_the_registry_does_not_import_torch():
    script = "import sys, semigcn.zoo.registry; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
