"""Convert a fitted model to and from its model file."""

import base64
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...io.options import ReadOptions
from ...preprocessing.column_types import ColumnReason, ColumnSpec, ColumnType, Notation
from ...preprocessing.encoder import FeatureEncoder
from ...preprocessing.scaling import FeatureScaler
from ...preprocessing.statistics import GroupStatistics
from ...preprocessing.structural_features import EDGE_TYPE_SEPARATOR
from ...serialization import classifier as schemas
from ...serialization.schema import SchemaError, report_schema_errors
from ...serialization.store import READ_OPTIONS
from ...zoo.registry import MODELS
from .candidates import Candidate, check_candidate
from .derived_features import DerivedFeatures
from .edge_statistics import EdgeStatistics
from .ensemble import StackingEnsemble
from .model import FittedModel
from .options import FitOptions
from .preprocessor_state import PreprocessorState
from .statistics_records import decode_number_statistics, encode_number_statistics
from .task_inference import get_task_class

Record = dict[str, Any]


def serialize_model(model: FittedModel) -> bytes:
    """Return the contents of the model file, in the latest format version."""
    config_by_key = {}
    tensors: dict[str, Tensor] = {}
    for candidate in model.candidates:
        key = schemas.MODEL_NAMES.encode_name(candidate.name)
        hyperparameters = {} if candidate.config is None else asdict(candidate.config)
        config_by_key[key] = schemas.SETTINGS_BY_MODEL[key].encode(hyperparameters)
        tensors |= {f"{key}/{name}": weight for name, weight in candidate.weights.items()}
    if model.preprocessor.targets is not None:
        tensors[schemas.TARGETS_TENSOR] = torch.tensor(model.preprocessor.targets)
    weight_by_key = {schemas.MODEL_NAMES.encode_name(name): weight for name, weight in model.ensemble.weights.items()}
    # The format omits unset read options, except for the label column.
    read_keywords = {"label": model.read_options.label} | model.read_options.to_keywords()
    values = {
        "task": [schemas.TASK_NAMES.encode_name(model.task.name), model.task.to_record()],
        "preprocessor": _encode_preprocessor(model.preprocessor),
        "candidates": config_by_key,
        "ensemble": [weight_by_key, model.ensemble.bias],
        "options": schemas.OPTIONS.encode(asdict(model.options)),
        "read_options": READ_OPTIONS.encode(read_keywords),
        "metrics": model.metrics,
    }
    return schemas.FORMAT.to_bytes(schemas.MODEL.encode(values), tensors)


def read_model(path: Path) -> FittedModel:
    """Read a model file of any released version. If ``path`` is a directory, read its ``model.safetensors``."""
    description, tensors, version = schemas.FORMAT.read(path)
    description = schemas.migrate_description(description, version)
    with report_schema_errors(path):
        values = schemas.MODEL.decode(description)
        weight_by_key, bias = values["ensemble"]
        weight_by_name = {schemas.MODEL_NAMES.decode_key(key): weight for key, weight in weight_by_key.items()}
        options = FitOptions(**schemas.OPTIONS.decode(values["options"]))
        task_key, task_record = values["task"]
        preprocessor = _decode_preprocessor(values["preprocessor"])
        if schemas.TARGETS_TENSOR in tensors:
            preprocessor = replace(preprocessor, targets=tensors.pop(schemas.TARGETS_TENSOR).numpy())
        task = get_task_class(schemas.TASK_NAMES.decode_key(task_key)).from_record(task_record, options)
        candidates = _decode_candidates(values["candidates"], tensors)
        for candidate in candidates:
            check_candidate(candidate, task.num_outputs)
        return FittedModel(
            task=task,
            preprocessor=preprocessor,
            candidates=candidates,
            ensemble=StackingEnsemble(weight_by_name, bias),
            options=options,
            read_options=ReadOptions(**READ_OPTIONS.decode(values["read_options"])),
            metrics=values["metrics"],
        )


def _decode_candidates(config_by_key: dict[str, Record], tensors: dict[str, Tensor]) -> list[Candidate]:
    weights_by_key: dict[str, dict[str, Tensor]] = {key: {} for key in config_by_key}
    for tensor_name, tensor in tensors.items():
        key, _, parameter_name = tensor_name.partition("/")
        if key not in weights_by_key:
            raise SchemaError(f"the tensor {tensor_name!r} belongs to none of its models")
        weights_by_key[key][parameter_name] = tensor

    candidates = []
    for key, stored_config in config_by_key.items():
        spec = MODELS[schemas.MODEL_NAMES.decode_key(key)]
        hyperparameters = schemas.SETTINGS_BY_MODEL[key].decode(stored_config)
        config = spec.create_config(hyperparameters) if spec.is_network else None
        candidates.append(Candidate(spec.name, config, weights_by_key[key]))
    return candidates


def _get_field_values(record: Any) -> Record:
    """Return a dataclass's fields by name. Unlike ``asdict``, this does not copy lists of all node ids or tokens."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _encode_preprocessor(state: PreprocessorState) -> Record:
    values = _get_field_values(state) | {"encoder": encode_encoder(state.encoder)}
    del values["targets"]  # they are a tensor
    values["derived_features"] = state.derived_features.to_record()
    values["node_ids"] = _encode_ids(state.node_ids)
    values["training_ids"] = None if state.training_ids is None else _encode_ids(state.training_ids)
    values["reference_edges"] = [_encode_ids(endpoints) for endpoints in state.reference_edges]
    if state.edge_statistics is not None:
        statistics = _get_field_values(state.edge_statistics)
        statistics["weights"] = statistics["weights"] and encode_number_statistics(statistics["weights"])
        values["edge_statistics"] = schemas.EDGE_STATISTICS.encode(statistics)
    if state.structure_scaler is not None:
        scaler = _rename_structural_features(state.structure_scaler, schemas.STRUCTURAL_FEATURES.encode_prefix)
        values["structure_scaler"] = schemas.SCALING.encode(_get_field_values(scaler))
    return schemas.PREPROCESSOR.encode(values)


def _decode_preprocessor(record: Record) -> PreprocessorState:
    values = schemas.PREPROCESSOR.decode(record)
    values["encoder"] = decode_encoder(values["encoder"])
    values["derived_features"] = DerivedFeatures.from_record(values["derived_features"])
    values["node_ids"] = base64.b64decode(values["node_ids"])
    values["training_ids"] = None if values["training_ids"] is None else base64.b64decode(values["training_ids"])
    values["reference_edges"] = [base64.b64decode(endpoints) for endpoints in values["reference_edges"]]
    if values["edge_statistics"] is not None:
        statistics = schemas.EDGE_STATISTICS.decode(values["edge_statistics"])
        statistics["weights"] = statistics["weights"] and decode_number_statistics(statistics["weights"])
        values["edge_statistics"] = EdgeStatistics(**statistics)
    if values["structure_scaler"] is not None:
        scaler = FeatureScaler(**schemas.SCALING.decode(values["structure_scaler"]))
        values["structure_scaler"] = _rename_structural_features(scaler, schemas.STRUCTURAL_FEATURES.decode_prefix)
    return PreprocessorState(**values)


def _encode_ids(digests: bytes) -> str:
    return base64.b64encode(digests).decode()


def _encode_group_statistics(statistics: GroupStatistics) -> Record:
    values = _get_field_values(statistics)
    values["num_present"] = statistics.num_present.tolist()
    values["numbers"] = encode_number_statistics(statistics.numbers)
    values["count_frequencies"] = statistics.count_frequencies.tolist()
    return schemas.GROUP_STATISTICS.encode(values)


def _decode_group_statistics(record: Record) -> GroupStatistics:
    values = schemas.GROUP_STATISTICS.decode(record)
    values["num_present"] = np.array(values["num_present"])
    values["numbers"] = decode_number_statistics(values["numbers"])
    values["count_frequencies"] = np.array(values["count_frequencies"])
    return GroupStatistics(**values)


def _rename_structural_features(scaler: FeatureScaler, rename_prefix: Callable[[str, str], str]) -> FeatureScaler:
    """Translate the scaler's column names between the code and the file. An edge type in a name is not translated."""
    return replace(
        scaler,
        count_columns=[rename_prefix(name, EDGE_TYPE_SEPARATOR) for name in scaler.count_columns],
        numeric_columns=[rename_prefix(name, EDGE_TYPE_SEPARATOR) for name in scaler.numeric_columns],
    )


def encode_encoder(encoder: FeatureEncoder) -> Record:
    """Return the JSON record of a feature encoder."""
    values = _get_field_values(encoder)
    del values["inferred_types"]
    values["columns"] = [_encode_column(column) for column in encoder.columns]
    values["scalers"] = [schemas.SCALING.encode(_get_field_values(scaler)) for scaler in encoder.scalers]
    values["statistics"] = [_encode_group_statistics(statistics) for statistics in encoder.statistics]
    return schemas.ENCODER.encode(values)


def decode_encoder(record: Record) -> FeatureEncoder:
    """Return the feature encoder of a JSON record."""
    values = schemas.ENCODER.decode(record)
    values["columns"] = [_decode_column(column) for column in values["columns"]]
    values["scalers"] = [FeatureScaler(**schemas.SCALING.decode(scaler)) for scaler in values["scalers"]]
    values["statistics"] = [_decode_group_statistics(statistics) for statistics in values["statistics"]]
    return FeatureEncoder(**values)


def _encode_column(column: ColumnSpec) -> list[Any]:
    type_key = schemas.COLUMN_KINDS.encode_name(column.column_type.value)
    reason_key = schemas.COLUMN_REASONS.encode_name(column.reason.value)
    defaults = Notation()._asdict()
    notation = {name: value for name, value in column.notation._asdict().items() if value != defaults[name]}
    return [column.name, type_key, reason_key, schemas.NOTATION.encode(notation)]


def _decode_column(stored_column: list[Any]) -> ColumnSpec:
    name, type_key, reason_key, notation = stored_column
    column_type = ColumnType(schemas.COLUMN_KINDS.decode_key(type_key))
    reason = ColumnReason(schemas.COLUMN_REASONS.decode_key(reason_key))
    return ColumnSpec(name, column_type, reason, Notation(**schemas.NOTATION.decode(notation)))
