"""Table 3: each propagation model in the paper's network, and the learned self-loop weight that the paper proposes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import LaplacianLambdaMax

from semigcn import nn
from semigcn.data import Dataset, normalise_rows
from semigcn.graph.features import Features
from semigcn.graph.views import GraphView
from semigcn.kernels.dropout import Dropout
from semigcn.training import Run

from .accuracy import AccuracyRow, build_accuracy_row, build_accuracy_table, compare_with_paper
from .experiment import Claim, ExperimentContext, StepCallback, Summary
from .paper import CITATION_DATASETS, DATASET_TITLES, TABLE3
from .protocol import SeededSplit, build_paper_model, evaluate_network

NUM_RUNS = 100
METHOD_TITLES = {
    "cheb3": "Chebyshev, degree 3",
    "cheb2": "Chebyshev, degree 2",
    "first-order": "First order",
    "single-parameter": "Single parameter",
    "renormalization": "Renormalization",
    "first-order-term": "First-order term only",
    "mlp": "Multi-layer perceptron",
    "learned-lambda": "Learned λ",
}
LAYER_CLASSES: dict[str, Callable[..., nn.Conv]] = {
    "first-order": nn.FirstOrderConv,
    "single-parameter": nn.SingleParameterConv,
    "renormalization": nn.GCNConv,
    "first-order-term": nn.FirstOrderTermConv,
    "mlp": nn.MLPConv,
    "learned-lambda": nn.LearnedLoopConv,
}
CHEBYSHEV_DEGREES = {"cheb3": 3, "cheb2": 2}


class FixedLambdaChebConv(nn.ChebConv):
    """A Chebyshev filter of polynomial ``degree``, so ``K = degree + 1``, with a precomputed ``lambda_max``."""

    def __init__(self, in_channels: int, out_channels: int, degree: int, lambda_max: float, bias: bool) -> None:
        super().__init__(in_channels, out_channels, degree + 1, bias=bias)
        self.lambda_max = torch.tensor(lambda_max, device="cpu")  # on the host, so reading it needs no GPU sync

    def convolve(
        self, x: Features, graph: GraphView, dropout: Dropout | None = None, relu: bool = False, *_: Any
    ) -> Tensor:
        return super().convolve(x, graph, dropout, relu, batch=None, lambda_max=self.lambda_max)


def compute_lambda_max(data: Data) -> float:
    """Return the largest eigenvalue of the normalized Laplacian, rounded to hide the solver's random initialization."""
    graph = Data(edge_index=data.edge_index, edge_attr=torch.ones(data.num_edges).double(), num_nodes=data.num_nodes)
    return round(LaplacianLambdaMax("sym", is_undirected=True)(graph).lambda_max, 4)


def _read_self_loop_weights(run: Run) -> list[float]:
    """Return the learned λ of each layer."""
    return [weight.exp().item() for name, weight in run.weights.items() if name.endswith("log_loop_weight")]


def compute_cell(
    method: str, dataset: Dataset, seeds: Sequence[int], device: torch.device, on_step: StepCallback
) -> AccuracyRow:
    """Train the paper's network with the propagation model ``method``, once per seed."""
    data = normalise_rows(dataset.data)
    lambda_max = None
    layer: Callable[..., nn.Conv]
    if method in CHEBYSHEV_DEGREES:
        lambda_max = compute_lambda_max(data)
        layer = partial(FixedLambdaChebConv, degree=CHEBYSHEV_DEGREES[method], lambda_max=lambda_max)
    else:
        layer = LAYER_CLASSES[method]
    model, settings = build_paper_model(dataset, layer)
    read_weights = _read_self_loop_weights if method == "learned-lambda" else None
    measurement = evaluate_network(model, settings, [SeededSplit(data, seeds)], device, on_step, read_weights)
    row = build_accuracy_row(method, dataset, data, measurement, TABLE3[method].get(dataset.name))
    if lambda_max is not None:
        row["lambda_max"] = lambda_max
    return row


def compute_rows(context: ExperimentContext) -> Iterator[AccuracyRow]:
    """Yield one row per dataset and propagation model."""
    seeds = context.get_seeds(NUM_RUNS)
    for dataset_name in context.options.datasets or CITATION_DATASETS:
        dataset = context.load_dataset(dataset_name)
        for method in context.options.methods or METHOD_TITLES:
            title = f"{METHOD_TITLES[method]} on {DATASET_TITLES[dataset_name]}"
            compute = partial(compute_cell, method, dataset, seeds, context.device)
            yield context.run_cell(title, [dataset.checksum, *seeds], len(seeds), compute)


def _check_renormalization_claims(rows: Sequence[AccuracyRow]) -> Iterator[Claim]:
    """Check that renormalization is the most accurate, on each dataset that has all seven of the paper's models."""
    published_methods = {method for method, accuracies in TABLE3.items() if accuracies}
    for dataset_name in CITATION_DATASETS:
        means = {row["method"]: row["mean"] for row in rows if row["dataset"] == dataset_name and row["paper"]}
        if means.keys() != published_methods:
            continue
        renormalization_mean = means.pop("renormalization")
        best_other = max(means, key=means.__getitem__)
        yield Claim(
            f"renormalization is the best of the seven on {DATASET_TITLES[dataset_name]}",
            reproduced=renormalization_mean >= means[best_other],
            evidence=f"{renormalization_mean:.1f} against {means[best_other]:.1f} for {METHOD_TITLES[best_other]}",
        )


def _format_learned_weights(row: AccuracyRow) -> str:
    """Format the mean over the runs of each layer's learned λ."""
    layer_means = [f"{fmean(weights):.2f}" for weights in zip(*row["read"], strict=True)]
    return f"{DATASET_TITLES[row['dataset']]} {' and '.join(layer_means)}"


def summarize_rows(rows: Sequence[AccuracyRow]) -> Summary:
    """Build Table 3 beside the published accuracies, and check its claims."""
    table = build_accuracy_table("Table 3 of Kipf & Welling (2017), recomputed", rows, METHOD_TITLES)
    learned_weights = "; ".join(_format_learned_weights(row) for row in rows if row["method"] == "learned-lambda")
    if learned_weights:
        note = f"The paper proposes a learned λ without testing it. Its mean in the two layers: {learned_weights}."
        table = replace(table, notes=[*table.notes, note])
    return Summary(table, [*compare_with_paper(rows, METHOD_TITLES), *_check_renormalization_claims(rows)])
