"""The model file of ``NodeClassifier`` and ``NodeRegressor``.

A tensor is named ``<model>/<key in the network's state_dict>``. ``metrics`` is as in ``metrics.json``. Node
ids are concatenated digests from ``hashing.py``, in Base64; tokens, feature names and edge types are hexadecimal ones.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from .hashing import derive_salt, hash_names, hash_strings
from .schema import Schema
from .tensor_file import FileFormat

FORMAT = FileFormat(
    name="semigcn-node-classifier",
    version=4,
    title="model",
    remedy="pass an unmodified model.safetensors that semigcn fit wrote",
)

# The training targets of the stored node ids, for any task but classification.
TARGETS_TENSOR = "targets"

# ``task`` is a pair: one of ``TASK_NAMES``, and a record in the schema of that task.
MODEL = Schema(
    "model",
    *("task", "candidates", "options", "metrics"),
    renamed={"memory": "preprocessor", "blend": "ensemble", "reading": "read_options"},
)
TASK_NAMES = Schema("list of tasks", "classification", "multilabel", "regression")
CLASSIFICATION_TASK = Schema("classification task", "classes", "decision_weights", renamed={"prior": "class_prior"})
REGRESSION_TASK = Schema(
    "regression task", "transform", "training_mean", "decimal_mark", "interval_width", "residual_weights"
)
INTERVAL_WIDTH = Schema("width of the intervals", "radius", "slope")
TARGET_TRANSFORM = Schema("target transform", "kind", "center", "scale", "mean", "std", "is_nonnegative")
TRANSFORM_KINDS = Schema("list of transforms", "identity", "log", "asinh")
OPTIONS = Schema(
    "classifier options",
    *("model", "hidden", "layers", "dropout", "learning_rate", "weight_decay", "epochs"),
    *("balanced", "columns", "seed", "fanout", "batch_size", "metric", "task", "time_limit"),
)
PREPROCESSOR = Schema(
    "preprocessor",
    *("encoder", "directed", "y", "num_nodes", "training_ids", "edge_statistics", "derived_features"),
    renamed={
        "unit": "weight_scale",
        "ids": "node_ids",
        "landmarks": "reference_edges",
        "structure": "structure_scaler",
        "by_id": "allows_one_hot_ids",
        "types": "edge_types",
    },
)
ENCODER = Schema(
    "encoder",
    *("ignored_matrix_columns", "salt", "statistics"),
    renamed={"uses": "columns", "has_matrix": "uses_feature_matrix", "scalings": "scalers", "scale": "output_scale"},
)
COLUMN_KINDS = Schema(
    "column types",
    *("number", "decimal-comma", "boolean", "category", "date", "date-day-first", "text", "list", "vector", "ignore"),
)
# These keys read like messages, but they are part of the format. The text that users see is in ``ColumnReason``.
COLUMN_REASONS = Schema(
    "reasons for a column type",
    *("constant", "empty", "identifier", "words_are_missing"),
    *("leakage_by_distribution", "leakage_by_class", "leakage_by_tokens", "possible_leakage_by_distribution"),
    renamed={
        "": "inferred",
        "as asked": "set_by_user",
        "gives the label away: it is filled in only for labelled nodes": "leakage_by_missingness",
        "gives the label away: nodes with the same value have the same label": "leakage_by_value",
        "may give the label away: it sorts the labelled nodes by class": "possible_leakage_by_order",
    },
)
# A column omits the keys that have their default: false, an empty string or 1.
NOTATION = Schema(
    "notation of a column",
    *("symbols", "words_are_missing", "unit", "plain_factor", "percent_factor", "has_only_percentages", "joins_digits"),
    *("has_decimal_comma", "has_days_over_12", "items_have_spaces", "removes_zero_fractions", "removes_leading_zeros"),
    "missing_number",
    partial=True,
)
SCALING = Schema(
    "feature scaler",
    renamed={
        "counts": "count_columns",
        "weights": "count_weights",
        "numbers": "numeric_columns",
        "centres": "medians",
        "spreads": "scales",
        "gaps": "missing_indicator_indices",
        "width": "num_unnamed_columns",
    },
)
GROUP_STATISTICS = Schema(
    "feature statistics", "num_rows", "num_present", "numbers", "count_frequencies", "known_fraction"
)
NUMBER_STATISTICS = Schema(
    "statistics of numbers",
    *("num_values", "num_nonzeros", "quantiles", "magnitudes", "means", "mean_magnitudes", "deviations"),
)
EDGE_STATISTICS = Schema(
    "edge statistics", "num_edges", "has_weights", "weight_name", "weights", "edge_type_name", "known_type_fraction"
)
STRUCTURAL_FEATURES = Schema(
    "structural features",
    "degree",
    "pagerank",
    "in",
    "out",
    "any",  # like "in" and "out", it also precedes an edge type, as in "any: cites"
    renamed={
        "strength": "weighted_degree",
        "lone": "is_isolated",
        "neighbours' mean": "neighbor_degree_mean",
        "second neighbours' mean": "two_hop_degree_mean",
        "neighbours' spread": "neighbor_degree_std",
        "neighbours' least": "neighbor_degree_min",
        "neighbours' most": "neighbor_degree_max",
    },
)


def _make_network_schema(*extra_keys: str, renamed: Mapping[str, str] | None = None) -> Schema:
    """Return the schema of a network's configuration: the keys that all networks have, and its own."""
    training_keys = ("dropout", "learning_rate", "weight_decay", "epochs", "patience", "scaling", "components")
    return Schema("network configuration", *training_keys, "hidden", *extra_keys, renamed=renamed)


_LAYER_STACK = _make_network_schema("layers", "hidden_dropout", renamed={"neighbours": "aggregate_neighbors"})
_NO_SETTINGS = Schema("model configuration")
SETTINGS_BY_MODEL = {
    "majority": _NO_SETTINGS,
    "lp": _NO_SETTINGS,
    "spectral": _NO_SETTINGS,
    "trees": _NO_SETTINGS,
    "feature-trees": _NO_SETTINGS,
    "features": _LAYER_STACK,
    "mlp": _LAYER_STACK,
    "structure": _LAYER_STACK,
    "root-gcn": _LAYER_STACK,
    "gcn": _make_network_schema("layers", "residual", "graph", "trees"),
    "best": _make_network_schema(
        *("hops", "spread_first", "node_dropout", "hidden_dropout"),
        *("consistency", "temperature", "squared", "centred", "members"),
    ),
    "rgcn": _make_network_schema("layers", renamed={"relations": "num_relations"}),
    "sage": _make_network_schema("layers"),
    "gat": _make_network_schema("layers", "heads", "attention_dropout"),
    "jk": _make_network_schema("layers", "mode"),
    "resnet": _make_network_schema("layers", "input_dropout", "label_inputs", "symmetric_normalization"),
    "light": _make_network_schema("layers"),
}
MODEL_NAMES = Schema("list of models", *SETTINGS_BY_MODEL)


def migrate_description(description: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert the description in a file of format ``version`` to the latest version."""
    for migrate in (migrate_from_version_1, migrate_from_version_2, migrate_from_version_3)[version - 1 :]:
        description = migrate(description)
    return description


def migrate_from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of version 2. Version 1 had neither sampling nor a model that reads edge types."""
    preprocessor = {"by_id": True, "types": []} | description.get("memory", {})
    options = {"fanout": None, "batch_size": None} | description.get("options", {})
    return description | {"memory": preprocessor, "options": options}


def migrate_from_version_2(description: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of version 3, with values that leave the predictions unchanged, and hash what was plain text."""
    preprocessor = description["memory"]
    salt = derive_salt([json.dumps(preprocessor).encode()])

    def encode_ids(ids: Iterable[str]) -> str:
        return base64.b64encode(hash_strings(ids, salt)).decode()

    ids = preprocessor["ids"]
    training_ids = [node_id for node_id, label in zip(ids, preprocessor["y"], strict=True) if label >= 0]
    preprocessor = preprocessor | {
        "encoder": _migrate_encoder(preprocessor["encoder"], salt),
        "ids": encode_ids(ids),
        "training_ids": encode_ids(training_ids) if ids else None,
        "landmarks": [encode_ids(endpoints) for endpoints in preprocessor["landmarks"]],
        "structure": preprocessor["structure"] and _hash_edge_type_features(preprocessor["structure"], salt),
        "types": hash_names(preprocessor["types"], salt),
        "num_nodes": 0,
        "edge_statistics": None,
    }
    options = {"metric": "auto"} | description["options"]
    return {"decision_weights": None} | description | {"memory": preprocessor, "options": options}


def migrate_from_version_3(description: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of version 4, with values that leave the predictions unchanged. Version 3 had only one task."""
    task_keys = ("classes", "prior", "decision_weights")
    task = {key: value for key, value in description.items() if key in task_keys}
    description = {key: value for key, value in description.items() if key not in task_keys}
    options = {"task": "auto", "time_limit": None} | description["options"]
    preprocessor = {"derived_features": {"quantile_scaler": None, "edge_aggregator": None}} | description["memory"]
    return description | {"task": ["classification", task], "options": options, "memory": preprocessor}


def _migrate_encoder(encoder: dict[str, Any], salt: str) -> dict[str, Any]:
    """Hash the column names in each scaler that has names, except in that of the scalar columns, which is first."""
    has_scalar_columns = any(column[1] in ("number", "decimal-comma", "boolean") for column in encoder["uses"])
    scalers = []
    for index, scaler in enumerate(encoder["scalings"]):
        if scaler["width"] is None and not (has_scalar_columns and index == 0):
            scalers.append(scaler | {key: hash_names(scaler[key], salt) for key in ("counts", "numbers")})
        else:
            scalers.append(scaler)
    return encoder | {
        "uses": [[*column, {"joins_digits": True}] for column in encoder["uses"]],
        "scalings": scalers,
        "ignored_matrix_columns": [],
        "salt": salt,
        "statistics": [],
    }


def _hash_edge_type_features(scaler: dict[str, Any], salt: str) -> dict[str, Any]:
    """Hash the edge type in each name such as ``any: cites``."""

    def hash_edge_type(name: str) -> str:
        direction, separator, edge_type = name.partition(": ")
        return direction + separator + hash_names([edge_type], salt)[0] if separator else name

    return scaler | {key: [hash_edge_type(name) for name in scaler[key]] for key in ("counts", "numbers")}
