"""Aggregate features and labels over each node's neighborhood, as columns for models that do not read the graph."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...ops.extremum import spmm_extremum
from ...ops.sparse_matrix import SparseMatrix
from ...ops.spmm import spmm
from .inputs import GraphInputs

# A labeled node's two-hop aggregate omits the labels of its whole group. Subtracting only its own label would reveal
# that label: among the nodes around a hub, the remainder would be smaller exactly for those with the label.
NUM_LABEL_GROUPS = 8
MIN_WEIGHT_SUM = 1e-30

# Returns the row chunks of an adjacency matrix, for a product with the given number of channels.
ChunkIterator = Callable[[int], Iterable[tuple[slice, SparseMatrix]]]


def _list_directed_adjacencies(inputs: GraphInputs) -> list[ChunkIterator]:
    """Return the adjacency of the incoming and of the outgoing edges, or nothing if direction is not meaningful."""
    if not inputs.state.directed:
        return []
    return [partial(inputs.iter_directed_adjacency_chunks, incoming=incoming) for incoming in (True, False)]


def _aggregate(
    inputs: GraphInputs, iter_chunks: ChunkIterator, reduce: Callable[[SparseMatrix, Tensor], Tensor], x: Tensor
) -> Tensor:
    return inputs.concatenate_rows(reduce(matrix, x) for _, matrix in iter_chunks(x.size(1)))


def _compute_mean(matrix: SparseMatrix, x: Tensor) -> Tensor:
    weight_sums = torch.segment_reduce(matrix.values, "sum", offsets=matrix.pattern.csr.indptr, initial=0)
    return spmm(matrix, x).div_(weight_sums.clamp(min=MIN_WEIGHT_SUM)[:, None])


def _compute_extremum(matrix: SparseMatrix, x: Tensor, *, is_minimum: bool) -> Tensor:
    return spmm_extremum(SparseMatrix(matrix.pattern, torch.ones_like(matrix.values)), x, is_minimum)


def aggregate_features(inputs: GraphInputs, x: Tensor) -> list[Tensor]:
    """Aggregate ``x``, shape ``[num_nodes, num_channels]``. A node without neighbors gets zeros.

    Returns:
        Tensors of the same shape: the one-hop mean, maximum and minimum, the two-hop mean and, in a directed graph,
        the means over the incoming and the outgoing edges. Only the means use edge weights.
    """
    aggregate = partial(_aggregate, inputs, inputs.iter_adjacency_chunks)
    mean = aggregate(_compute_mean, x)
    return [
        mean,
        aggregate(partial(_compute_extremum, is_minimum=False), x),
        aggregate(partial(_compute_extremum, is_minimum=True), x),
        aggregate(_compute_mean, mean),
        *(_aggregate(inputs, adjacency, _compute_mean, x) for adjacency in _list_directed_adjacencies(inputs)),
    ]


def aggregate_labels(inputs: GraphInputs, labels: Tensor) -> list[Tensor]:
    """Aggregate labels so that no node's result depends on its own label, not even by rounding.

    Args:
        inputs: The graph, which has no self-loops.
        labels: The encoded labels followed by a column of ones, shape ``[num_nodes, num_channels + 1]``. The row of a
            node without a visible label is zero.

    Returns:
        The mean over the labeled neighbors followed by their total weight, in the shape of ``labels``; the same by
        direction in a directed graph; and the mean over the labeled nodes at two hops, ``[num_nodes, num_channels]``.
    """

    def compute_labeled_mean(matrix: SparseMatrix, labels: Tensor) -> Tensor:
        sums = spmm(matrix, labels)
        return torch.cat([_divide_by_last_column(sums), sums[:, -1:]], dim=1)

    adjacencies = [inputs.iter_adjacency_chunks, *_list_directed_adjacencies(inputs)]
    one_hop_blocks = [_aggregate(inputs, adjacency, compute_labeled_mean, labels) for adjacency in adjacencies]
    return [*one_hop_blocks, _aggregate_labels_at_two_hops(inputs, labels)]


def _divide_by_last_column(sums: Tensor) -> Tensor:
    return sums[:, :-1] / sums[:, -1:].clamp(min=MIN_WEIGHT_SUM)


def _assign_label_groups(inputs: GraphInputs) -> Tensor:
    """Return a group for each node that the model knows by id. It does not depend on the order of the graph's nodes."""
    node_index = inputs.stored_node_index
    stored_groups = np.random.default_rng(0).permutation(len(node_index)) % NUM_LABEL_GROUPS
    groups = np.zeros(inputs.num_nodes, np.int8)
    groups[node_index[node_index >= 0]] = stored_groups[node_index >= 0]
    return torch.as_tensor(groups, device=inputs.storage_device)


def _aggregate_labels_at_two_hops(inputs: GraphInputs, labels: Tensor) -> Tensor:
    """Propagate each group's labels in channels of their own, and sum the groups that a node is not a member of."""
    groups = _assign_label_groups(inputs)
    group_indices = torch.arange(NUM_LABEL_GROUPS, device=labels.device)
    num_channels = NUM_LABEL_GROUPS * labels.size(1)

    def split_by_group(labels: Tensor, groups: Tensor) -> Tensor:
        return ((groups[:, None] == group_indices)[:, :, None] * labels[:, None]).flatten(1)

    def merge_other_groups(sums: Tensor, rows: slice) -> Tensor:
        is_visible = (groups[rows, None] != group_indices) | (labels[rows, -1:] == 0)
        visible_sums = sums.unflatten(1, (NUM_LABEL_GROUPS, -1)) * is_visible[:, :, None]
        # A cumulative sum has a fixed order, whatever the size of the chunk.
        return _divide_by_last_column(visible_sums.cumsum(1)[:, -1])

    grouped_labels = inputs.map_rows(split_by_group, labels, groups, num_columns=num_channels)
    means = _aggregate(inputs, inputs.iter_adjacency_chunks, _compute_mean, grouped_labels)
    del grouped_labels
    return inputs.concatenate_rows(
        merge_other_groups(spmm(matrix, means), rows) for rows, matrix in inputs.iter_adjacency_chunks(num_channels)
    )
