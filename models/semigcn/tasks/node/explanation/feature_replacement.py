"""Replace some features of some nodes by values that are typical of the graph."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from ....data.matrices import DenseOrSparse, to_dense
from ..inputs import GraphInputs
from .feature_origins import STRUCTURE_KIND, FeatureOrigin, group_by_origin, list_feature_origins
from .perturbed_inputs import PerturbedInputs, replace_entries

# A feature is replaced by each of these quantiles in turn. The median alone would hide the effect of the commoner value
# of a binary feature, and the mean is on one side of a tree's split.
OUTER_QUANTILES = (1 / 8, 7 / 8)
INNER_QUANTILES = (3 / 8, 5 / 8)
ALL_QUANTILES = OUTER_QUANTILES + INNER_QUANTILES


class FeatureReplacer:
    """Perturbs the node features and the structural features that a model reads, as one list of features.

    Args:
        inputs: The whole graph.
        sampled_nodes: The nodes that the quantiles are taken from.

    Attributes:
        origins: The features. One of them may have several encoded columns, which are replaced together.
    """

    def __init__(self, inputs: GraphInputs, sampled_nodes: np.ndarray) -> None:
        column_origins = list_feature_origins(inputs.state.encoder)
        self._num_node_columns = len(column_origins)
        self._reads_structure = inputs.state.structure_scaler is not None
        if self._reads_structure:
            column_origins += [FeatureOrigin(name, STRUCTURE_KIND) for name in inputs.structural_feature_names]
        self.origins, self._feature_by_column = group_by_origin(column_origins)

        sample = to_dense(self._select_rows(inputs, sampled_nodes))
        columns = np.arange(sample.shape[1])
        # Distinct weights order the nodes by category too.
        key_weights = sparse.csr_array(
            (1 + np.float32(columns), (columns, self._feature_by_column)), shape=(len(columns), len(self.origins))
        )
        ranks = (np.array(ALL_QUANTILES) * len(sample)).astype(int)
        donors = np.argsort(sample @ key_weights, axis=0, kind="stable")[ranks]
        self._replacements = sample[donors[:, self._feature_by_column], columns]

    def find_changed_features(self, inputs: GraphInputs, nodes: np.ndarray) -> np.ndarray:
        """Return the indices of the features in which some replacement differs from the value of one of ``nodes``."""
        rows = self._select_rows(inputs, nodes)
        values = np.vstack([to_dense(rows.min(axis=0)), to_dense(rows.max(axis=0)), self._replacements])
        return np.unique(self._feature_by_column[np.ptp(values, axis=0) > 0])

    def iter_replaced_inputs(
        self, inputs: PerturbedInputs, nodes: np.ndarray, features: np.ndarray, quantiles: Sequence[float]
    ) -> Iterator[tuple[PerturbedInputs, int]]:
        """Set ``features`` of all ``nodes`` to each of ``quantiles``, which are among ``ALL_QUANTILES``.

        Yields:
            Each distinct result, with the number of quantiles that give it. All are equal for a rare word.
        """
        columns = np.flatnonzero(np.isin(self._feature_by_column, features))
        replacements = self._replacements[[ALL_QUANTILES.index(quantile) for quantile in quantiles]][:, columns]
        is_structural = columns >= self._num_node_columns
        for values, count in Counter(map(tuple, replacements.tolist())).items():
            row = np.array(values, np.float32)
            node_features = None
            structural_features = None
            if not is_structural.all():
                node_features = _fill_rows(inputs.features, nodes, columns[~is_structural], row[~is_structural])
            if is_structural.any():
                structural_columns = columns[is_structural] - self._num_node_columns
                structural_features = _fill_rows(
                    inputs.structural_features, nodes, structural_columns, row[is_structural]
                )
            yield inputs.replace_matrices(node_features, structural_features), count

    def _select_rows(self, inputs: GraphInputs, nodes: np.ndarray) -> sparse.csr_array:
        blocks = [sparse.csr_array((len(nodes), 0), dtype=np.float32)]
        if inputs.features is not None:
            blocks.append(sparse.csr_array(inputs.features[nodes]))
        if self._reads_structure:
            blocks.append(sparse.csr_array(inputs.structural_features[nodes]))
        return sparse.hstack(blocks, format="csr")


def _fill_rows(matrix: DenseOrSparse, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> DenseOrSparse:
    """Return a copy of ``matrix`` in which each of ``rows`` has ``values`` in ``columns``."""
    block = sparse.csr_array(values[None]) if sparse.issparse(matrix) else values[None]
    return replace_entries(matrix, rows, columns, block[np.zeros(len(rows), int)])
