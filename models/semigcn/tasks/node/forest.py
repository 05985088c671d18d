"""Decision trees as flat arrays: conversion from LightGBM, validation, and inference without LightGBM."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...kernels.cpu.compiler import jit_kernel
from ...kernels.cpu.parallel import parallel_for_python
from ...serialization.schema import SchemaError

# The value of ``split_columns`` at a leaf.
LEAF = -1
# The rows that pass through one tree before the next tree is read, so that both stay in the CPU cache.
ROWS_PER_BLOCK = 128
WORK_PER_TREE_AND_ROW = 40


class Forest(NamedTuple):
    """Trees whose leaf values are summed per output. Their vertices are numbered so that a child follows its parent.

    Args:
        roots: The root vertex of each tree, int32 ``[num_trees]``.
        outputs: The output that each tree adds to, int32 ``[num_trees]``.
        split_columns: The column that each vertex compares, or ``LEAF``, int32 ``[num_vertices]``.
        values: The threshold of a split, or the value of a leaf, float32 ``[num_vertices]``.
        children: The next vertex for a value up to the threshold and above it, int32 ``[num_vertices, 2]``.
    """

    roots: np.ndarray
    outputs: np.ndarray
    split_columns: np.ndarray
    values: np.ndarray
    children: np.ndarray

    @staticmethod
    def from_lightgbm(model_text: str, output: int) -> "Forest":
        """Convert the ``model_to_string()`` of a booster with one output, numeric splits and no missing values."""
        return concatenate_forests([_parse_tree(text, output) for text in model_text.split("\nTree=")[1:]])

    @staticmethod
    def from_tensors(tensors: Mapping[str, torch.Tensor], prefix: str) -> "Forest":
        """Undo :meth:`to_tensors`."""
        return Forest(*(tensors[prefix + name].numpy(force=True) for name in Forest._fields))

    def to_tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        """Return the arrays, each named by ``prefix`` and its field."""
        return {prefix + name: torch.from_numpy(array) for name, array in self._asdict().items()}

    def check_structure(self, num_columns: int, num_outputs: int) -> None:
        """Raise ``SchemaError`` unless every traversal stays within the arrays and ends at a finite leaf."""
        num_trees = self.roots.size
        num_vertices = self.values.size
        expected_layouts = [
            (np.int32, (num_trees,)),
            (np.int32, (num_trees,)),
            (np.int32, (num_vertices,)),
            (np.float32, (num_vertices,)),
            (np.int32, (num_vertices, 2)),
        ]
        if [(array.dtype, array.shape) for array in self] != expected_layouts:
            raise SchemaError("the arrays of its trees have wrong shapes or dtypes")
        splits = np.flatnonzero(self.split_columns != LEAF)
        index_ranges = {
            "roots": (self.roots, 0, num_vertices),
            "outputs": (self.outputs, 0, num_outputs),
            "split_columns": (self.split_columns, LEAF, num_columns),
            "children": (self.children[splits], splits[:, None] + 1, num_vertices),
        }
        for name, (indices, start, stop) in index_ranges.items():
            if ((indices < start) | (indices >= stop)).any():
                raise SchemaError(f"the {name} of its trees have an index that is out of range")
        if not np.isfinite(self.values).all():
            raise SchemaError("the values of its trees are not all finite")

    def sum_leaves(self, x: np.ndarray, num_outputs: int) -> np.ndarray:
        """Return the sum of the leaf values for each row of the float32 ``x``, shape ``[num_rows, num_outputs]``."""
        sums = np.zeros((len(x), num_outputs), np.float32)
        work = WORK_PER_TREE_AND_ROW * len(x) * len(self.roots)
        parallel_for_python(_add_leaf_values, work, *self, np.require(x, np.float32, ["C", "W"]), sums)
        return sums


def concatenate_forests(forests: Sequence[Forest]) -> Forest:
    """Return one forest with the trees of all ``forests``, of which there must be at least one."""
    offsets = np.cumsum([0] + [len(forest.values) for forest in forests[:-1]], dtype=np.int32)
    shifted_forests = [
        forest._replace(roots=forest.roots + offset, children=forest.children + offset)
        for forest, offset in zip(forests, offsets, strict=True)
    ]
    return Forest(*map(np.concatenate, zip(*shifted_forests, strict=True)))


def _parse_tree(text: str, output: int) -> Forest:
    """Convert one tree of LightGBM's text format, in which the child ``~i`` is leaf ``i``."""
    fields = dict(re.findall(r"^(split_feature|threshold|left_child|right_child|leaf_value)=(.*)$", text, re.MULTILINE))
    arrays = {name: np.array(numbers.split(), float) for name, numbers in fields.items()}
    num_splits = len(arrays["threshold"])
    num_leaves = len(arrays["leaf_value"])
    children = np.stack([arrays["left_child"], arrays["right_child"]], axis=1).astype(np.int32)
    children = np.where(children >= 0, children, num_splits + ~children)

    # Rounding a threshold down to float32 does not change its comparison with any float32 value.
    max_value = np.finfo(np.float32).max
    thresholds = arrays["threshold"].clip(-max_value, max_value).astype(np.float32)
    thresholds = np.where(thresholds > arrays["threshold"], np.nextafter(thresholds, -max_value), thresholds)
    return Forest(
        roots=np.zeros(1, np.int32),
        outputs=np.full(1, output, np.int32),
        split_columns=np.append(arrays["split_feature"], np.full(num_leaves, LEAF)).astype(np.int32),
        values=np.append(thresholds, arrays["leaf_value"]).astype(np.float32),
        children=np.vstack([children, np.zeros((num_leaves, 2), np.int32)]),
    )


@jit_kernel()
def _add_leaf_values(
    roots: np.ndarray,
    outputs: np.ndarray,
    split_columns: np.ndarray,
    values: np.ndarray,
    children: np.ndarray,
    x: np.ndarray,
    sums: np.ndarray,
    task_index: int,
    num_tasks: int,
) -> None:
    for start in range(task_index * ROWS_PER_BLOCK, len(x), num_tasks * ROWS_PER_BLOCK):
        for tree in range(len(roots)):
            for row in range(start, min(start + ROWS_PER_BLOCK, len(x))):
                vertex = roots[tree]
                while split_columns[vertex] != LEAF:
                    vertex = children[vertex, np.int64(x[row, split_columns[vertex]] > values[vertex])]
                sums[row, outputs[tree]] += values[vertex]
