"""``semigcn bench small-graphs``: a whole training step on a new small graph, with semigcn's layers and with PyG's."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NotRequired, TypedDict

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric import nn as pyg

import semigcn
from semigcn.reporting.tables import TextTable
from semigcn.utils.devices import resolve_device

from .agreement import check_agreement
from .case_runner import CaseBenchmark, run_cases
from .timing import Workload, measure_gpu_seconds, time_in_rounds

HIDDEN_CHANNELS = 64
NUM_HEADS = 4
NUM_CLASSES = 8
NUM_BATCHES = 8  # each step takes a new copy of the next one

# Molecules of the size of those in ZINC: trees of 9 to 37 atoms, with three more bonds that close rings.
NUM_MOLECULES = 32
MIN_ATOMS = 9
MAX_ATOMS = 37
NUM_RINGS = 3
ATOM_CHANNELS = 28
BOND_CHANNELS = 4

# Two hops of neighbor sampling, from the seed nodes outward.
NUM_SEEDS = 64
FANOUTS = (10, 5)
NUM_SAMPLED_GRAPH_NODES = 20_000

# A heterogeneous graph with one relation for each ordered pair of node types.
NODE_TYPES = ("a", "b", "c", "d")
NODES_PER_TYPE = (50, 150)
EDGES_PER_RELATION = (100, 300)


class Batch(NamedTuple):
    """The arguments of a model's ``forward``, and the class of each row of its output."""

    inputs: tuple[Any, ...]
    y: Tensor


class SmallGraphCase(NamedTuple):
    """A key of ``WORKLOADS``, and the class name of a layer."""

    workload: str
    layer: str

    def __str__(self) -> str:
        return f"{self.layer} on {self.workload}"


class SmallGraphRow(TypedDict):
    """A row of ``small-graphs.json``. ``seconds`` covers the forward pass, the loss, the backward pass and Adam."""

    workload: str
    layer: str
    implementation: str
    seconds: float
    gpu_seconds: NotRequired[float | None]


def create_conv(library: ModuleType, layer: str, in_channels: int, is_bipartite: bool) -> Module:
    """Create a layer with ``HIDDEN_CHANNELS`` outputs from ``library``, which is semigcn or PyG's ``nn``."""
    layer_class = getattr(library, layer)
    if layer == "GATConv":
        return layer_class(in_channels, HIDDEN_CHANNELS // NUM_HEADS, NUM_HEADS, add_self_loops=not is_bipartite)
    if layer not in ("GINConv", "GINEConv"):
        return layer_class(in_channels, HIDDEN_CHANNELS)
    mlp = Sequential(Linear(in_channels, HIDDEN_CHANNELS), ReLU(), Linear(HIDDEN_CHANNELS, HIDDEN_CHANNELS))
    return layer_class(mlp, edge_dim=BOND_CHANNELS) if layer == "GINEConv" else layer_class(mlp)


class MoleculeNetwork(Module):
    """Three layers, the mean over each molecule, and a linear classifier."""

    def __init__(self, library: ModuleType, layer: str) -> None:
        super().__init__()
        widths = (ATOM_CHANNELS, HIDDEN_CHANNELS, HIDDEN_CHANNELS)
        self.convs = ModuleList(create_conv(library, layer, width, is_bipartite=False) for width in widths)
        self.classifier = Linear(HIDDEN_CHANNELS, NUM_CLASSES)
        self.uses_edge_attr = layer == "GINEConv"

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x, edge_index, edge_attr) if self.uses_edge_attr else conv(x, edge_index)
            x = x.relu()
        return self.classifier(pyg.global_mean_pool(x, batch, NUM_MOLECULES))


class BlockNetwork(Module):
    """One layer for each bipartite block, whose targets are a prefix of its sources, and a linear classifier."""

    def __init__(self, library: ModuleType, layer: str) -> None:
        super().__init__()
        self.convs = ModuleList(create_conv(library, layer, HIDDEN_CHANNELS, is_bipartite=True) for _ in FANOUTS)
        self.classifier = Linear(HIDDEN_CHANNELS, NUM_CLASSES)

    def forward(self, x: Tensor, blocks: Sequence[tuple[Tensor, int]]) -> Tensor:
        for conv, (edge_index, num_dst) in zip(self.convs, blocks, strict=True):
            x = conv((x, x[:num_dst]), edge_index).relu()
        return self.classifier(x)


class _TwoLayers(Module):
    """The homogeneous network that ``to_hetero`` copies for each relation."""

    def __init__(self, library: ModuleType, layer: str) -> None:
        super().__init__()
        self.conv1 = create_conv(library, layer, HIDDEN_CHANNELS, is_bipartite=True)
        self.conv2 = create_conv(library, layer, HIDDEN_CHANNELS, is_bipartite=True)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index).relu()


def _list_edge_types() -> list[tuple[str, str, str]]:
    return [(source, "to", target) for source, target in itertools.product(NODE_TYPES, repeat=2)]


class HeteroNetwork(Module):
    """Two layers for each relation, and a linear classifier of all nodes."""

    def __init__(self, library: ModuleType, layer: str) -> None:
        super().__init__()
        self.encoder = pyg.to_hetero(_TwoLayers(library, layer), (list(NODE_TYPES), _list_edge_types()))
        self.classifier = Linear(HIDDEN_CHANNELS, NUM_CLASSES)

    def forward(self, x_dict: dict[str, Tensor], edge_index_dict: dict[tuple[str, str, str], Tensor]) -> Tensor:
        return self.classifier(torch.cat(list(self.encoder(x_dict, edge_index_dict).values())))


def _draw_integer(low: int, high: int) -> int:
    return int(torch.randint(low, high + 1, ()))


def draw_molecules() -> Batch:
    """Draw a batch of molecules, with each bond in both directions."""
    atom_counts = torch.randint(MIN_ATOMS, MAX_ATOMS + 1, (NUM_MOLECULES,))
    bonds = []
    first_atom = 0
    for num_atoms in atom_counts.tolist():
        atoms = torch.arange(1, num_atoms)
        parents = (atoms - torch.randint(1, 4, atoms.shape)).clamp(min=0)
        ring_starts = torch.randperm(num_atoms - 5)[:NUM_RINGS]
        bonds.append(first_atom + torch.stack([torch.cat([parents, ring_starts]), torch.cat([atoms, ring_starts + 5])]))
        first_atom += num_atoms
    edge_index = torch.cat(bonds, 1)
    edge_index = torch.stack([edge_index, edge_index.flip(0)], -1).flatten(1)
    x = torch.randn(first_atom, ATOM_CHANNELS)
    edge_attr = torch.randn(edge_index.size(1), BOND_CHANNELS)
    batch = torch.repeat_interleave(atom_counts)
    return Batch((x, edge_index, edge_attr, batch), torch.randint(NUM_CLASSES, (NUM_MOLECULES,)))


def draw_blocks() -> Batch:
    """Sample the blocks of ``NUM_SEEDS`` nodes of a uniformly random graph, the outermost block first."""
    node_ids = torch.randperm(NUM_SAMPLED_GRAPH_NODES)[:NUM_SEEDS]
    blocks: list[tuple[Tensor, int]] = []
    for fanout in FANOUTS:
        num_dst = len(node_ids)
        neighbor_ids = torch.randint(NUM_SAMPLED_GRAPH_NODES, (num_dst * fanout,))
        node_ids = torch.cat([node_ids, neighbor_ids[~torch.isin(neighbor_ids, node_ids)].unique()])
        local_index = torch.empty(NUM_SAMPLED_GRAPH_NODES, dtype=torch.long)
        local_index[node_ids] = torch.arange(len(node_ids))
        target = torch.arange(num_dst).repeat_interleave(fanout)
        blocks.insert(0, (torch.stack([local_index[neighbor_ids], target]), num_dst))
    return Batch((torch.randn(len(node_ids), HIDDEN_CHANNELS), blocks), torch.randint(NUM_CLASSES, (NUM_SEEDS,)))


def draw_hetero_graph() -> Batch:
    """Draw a heterogeneous graph with uniformly random edges in each relation."""
    x_dict = {node_type: torch.randn(_draw_integer(*NODES_PER_TYPE), HIDDEN_CHANNELS) for node_type in NODE_TYPES}
    edge_index_dict = {}
    for edge_type in _list_edge_types():
        num_edges = _draw_integer(*EDGES_PER_RELATION)
        endpoints = [torch.randint(len(x_dict[node_type]), (num_edges,)) for node_type in edge_type[::2]]
        edge_index_dict[edge_type] = torch.stack(endpoints)
    return Batch((x_dict, edge_index_dict), torch.randint(NUM_CLASSES, (sum(map(len, x_dict.values())),)))


class WorkloadSpec(NamedTuple):
    """The data and the model of a workload, and the layers that support its graphs."""

    draw_batch: Callable[[], Batch]
    create_model: Callable[[ModuleType, str], Module]
    layers: tuple[str, ...]


WORKLOADS = {
    "molecules": WorkloadSpec(
        draw_molecules, MoleculeNetwork, ("GCNConv", "GINConv", "GINEConv", "SAGEConv", "GATConv")
    ),
    "sampled blocks": WorkloadSpec(draw_blocks, BlockNetwork, ("GINConv", "SAGEConv", "GATConv")),
    "to_hetero": WorkloadSpec(draw_hetero_graph, HeteroNetwork, ("GINConv", "SAGEConv", "GATConv")),
}


class _Trainer:
    """Trains one model with Adam, on new copies of the batches so that nothing is cached for their graphs."""

    def __init__(self, model: Module, batches: Sequence[Batch]) -> None:
        self._model = model
        self._optimizer = torch.optim.Adam(model.parameters())
        self._batches = itertools.cycle(batches)
        self._batch = batches[0]

    def load_batch(self) -> None:
        self._batch = deepcopy(next(self._batches))

    def run_step(self) -> None:
        self._optimizer.zero_grad()
        torch.nn.functional.cross_entropy(self._model(*self._batch.inputs), self._batch.y).backward()
        self._optimizer.step()


def create_workloads(case: SmallGraphCase, device: torch.device) -> dict[str, Workload]:
    """Return the training step with each library's layers, from equal weights and on equal batches.

    Raises:
        SemigcnError: If the outputs of the two models differ.
    """
    spec = WORKLOADS[case.workload]
    torch.manual_seed(0)
    with device:
        batches = [spec.draw_batch() for _ in range(NUM_BATCHES)]
        models = {"semigcn": spec.create_model(semigcn, case.layer), "pyg": spec.create_model(pyg, case.layer)}
    models["semigcn"].load_state_dict(models["pyg"].state_dict())
    with torch.no_grad():
        actual, expected = (model(*batches[0].inputs) for model in models.values())
    check_agreement("the outputs of semigcn and PyG", actual, expected)
    trainers = {name: _Trainer(model, batches) for name, model in models.items()}
    return {name: Workload(trainer.run_step, trainer.load_batch) for name, trainer in trainers.items()}


def time_case(
    case: SmallGraphCase, device: torch.device, num_rounds: int, seconds_per_round: float
) -> list[SmallGraphRow]:
    """Time both implementations of ``case`` in alternating rounds, and report the median round of each."""
    workloads = create_workloads(case, device)
    for workload in workloads.values():
        workload.run_steps(NUM_BATCHES)  # warm-up
    seconds = time_in_rounds(workloads, device, num_rounds, seconds_per_round)
    return [
        SmallGraphRow(workload=case.workload, layer=case.layer, implementation=name, seconds=seconds[name])
        for name in workloads
    ]


def profile_case(case: SmallGraphCase, rows: list[SmallGraphRow], device: torch.device) -> None:
    """Add ``gpu_seconds`` to the ``rows`` that :func:`time_case` returned for ``case``."""
    workloads = create_workloads(case, device)
    for row in rows:
        row["gpu_seconds"] = measure_gpu_seconds(workloads[row["implementation"]], device)


def build_table(rows_by_case: Sequence[Sequence[SmallGraphRow]], notes: Sequence[str]) -> TextTable:
    """Tabulate the time and the speedup of each case, and the geometric mean of the speedups of each workload."""
    table_rows = []
    for workload, cases in itertools.groupby(rows_by_case, key=lambda rows: rows[0]["workload"]):
        speedups = []
        for rows in cases:
            seconds = {row["implementation"]: row["seconds"] for row in rows}
            speedups.append(seconds["pyg"] / seconds["semigcn"])
            times = [f"{seconds[name] * 1e3:,.2f}" for name in ("semigcn", "pyg")]
            table_rows.append([workload, rows[0]["layer"], *times, f"{speedups[-1]:.2f}×"])
        table_rows.append([workload, "Geometric mean", "", "", f"{statistics.geometric_mean(speedups):.2f}×"])
    header = ["Workload", "Layer", "semigcn (ms)", "PyG (ms)", "Speedup"]
    return TextTable("A training step on a new small graph", header, table_rows, notes, num_text_columns=2)


def run_benchmark(*, num_rounds: int, seconds_per_round: float, device_name: str, output_directory: Path) -> None:
    """Time each layer on each workload that it supports, and save the table with ``small-graphs.json``."""
    device = resolve_device(device_name)
    benchmark = CaseBenchmark[SmallGraphCase, SmallGraphRow](
        name="small-graphs",
        cases=[SmallGraphCase(workload, layer) for workload, spec in WORKLOADS.items() for layer in spec.layers],
        time_case=partial(time_case, device=device, num_rounds=num_rounds, seconds_per_round=seconds_per_round),
        profile_case=partial(profile_case, device=device),
        build_table=build_table,
    )
    run_cases(benchmark, device, output_directory)
