"""``semigcn bench layers``: the time and peak memory of one layer call in semigcn and in the baselines."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from semigcn.errors import InputError
from semigcn.utils.devices import resolve_device

from .agreement import MAX_RELATIVE_ERROR, check_agreement
from .case_runner import CaseBenchmark, run_cases
from .conv_implementations import get_conv_factories
from .drawn_suite import list_drawn_cases
from .gcn_implementations import get_gcn_factories
from .gpu_suite import list_gpu_layer_cases, select_gpu_graphs
from .layer_cases import Graph, LayerCase, derive_layer_cases, find_missing_graphs, list_gcn_cases
from .layer_factory import LayerFactory, LayerSpec, find_missing_libraries
from .layer_variants import VARIANT_BY_TITLE
from .layers_report import LayerRow, Mode, build_table
from .options import LayerSuite
from .peak_memory import measure_peak_memory
from .timing import Workload, measure_gpu_seconds, time_in_rounds

# The limit on the number of elements in the largest tensor of PyG's default call, which holds several such tensors at
# once. A case above the limit is skipped, except for the GPU suite on a GPU.
MAX_MESSAGE_NUMEL = {"SAGEConv": 10**9, "LGConv": 10**9, "RGCNConv": 2**27}
DEFAULT_MAX_MESSAGE_NUMEL = 2**28
MIN_EDGES_FOR_PEAK_MEMORY = 2 * 10**6  # on a smaller graph, the allocator's cached memory hides a call's usage
# Rounding can move an attention score across the kink of LeakyReLU, which changes a few rows of the gradient.
MAX_GRADIENT_ERROR = 1e-2
# bfloat16 has eight bits of precision, and under autocast each library rounds at other points.
MAX_AUTOCAST_ERROR = 0.1


def _clone_unless_learned(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or tensor.requires_grad else tensor.clone()


class _LayerRunner:
    """Calls one implementation on one case. As in a hidden layer, the backward pass includes the gradient of ``x``."""

    def __init__(
        self, build_layer: LayerFactory, case: LayerCase, spec: LayerSpec, x: Tensor, grad_out: Tensor
    ) -> None:
        self._case = case
        self._spec = spec
        self._x = x
        self._grad_out = grad_out
        self._graph = (spec.edge_index, spec.edge_weight)
        self.module, self._forward = build_layer(spec)
        self.module.to(x.device)
        self._grad_inputs = [x, *self.module.parameters()]
        if case.learned_weights and spec.edge_weight is not None:
            self._grad_inputs.append(spec.edge_weight)

    def _copy_graph(self) -> tuple[Tensor, Tensor | None]:
        return self._spec.edge_index.clone(), _clone_unless_learned(self._spec.edge_weight)

    def _replace_graph(self) -> None:
        self._graph = self._copy_graph()

    def run_step(self, mode: Mode, copy_graph: bool = False) -> None:
        """Run one forward pass, plus the backward pass if ``mode`` is ``"training"``. The caller sets the grad mode.

        With ``copy_graph``, the layer receives a new copy of the graph, so that nothing is cached for it.
        """
        graph = self._copy_graph() if copy_graph else self._graph
        out = self._forward(self._x, *graph)
        if mode == "training":
            torch.autograd.grad(out, self._grad_inputs, self._grad_out)

    def create_workload(self, mode: Mode) -> Workload:
        """Return the step to time, which gets a new copy of the graph each time if the case asks for that."""
        if self._case.new_graph_per_call:
            return Workload(partial(self.run_step, mode), prepare_step=self._replace_graph)
        return Workload(partial(self.run_step, mode))

    def compute_output_and_grad_x(self) -> tuple[Tensor, Tensor]:
        """Return the layer's output and the gradient of ``x``."""
        out = self._forward(self._x, *self._graph)
        [grad_x] = torch.autograd.grad(out, self._x, self._grad_out)
        return out.detach(), grad_x


def _exceeds_message_limit(case: LayerCase, num_edges: int, num_nodes: int) -> bool:
    """Return whether the largest tensor of PyG's default call would exceed ``MAX_MESSAGE_NUMEL``."""
    class_name = VARIANT_BY_TITLE[case.layer_name].class_name
    if class_name == "GCNConv":
        return False
    num_rows = max(num_edges, case.num_relations * num_nodes) if class_name == "RGCNConv" else num_edges
    numel = num_rows * max(case.in_channels, case.out_channels)
    return numel > MAX_MESSAGE_NUMEL.get(class_name, DEFAULT_MAX_MESSAGE_NUMEL)


def _create_runners(
    case: LayerCase, graph: Graph, device: torch.device, include_compiled: bool
) -> dict[str, _LayerRunner]:
    """Draw random inputs on ``device``, and create a runner for each implementation, all sharing those inputs."""
    torch.manual_seed(0)
    if include_compiled:
        torch.compiler.reset()
    edge_index = graph.edge_index.to(device)
    edge_weight = None
    with device:
        if case.weighted:
            edge_weight = (0.1 + torch.rand(edge_index.size(1))).requires_grad_(case.learned_weights)
        x = torch.randn(graph.num_nodes, case.in_channels, requires_grad=True)
    if case.layer_name == "GCNConv":
        factories = get_gcn_factories(case, device, include_compiled)
    else:
        factories = get_conv_factories(case.layer_name, device, include_compiled)
    spec = LayerSpec(
        layer_name=case.layer_name,
        in_channels=case.in_channels,
        out_channels=case.out_channels,
        edge_index=edge_index,
        edge_weight=edge_weight,
        num_nodes=graph.num_nodes,
        num_relations=case.num_relations,
    )
    if spec.variant.is_bipartite:
        spec = spec._replace(edge_index=edge_index[:, edge_index[1] < spec.num_targets])
    if case.is_memory_case:
        factories = {name: factories[name] for name in ("semigcn", "pyg")}
    grad_out = torch.randn(spec.num_targets, case.out_channels, device=device)
    return {name: _LayerRunner(factory, case, spec, x, grad_out) for name, factory in factories.items()}


def _check_against_pyg(semigcn_runner: _LayerRunner, pyg_runner: _LayerRunner, uses_autocast: bool) -> None:
    """Give both layers the same parameters, and raise ``SemigcnError`` if their outputs or gradients differ."""
    semigcn_runner.module.load_state_dict(pyg_runner.module.state_dict())
    actual_out, actual_grad_x = semigcn_runner.compute_output_and_grad_x()
    expected_out, expected_grad_x = pyg_runner.compute_output_and_grad_x()
    max_output_error = MAX_AUTOCAST_ERROR if uses_autocast else MAX_RELATIVE_ERROR
    check_agreement("the outputs of semigcn and PyG", actual_out, expected_out, max_output_error)
    check_agreement(
        "the gradients of x of semigcn and PyG",
        actual_grad_x.reshape(1, -1),
        expected_grad_x.reshape(1, -1),
        MAX_AUTOCAST_ERROR if uses_autocast else MAX_GRADIENT_ERROR,
    )


def time_case(
    case: LayerCase, device: torch.device, num_rounds: int, seconds_per_round: float, include_compiled: bool
) -> list[LayerRow]:
    """Time every implementation of ``case`` in alternating rounds, and report the median round of each.

    Returns:
        One row per mode and implementation, or no rows if the case is too large for PyG.
    """
    graph = case.load_graph()
    num_edges = graph.edge_index.size(1)
    if _exceeds_message_limit(case, num_edges, graph.num_nodes) and not (case.in_gpu_suite and device.type == "cuda"):
        return []
    runners = _create_runners(case, graph, device, include_compiled)
    if case.is_checked:
        _check_against_pyg(runners["semigcn"], runners["pyg"], VARIANT_BY_TITLE[case.layer_name].uses_autocast)

    is_gcn = case.layer_name == "GCNConv"
    modes: list[Mode] = ["training", "inference"] if is_gcn and not case.is_checked else ["training"]
    measure_memory = (is_gcn or case.in_gpu_suite or case.is_memory_case) and num_edges >= MIN_EDGES_FOR_PEAK_MEMORY
    rows = []
    for mode in modes:
        workloads = {implementation: runner.create_workload(mode) for implementation, runner in runners.items()}
        peak_bytes: dict[str, int] = {}
        with torch.set_grad_enabled(mode == "training"):
            for implementation, runner in runners.items():
                workloads[implementation].run_steps(1)  # warm-up
                if measure_memory and implementation in ("semigcn", "pyg"):
                    first_call = partial(runner.run_step, mode, copy_graph=True)
                    peak_bytes[implementation] = measure_peak_memory(first_call, device)
            seconds = time_in_rounds(workloads, device, num_rounds, seconds_per_round)

        for implementation in runners:
            row = LayerRow(
                layer=case.layer_name,
                graph=case.graph_name,
                nodes=graph.num_nodes,
                entries=num_edges,
                widths=(case.in_channels, case.out_channels),
                weighted=case.weighted,
                fresh=case.new_graph_per_call,
                learned=case.learned_weights,
                mode=mode,
                implementation=implementation,
                seconds=seconds[implementation],
                peak_bytes=peak_bytes.get(implementation),
            )
            if case.is_memory_case:
                row["is_memory_case"] = True
            rows.append(row)
    return rows


def profile_case(case: LayerCase, rows: list[LayerRow], device: torch.device, include_compiled: bool) -> None:
    """Add ``gpu_seconds`` to the ``rows`` that :func:`time_case` returned for ``case``."""
    runners = _create_runners(case, case.load_graph(), device, include_compiled)
    for row in rows:
        workload = runners[row["implementation"]].create_workload(row["mode"])
        with torch.set_grad_enabled(row["mode"] == "training"):
            row["gpu_seconds"] = measure_gpu_seconds(workload, device)


def run_benchmark(
    layer_names: Sequence[str],
    graphs_directory: Path | None,
    *,
    suite: LayerSuite,
    num_shapes: int,
    seed: int,
    max_edges: int,
    num_rounds: int,
    seconds_per_round: float,
    include_compiled: bool,
    device_name: str,
    output_directory: Path,
) -> None:
    """Time each layer on each of its cases, and save the table with ``layers.json`` or ``layers-<suite>.json``.

    Raises:
        InputError: If the GPU suite has no case of ``layer_names``, or no graph with these options.
    """
    device = resolve_device(device_name)
    notes = []
    skipped: list[str] = []
    if suite is LayerSuite.DRAWN:
        cases = list_drawn_cases(layer_names, num_shapes, seed, max_edges)
        notes.append(f"The shapes are drawn with --seed {seed}.")
    elif suite is LayerSuite.GPU:
        graph_loaders, skipped = select_gpu_graphs(graphs_directory, max_edges, include_dense_graph=False)
        cases = list_gpu_layer_cases(layer_names, graph_loaders)
        if not cases:
            raise InputError(f"--suite gpu has no case of {', '.join(layer_names)}; choose other --layers")
    else:
        gcn_cases = list_gcn_cases(graphs_directory, max_edges)
        cases = [case for layer_name in layer_names for case in derive_layer_cases(layer_name, gcn_cases)]
        skipped = find_missing_graphs(graphs_directory)
    skipped.extend(find_missing_libraries(device))
    if not include_compiled:
        skipped.append("torch.compile")
    if skipped:
        notes.append(f"Skipped: {', '.join(skipped)}.")
    if suite is LayerSuite.GPU and device.type == "cpu":
        notes.append("On the CPU, the cuSPARSE baseline runs on MKL.")

    benchmark = CaseBenchmark[LayerCase, LayerRow](
        name="layers" if suite is LayerSuite.DEFAULT else f"layers-{suite}",
        cases=cases,
        time_case=lambda case: time_case(case, device, num_rounds, seconds_per_round, include_compiled),
        profile_case=lambda case, rows: profile_case(case, rows, device, include_compiled),
        build_table=lambda rows_by_case, last_notes: build_table(rows_by_case, [*notes, *last_notes]),
    )
    run_cases(benchmark, device, output_directory)
