"""The table that boosted trees read: reduced features, their aggregates, and the neighbors' labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from ...data.matrices import DenseOrSparse
from ...ops.spmm import spmm
from ...utils.chunks import split_rows
from ...zoo.spec import FeatureSet, GraphUsage, ModelSpec
from .aggregated_features import aggregate_features, aggregate_labels
from .column_reduction import MAX_SELECTED_COLUMNS, ColumnReduction
from .inputs import GraphInputs
from .task import Task
from .task_names import REGRESSION

# With more outputs, only the most frequent ones are aggregated as columns. Every output's boosting then starts from its
# frequency among the neighbors, instead of its prior.
MAX_LABEL_COLUMNS = 16
MIN_PROBABILITY = 1e-6


def get_feature_matrices(spec: ModelSpec, inputs: GraphInputs) -> dict[FeatureSet, DenseOrSparse]:
    """Return the matrices that the trees of ``spec`` read."""
    matrices = {}
    if inputs.features is not None:
        matrices[FeatureSet.NODE_FEATURES] = inputs.features
    if spec.feature_set is FeatureSet.COMBINED:
        matrices[FeatureSet.STRUCTURAL_FEATURES] = inputs.structural_features
    return matrices


def rank_outputs(task: Task) -> np.ndarray:
    """Return the indices of the outputs, from the most to the least frequent."""
    return np.argsort(-task.get_prior_output(torch.device("cpu")).numpy(), kind="stable")


@dataclass(frozen=True, eq=False)
class TreeInputs:
    """Computes rows of the table on demand. Only the aggregates are held for all nodes, and out of core they spill.

    Args:
        spec: Decides which columns there are.
        inputs: The graph.
        task: Encodes the labels.
        reduced_matrices: Each feature matrix with its reduction.
        aggregates: The further columns, in blocks of shape ``[num_nodes, num_block_columns]``.
        neighbor_label_sums: With many outputs, the sum of the neighbors' labels followed by their total weight.
    """

    spec: ModelSpec
    inputs: GraphInputs
    task: Task
    reduced_matrices: Sequence[tuple[DenseOrSparse, ColumnReduction]]
    aggregates: Sequence[Tensor] = ()
    neighbor_label_sums: Tensor | None = None

    @classmethod
    def from_reductions(
        cls, spec: ModelSpec, inputs: GraphInputs, task: Task, reductions: Mapping[FeatureSet, ColumnReduction]
    ) -> Self:
        """Build the table without its label columns, given the reduction of each of :func:`get_feature_matrices`."""
        matrices = get_feature_matrices(spec, inputs)
        table = cls(spec, inputs, task, [(matrix, reductions[name]) for name, matrix in matrices.items()])
        if spec.graph_usage is not GraphUsage.NEIGHBORS:
            return table
        x = inputs.concatenate_rows(
            torch.as_tensor(table._reduce_rows(rows, for_aggregation=True), device=inputs.storage_device)
            for rows in split_rows(inputs.num_nodes, table._row_width)
        )
        return replace(table, aggregates=aggregate_features(inputs, x))

    def with_labels(self, train_mask: Tensor | None = None) -> Self:
        """Return a copy with the columns of the labels under ``train_mask`` or, by default, of all labels."""
        if not self.spec.reads_labels:
            return self
        inputs = self.inputs
        num_outputs = self.task.num_outputs
        targets = inputs.targets.to(inputs.storage_device)
        mask = torch.ones(inputs.num_nodes, dtype=torch.bool) if train_mask is None else train_mask

        def encode_labels(outputs: np.ndarray) -> Tensor:
            def encode_rows(targets: Tensor, mask: Tensor) -> Tensor:
                encoded = self.task.encode_label_features(targets, mask)
                return torch.cat([encoded[:, outputs], encoded.any(dim=1, keepdim=True)], dim=1)

            return inputs.map_rows(encode_rows, targets, mask.to(targets.device), num_columns=num_outputs)

        frequent_labels = encode_labels(rank_outputs(self.task)[:MAX_LABEL_COLUMNS])
        table = replace(self, aggregates=[*self.aggregates, *aggregate_labels(inputs, frequent_labels)])
        if num_outputs <= MAX_LABEL_COLUMNS:
            return table
        labels = encode_labels(np.arange(num_outputs))
        chunks = (spmm(matrix, labels) for _, matrix in inputs.iter_adjacency_chunks(num_outputs))
        return replace(table, neighbor_label_sums=inputs.concatenate_rows(chunks))

    @property
    def num_columns(self) -> int:
        return self.select_rows(np.zeros(1, int)).shape[1]

    def split_nodes(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Split ``nodes`` into chunks whose rows fit in memory."""
        row_width = max(self._row_width, self.num_columns, self.task.num_outputs)
        return [nodes[rows] for rows in split_rows(len(nodes), row_width)]

    def select_rows(self, nodes: np.ndarray) -> np.ndarray:
        """Return the rows of ``nodes``, float32 of shape ``[len(nodes), num_columns]``."""
        aggregates = [block[nodes].numpy(force=True) for block in self.aggregates]
        return np.hstack([self._reduce_rows(nodes, for_aggregation=False), *aggregates])

    def compute_initial_scores(self, nodes: np.ndarray) -> np.ndarray:
        """Return the values or the logits that boosting starts from, shape ``[len(nodes), num_outputs]``."""
        task = self.task
        means = task.activate_outputs(task.get_prior_output(torch.device("cpu"))).numpy()
        if self.neighbor_label_sums is not None:
            sums = self.neighbor_label_sums[nodes].numpy(force=True)
            means = (sums[:, :-1] + means) / (sums[:, -1:] + 1)
        scores = means if task.name == REGRESSION else logit(means.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        return np.broadcast_to(scores, (len(nodes), task.num_outputs)).astype(np.float32)

    @property
    def _row_width(self) -> int:
        """The number of values per row that reducing the matrices holds in memory."""
        return MAX_SELECTED_COLUMNS + sum(matrix.size // matrix.shape[0] for matrix, _ in self.reduced_matrices)

    def _reduce_rows(self, rows: np.ndarray | slice, *, for_aggregation: bool) -> np.ndarray:
        return np.hstack(
            [
                reduction.reduce_rows(matrix[rows], for_aggregation=for_aggregation)
                for matrix, reduction in self.reduced_matrices
            ]
        )
