"""Read graphs and feature matrices from npy, npz and Matrix Market files."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from ..errors import InputError
from ..utils.spill import SpillContext
from .array_files import CSR_COMPONENTS
from .column_names import format_names
from .edge_attributes import add_attribute_array
from .files import get_format_suffix, open_file, report_read_errors
from .node_graph import FeatureMatrix, NodeGraph, make_sequential_ids
from .objects import (
    convert_adjacency_matrix,
    convert_edge_index,
    convert_feature_matrix,
    convert_graph_array,
    convert_labels,
)
from .options import ReadOptions
from .split_masks import convert_split_masks

MATRIX_SUFFIXES = (".npy", ".npz", ".mtx")

# The keys of the arrays in an npz graph, in order of precedence. They are matched exactly.
NPZ_EDGE_KEYS = ("edges", "edge_index")
NPZ_WEIGHT_KEYS = ("edge_weight", "weights")
NPZ_EDGE_ATTRIBUTE_KEYS = ("edge_attr", "edge_features", "edge_feat")
NPZ_FEATURE_KEYS = ("node_features", "features", "node_feat", "x")
NPZ_LABEL_KEYS = ("node_labels", "labels", "label", "target", "y")
# The prefixes of the keys "data", "indices", "indptr" and "shape" of a CSR matrix in an npz graph.
NPZ_ADJACENCY_PREFIX = "adj_"
NPZ_SPARSE_FEATURE_PREFIX = "attr_"


def _is_scipy_npz(arrays: NpzFile) -> bool:
    """Return whether the file was written by ``scipy.sparse.save_npz``."""
    return "format" in arrays


def _find_key(arrays: NpzFile, keys: Iterable[str | None]) -> str | None:
    """Return the first of ``keys`` that names an array in the file."""
    return next((key for key in keys if key and key in arrays), None)


def _load_csr_components(arrays: NpzFile, prefix: str) -> sparse.csr_array:
    """Load and validate the CSR matrix whose component arrays have keys that start with ``prefix``."""
    components = tuple(arrays[f"{prefix}{component}"] for component in CSR_COMPONENTS)
    matrix = sparse.csr_array(components, shape=tuple(arrays[f"{prefix}shape"]))
    matrix.check_format()
    return matrix


def _load_single_matrix(path: Path, spill: SpillContext) -> Any:
    """Load a file that contains one dense or sparse matrix. With spilling, an npy file is memory-mapped."""
    suffix = get_format_suffix(path)
    if suffix == ".mtx":
        from scipy.io import mmread

        with open_file(path) as file:
            return mmread(file, spmatrix=False)
    if suffix == ".npy":
        return np.load(path, mmap_mode="r" if spill.enabled else None)
    with np.load(path) as arrays:
        if _is_scipy_npz(arrays):
            matrix = sparse.load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format()
            return matrix
        if len(arrays) != 1:
            raise InputError(f"{path} contains the arrays {format_names(list(arrays))}; save only the feature matrix")
        return arrays[arrays.files[0]]


def read_feature_matrix(path: Path, spill: SpillContext) -> FeatureMatrix:
    """Read node features from an npy, npz or Matrix Market file."""
    with report_read_errors(path, "a matrix"):
        return convert_feature_matrix(str(path), _load_single_matrix(path, spill), spill)


def read_matrix_graph(path: Path, spill: SpillContext) -> NodeGraph:
    """Read a graph from a file that contains one adjacency matrix or edge list. Matrix Market ids start at 1."""
    graph = convert_graph_array(str(path), _load_single_matrix(path, spill), spill)
    if get_format_suffix(path) == ".mtx":
        return replace(graph, ids=make_sequential_ids(graph.num_nodes, first_id=1))
    return graph


def _read_npz_features(path: Path, arrays: NpzFile, spill: SpillContext) -> FeatureMatrix | None:
    """Read the dense or CSR features of an npz graph, if it has any."""
    feature_key = _find_key(arrays, NPZ_FEATURE_KEYS)
    if feature_key:
        values = arrays[feature_key]
    elif f"{NPZ_SPARSE_FEATURE_PREFIX}data" in arrays:
        values = _load_csr_components(arrays, NPZ_SPARSE_FEATURE_PREFIX)
    else:
        return None
    return convert_feature_matrix(f"the features in {path}", values, spill)


def _read_npz_edges(path: Path, arrays: NpzFile, num_nodes: int | None, spill: SpillContext) -> NodeGraph:
    """Read the CSR adjacency or the edge list of an npz graph. ``num_nodes`` defaults to the largest index plus 1."""
    if f"{NPZ_ADJACENCY_PREFIX}data" in arrays:
        return convert_adjacency_matrix(str(path), _load_csr_components(arrays, NPZ_ADJACENCY_PREFIX), spill)
    edge_key = _find_key(arrays, NPZ_EDGE_KEYS)
    if edge_key is None:
        raise InputError(
            f"{path} contains the arrays {format_names(list(arrays))}; it needs one named edges or edge_index"
        )
    edge_index = arrays[edge_key]
    # An array of shape [2, 2] has one edge per row if its key is "edges", and one per column otherwise.
    if edge_index.shape[1] == 2 and (edge_key == "edges" or len(edge_index) != 2):
        edge_index = edge_index.T
    if num_nodes is None:
        num_nodes = int(edge_index.max(initial=-1)) + 1
    edge_index = edge_index.reshape(2, edge_index.shape[1])
    weight_key = _find_key(arrays, NPZ_WEIGHT_KEYS)
    graph = convert_edge_index(str(path), edge_index, arrays[weight_key] if weight_key else None, num_nodes, spill)
    attribute_key = _find_key(arrays, NPZ_EDGE_ATTRIBUTE_KEYS)
    return add_attribute_array(graph, attribute_key, arrays[attribute_key]) if attribute_key else graph


def read_npz_graph(path: Path, options: ReadOptions, spill: SpillContext) -> NodeGraph:
    """Read a graph from SciPy's sparse npz format, or from named arrays as in the public benchmark datasets."""
    with np.load(path) as arrays:
        if _is_scipy_npz(arrays):
            return read_matrix_graph(path, spill)
        feature_matrix = _read_npz_features(path, arrays, spill)
        label_key = _find_key(arrays, (options.label, *NPZ_LABEL_KEYS))
        labels = arrays[label_key] if label_key else None

        num_nodes = None
        if feature_matrix is not None:
            num_nodes = feature_matrix.values.shape[0]
        elif labels is not None:
            num_nodes = len(labels)
        graph = _read_npz_edges(path, arrays, num_nodes, spill)
        columns = convert_split_masks(str(path), arrays, arrays.__getitem__, graph.num_nodes)

    if label_key:
        columns[label_key] = convert_labels(f"the array {label_key} in {path}", labels, options.array_markers)
    return replace(graph, feature_matrix=feature_matrix, columns=columns, builtin_label_name=label_key)
