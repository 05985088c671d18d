"""Write a graph to a store, a directory of files that are memory-mapped when read. See docs/large-graphs.md."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa
import xxhash
from scipy import sparse

from .. import __version__
from ..errors import InputError, format_argument
from ..serialization import store as schemas
from ..serialization.schema import report_schema_errors
from ..utils.files import replace_directory
from .adjacency import Adjacency
from .array_files import mmap_matrix, save_matrix
from .arrow_spill import mmap_arrow_streams, write_arrow_streams
from .column_names import find_column
from .node_graph import Column, EdgeAttribute, FeatureMatrix, NodeGraph
from .options import ReadOptions

MANIFEST_FILE_NAME = "semigcn-store.json"
NODES_FILE_NAME = "nodes.arrows"
_ARRAY_FILE_NAME_PATTERN = (
    r"(edges|weights|types|attribute-\d+|strengths|(links|features)(-(data|indices|indptr|shape))?)\.npy"
)

# The fields of NodeGraph and of Adjacency that are stored in the manifest.
_GRAPH_FIELDS = (
    *("directed", "builtin_label_name", "has_implicit_ids", "num_edge_only_nodes", "notes"),
    *("has_integer_ids", "weight_name", "edge_type_name", "ignored_edge_columns", "is_direction_declared"),
)
_ADJACENCY_FIELDS = ("is_weighted", "weight_scale", "num_self_loops", "num_duplicate_edges")


# The options that take effect only while the edge list, or the node table and the features, are parsed.
_EDGE_OPTION_NAMES = ("source", "target", "weight", "edge_type", "header", "bipartite")
_TABLE_OPTION_NAMES = ("id", "node_header", "duplicates", "first_id", "exact_ids")


class Manifest(TypedDict):
    """The contents of a store's manifest. :mod:`semigcn.serialization.store` maps these names to the file's keys."""

    format: str
    version: int
    package_version: str
    read_options: dict[str, Any]
    graph: dict[str, Any]
    edge_type_names: list[str] | None
    edge_attributes: list[dict[str, Any]]
    adjacency: dict[str, Any]
    feature_names: list[str] | None
    file_checksums: dict[str, str]
    checksum: str


def is_store(path: Path) -> bool:
    """Return whether ``path`` is a directory with a store's manifest."""
    return (path / MANIFEST_FILE_NAME).exists()


def list_unrecognized_files(path: Path) -> list[Path]:
    """List the entries in a store's directory that are not part of the store format."""
    return [
        entry
        for entry in path.iterdir()
        if entry.name not in (MANIFEST_FILE_NAME, NODES_FILE_NAME)
        and not re.fullmatch(_ARRAY_FILE_NAME_PATTERN, entry.name)
    ]


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest()


def _compute_manifest_checksum(record: Mapping[str, Any]) -> str:
    """Hash the JSON of an encoded manifest, excluding its own ``checksum`` key."""
    content = {key: value for key, value in record.items() if key != "checksum"}
    return xxhash.xxh3_128_hexdigest(json.dumps(content).encode())


def _write_node_columns(graph: NodeGraph, path: Path) -> None:
    """Write one Arrow stream for the ids, then one for each column."""
    named_arrays = [("id", graph.ids), *((name, column.values) for name, column in graph.columns.items())]
    with path.open("wb") as file:
        write_arrow_streams(file, ([pa.record_batch([values], [name])] for name, values in named_arrays))


def write_store(graph: NodeGraph, path: Path, options: ReadOptions) -> None:
    """Write a graph to the directory ``path``, replacing it atomically.

    Args:
        graph: A graph whose ``adjacency`` is set, and whose labels are still in ``columns``.
        path: The store's directory.
        options: The options with which the graph was read.
    """
    adjacency = graph.adjacency
    assert adjacency is not None
    edge_type_indices = None
    edge_type_names = None
    if graph.edge_type is not None:
        edge_type_indices, edge_type_names = graph.encode_edge_types()
    array_by_file_stem = {
        "edges": graph.edge_index.T,
        "weights": graph.edge_weight,
        "types": edge_type_indices,
        "strengths": adjacency.weighted_degree,
        "links": adjacency.matrix,
        "features": None if graph.feature_matrix is None else graph.feature_matrix.values,
        **{f"attribute-{index}": attribute.values for index, attribute in enumerate(graph.edge_attributes)},
    }

    with replace_directory(path) as directory:
        _write_node_columns(graph, directory / NODES_FILE_NAME)
        for file_stem, array in array_by_file_stem.items():
            if array is not None:
                save_matrix(directory, file_stem, array)
        manifest = Manifest(
            format=schemas.FORMAT_NAME,
            version=schemas.VERSION,
            package_version=__version__,
            read_options=schemas.READ_OPTIONS.encode(replace(options, multilabel=None, regression=None).to_keywords()),
            graph=schemas.GRAPH.encode({name: getattr(graph, name) for name in _GRAPH_FIELDS}),
            edge_type_names=edge_type_names,
            edge_attributes=[
                schemas.EDGE_ATTRIBUTE.encode({"name": name, "is_date": is_date})
                for name, _, is_date in graph.edge_attributes
            ],
            adjacency=schemas.ADJACENCY.encode({name: getattr(adjacency, name) for name in _ADJACENCY_FIELDS}),
            feature_names=None if graph.feature_matrix is None else graph.feature_matrix.names,
            file_checksums={file.name: _compute_file_checksum(file) for file in sorted(directory.iterdir())},
            checksum="",
        )
        record = schemas.MANIFEST.encode(manifest)
        record["checksum"] = _compute_manifest_checksum(record)
        (directory / MANIFEST_FILE_NAME).write_text(json.dumps(record, indent=1) + "\n")


def _make_corruption_error(path: Path) -> InputError:
    return InputError(f"{path} is damaged or missing; copy the store again, or recreate it with semigcn prepare")


def read_manifest(path: Path) -> Manifest:
    """Read, verify and decode the manifest of the store at ``path``.

    Raises:
        InputError: If the manifest is corrupt, has another format version, or has an unknown or missing key.
    """
    manifest_path = path / MANIFEST_FILE_NAME
    try:
        record = dict(json.loads(manifest_path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise _make_corruption_error(manifest_path) from error
    version = record.get("version", schemas.VERSION)
    if version not in schemas.READABLE_VERSIONS:
        raise InputError(f"{path} has format version {version}, not {schemas.VERSION}; upgrade semigcn")
    if record.get("checksum") != _compute_manifest_checksum(record):
        raise _make_corruption_error(manifest_path)

    with report_schema_errors(manifest_path):
        if version < 3:
            record = schemas.VERSION_2_MANIFEST_DEFAULTS | record
        manifest = cast(Manifest, schemas.MANIFEST.decode(record))
        manifest["edge_attributes"] = list(map(schemas.EDGE_ATTRIBUTE.decode, manifest["edge_attributes"]))
        manifest["read_options"] = schemas.READ_OPTIONS.decode(manifest["read_options"])
        if version == 1:
            manifest["graph"] = schemas.VERSION_1_GRAPH_DEFAULTS | manifest["graph"]
        if version < 3:
            manifest["graph"] = schemas.VERSION_2_GRAPH_DEFAULTS | manifest["graph"]
        manifest["graph"] = schemas.GRAPH.decode(manifest["graph"])
        manifest["adjacency"] = schemas.ADJACENCY.decode(manifest["adjacency"])
    return manifest


def read_stored_options(path: Path) -> dict[str, Any]:
    """Return the keywords of :class:`~semigcn.io.options.ReadOptions` with which the store at ``path`` was written."""
    return read_manifest(path)["read_options"]


def check_store_options(path: Path, keywords: Mapping[str, Any], *, has_tables: bool) -> None:
    """Reject the options that cannot be applied to a store, because it no longer has the files that they describe.

    Args:
        path: The store's directory.
        keywords: The fields of :class:`~semigcn.io.options.ReadOptions` that the user passed.
        has_tables: Whether a node table or features accompany the store, to which some options apply.
    """
    manifest = read_manifest(path)
    for name in _EDGE_OPTION_NAMES if has_tables else (*_EDGE_OPTION_NAMES, *_TABLE_OPTION_NAMES):
        value = keywords.get(name)
        if value is None or value == manifest["read_options"].get(name):
            continue
        if name in ("weight", "edge_type"):
            stored_column = manifest["graph"][f"{name}_name"]
            if value.lower() == "none" or (stored_column and find_column(value, [stored_column])):
                continue
        raise InputError(
            f"{format_argument(name, value)} cannot be applied to the store {path}, which was prepared without it; "
            "omit it, or prepare the store again with it"
        )


def _mmap_node_columns(path: Path) -> tuple[pa.Array, dict[str, Column]]:
    """Memory-map and validate the node ids and the columns of the store at ``path``."""
    tables = mmap_arrow_streams(path / NODES_FILE_NAME)
    named_arrays = [(table.column_names[0], table.column(0).chunk(0)) for table in tables]
    for _, values in named_arrays:
        values.validate(full=True)
    _, ids = named_arrays[0]

    def make_column(name: str, values: pa.Array) -> Column:
        return Column(values, lambda node: f"{path}, node '{ids[node]}', column '{name}'")

    return ids, {name: make_column(name, values) for name, values in named_arrays[1:]}


def _check_index_bounds(graph: NodeGraph, adjacency: Adjacency) -> None:
    """Validate all stored indices, because the kernels do not check bounds and a checksum can be forged."""
    matrices = [adjacency.matrix]
    if graph.feature_matrix is not None:
        matrices.append(graph.feature_matrix.values)
    for matrix in matrices:
        if isinstance(matrix, sparse.csr_array):
            matrix.check_format()

    num_nodes = graph.num_nodes
    edge_index = graph.edge_index
    has_valid_endpoints = edge_index.shape[1] == 0 or 0 <= edge_index.min() <= edge_index.max() < num_nodes
    if adjacency.matrix.shape != (num_nodes, num_nodes) or not has_valid_endpoints:
        raise ValueError("an edge refers to a node index that is out of range")
    if any(np.shape(attribute.values) != edge_index.shape[1:] for attribute in graph.edge_attributes):
        raise ValueError("an edge attribute does not have one value per edge")


def read_store(path: Path) -> NodeGraph:
    """Verify the checksums of a store's files, and memory-map them as a graph whose ``adjacency`` is set."""
    manifest = read_manifest(path)
    for file_name, checksum in manifest["file_checksums"].items():
        file_path = path / Path(file_name).name
        if not file_path.is_file() or _compute_file_checksum(file_path) != checksum:
            raise _make_corruption_error(file_path)

    ids, columns = _mmap_node_columns(path)
    edge_type = None
    if manifest["edge_type_names"] is not None:
        edge_type = pa.DictionaryArray.from_arrays(mmap_matrix(path, "types"), manifest["edge_type_names"])
    features = mmap_matrix(path, "features")
    adjacency = Adjacency(
        matrix=mmap_matrix(path, "links"), weighted_degree=mmap_matrix(path, "strengths"), **manifest["adjacency"]
    )
    graph_fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in manifest["graph"].items()
    }
    graph = NodeGraph(
        ids=ids,
        edge_index=mmap_matrix(path, "edges").T,
        edge_weight=mmap_matrix(path, "weights"),
        edge_type=edge_type,
        columns=columns,
        feature_matrix=None if features is None else FeatureMatrix(features, manifest["feature_names"]),
        adjacency=adjacency,
        edge_attributes=tuple(
            EdgeAttribute(values=mmap_matrix(path, f"attribute-{index}"), **record)
            for index, record in enumerate(manifest["edge_attributes"])
        ),
        **graph_fields,
    )
    _check_index_bounds(graph, adjacency)
    return graph
