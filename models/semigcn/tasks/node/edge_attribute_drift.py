"""Compare the edge attributes and the repeats of a graph with those that a model's aggregates were fitted on."""

from collections.abc import Iterator

from ...errors import format_argument
from ...io.column_names import find_column, format_names
from ...io.node_graph import EdgeAttribute, NodeGraph
from ...preprocessing.edge_aggregator import AttributeSpec, EdgeAggregator, EdgeSource, ValueSummary, sample_attribute
from ...preprocessing.notation_drift import Drift
from ...preprocessing.number_drift import iter_number_changes
from ...preprocessing.statistics import MAXIMUM, NumberStatistics
from ...utils.spill import SpillContext

EDGES_NAME = "edges"
# Times whose magnitude changes by this factor have another unit, such as milliseconds for seconds.
MIN_TIME_UNIT_FACTOR = 500
# The fraction of the edges with a value may change by this much without a warning.
MAX_PRESENT_FRACTION_CHANGE = 0.25
# The mean number of edges between two adjacent nodes may change by this factor without a warning.
MAX_REPEAT_FACTOR = 1.5


def iter_aggregate_drifts(
    graph: NodeGraph, aggregator: EdgeAggregator, spill: SpillContext, *, num_training_edges: int
) -> Iterator[Drift]:
    """Yield the changes in the edges of ``graph``. The weights have their own check."""
    if graph.edge_index.shape[1] == 0:
        return
    size_ratio = graph.edge_index.shape[1] / max(1, num_training_edges)
    for spec in aggregator.attributes:
        attribute = spec.find_attribute(graph)
        if spec.is_weight:
            continue
        if attribute is None:
            yield Drift(spec.name, _describe_absence(spec, graph, aggregator), is_severe=True)
            continue
        for evidence, is_severe in _iter_value_changes(spec, attribute, size_ratio):
            yield Drift(spec.name, f"the edge attribute '{spec.name}' {evidence}", is_severe)

    source = EdgeSource(graph, aggregator.attributes, directed=aggregator.directed, spill=spill)
    actual = source.compute_edges_per_pair()
    expected = aggregator.edges_per_pair
    if not expected / MAX_REPEAT_FACTOR <= actual <= expected * MAX_REPEAT_FACTOR:
        evidence = (
            f"two adjacent nodes have {actual:.3g} edges on average, but had {expected:.3g} in fit, "
            "and the model counts repeated and reverse edges"
        )
        yield Drift(EDGES_NAME, evidence, is_severe=False)


def _describe_absence(spec: AttributeSpec, graph: NodeGraph, aggregator: EdgeAggregator) -> str:
    evidence = f"the model reads the edge attribute '{spec.name}'"
    if find_column(spec.name, graph.ignored_edge_columns) is not None:
        problems = " ".join(note for note in graph.notes if note.startswith(f"The edge column '{spec.name}'"))
        return f"{evidence}, which was not read as numbers or dates. {problems}".rstrip(". ")
    evidence += ", which these edges do not have"
    if graph.are_edge_attributes_requested:
        return f"{evidence} under {format_argument('edge_attributes')}"
    known_names = [known_spec.name for known_spec in aggregator.attributes]
    other_names = [name for name, _, _ in graph.edge_attributes if find_column(name, known_names) is None]
    return (
        f"{evidence}; if it has been renamed to {format_names(other_names)}, restore its name"
        if other_names
        else evidence
    )


def _iter_value_changes(spec: AttributeSpec, attribute: EdgeAttribute, size_ratio: float) -> Iterator[tuple[str, bool]]:
    """Yield a predicate on the attribute for each change, and whether it is severe."""
    if attribute.is_date != spec.is_date:
        actual_kind, expected_kind = ("dates", "numbers") if attribute.is_date else ("numbers", "dates")
        yield f"has {actual_kind}, but had {expected_kind} in fit", True
        return
    summary = ValueSummary.from_values(attribute.values)
    present_fraction = summary.num_values / len(attribute.values)
    if abs(present_fraction - spec.present_fraction) > MAX_PRESENT_FRACTION_CHANGE:
        evidence = (
            f"has a value on {present_fraction:.0%} of the edges, but had one on {spec.present_fraction:.0%} in fit"
        )
        yield evidence, present_fraction < spec.present_fraction / 10
    if spec.latest_time is None:
        sample = sample_attribute(attribute.values)
        for change in iter_number_changes(sample, NumberStatistics.from_sample(sample), spec.statistics, size_ratio):
            yield change.evidence, change.is_severe
        return

    magnitude = max(abs(summary.minimum), abs(summary.maximum))
    expected_magnitude = spec.statistics.magnitudes[0, MAXIMUM]
    is_in_range = expected_magnitude / MIN_TIME_UNIT_FACTOR < magnitude < expected_magnitude * MIN_TIME_UNIT_FACTOR
    if summary.num_values and expected_magnitude and not (spec.is_date or is_in_range):
        yield f"has times up to {summary.maximum:.6g}, but had them up to {spec.latest_time:.6g} in fit", True
    elif spec.is_later_period(summary):
        yield "is from a later period than in fit, so its times are counted from the end of that period", False
