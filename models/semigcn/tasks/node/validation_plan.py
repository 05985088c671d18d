"""Choose which labels to hold out, so that the held-out nodes are as hard to predict as the unlabeled ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ...data.matrices import DenseOrSparse, to_dense
from ...io.column_names import format_names
from ...io.node_graph import NodeGraph
from ...preprocessing.duplicates import RowSelector, can_validate_by_group, connect_pairs, find_duplicate_groups
from ...preprocessing.node_samples import MIN_SAMPLED_NODES, NodeSamples
from ...preprocessing.time_order import TimeOrder, find_time_order
from .folds import MAX_HOLDOUT_LABELS, MAX_K_FOLD_LABELS, assign_test_folds
from .inputs import GraphInputs
from .label_clusters import LabelClusters, find_label_clusters
from .leaking_neighbors import find_leaking_neighbors
from .node_matching import NodeMatch, match_held_out_nodes

# The fraction of the labels that temporal validation holds out, and its bound if many labels have the same time.
TEMPORAL_HOLDOUT_FRACTION = 0.3
MAX_TEMPORAL_HOLDOUT_FRACTION = 0.7
# Fewer features than this do not identify a node.
MIN_DISTINCTIVE_FEATURES = 4
# That bound for a vector. It excludes the five features that encode one date.
MIN_DISTINCTIVE_VECTOR_SIZE = 6
# The labeled nodes are hubs if their median degree, plus 1, is this multiple of that of the target nodes.
MIN_HUB_DEGREE_RATIO = 3
# Hubs are duplicates only if their neighbors have this Jaccard similarity.
MIN_HUB_SIMILARITY = 0.65
_OPTIMISM_WARNING = "The estimate may be too high for the unlabeled nodes: {}. Label a random sample of them."


@dataclass(frozen=True, eq=False, kw_only=True)
class ValidationPlan:
    """Which labels each run holds out, and which of them the estimate is computed from.

    Args:
        scheme: ``random``, ``grouped``, ``clustered``, ``temporal`` or ``matched``.
        description: Sentences for the user on how the labels are held out, and why.
        test_fold: The run that holds out each labeled node, or -1, shape ``[num_labeled]``.
        has_default_folds: Whether ``test_fold`` depends only on the labels and the seed.
        group_index: Equal for labeled nodes that are not independent observations, shape ``[num_labeled]``.
        scored_rows: The indices of the scored nodes among the held-out ones, or ``None`` for all.
        warnings: Differences from the unlabeled nodes that the plan does not compensate for.
    """

    scheme: str
    description: str
    test_fold: np.ndarray
    has_default_folds: bool = False
    group_index: np.ndarray | None = None
    scored_rows: np.ndarray | None = None
    warnings: tuple[str, ...] = ()

    def add_warning(self, reason: str) -> "ValidationPlan":
        """Return a copy with a warning that the estimate may be too high, for ``reason``."""
        return replace(self, warnings=(*self.warnings, _OPTIMISM_WARNING.format(reason)))


def plan_validation(
    graph: NodeGraph, inputs: GraphInputs, y: np.ndarray, target_nodes: np.ndarray, seed: int
) -> ValidationPlan:
    """Compare the labeled nodes with the nodes to predict, and choose the validation scheme.

    Args:
        graph: The graph with its raw columns.
        inputs: Its encoded features and adjacency.
        y: The class index of each node with a training label, or -1, shape ``[num_nodes]``.
        target_nodes: The nodes that the estimate should apply to.
        seed: The seed of the folds.
    """
    labeled_nodes = np.flatnonzero(y >= 0)
    labels = y[labeled_nodes]
    test_fold = assign_test_folds(labels, len(y), seed)
    plan = ValidationPlan(
        scheme="random",
        description="Labels were held out at random, stratified by label.",
        test_fold=test_fold,
        # Earlier releases held out a single fold of so many labels, under the same fingerprint.
        has_default_folds=len(labels) <= MAX_K_FOLD_LABELS or bool(test_fold.max() == 0),
    )
    # A fully labeled node table often lacks a few of the nodes in the edges. The estimate is not for those.
    is_fully_labeled = len(target_nodes) <= min(graph.num_edge_only_nodes, len(labeled_nodes) / 10)
    if is_fully_labeled or min(len(labeled_nodes), len(target_nodes)) < 2 * MIN_SAMPLED_NODES:
        return plan

    samples = NodeSamples.from_nodes(y, target_nodes)
    # Hubs share many neighbors that other nodes lack, which is neither duplication nor leakage.
    degree = inputs.adjacency.degree
    degree_ratio = (1 + np.median(degree[samples.labeled_nodes])) / (1 + np.median(degree[samples.target_nodes]))
    are_hubs_labeled = degree_ratio >= MIN_HUB_DEGREE_RATIO

    group_index = _group_duplicates(inputs, labeled_nodes, labels, target_nodes, are_hubs_labeled=are_hubs_labeled)
    if group_index is not None:
        plan = _plan_grouped_folds(labels, len(y), group_index, seed)
    plan = _adapt_plan_to_targets(plan, graph, inputs, y, samples, seed, are_hubs_labeled=are_hubs_labeled)
    if are_hubs_labeled:
        return plan

    leaking_nodes = find_leaking_neighbors(inputs.adjacency.matrix, y >= 0, samples)
    if len(leaking_nodes) == 0:
        return plan
    names = format_names(graph.ids.take(leaking_nodes).to_pylist())
    message = (
        f"The edges to these nodes show target leakage: {names}. They predict the label, but the unlabeled nodes do "
        "not have them, so the estimate is too high. Remove those edges."
    )
    return replace(plan, warnings=(*plan.warnings, message))


def _adapt_plan_to_targets(
    plan: ValidationPlan,
    graph: NodeGraph,
    inputs: GraphInputs,
    y: np.ndarray,
    samples: NodeSamples,
    seed: int,
    *,
    are_hubs_labeled: bool,
) -> ValidationPlan:
    """Compensate for the first difference that is found: in time, in labeled neighbors, or in features and degrees."""
    labeled_nodes = np.flatnonzero(y >= 0)
    group_index = plan.group_index
    time_order = find_time_order(graph.columns, inputs.state.encoder.columns, labeled_nodes, samples)
    if time_order is not None:
        return _plan_temporal_holdout(plan, time_order)
    clusters = find_label_clusters(inputs.adjacency, y, samples, group_index, seed)
    if clusters is not None:
        return _plan_clustered_folds(plan, clusters)
    # Duplication itself changes the degrees and the vocabulary of the labeled nodes.
    if group_index is not None and not are_hubs_labeled:
        return plan
    match = match_held_out_nodes(inputs, samples, labeled_nodes[plan.test_fold >= 0])
    return plan if match is None else _plan_matched_scoring(plan, match)


def _iter_feature_selectors(inputs: GraphInputs) -> Iterator[RowSelector]:
    """Yield the blocks of features in which a node can duplicate another."""
    features = inputs.features
    if features is None:
        return

    def select_block(columns: slice, *, is_count: bool) -> RowSelector:
        def select_rows(nodes: np.ndarray) -> DenseOrSparse:
            block = features[nodes][:, columns] if sparse.issparse(features) else features[nodes, columns]
            return sparse.csr_array(block) if is_count else to_dense(block)

        return select_rows

    start = 0
    for scaler in inputs.state.encoder.scalers:
        count_stop = start + len(scaler.count_columns)
        numeric_stop = count_stop + len(scaler.numeric_columns)
        if count_stop - start >= 2 * MIN_DISTINCTIVE_FEATURES:
            yield select_block(slice(start, count_stop), is_count=True)
        min_size = MIN_DISTINCTIVE_VECTOR_SIZE if scaler.num_unnamed_columns else MIN_DISTINCTIVE_FEATURES
        if numeric_stop - count_stop >= min_size:
            yield select_block(slice(count_stop, numeric_stop), is_count=False)
        start = numeric_stop + len(scaler.missing_indicator_indices)


def _group_duplicates(
    inputs: GraphInputs,
    labeled_nodes: np.ndarray,
    labels: np.ndarray,
    target_nodes: np.ndarray,
    *,
    are_hubs_labeled: bool,
) -> np.ndarray | None:
    """Merge the groups of duplicates in all parts of the inputs, as long as the groups remain small enough."""
    group_index = None
    comparisons: list[tuple[RowSelector, float]] = [
        (inputs.adjacency.matrix.__getitem__, MIN_HUB_SIMILARITY if are_hubs_labeled else 0),
        *((select_rows, 0) for select_rows in _iter_feature_selectors(inputs)),
    ]
    for select_rows, min_similarity in comparisons:
        new_groups = find_duplicate_groups(select_rows, labeled_nodes, labels, target_nodes, min_similarity)
        if new_groups is None:
            continue
        if group_index is not None:
            # The groups of both kinds are the vertices of a bipartite graph, and each labeled node is an edge.
            new_groups = connect_pairs(np.stack([group_index, len(labels) + new_groups]), 2 * len(labels))[group_index]
        if can_validate_by_group(new_groups, labels):
            group_index = new_groups
    return group_index


def _plan_grouped_folds(labels: np.ndarray, num_nodes: int, group_index: np.ndarray, seed: int) -> ValidationPlan:
    num_duplicated = np.count_nonzero(np.bincount(group_index)[group_index] > 1)
    return ValidationPlan(
        scheme="grouped",
        description=(
            f"{num_duplicated:,} labeled nodes duplicate another labeled node's features or neighbors, which the "
            "unlabeled nodes rarely do. Duplicated nodes were held out together."
        ),
        test_fold=assign_test_folds(labels, num_nodes, seed, group_index),
        group_index=group_index,
    )


def _plan_temporal_holdout(plan: ValidationPlan, order: TimeOrder) -> ValidationPlan:
    """Hold out the labels that are closest in time to the target nodes. Equal times stay together."""
    direction, superlative = ("later", "latest") if order.is_forward else ("earlier", "earliest")
    finding = f"{direction} than the labeled nodes by the column '{order.column_name}'"
    times = np.where(np.isnan(order.times), -np.inf, order.times)
    if plan.group_index is not None:
        group_times = np.full(len(times), np.inf)
        np.minimum.at(group_times, plan.group_index, times)
        times = group_times[plan.group_index]

    holdout_size = min(MAX_HOLDOUT_LABELS, round(TEMPORAL_HOLDOUT_FRACTION * len(times)))
    threshold = np.sort(times)[-holdout_size]
    is_held_out = times >= threshold
    if is_held_out.mean() > MAX_TEMPORAL_HOLDOUT_FRACTION:
        is_held_out = times > threshold
    if is_held_out.sum() < MIN_SAMPLED_NODES:
        return plan.add_warning(f"they are {finding}, and too few labels differ in time to validate in that order")
    return ValidationPlan(
        scheme="temporal",
        description=(
            f"The unlabeled nodes are {finding}, so the {superlative} {is_held_out.sum():,} labels were held out, and "
            "predicted from the others. If the data keeps drifting, predictions further away in time are less accurate."
        ),
        test_fold=np.where(is_held_out, 0, -1),
        group_index=plan.group_index,
    )


def _plan_clustered_folds(plan: ValidationPlan, clusters: LabelClusters) -> ValidationPlan:
    if clusters.fold_index is not None:
        is_k_fold = len(clusters.fold_index) <= MAX_K_FOLD_LABELS
        median_fold = np.argsort(np.bincount(clusters.fold_index))[(clusters.fold_index.max() + 1) // 2]
        plan = ValidationPlan(
            scheme="clustered",
            description=(
                f"The labels are clustered in the graph: {clusters.labeled_fraction:.0%} of a labeled node's neighbors "
                f"are labeled, but only {clusters.target_fraction:.0%} of an unlabeled node's. Connected regions were "
                "therefore held out together."
            ),
            test_fold=clusters.fold_index if is_k_fold else np.where(clusters.fold_index == median_fold, 0, -1),
            group_index=clusters.group_index,
        )
    if not clusters.is_optimistic:
        return plan
    return plan.add_warning(
        f"{clusters.target_fraction:.0%} of their neighbors have a training label, against "
        f"{clusters.held_out_fraction:.0%} for the held-out nodes"
    )


def _plan_matched_scoring(plan: ValidationPlan, match: NodeMatch) -> ValidationPlan:
    if match.rows is not None:
        description = (
            f"Labeled and unlabeled nodes differ in their {match.difference}, so the estimate uses only the "
            f"{len(match.rows):,} held-out nodes that are most like the unlabeled ones."
        )
        if plan.group_index is not None:
            description = f"{plan.description} {description}"
        plan = replace(plan, scheme="matched", description=description, scored_rows=match.rows)
    if not match.is_optimistic:
        return plan
    return plan.add_warning(f"they differ in their {match.difference} from the labeled nodes that it is based on")
