"""Layers exported to ONNX, run by its reference evaluator on another graph than the one they were exported with."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from semigcn import nn

from graphs import cpu_only

pytest.importorskip("onnxscript")
onnx_reference = pytest.importorskip("onnx.reference")
pytestmark = [cpu_only, pytest.mark.filterwarnings("ignore:.*LeafSpec.* is deprecated")]  # from torch's exporter

LAYER_ARGS = {"GCNConv": (5, 4), "ChebConv": (5, 4, 3), "LGConv": (), "SAGEConv": (5, 4)}


def make_ring_graph(num_nodes):
    """Return ``x`` and ``edge_index`` of a directed ring with chords, from which two edges are removed."""
    nodes = torch.arange(num_nodes)
    edge_index = torch.stack([nodes.repeat(2), torch.cat([nodes.roll(1), nodes.roll(-3)])])
    return torch.randn(num_nodes, 5), edge_index[:, 2:]


@pytest.mark.parametrize("name", LAYER_ARGS)
def test_exported_layer_matches_pyg(name):
    conv = getattr(nn, name)(*LAYER_ARGS[name]).eval()
    pyg_conv = getattr(pyg, name)(*LAYER_ARGS[name]).eval()
    conv.load_state_dict(pyg_conv.state_dict())
    program = torch.onnx.export(
        conv,
        make_ring_graph(7),
        input_names=["x", "edge_index"],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, {1: torch.export.Dim.DYNAMIC}),
        verbose=False,
    )
    x, edge_index = make_ring_graph(11)
    evaluator = onnx_reference.ReferenceEvaluator(program.model_proto)
    [actual] = evaluator.run(None, {"x": x.numpy(), "edge_index": edge_index.numpy()})
    assert_close(torch.as_tensor(actual), pyg_conv(x, edge_index))
