"""Convert the train, validation and test masks of a PyG ``Data`` or an npz file to split columns."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .node_graph import Column

# The values of a split column. A node that is in several sets is assigned to the first.
SPLIT_SET_NAMES = ("train", "validation", "test")

_SET_PATTERN = r"(?:(?P<train>train(?:ing)?)|(?P<validation>val|valid|validation|dev)|(?P<test>test(?:ing)?))"
_KIND_PATTERN = r"(?:masks?|idxs?|index|indices|ids|nodes)"
_KEY_PATTERNS = (re.compile(f"{_SET_PATTERN}_{_KIND_PATTERN}"), re.compile(f"{_KIND_PATTERN}_{_SET_PATTERN}"))


def find_split_keys(keys: Iterable[str]) -> dict[str, str]:
    """Return the key of each set's mask or index array, by the name of the set.

    >>> find_split_keys(["x", "train_masks", "idx_val", "test_edge_index"])
    {'train': 'train_masks', 'validation': 'idx_val'}
    """
    key_by_set_name: dict[str, str] = {}
    for key in sorted(keys, key=lambda key: "mask" not in key):
        for pattern in _KEY_PATTERNS:
            match = pattern.fullmatch(key.lower())
            if match and match.lastgroup:
                key_by_set_name.setdefault(match.lastgroup, key)
    return key_by_set_name


def _convert_to_masks(source_name: str, key: str, values: Any, num_nodes: int) -> np.ndarray:
    """Convert masks or node indices, for one or several splits, to masks of shape ``[num_splits, num_nodes]``."""
    if isinstance(values, list | tuple) and len(values) > 0 and np.ndim(values[0]) == 1:  # their lengths may differ
        return np.concatenate([_convert_to_masks(source_name, key, split, num_nodes) for split in values])
    array = np.asarray(values)
    if array.ndim in (1, 2) and array.dtype.kind in "biuf":
        is_binary = bool(((array == 0) | (array == 1)).all())
        if num_nodes in array.shape and is_binary and (array.dtype.kind == "b" or "mask" in key or num_nodes > 2):
            # PyG has one split per column, and the npz files of the benchmark datasets have one per row.
            masks = array.T if len(array) == num_nodes else array
            return np.atleast_2d(masks).astype(bool)

        is_index = array.dtype.kind in "iu" and bool(((array >= 0) & (array < num_nodes)).all())
        if is_index or array.size == 0:
            indices = np.atleast_2d(array.T if array.shape[1:] == (1,) else array).astype(np.int64)
            masks = np.zeros((len(indices), num_nodes), dtype=bool)
            np.put_along_axis(masks, indices, True, axis=1)
            return masks
    raise InputError(
        f"{key} in {source_name} has type {array.dtype} and shape {list(array.shape)}; it must be a mask of "
        f"{num_nodes} nodes, or node indices from 0 to {num_nodes - 1}; correct or remove it"
    )


def _make_split_column(source_name: str, set_indices: np.ndarray) -> Column:
    """Create a column from each node's index in ``SPLIT_SET_NAMES``, or -1."""
    values = pa.array(SPLIT_SET_NAMES).take(pa.array(set_indices, mask=set_indices < 0))
    return Column(values, lambda node: f"element {node} of the masks in {source_name}")


def convert_split_masks(
    source_name: str, keys: Iterable[str], get_array: Callable[[str], Any], num_nodes: int
) -> dict[str, Column]:
    """Convert masks or index arrays to the column ``split``, or to ``split_0``, ``split_1``, ... for several splits.

    A node that is in no set has a null or, if there is no training mask, is a training node.

    Args:
        source_name: The path or a description of the graph, for messages.
        keys: The names of all of the graph's arrays.
        get_array: Returns the array with the given name.
        num_nodes: The number of nodes.

    Raises:
        InputError: If an array is neither a mask nor node indices, or the sets have different numbers of splits.
    """
    key_by_set_name = find_split_keys(keys)
    masks_by_set_name = {
        set_name: _convert_to_masks(source_name, key, get_array(key), num_nodes)
        for set_name, key in key_by_set_name.items()
    }
    num_splits = max(map(len, masks_by_set_name.values()), default=0)
    set_indices = np.full((num_splits, num_nodes), -1 if "train" in masks_by_set_name else 0, dtype=np.int8)
    for set_name in reversed(SPLIT_SET_NAMES):
        masks = masks_by_set_name.get(set_name)
        if masks is None:
            continue
        if len(masks) not in (1, num_splits):
            raise InputError(
                f"{key_by_set_name[set_name]} in {source_name} has {len(masks)} splits where another mask has "
                f"{num_splits}; give each mask {num_splits} splits, or one that they share"
            )
        np.copyto(set_indices, SPLIT_SET_NAMES.index(set_name), where=masks)

    names = ["split"] if num_splits == 1 else [f"split_{index}" for index in range(num_splits)]
    return {name: _make_split_column(source_name, indices) for name, indices in zip(names, set_indices, strict=True)}
