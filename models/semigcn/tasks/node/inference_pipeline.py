"""The steps of ``predict``: read a new graph, check it against the training graph, and run the model."""

from collections.abc import Mapping
from typing import Any

from ...errors import InputError, format_argument
from ...io.node_graph import NodeGraph
from ...io.options import ReadOptions, drop_unset_options
from .context import ExecutionContext
from .drift import AllowDrift, create_checked_inputs
from .graph_source import GraphSource, check_store_keywords, read_source
from .inputs import GraphInputs
from .memory_limits import check_num_logits, estimate_full_batch_bytes, format_gigabytes
from .model import FittedModel
from .out_of_core_inputs import OutOfCoreInputs
from .predictions import NodePredictions


def predict_graph(
    model: FittedModel,
    source: GraphSource,
    read_keywords: Mapping[str, Any],
    context: ExecutionContext,
    *,
    allow_drift: AllowDrift = False,
) -> NodePredictions:
    """Read a graph, preprocess it with ``model``'s state, and predict all its nodes, out of core if necessary.

    Raises:
        InputError: If the graph is over the memory limit and the model requires full-batch inference, or an input
            that ``allow_drift`` does not name differs severely from that of the fit.

    Warns:
        SemigcnWarning: If an input has drifted, or the node ids that the model stores do not refer to this graph.
    """
    graph, read_options = read_new_graph(model, source, read_keywords, context, require_labels=False)
    return predict_nodes(model, graph, read_options, context, allow_drift=allow_drift)[0]


def read_new_graph(
    model: FittedModel,
    source: GraphSource,
    read_keywords: Mapping[str, Any],
    context: ExecutionContext,
    *,
    require_labels: bool,
) -> tuple[NodeGraph, ReadOptions]:
    """Read a graph with the column names of ``model``'s fit as defaults, and return it with the options in effect."""
    check_store_keywords(source, read_keywords)
    read_options = ReadOptions.from_keywords(model.read_options.to_keywords() | drop_unset_options(read_keywords))
    graph = read_source(
        source,
        read_options,
        context,
        task_name=model.task.name,
        require_labels=require_labels,
        # The drift check reports a missing attribute of the fit, if the model reads it.
        require_edge_attributes=read_keywords.get("edge_attributes") is not None,
    )
    return graph, read_options


def predict_nodes(
    model: FittedModel,
    graph: NodeGraph,
    read_options: ReadOptions,
    context: ExecutionContext,
    *,
    allow_drift: AllowDrift,
) -> tuple[NodePredictions, GraphInputs]:
    """Predict all nodes of a graph that has been read, as in :func:`predict_graph`, and also return its inputs."""
    inputs = create_prediction_inputs(model, graph, read_options, context, allow_drift=allow_drift)
    return model.predict(inputs, context.progress), inputs


def create_prediction_inputs(
    model: FittedModel,
    graph: NodeGraph,
    read_options: ReadOptions,
    context: ExecutionContext,
    *,
    allow_drift: AllowDrift,
) -> GraphInputs:
    """Check a graph against ``model``'s training graph, and return its inputs, which are out of core if necessary."""
    graph.check_not_empty()
    check_num_logits(graph.num_nodes, model.task.num_outputs)
    num_bytes = estimate_full_batch_bytes(graph, model.task.num_outputs)
    is_out_of_core = context.memory_limits.is_exceeded(num_bytes, requires_full_batch=model.requires_full_batch)
    if is_out_of_core and model.requires_full_batch:
        raise InputError(
            f"this model requires full-batch inference, which would take about {format_gigabytes(num_bytes)}; "
            f"raise {format_argument('max_memory')}, or fit again with {format_argument('fanout', 10)}"
        )
    inputs_class = OutOfCoreInputs if is_out_of_core else GraphInputs
    spill = context.create_spill_context(enabled=is_out_of_core)
    return create_checked_inputs(
        inputs_class,
        graph,
        model.preprocessor,
        context.device,
        spill,
        read_options=read_options,
        allow_drift=allow_drift,
    )
