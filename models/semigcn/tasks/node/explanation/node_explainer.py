"""Explain the prediction for one node, by running the model on perturbed copies of its neighborhood.

The prediction comes from one pass over the graph, or over a large part of a very large one. The effects take about a
hundred passes, so they are measured on a small subgraph.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from ....errors import InputError, format_argument
from ....io.column_names import format_names
from ....io.node_graph import NodeGraph
from ....io.values import find_indices
from ....zoo.spec import GraphUsage
from ..context import ExecutionContext
from ..drift import AllowDrift
from ..graph_source import GraphSource
from ..inference_pipeline import create_prediction_inputs, read_new_graph
from ..inputs import GraphInputs
from ..model import FittedModel
from .effect_search import search_effects
from .feature_origins import STRUCTURE_KIND, FeatureNamer, format_value
from .feature_replacement import ALL_QUANTILES, INNER_QUANTILES, OUTER_QUANTILES, FeatureReplacer
from .neighborhood import select_neighborhood
from .node_predictor import NodePrediction
from .perturbed_inputs import PerturbedInputs
from .results import Effect, Explanation, format_prediction
from .task_outputs import find_class, get_class_name, read_prediction, select_default_output

# The limits on the subgraph of the prediction. Out of core, they are divided by the last number.
MAX_PREDICTION_NODES = 250_000
MAX_PREDICTION_NNZ = 5_000_000
OUT_OF_CORE_DIVISOR = 5
# The limits on the subgraph that is perturbed.
MAX_PERTURBED_NODES = 3000
MAX_PERTURBED_NNZ = 60_000
# The number of nodes from which typical feature values are taken.
NUM_SAMPLED_NODES = 256

MAX_FEATURE_MEASUREMENTS = 40
MAX_NEIGHBOR_FEATURE_MEASUREMENTS = 28
MAX_NEIGHBOR_MEASUREMENTS = 48
MAX_LISTED_EFFECTS = 8
# Effects below this fraction of the largest in their list are not listed.
MIN_EFFECT_FRACTION = 0.02
# Effects below these are rounding errors: in log-odds, and relative to a predicted number.
MIN_LOG_ODDS_EFFECT = 0.005
MIN_RELATIVE_EFFECT = 1e-5

_OWN_NODE = np.array([0])


def _find_node(graph: NodeGraph, node: object) -> int:
    """Return the index of the node whose id is ``node``, or raise ``InputError``."""
    index = int(find_indices(pa.array([str(node)]), graph.ids)[0])
    if index < 0:
        raise InputError(
            f"{format_argument('node', node)} is not a node of the graph; write its id as the predictions do, whose "
            f"first ids are {format_names([repr(node_id) for node_id in graph.ids[:3].to_pylist()])}"
        )
    return index


def explain_node(
    model: FittedModel,
    source: GraphSource,
    read_keywords: Mapping[str, Any],
    context: ExecutionContext,
    *,
    node: object,
    class_name: object,
    allow_drift: AllowDrift,
) -> Explanation:
    """Read a graph as ``predict_graph`` does, and measure what moved the prediction for the node with the id ``node``.

    ``class_name`` is the class or label to explain, or ``None`` for the predicted one.

    Raises:
        InputError: As ``predict_graph`` does, or if there is no such node or class.
    """
    output_index = None if class_name is None else find_class(model.task, class_name)
    graph, read_options = read_new_graph(model, source, read_keywords, context, require_labels=False)
    graph.check_not_empty()
    node_index = _find_node(graph, node)
    context.progress("Scoring", 0, 1)
    inputs = create_prediction_inputs(model, graph, read_options, context, allow_drift=allow_drift)
    explainer = _NodeExplainer(model, inputs, node_index, output_index)
    stages = {
        "Inputs": explainer.measure_inputs,
        "Features": explainer.measure_features,
        "Neighbors' features": explainer.measure_neighbor_features,
        "Neighbors": explainer.measure_neighbors,
    }
    effects = []
    for index, (title, measure) in enumerate(stages.items()):
        context.progress(title, index, len(stages))
        effects.append(explainer.select_largest_effects(measure()))
    input_effects, features, neighbor_features, neighbors = effects
    return Explanation(
        node=graph.ids[node_index].as_py(),
        task=model.task.name,
        class_name=explainer.class_name,
        prediction=explainer.prediction,
        inputs=input_effects,
        features=features,
        neighbor_features=neighbor_features,
        neighbors=neighbors,
        members=sorted(explainer.measure_members(), key=lambda effect: -abs(effect.effect)),
        notes=[*inputs.graph.notes, *explainer.iter_notes()],
    )


class _NodeExplainer:
    """Measures the effects on one node. In every subgraph it has the index 0, and its neighbors follow it."""

    def __init__(self, model: FittedModel, inputs: GraphInputs, node: int, output_index: int | None) -> None:
        self._model = model
        self._inputs = inputs
        self._grouped_item_names: list[str] = []
        self._reads_neighbors = model.task.reads_labels or any(
            candidate.spec.graph_usage is GraphUsage.NEIGHBORS for candidate in model.candidates
        )
        prediction_inputs, prediction_node = self._select_prediction_inputs(node)
        self._num_prediction_nodes = prediction_inputs.num_nodes
        self._reference = NodePrediction(model, prediction_inputs, prediction_node)
        if output_index is None:
            output_index = select_default_output(model.task, self._reference.values)
        self._output_index = output_index
        self.class_name = get_class_name(model.task, output_index)
        self.prediction = self._read_prediction(self._reference.values)

        self._nodes = np.array([node])
        self._degree = 0
        if self._reads_neighbors:
            self._nodes = select_neighborhood(
                inputs.adjacency.matrix, self._nodes, max_nodes=MAX_PERTURBED_NODES, max_nnz=MAX_PERTURBED_NNZ
            )
            self._degree = int(inputs.adjacency.degree[node])
        self._subgraph = PerturbedInputs(inputs, self._nodes)
        self._subgraph_prediction = self._predict(self._subgraph)
        self._other_nodes = np.arange(1, len(self._nodes))
        self._neighbors = self._other_nodes[: self._degree]

        sample_size = min(inputs.num_nodes, NUM_SAMPLED_NODES)
        sampled_nodes = np.sort(np.random.default_rng(0).choice(inputs.num_nodes, sample_size, replace=False))
        self._replacer = FeatureReplacer(inputs, sampled_nodes)
        named_nodes = np.append(self._nodes[: 1 + self._degree], sampled_nodes)
        self._namer = FeatureNamer(inputs, named_nodes)

    def measure_inputs(self) -> Iterator[Effect]:
        """Yield the effects of all own features, of what the model stores by id, and of the neighbors as a whole."""
        subgraph = self._subgraph
        all_features = np.arange(len(self._replacer.origins))
        is_structural = np.array([origin.kind == STRUCTURE_KIND for origin in self._replacer.origins], bool)
        for name, mask in (("Own features", ~is_structural), ("Own degree and edge statistics", is_structural)):
            if mask.any():
                effect = self._measure_replacement(_OWN_NODE, all_features[mask], ALL_QUANTILES)
                yield self._create_effect(name, None, effect)
        if (subgraph.stored_node_index == 0).any():
            yield self._create_effect("Own training label or id", None, self._measure_perturbation(subgraph.hide_id(0)))
        if len(self._neighbors) == 0:
            return
        yield self._create_effect("All neighbors", f"{self._degree:,}", self._measure_removal(self._other_nodes))
        yield self._create_effect(
            "Other nodes' labels", None, self._measure_perturbation(subgraph.hide_labels(self._other_nodes))
        )
        if len(all_features):
            effect = self._measure_replacement(self._other_nodes, all_features, INNER_QUANTILES)
            yield self._create_effect("Other nodes' features", None, effect)

    def measure_features(self) -> Iterator[Effect]:
        """Yield the effects of the node's own features, after a search that uses only two quantiles."""
        features = self._replacer.find_changed_features(self._subgraph, _OWN_NODE)
        measure = partial(self._measure_replacement, _OWN_NODE, quantiles=OUTER_QUANTILES)
        if len(features) > MAX_LISTED_EFFECTS:
            features = _rank_items(self._search_effects("own features", features, measure, MAX_FEATURE_MEASUREMENTS))[
                :MAX_LISTED_EFFECTS
            ]
        for feature in features:
            effect = measure(np.array([feature]), quantiles=ALL_QUANTILES)
            yield self._create_effect(*self._namer.describe_feature(self._replacer.origins[feature]), effect)

    def measure_neighbor_features(self) -> Iterator[Effect]:
        """Yield the effect of each feature of all other nodes, among those in which a neighbor is not typical.

        All nodes get the same value, so the outer quantiles would make an extreme neighborhood.
        """
        if len(self._neighbors) == 0:
            return
        features = self._replacer.find_changed_features(self._subgraph, self._neighbors)
        measure = partial(self._measure_replacement, self._other_nodes, quantiles=INNER_QUANTILES)
        effects = self._search_effects("neighbors' features", features, measure, MAX_NEIGHBOR_FEATURE_MEASUREMENTS)
        for feature, effect in effects.items():
            yield self._create_effect(self._namer.describe_feature(self._replacer.origins[feature]).name, None, effect)

    def measure_neighbors(self) -> Iterator[Effect]:
        """Yield the effects of the neighbors."""
        graph = self._inputs.graph
        effects = self._search_effects("neighbors", self._neighbors, self._measure_removal, MAX_NEIGHBOR_MEASUREMENTS)
        for neighbor, effect in effects.items():
            node = int(self._nodes[neighbor])
            label = None if graph.labels is None else graph.labels.values[node].as_py()
            yield self._create_effect(graph.ids[node].as_py(), None if label is None else format_value(label), effect)

    def measure_members(self) -> Iterator[Effect]:
        """Yield the effects of the members of the ensemble."""
        for candidate in self._model.candidates:
            without = self._read_prediction(self._reference.predict_without_member(candidate.name))
            alone = self._read_prediction(self._reference.predict_with_member(candidate.name))
            effect = self._to_score(self.prediction) - self._to_score(without)
            yield self._create_effect(candidate.name, self._format_prediction(alone), effect)

    def select_largest_effects(self, effects: Iterable[Effect]) -> list[Effect]:
        """Return the effects that are worth listing, from the largest."""
        ranked = sorted(effects, key=lambda effect: -abs(effect.effect))[:MAX_LISTED_EFFECTS]
        min_effect = MIN_RELATIVE_EFFECT * abs(self.prediction) if self.class_name is None else MIN_LOG_ODDS_EFFECT
        return [
            effect
            for effect in ranked
            if abs(effect.effect) > max(min_effect, MIN_EFFECT_FRACTION * abs(ranked[0].effect))
        ]

    def iter_notes(self) -> Iterator[str]:
        """Yield a sentence for each caveat and approximation that applies."""
        is_training_node = self._subgraph.find_training_nodes()
        if is_training_node is not None and is_training_node[0]:
            yield "The model was trained on this node's label."
        if self._reads_neighbors and self._num_prediction_nodes < self._inputs.num_nodes:
            yield (
                f"The prediction is from the closest {self._num_prediction_nodes:,} of the "
                f"{self._inputs.num_nodes:,} nodes, so it can differ from that on the whole graph."
            )
        subgraph_prediction = self._format_prediction(self._subgraph_prediction)
        if subgraph_prediction != self._format_prediction(self.prediction):
            yield (
                f"The effects of the inputs are measured on the closest {len(self._nodes):,} nodes, on which the "
                f"prediction is {subgraph_prediction}."
            )
        if len(self._neighbors) < self._degree:
            yield f"Only {len(self._neighbors):,} of the node's {self._degree:,} neighbors are examined."
        if self._grouped_item_names:
            yield f"Searched in groups, which can miss an effect: {format_names(self._grouped_item_names)}."

    def _select_prediction_inputs(self, node: int) -> tuple[GraphInputs, int]:
        """Return the whole graph if it is within the limits, or else a subgraph, and the node's index in it."""
        inputs = self._inputs
        nodes = np.array([node])
        if self._reads_neighbors:
            adjacency = inputs.adjacency.matrix
            divisor = OUT_OF_CORE_DIVISOR if inputs.is_out_of_core else 1
            max_nodes = MAX_PREDICTION_NODES // divisor
            max_nnz = MAX_PREDICTION_NNZ // divisor
            if inputs.num_nodes <= max_nodes and adjacency.nnz <= max_nnz:
                return inputs, node
            nodes = select_neighborhood(adjacency, nodes, max_nodes=max_nodes, max_nnz=max_nnz)
        return PerturbedInputs(inputs, nodes), 0

    def _search_effects(
        self, item_name: str, items: np.ndarray, measure: Callable[[np.ndarray], float], max_measurements: int
    ) -> dict[int, float]:
        effects = search_effects(items, measure, max_measurements)
        if len(effects) < len(items):
            self._grouped_item_names.append(item_name)
        return effects

    def _predict(self, inputs: GraphInputs) -> float:
        return self._read_prediction(NodePrediction(self._model, inputs, 0).values)

    def _read_prediction(self, values: np.ndarray) -> float:
        return read_prediction(self._model.task, values, self._output_index)

    def _to_score(self, prediction: float) -> float:
        """Convert a prediction to the scale of the effects."""
        return float(prediction if self.class_name is None else logit(prediction))

    def _format_prediction(self, prediction: float) -> str:
        return format_prediction(prediction, is_probability=self.class_name is not None)

    def _create_effect(self, name: str, value: str | None, effect: float) -> Effect:
        score_without = self._to_score(self.prediction) - effect
        return Effect(name, value, effect, score_without if self.class_name is None else float(expit(score_without)))

    def _compute_effect(self, perturbed_prediction: float) -> float:
        return self._to_score(self._subgraph_prediction) - self._to_score(perturbed_prediction)

    def _measure_perturbation(self, inputs: GraphInputs) -> float:
        return self._compute_effect(self._predict(inputs))

    def _measure_removal(self, nodes: np.ndarray) -> float:
        remaining_nodes = np.delete(np.arange(self._subgraph.num_nodes), nodes)
        return self._measure_perturbation(PerturbedInputs(self._subgraph, remaining_nodes))

    def _measure_replacement(self, nodes: np.ndarray, features: np.ndarray, quantiles: Sequence[float]) -> float:
        """Return the effect of ``features`` of ``nodes``, against the mean prediction at their ``quantiles``."""
        variants = self._replacer.iter_replaced_inputs(self._subgraph, nodes, features, quantiles)
        return self._compute_effect(sum(count * self._predict(inputs) for inputs, count in variants) / len(quantiles))


def _rank_items(effects: Mapping[int, float]) -> np.ndarray:
    return np.array(sorted(effects, key=lambda item: -abs(effects[item])), int)
