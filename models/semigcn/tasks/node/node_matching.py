"""Select the labeled nodes that resemble the nodes to predict, if the two differ in their features or degrees."""

from typing import NamedTuple

import numpy as np

from ...data.matrices import DenseOrSparse
from ...preprocessing.node_samples import MIN_Z_SCORE, NodeSamples, compute_fractions_above, is_significant_auc
from ...utils.chunks import split_rows
from .inputs import GraphInputs

# The target nodes differ if a linear score separates them from the labeled nodes of every class with this ROC AUC.
MIN_AUC = 0.7
# At least this many held-out nodes are scored, and at least this fraction.
MIN_MATCHED_NODES = 50
MIN_MATCHED_FRACTION = 0.1
# The estimate is optimistic if this fraction of the target nodes scores above every held-out node.
MIN_UNMATCHED_FRACTION = 0.25


class NodeMatch(NamedTuple):
    """The held-out nodes that resemble the target nodes.

    Args:
        rows: Their sorted indices among the held-out nodes; ``None`` if no subset is closer than all of them.
        is_optimistic: Whether these still differ from the target nodes.
        difference: What differs most, for a message.
    """

    rows: np.ndarray | None
    is_optimistic: bool
    difference: str


def match_held_out_nodes(inputs: GraphInputs, samples: NodeSamples, held_out_nodes: np.ndarray) -> NodeMatch | None:
    """Return the held-out nodes whose mean propensity score is that of the target nodes, or ``None`` if all have it.

    The propensity score is that of a nearest shrunken centroid classifier between labeled and target nodes.
    """
    labeled_blocks = _describe_nodes(inputs, samples.labeled_nodes)
    target_blocks = _describe_nodes(inputs, samples.target_nodes)
    weights = [_fit_shrunken_weights(*blocks) for blocks in zip(labeled_blocks, target_blocks, strict=True)]

    def compute_scores(blocks: list[DenseOrSparse]) -> np.ndarray:
        return np.array([block @ weight for block, weight in zip(blocks, weights, strict=True)])

    labeled_terms = compute_scores(labeled_blocks)
    target_terms = compute_scores(target_blocks)
    target_scores = target_terms.sum(axis=0)
    fractions_above = compute_fractions_above(labeled_terms.sum(axis=0), target_scores)
    auc = samples.compute_class_means(fractions_above).min()
    if auc < MIN_AUC or not is_significant_auc(auc, len(fractions_above), len(target_scores)):
        return None

    is_degree_shift = (target_terms.mean(axis=1) - labeled_terms.mean(axis=1)).argmax() == 0
    difference = "degrees" if is_degree_shift else "features"
    row_chunks = split_rows(len(held_out_nodes), labeled_blocks[-1].size // len(samples.labeled_nodes))
    scores = np.hstack([compute_scores(_describe_nodes(inputs, held_out_nodes[rows])) for rows in row_chunks]).sum(0)
    fractions_above = compute_fractions_above(scores, target_scores)

    # The AUC between the target nodes and the k held-out nodes with the largest scores increases with k.
    order = np.lexsort([np.random.default_rng(0).random(len(scores)), -scores])
    auc_by_size = fractions_above[order].cumsum() / np.arange(1, len(order) + 1)
    min_size = max(MIN_MATCHED_NODES, int(MIN_MATCHED_FRACTION * len(order)))
    size = min(len(order), max(min_size, int(np.searchsorted(auc_by_size, 0.5))))
    is_closer = scores[order[:size]].mean() - scores.mean() > (target_scores.mean() - scores.mean()) / 10
    if size == len(order) or not is_closer:
        return NodeMatch(None, is_optimistic=True, difference=difference)
    # The AUC can be near one half although many target nodes, such as those without values, resemble no held-out node.
    is_unmatched = fractions_above.min() >= MIN_UNMATCHED_FRACTION
    return NodeMatch(np.sort(order[:size]), bool(auc_by_size[size - 1] >= MIN_AUC or is_unmatched), difference)


def _describe_nodes(inputs: GraphInputs, nodes: np.ndarray) -> list[DenseOrSparse]:
    """Return the nodes' log degrees and, if there are features, the logarithm of their count and the features."""
    blocks: list[DenseOrSparse] = [np.log1p(inputs.adjacency.degree[nodes, None])]
    if inputs.features is not None:
        x = inputs.features[nodes]
        blocks += [np.log1p((x != 0).sum(1))[:, None], x]
    return blocks


def _fit_shrunken_weights(labeled_rows: DenseOrSparse, target_rows: DenseOrSparse) -> np.ndarray:
    """Return the weights of diagonal linear discriminant analysis, with zeros for the insignificant columns."""

    def compute_moments(rows: DenseOrSparse) -> tuple[np.ndarray, np.ndarray]:
        mean = rows.sum(0, dtype=float) / rows.shape[0]
        return mean, (rows**2).sum(0, dtype=float) / rows.shape[0] - mean**2

    labeled_mean, labeled_variance = compute_moments(labeled_rows)
    target_mean, target_variance = compute_moments(target_rows)
    variance = (labeled_variance + target_variance).clip(min=1e-9) / 2
    standard_error = np.sqrt(variance * (1 / labeled_rows.shape[0] + 1 / target_rows.shape[0]))
    difference = target_mean - labeled_mean
    return np.where(np.abs(difference) >= MIN_Z_SCORE * standard_error, difference / variance, 0)
