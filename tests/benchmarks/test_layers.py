import json
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from semigcn import nn
from semigcn_benchmarks import conv_implementations, drawn_suite, layers
from semigcn_benchmarks.gcn_implementations import get_gcn_factories
from semigcn_benchmarks.layer_cases import LayerCase, generate_random_graph, list_gcn_cases
from semigcn_benchmarks.layer_factory import LayerSpec
from semigcn_benchmarks.layer_variants import VARIANT_BY_TITLE
from semigcn_benchmarks.layers_report import build_table
from semigcn_benchmarks.peak_memory import measure_peak_memory

TINY_OPTIONS = ["--most-entries", 1000, "--rounds", 1, "--seconds", 0, "--no-compiled"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weighted", [False, True])
def test_all_gcn_implementations_compute_the_same_output(weighted):
    load_graph = partial(generate_random_graph, 1000, power_law=True)
    case = LayerCase("hubs", load_graph, in_channels=8, out_channels=4, weighted=weighted)
    edge_index, num_nodes = load_graph()
    x = torch.randn(num_nodes, case.in_channels)
    weight = torch.randn(case.out_channels, case.in_channels)
    edge_weight = 0.1 + torch.rand(edge_index.size(1)) if weighted else None
    spec = LayerSpec("GCNConv", case.in_channels, case.out_channels, edge_index, edge_weight, num_nodes)
    factories = get_gcn_factories(case, torch.device("cpu"), include_compiled=False)
    # The cuSPARSE baselines also run on the CPU.
    factories |= get_gcn_factories(case, torch.device("cuda"), include_compiled=False)

    outputs = []
    for name, build_layer in factories.items():
        module, forward = build_layer(spec)
        weight_parameter = next(parameter for parameter in module.parameters() if parameter.dim() == 2)
        weight_parameter.data = weight.T if name.startswith("dgl") else weight
        torch.nn.init.ones_(module.bias)
        outputs.append(forward(x, edge_index, edge_weight))

    assert len(outputs) >= 3
    assert_close(outputs[1:], outputs[:-1])


def test_real_graphs_have_the_expected_number_of_nodes(planetoid_directory):
    cases = {case.graph_name: case for case in list_gcn_cases(planetoid_directory.parent, max_edges=0)}
    expected = {"pubmed": 19_717, "facebook": 22_470, "tolokers": 11_758, "arxiv": 169_343}
    if not expected.keys() <= cases.keys():
        pytest.skip("requires facebook/, tolokers/ and arxiv/ next to the Planetoid directory")

    actual = {name: cases[name].load_graph().num_nodes for name in expected}

    assert actual == expected


def test_peak_memory_includes_a_freed_temporary():
    peak_bytes = measure_peak_memory(lambda: torch.ones(10**8).sum(), torch.device("cpu"))

    assert peak_bytes == pytest.approx(4e8, rel=0.1)


def test_bench_layers_times_every_layer_and_lists_the_skipped_graphs(run_command, tmp_path, monkeypatch):
    monkeypatch.delenv("SEMIGCN_GRAPHS", raising=False)
    exit_status, output = run_command("bench", "layers", *TINY_OPTIONS, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "layers.json").read_text())["rows"]
    assert {row["implementation"] for row in rows} >= {"semigcn", "pyg", "pyg-csr"}
    assert len({row["layer"] for row in rows if row["implementation"] == "pyg" and row["seconds"] > 0}) == 5
    assert "Skipped: pubmed, facebook, tolokers, arxiv" in output


def test_drawn_suite_checks_and_times_every_variant(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(drawn_suite, "CHANNEL_RANGE", (8, 8))
    monkeypatch.setattr(drawn_suite, "MEAN_DEGREE_RANGE", (4, 10))
    monkeypatch.setattr(conv_implementations, "compile_module", lambda module: module)
    options = ["--suite", "drawn", "--shapes", 1, *TINY_OPTIONS]

    assert run_command("bench", "layers", *options, "--out", tmp_path).status == 0

    rows = json.loads((tmp_path / "layers-drawn.json").read_text())["rows"]
    assert [row["layer"] for row in rows if row["implementation"] == "semigcn"] == list(VARIANT_BY_TITLE)


def test_drawn_shapes_depend_only_on_the_seed():
    def draw_shapes(seed):
        return [str(case) for case in drawn_suite.list_drawn_cases(["GCNConv"], 3, seed, max_edges=10**7)]

    assert draw_shapes(1) == draw_shapes(1)
    assert not set(draw_shapes(1)) & set(draw_shapes(2))


def test_gpu_suite_times_its_widths_and_measures_the_memory_of_attention(
    run_command, tiny_gpu_suite, tmp_path, monkeypatch
):
    monkeypatch.setattr(layers, "MIN_EDGES_FOR_PEAK_MEMORY", 0)
    monkeypatch.setattr(layers, "measure_peak_memory", lambda function, device: function() or 1)

    exit_status, _ = run_command("bench", "layers", "--suite", "gpu", *TINY_OPTIONS, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "layers-gpu.json").read_text())["rows"]
    actual_cases = [(row["layer"], row["widths"][0]) for row in rows if row["implementation"] == "semigcn"]
    assert actual_cases == [("GCNConv", 16), ("GCNConv", 128), ("SAGEConv", 128), ("GATConv", 128), ("RGCNConv", 64)]
    assert {row["implementation"] for row in rows} >= {"cusparse", "cusparse-addmm"}
    assert [row["implementation"] for row in rows if row["layer"] == "GATConv" and row["peak_bytes"]] == [
        "semigcn",
        "pyg",
    ]


def test_gpu_suite_rejects_a_layer_that_differs_from_pyg(run_command, tiny_gpu_suite, tmp_path, monkeypatch):
    monkeypatch.setattr(nn, "SAGEConv", partial(nn.SAGEConv, aggr="sum"))
    options = ["--suite", "gpu", "--layers", "sage", *TINY_OPTIONS]

    exit_status, _ = run_command("bench", "layers", *options, "--out", tmp_path)

    assert "SAGEConv(128, 128) on small failed: the outputs of semigcn and PyG differ" in exit_status


def test_gpu_suite_without_a_case_of_the_layer_is_an_input_error(run_command, tiny_gpu_suite, tmp_path):
    exit_status, _ = run_command("bench", "layers", "--suite", "gpu", "--layers", "lg", "--out", tmp_path)

    assert "--suite gpu has no case of LGConv" in exit_status


@pytest.mark.filterwarnings("ignore")
def test_table_shows_the_gpu_times_that_profiling_adds(profile_cpu_operators):
    load_graph = partial(generate_random_graph, 1000, power_law=True)
    case = LayerCase("hubs", load_graph, in_channels=8, out_channels=4, in_gpu_suite=True, is_checked=True)
    rows = layers.time_case(case, torch.device("cpu"), num_rounds=1, seconds_per_round=0, include_compiled=False)
    assert "GPU time (ms)" not in build_table([rows], notes=[]).header

    layers.profile_case(case, rows, torch.device("cpu"), include_compiled=False)

    table = build_table([rows], notes=[])
    _, case_cells, mean_cells = table.rows
    assert table.header[-3:] == ["GPU time (ms)", "PyG (GPU time)", "cuSPARSE (GPU time)"]
    assert len(case_cells) == len(mean_cells) == len(table.header)
    assert all(case_cells[-3:])
    assert mean_cells[-2:] == case_cells[-2:]
