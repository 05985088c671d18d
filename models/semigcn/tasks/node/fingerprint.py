"""The hashes in checkpoint paths. If one changes, a fit that an earlier release started no longer resumes."""

import json
from collections.abc import Buffer, Iterator, Sequence
from dataclasses import asdict

import numpy as np
import xxhash
from scipy import sparse

from ...baselines.network_method import NetworkMethod
from ...io.node_graph import NodeGraph
from ...preprocessing.edge_aggregates import AggregateKey
from ...serialization.classifier import MODEL_NAMES, SETTINGS_BY_MODEL
from ...training import Sampling
from ...utils.chunks import split_rows
from .options import FitOptions
from .task import Task
from .task_names import CLASSIFICATION

# The options that affect training, in the order in which they are hashed.
HASHED_OPTION_NAMES = (
    *("model", "hidden", "layers", "dropout", "learning_rate", "weight_decay", "epochs"),
    *("balanced", "columns", "seed"),
)


def compute_fit_fingerprint(
    graph: NodeGraph, y: np.ndarray, task: Task, options: FitOptions, sampling: Sampling | None
) -> str:
    """Hash the data and options that a fit depends on. The result names its checkpoint directory.

    Args:
        graph: The graph, with its raw columns.
        y: The encoded targets of all nodes.
        task: Defines their encoding.
        options: The estimator's parameters.
        sampling: The sampling in effect, which a memory limit can turn on without ``options`` asking for it.
    """
    sampling_sizes = None if sampling is None else [sampling.fanout, sampling.batch_size]
    hashed_options = {name: getattr(options, name) for name in HASHED_OPTION_NAMES}
    hashed_options |= {"fanout": sampling_sizes, "batch_size": sampling_sizes}
    task_record = task.to_record()
    encoding = task_record["classes"] if task.name == CLASSIFICATION else [task.name, task_record]
    digest = xxhash.xxh3_64(json.dumps([[hashed_options, encoding], graph.directed]).encode())
    for buffer in _iter_graph_buffers(graph, y):
        digest.update(buffer)
    return digest.hexdigest()


def add_folds_to_fingerprint(fingerprint: str, test_fold: np.ndarray) -> str:
    """Extend a fit's fingerprint with folds that are not the default ones, since runs are resumed by fold index."""
    return xxhash.xxh3_64_hexdigest(fingerprint.encode() + test_fold.astype(np.int64).tobytes())


def add_edge_features_to_fingerprint(fingerprint: str, directed: bool, keys: Sequence[AggregateKey]) -> str:
    """Extend a fit's fingerprint with the direction and the edge aggregates that preprocessing chose."""
    return xxhash.xxh3_64_hexdigest(json.dumps([fingerprint, directed, keys]).encode())


def compute_checkpoint_prefix(model_name: str, config: NetworkMethod, in_channels: int) -> str:
    """Return the prefix of a network's checkpoint files: its name and a hash of its configuration.

    The hash covers what the fit's fingerprint does not: a later release may have other defaults or other features.
    """
    stored_name = MODEL_NAMES.encode_name(model_name)
    stored_config = SETTINGS_BY_MODEL[stored_name].encode(asdict(config))
    config_hash = xxhash.xxh32_hexdigest(f"{stored_config} {in_channels}".encode())
    return f"{stored_name}-{config_hash}"


def _iter_graph_buffers(graph: NodeGraph, y: np.ndarray) -> Iterator[Buffer]:
    """Yield a header and the raw bytes of each array and column, in chunks so that no large array is copied."""
    for array in map(np.asarray, _list_graph_arrays(graph, y)):
        yield f"{array.dtype}{array.shape}".encode()
        for rows in split_rows(len(array), array[:1].size):
            yield np.ascontiguousarray(array[rows])
    named_columns = [("", graph.ids)] + [(name, column.values) for name, column in graph.columns.items()]
    for name, values in named_columns:
        yield f"{name} {values.type} {values.offset} {len(values)}".encode()
        yield from filter(None, values.buffers())


def _list_graph_arrays(graph: NodeGraph, y: np.ndarray) -> list[np.ndarray]:
    arrays = [y, graph.edge_index.T]
    if graph.edge_weight is not None:
        arrays.append(graph.edge_weight)
    for attribute in graph.edge_attributes:
        arrays += [np.array([attribute.name, str(graph.are_edge_attributes_requested)]), attribute.values]
    if graph.edge_type is not None:
        type_codes, type_names = graph.encode_edge_types()
        arrays += [type_codes, np.array(type_names)]
    if graph.feature_matrix is not None:
        x = graph.feature_matrix.values
        arrays.append(np.array(graph.feature_matrix.names or []))
        arrays += [x.indptr, x.indices, x.data] if sparse.issparse(x) else [x]
    return arrays
