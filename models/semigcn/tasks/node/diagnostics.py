"""Graph statistics, warnings about the data, possible label errors, and suggestions of nodes to label."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import format_argument
from ...io.adjacency import Adjacency
from ...io.column_names import format_names
from ...preprocessing.column_types import ColumnSpec
from ...utils import chunks
from .ensemble import OutOfFoldPredictions
from .folds import NUM_FOLDS
from .inputs import GraphInputs
from .results import ClassMetrics, ColumnSummary, GraphStats, Label, LabelingSuggestion, PossibleLabelError

MAX_LISTED_NODES = 20
# A possible label error has at least this probability of another class, if all classes are weighted equally.
MIN_LABEL_ERROR_BALANCED_CONFIDENCE = 0.8
# Without an upper bound on a class's threshold, a nearly perfect model would miss errors that it is 99% sure of.
MAX_LABEL_ERROR_THRESHOLD = 0.9
# A class gets a warning if its recall is below MIN_RECALL on at least MIN_RECALL_SUPPORT held-out labels.
MIN_RECALL = 0.25
MIN_RECALL_SUPPORT = 10
MAX_UNREACHABLE_FRACTION = 0.05


def _find_connected_components(adjacency: Adjacency) -> tuple[int, np.ndarray]:
    """Return the number of components and each node's component, merging them one chunk of edges at a time."""
    num_components = len(adjacency.degree)
    component = np.arange(num_components, dtype=np.int32)
    for rows, neighbors in adjacency.iter_neighbors(max_nnz=max(num_components, chunks.CHUNK_NUMEL)):
        source_component = component[rows].repeat(adjacency.degree[rows])
        target_component = component[neighbors]
        is_merge = source_component < target_component  # the adjacency is symmetric, so one direction suffices
        merges = (source_component[is_merge], target_component[is_merge])
        num_components, merged_component = connected_components(
            coo_array((np.ones(len(merges[0])), merges), shape=(num_components, num_components)), directed=False
        )
        component = merged_component[component]
    return num_components, component


def _compute_homophily(adjacency: Adjacency, y: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Return the edge homophily among labeled nodes and its expected value, or ``None`` if no edge joins two."""
    num_edges_by_class = np.zeros(y.max() + 1, int)
    num_same_class_edges = 0
    for rows, neighbors in adjacency.iter_neighbors():
        source_y = y[rows].repeat(adjacency.degree[rows])
        target_y = y[neighbors[source_y >= 0]]
        source_y = source_y[source_y >= 0]
        num_edges_by_class += np.bincount(source_y[target_y >= 0], minlength=len(num_edges_by_class))
        num_same_class_edges += int((source_y == target_y).sum())
    num_edges = num_edges_by_class.sum()
    if num_edges == 0:
        return None, None
    return float(num_same_class_edges / num_edges), float(((num_edges_by_class / num_edges) ** 2).sum())


def compute_graph_stats(inputs: GraphInputs, y: np.ndarray, *, has_classes: bool = True) -> GraphStats:
    """Count nodes, edges and components. ``y`` has each node's stratum or -1; only classes have a homophily."""
    adjacency = inputs.adjacency
    labeled_nodes = np.flatnonzero(y >= 0)
    num_components, component = _find_connected_components(adjacency)
    homophily, expected_homophily = _compute_homophily(adjacency, y) if has_classes else (None, None)
    return {
        "nodes": len(y),
        "edges": adjacency.num_undirected_edges,
        "labelled_nodes": len(labeled_nodes),
        "directed": inputs.graph.directed,
        "weighted": adjacency.is_weighted,
        "edge_types": len(inputs.state.edge_types),
        "components": int(num_components),
        "lone_nodes": int((adjacency.degree == 0).sum()),
        "nodes_with_no_path_to_a_label": int((~np.isin(component, component[labeled_nodes])).sum()),
        "nodes_only_in_the_edges": inputs.graph.num_edge_only_nodes,
        "repeated_edges": adjacency.num_duplicate_edges,
        "loops": adjacency.num_self_loops,
        "homophily": homophily,
        "homophily_by_chance": expected_homophily,
    }


def summarize_column(column: ColumnSpec) -> ColumnSummary:
    """Return a column's row in ``metrics.json``."""
    return {"column": column.name, "kind": column.column_type.value, "remark": column.reason.description}


def collect_graph_warnings(graph_stats: GraphStats) -> list[str]:
    """Return a message if many nodes are not connected to any label."""
    num_unreachable = graph_stats["nodes_with_no_path_to_a_label"]
    if num_unreachable <= MAX_UNREACHABLE_FRACTION * graph_stats["nodes"]:
        return []
    return [f"{num_unreachable:,} nodes have no path to a labeled node, so no label propagates to them."]


def collect_class_warnings(class_metrics: Sequence[ClassMetrics], *, has_decision_rule: bool) -> list[str]:
    """Return a message for rare classes and, unless the user chose a decision rule, for classes with low recall."""
    messages = []
    rare_classes = [str(row["class"]) for row in class_metrics if row["labels"] < NUM_FOLDS]
    if rare_classes:
        messages.append(
            f"These classes have fewer than {NUM_FOLDS} labels, too few to evaluate and possibly too few to learn: "
            f"{format_names(rare_classes)}."
        )

    low_recall_classes = [
        str(row["class"])
        for row in class_metrics
        if row["held_out"] >= MIN_RECALL_SUPPORT and row["recall"] is not None and row["recall"] < MIN_RECALL
    ]
    if low_recall_classes and not has_decision_rule:
        messages.append(
            f"These classes have a recall below {MIN_RECALL:.0%}: {format_names(low_recall_classes)}. "
            f"Pass {format_argument('balanced', True)} or {format_argument('metric', 'macro-f1')} to raise it, "
            "at some cost in accuracy."
        )
    return messages


def find_possible_label_errors(
    node_ids: pa.Array, out_of_fold: OutOfFoldPredictions, probabilities: np.ndarray, classes: Sequence[Label]
) -> list[PossibleLabelError]:
    """List the labels that confident out-of-fold predictions contradict, most confident first.

    As in confident learning (Northcutt et al., 2021), the probability of the other class must reach that class's mean
    probability on its own labels. It must also be high when all classes are weighted equally, since otherwise the
    class prior alone would contradict the labels of a rare class.

    Args:
        node_ids: The ids of all nodes.
        out_of_fold: The held-out nodes and their labels.
        probabilities: The ensemble's out-of-fold probabilities, shape ``[num_held_out, num_classes]``.
        classes: The label of each class index.
    """
    y = out_of_fold.y
    all_rows = np.arange(len(y))
    label_counts = np.bincount(y, minlength=len(classes))
    class_weights = np.where(label_counts > 0, 1 / label_counts.clip(min=1), 0).astype(np.float32)
    thresholds = np.bincount(y, probabilities[all_rows, y], len(classes)) * class_weights

    balanced_probabilities = probabilities * class_weights
    y_pred = balanced_probabilities.argmax(axis=1)
    confidence = probabilities[all_rows, y_pred]
    balanced_confidence = balanced_probabilities[all_rows, y_pred] / balanced_probabilities.sum(axis=1)
    rows = np.flatnonzero(
        (y_pred != y)
        & out_of_fold.is_informative
        & (confidence >= thresholds.clip(max=MAX_LABEL_ERROR_THRESHOLD)[y_pred])
        & (balanced_confidence >= MIN_LABEL_ERROR_BALANCED_CONFIDENCE)
    )
    rows = rows[np.argsort(-balanced_confidence[rows], kind="stable")[:MAX_LISTED_NODES]]
    return [
        {
            "id": node_ids[out_of_fold.node_index[row]].as_py(),
            "given": classes[y[row]],
            "label": classes[y_pred[row]],
            "confidence": float(confidence[row]),
        }
        for row in rows
    ]


def suggest_nodes_to_label(
    inputs: GraphInputs, is_labeled: np.ndarray, probabilities: np.ndarray, classes: Sequence[Label]
) -> list[LabelingSuggestion]:
    """Greedily select unlabeled nodes with low confidence and high degree, no two of which are adjacent.

    Args:
        inputs: The graph.
        is_labeled: Whether each node has a label, shape ``[num_nodes]``.
        probabilities: The predicted probabilities, shape ``[num_nodes, num_classes]``.
        classes: The label of each class index.
    """
    adjacency = inputs.adjacency.matrix
    degree = inputs.adjacency.degree
    confidence = probabilities.max(axis=1)
    priority = np.where(~is_labeled, (1 - confidence) * np.log(2 + degree), -1)  # -1 excludes a node
    suggestions: list[LabelingSuggestion] = []
    for _ in range(MAX_LISTED_NODES):
        node = int(priority.argmax())
        if not priority[node] >= 0:
            break
        suggestions.append(
            {
                "id": inputs.graph.ids[node].as_py(),
                "label": classes[probabilities[node].argmax()],
                "confidence": float(confidence[node]),
                "neighbours": int(degree[node]),
            }
        )
        priority[node] = -1
        priority[adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]] = -1
    return suggestions
