"""Check a graph against the statistics of the training graph before predicting it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from ...errors import InputError, format_argument, warn
from ...io.column_names import find_column, find_columns, format_names
from ...io.edge_attributes import get_weight_attribute
from ...io.node_graph import Column, NodeGraph
from ...io.options import ReadOptions
from ...preprocessing.column_types import ColumnType
from ...preprocessing.drift import compare_features, compare_known_fraction
from ...preprocessing.encoded_features import FEATURE_MATRIX_NAME
from ...preprocessing.notation_drift import Drift
from ...preprocessing.number_drift import iter_number_changes
from ...preprocessing.statistics import NumberStatistics
from ...utils.spill import SpillContext
from .edge_attribute_drift import EDGES_NAME, iter_aggregate_drifts
from .edge_statistics import EdgeStatistics, count_sampled_edge_types, sample_edge_weights
from .inputs import GraphInputs
from .preprocessor_state import PreprocessorState

# ``True`` or ``"all"``, ``False``, or the names of columns, edge attributes, ``"features"`` and ``"edges"``.
AllowDrift = bool | str | Collection[str]

ALL_INPUTS_NAME = "all"
MAX_REPORTED_DRIFTS = 3
# The mean degree may change by this factor without a warning.
MAX_DEGREE_FACTOR = 2
# Hashing more ids only for a warning would slow down inference: it takes about a second per million.
MAX_HASHED_NODES = 100_000


def create_checked_inputs(
    inputs_class: type[GraphInputs],
    graph: NodeGraph,
    state: PreprocessorState,
    device: torch.device,
    spill: SpillContext,
    *,
    read_options: ReadOptions,
    allow_drift: AllowDrift,
) -> GraphInputs:
    """Create the inputs of a graph to predict, with its values converted to the notation of the training graph.

    Args:
        inputs_class: The class of the result.
        graph: The graph.
        state: The fitted preprocessing. That of format versions 1 and 2 has no statistics, so nothing is compared.
        device: The device of the models.
        spill: Where large intermediate arrays are stored.
        read_options: The options with which ``graph`` was read.
        allow_drift: The inputs whose severe changes get a warning instead of an error. Such a column may be absent.

    Raises:
        InputError: If an input has changed so that the predictions would probably be wrong.

    Warns:
        SemigcnWarning: If an input has been converted or has changed less, or the stored node ids do not apply.
    """
    allowed_names = _resolve_allowed_names(allow_drift, state)
    graph = _add_absent_columns(graph, state, allowed_names)
    drifts: list[Drift] = []
    if state.encoder.statistics:
        encoder, drifts = compare_features(state.encoder, graph, graph.num_nodes / state.num_nodes)
        state = replace(state, encoder=encoder)

    statistics = state.edge_statistics
    if statistics is not None:
        if statistics.has_weights is False and read_options.weight is None:
            graph = _move_weights_to_attributes(graph, state)
        drifts += _iter_weight_drifts(graph, statistics, requested_name=read_options.weight)
        if statistics.has_weights is False and graph.edge_weight is not None and read_options.weight is None:
            graph = replace(graph, edge_weight=None, adjacency=None)
        aggregator = state.derived_features.edge_aggregator
        if aggregator is not None:
            graph = graph.attach_adjacency(spill)
            drifts += iter_aggregate_drifts(graph, aggregator, spill, num_training_edges=statistics.num_edges)
    inputs = inputs_class(graph, state, device, spill)
    if statistics is not None:
        drifts += _iter_type_drifts(inputs, statistics)
        drifts += _iter_density_drifts(inputs, statistics)

    _report_drifts(drifts, allowed_names)
    if state.node_ids and (inputs.stored_node_index < 0).all():
        warn(
            "This is not the graph that the model was fitted on, nor a subgraph of it. The node ids and labels stored "
            "in the model are not used, and its accuracy estimate and calibration may not hold. "
            "Fit a new model on this graph."
        )
    return inputs


def _list_attribute_names(state: PreprocessorState) -> list[str]:
    """Return the edge attributes that the model reads, other than the weights."""
    aggregator = state.derived_features.edge_aggregator
    return [] if aggregator is None else [spec.name for spec in aggregator.attributes if not spec.is_weight]


def _move_weights_to_attributes(graph: NodeGraph, state: PreprocessorState) -> NodeGraph:
    """Make the weights an attribute if that is what their column was in ``fit``, where it had negative numbers."""
    weights = get_weight_attribute(graph)
    if weights is None or find_column(weights.name, _list_attribute_names(state)) is None:
        return graph
    return replace(graph, edge_weight=None, adjacency=None, edge_attributes=(*graph.edge_attributes, weights))


def _resolve_allowed_names(allow_drift: AllowDrift, state: PreprocessorState) -> set[str]:
    """Return the inputs that ``allow_drift`` selects, under the model's own names."""
    attribute_names = _list_attribute_names(state)
    input_names = [*(spec.name for spec in state.encoder.columns), FEATURE_MATRIX_NAME, EDGES_NAME, *attribute_names]
    if isinstance(allow_drift, bool) or allow_drift is None:
        return set(input_names) if allow_drift else set()
    requested_names = [allow_drift] if isinstance(allow_drift, str) else [str(name) for name in allow_drift]
    actual_names = find_columns(requested_names, input_names)
    for name in requested_names:
        if name not in actual_names and name != ALL_INPUTS_NAME:
            raise InputError(
                f"{format_argument('allow_drift', name)} is not an input of the model; "
                f"choose from {format_names([ALL_INPUTS_NAME, *input_names])}"
            )
    allowed_names = set(input_names if ALL_INPUTS_NAME in requested_names else actual_names.values())
    return allowed_names.union(attribute_names) if EDGES_NAME in allowed_names else allowed_names


def _add_absent_columns(graph: NodeGraph, state: PreprocessorState, allowed_names: set[str]) -> NodeGraph:
    """Return ``graph`` with an empty column for each required one in ``allowed_names`` that it does not have."""
    names = [spec.name for spec in state.encoder.columns if spec.column_type != ColumnType.IGNORE]
    if not state.encoder.has_features or allowed_names.isdisjoint(names):
        return graph
    absent_names = allowed_names.intersection(names).difference(find_columns(names, graph.columns))
    empty_column = Column(pa.nulls(graph.num_nodes, pa.string()), "node {}".format)
    return replace(graph, columns={**graph.columns, **dict.fromkeys(sorted(absent_names), empty_column)})


def _iter_weight_drifts(graph: NodeGraph, statistics: EdgeStatistics, *, requested_name: str | None) -> Iterator[Drift]:
    """Compare the edge weights. ``requested_name`` is the column that the user has chosen for them, or ``none``."""
    is_explicit = requested_name is not None
    num_edges = graph.edge_index.shape[1]
    if statistics.has_weights is None or num_edges == 0:
        return
    sample = sample_edge_weights(graph)
    if statistics.weights is None:
        if sample is not None and (sample != 1).any():
            consequence = "used, although" if is_explicit else "ignored, because"
            yield Drift(EDGES_NAME, f"the edge weights are {consequence} the edges had none in fit", is_severe=False)
        return

    origin = f"the column '{statistics.weight_name}'" if statistics.weight_name else "the graph"
    ignored_name = find_column(statistics.weight_name or "", graph.other_edge_columns)
    if sample is None and (statistics.weights.quantiles == 1).all():
        return
    if sample is None or (ignored_name is not None and not is_explicit):
        source = "have no weights" if sample is None else f"have weights from the column '{graph.weight_name}'"
        evidence = f"the edges {source}, but had weights from {origin} in fit"
        if graph.other_edge_columns and not is_explicit:
            argument = format_argument("weight", ignored_name or graph.other_edge_columns[0])
            evidence += f"; {argument} reads them, if that is their column"
        yield Drift(EDGES_NAME, evidence, is_severe=(requested_name or "").lower() != "none")
        return
    size_ratio = num_edges / max(1, statistics.num_edges)
    for change in iter_number_changes(sample, NumberStatistics.from_sample(sample), statistics.weights, size_ratio):
        yield Drift(EDGES_NAME, f"the edge weight {change.evidence}", change.is_severe)


def _iter_type_drifts(inputs: GraphInputs, statistics: EdgeStatistics) -> Iterator[Drift]:
    """Compare the edge types. If there are none, building the model's inputs raises an error."""
    graph = inputs.graph
    if statistics.known_type_fraction is None or graph.edge_type is None or len(graph.edge_type) == 0:
        return
    counts = count_sampled_edge_types(graph)
    is_known = np.isin(inputs.hashed_edge_type_names, inputs.state.edge_types)
    num_known_types = len(inputs.state.edge_types)
    change = compare_known_fraction(counts, is_known, statistics.known_type_fraction, counts.sum(), num_known_types)
    if change is not None:
        evidence, is_severe = change
        ignored_name = find_column(statistics.edge_type_name or "", graph.other_edge_columns)
        if ignored_name is not None:
            evidence += f"; {format_argument('edge_type', ignored_name)} reads the column that fit read"
        yield Drift(EDGES_NAME, f"the edge type {evidence}", is_severe)


def _iter_density_drifts(inputs: GraphInputs, statistics: EdgeStatistics) -> Iterator[Drift]:
    """Compare the mean degree. A low one is severe if the graph lacks edges that a subgraph would have."""
    num_edges = inputs.adjacency.num_undirected_edges
    mean_degree = 2 * num_edges / inputs.num_nodes
    expected_mean_degree = 2 * statistics.num_edges / inputs.state.num_nodes
    evidence = f"the nodes have a mean degree of {mean_degree:.3g}, but had {expected_mean_degree:.3g} in fit"
    if mean_degree > MAX_DEGREE_FACTOR * expected_mean_degree:
        yield Drift(EDGES_NAME, evidence, is_severe=False)
    elif mean_degree < expected_mean_degree / MAX_DEGREE_FACTOR:
        if inputs.lacks_reference_edges:
            evidence += ", and lack most of the edges that they had then"
        evidence += "; the model needs all edges of a node, not only the new ones"
        yield Drift(EDGES_NAME, evidence, is_severe=inputs.lacks_reference_edges)
    elif _should_look_up_reference_edges(inputs) and inputs.lacks_reference_edges:
        yield Drift(EDGES_NAME, "the nodes lack most of the edges that their ids had in fit", is_severe=False)


def _should_look_up_reference_edges(inputs: GraphInputs) -> bool:
    """Return whether the ids are meaningful and few. A model that stores node ids has its own warning."""
    return not (inputs.state.node_ids or inputs.graph.has_implicit_ids) and inputs.num_nodes <= MAX_HASHED_NODES


def _join_evidence(drifts: Sequence[Drift]) -> str:
    """Join the evidence of the first drifts as sentences, and name the other inputs."""
    sentences = [drift.evidence for drift in drifts[:MAX_REPORTED_DRIFTS]]
    other_names = list(dict.fromkeys(drift.name for drift in drifts[MAX_REPORTED_DRIFTS:]))
    if other_names:
        sentences.append(f"{format_names(other_names)} changed too")
    return "; ".join(sentences)


def _report_drifts(drifts: Sequence[Drift], allowed_names: set[str]) -> None:
    """Raise :class:`InputError` for the severe drifts that are not allowed, or else issue warnings for all."""
    refused_drifts = [drift for drift in drifts if drift.is_severe and drift.name not in allowed_names]
    if refused_drifts:
        names = {drift.name for drift in refused_drifts}
        argument = format_argument("allow_drift", names.pop() if len(names) == 1 else ALL_INPUTS_NAME)
        raise InputError(
            f"{_join_evidence(refused_drifts)}. Correct the input or fit again, or pass {argument} to accept the change"
        )
    for drift in drifts[:MAX_REPORTED_DRIFTS]:
        warn(f"The input has changed: {drift.evidence}.")
    if len(drifts) > MAX_REPORTED_DRIFTS:
        other_names = list(dict.fromkeys(drift.name for drift in drifts[MAX_REPORTED_DRIFTS:]))
        warn(f"These inputs have changed too: {format_names(other_names)}.")
