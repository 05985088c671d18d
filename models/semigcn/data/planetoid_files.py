"""Validate the eight files of a Planetoid dataset, and convert them to tensors with PyG's readers."""

import contextlib
import io
import pickle
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import NELL, Planetoid

from ..errors import InputError
from .safe_pickle import unpickle_safely

FILE_SUFFIXES = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")

_LABEL_SUFFIXES = ("y", "ty", "ally")
# Groups of files whose arrays must have the same size along an axis.
_SHAPE_CONSTRAINTS = (
    (("x", "tx", "allx"), 1),
    (_LABEL_SUFFIXES, 1),
    (("x", "y"), 0),
    (("allx", "ally"), 0),
    (("tx", "ty", "test.index"), 0),
)


def parse_planetoid_files(name: str, paths: Mapping[str, Path], contents: Mapping[str, bytes]) -> dict[str, Tensor]:
    """Parse the files of a Planetoid dataset into COO feature arrays, edges, labels and masks.

    Args:
        name: The name of the dataset.
        paths: The path of each file, by suffix.
        contents: The bytes of each file, by suffix.

    Returns:
        The COO features ``x_indices`` and ``x_values``, ``edge_index``, ``y`` (-1 for an unlabeled node), the three
        masks, ``sizes`` (nodes, features and classes) and ``raw_counts`` (the fields of ``RawCounts``).

    Raises:
        InputError: If a file is corrupt, or the files are inconsistent with each other.
    """
    parsed = {suffix: _parse_file(suffix, paths[suffix], contents[suffix]) for suffix in FILE_SUFFIXES}
    inconsistency = _find_inconsistency(parsed)
    if inconsistency is not None:
        raise _make_inconsistency_error(paths, inconsistency)
    data = _process_with_pyg(name, paths, parsed)

    # PyG assigns class 0 to an all-zero row of a label file.
    is_labeled = torch.zeros_like(data.train_mask)
    is_labeled[: len(parsed["ally"])] = torch.from_numpy(parsed["ally"].any(1))
    is_labeled[parsed["test.index"]] = torch.from_numpy(parsed["ty"].any(1))

    adjacency_lists = parsed["graph"]
    num_adjacency_entries = sum(map(len, adjacency_lists.values()))
    num_self_loops = sum(neighbors.count(node) for node, neighbors in adjacency_lists.items())
    num_classes = parsed["y"].shape[1]
    x = data.x.to_sparse_coo().coalesce()
    return {
        "x_indices": x.indices().int(),
        "x_values": x.values(),
        "sizes": torch.tensor([*x.shape, num_classes]),
        "raw_counts": torch.tensor([num_adjacency_entries, num_self_loops, parsed["allx"].shape[1]]),
        "edge_index": data.edge_index,
        "y": data.y.masked_fill(~is_labeled, -1),
        "train_mask": data.train_mask & is_labeled,
        "val_mask": data.val_mask & is_labeled,
        "test_mask": data.test_mask & is_labeled,
    }


def _parse_file(suffix: str, path: Path, content: bytes) -> Any:
    """Parse one file into the test indices, the adjacency lists or a matrix, depending on its suffix."""
    if suffix == "test.index":
        return _parse_test_index(path, content)
    try:
        value = unpickle_safely(content)
    except ValueError as error:
        raise InputError(
            f"{path} is neither the published file nor a pickle of numeric arrays ({error}); download it again"
        ) from error

    if suffix == "graph":
        if not isinstance(value, dict):
            raise InputError(f"{path} must contain adjacency lists; download it again")
        return value
    if isinstance(value, dict) or value.ndim != 2:
        raise InputError(f"{path} must contain a matrix; download it again")
    if suffix in _LABEL_SUFFIXES and not isinstance(value, np.ndarray):
        return value.toarray()
    return value


def _parse_test_index(path: Path, content: bytes) -> np.ndarray:
    try:
        return np.array(content.decode("utf-8-sig").split(), dtype=np.int64)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} must contain one node index per line ({error}); download it again") from error


def _find_inconsistency(parsed: Mapping[str, Any]) -> str | None:
    """Describe the first contradiction between the parsed files, if any. PyG would silently misalign the nodes."""
    for suffixes, axis in _SHAPE_CONSTRAINTS:
        sizes = {suffix: parsed[suffix].shape[axis] for suffix in suffixes}
        if len(set(sizes.values())) > 1:
            unit = "rows" if axis == 0 else "columns"
            return ", ".join(f"{suffix} has {size} {unit}" for suffix, size in sizes.items())

    test_index = parsed["test.index"]
    num_nodes = len(parsed["graph"])
    if (
        len(test_index) == 0
        or len(set(test_index)) < len(test_index)
        or test_index.min() < parsed["allx"].shape[0]
        or test_index.max() >= num_nodes
    ):
        return "test.index must list distinct nodes of the graph that come after the rows of allx"
    for node, neighbors in parsed["graph"].items():
        if not all(0 <= index < num_nodes for index in (node, *neighbors)):
            return f"graph contains a node index outside 0 to {num_nodes - 1}"
    return None


def _make_inconsistency_error(paths: Mapping[str, Path], cause: object) -> InputError:
    return InputError(f"the files {paths['x'].with_suffix('.*')} are inconsistent ({cause}); download them again")


def _process_with_pyg(name: str, paths: Mapping[str, Path], parsed: Mapping[str, Any]) -> Data:
    """Run PyG's dataset class on the parsed files.

    PyG unpickles its input without restriction, so it reads only copies written here from the validated arrays.
    """
    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        raw_directory = Path(root, "raw") if name == "nell" else Path(root, name, "raw")
        raw_directory.mkdir(parents=True)
        for suffix, value in parsed.items():
            raw_path = raw_directory / paths[suffix].name
            if suffix == "test.index":
                raw_path.write_bytes("".join(f"{node}\n" for node in value).encode())
            else:
                raw_path.write_bytes(pickle.dumps(value))
        try:
            dataset = NELL(root) if name == "nell" else Planetoid(root, name)
            return dataset[0]
        except (IndexError, RuntimeError) as error:
            raise _make_inconsistency_error(paths, error) from error
