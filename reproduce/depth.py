"""Figure 5: accuracy by depth, with and without residual connections, in 5-fold cross-validation on all labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from statistics import fmean
from typing import TypedDict

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.utils import index_to_mask

from semigcn import GCN, train
from semigcn.data import Dataset, normalise_rows
from semigcn.reporting.figures import render_png
from semigcn.reporting.intervals import compute_standard_error
from semigcn.reporting.tables import TextTable
from semigcn.training import Settings

from .experiment import Claim, ExperimentContext, StepCallback, Summary, format_unpublished_note
from .paper import CITATION_DATASETS, DATASET_TITLES, HYPERPARAMETERS
from .protocol import compute_accuracy_percent

NUM_EPOCHS = 400
NUM_FOLDS = 5
DEPTHS = range(1, 11)
QUICK_NUM_FOLDS = 2
QUICK_DEPTHS = (1, 2, 3, 7, 10)
METHOD_TITLES = {"plain": "Plain", "residual": "Residual"}
METHOD_COLORS = {"plain": "C1", "residual": "C0"}
# A plain network counts as hard to train if its training accuracy is this far below the residual network's.
MIN_TRAINING_GAP_POINTS = 2.0


class DepthRow(TypedDict):
    """One method at one depth on one dataset. Lists have one accuracy per fold, in percent."""

    method: str
    dataset: str
    depth: int
    unpublished_files: list[str]
    mean: float
    accuracies: list[float]
    training_accuracies: list[float]


def _make_test_masks(is_labeled: Tensor, num_folds: int, seed: int) -> Tensor:
    """Split the labeled nodes at random, and return the masks of the first folds, ``[num_nodes, num_folds]``."""
    shuffled_nodes = np.random.default_rng(seed).permutation(is_labeled.nonzero().flatten().tolist())
    masks = [
        index_to_mask(torch.as_tensor(nodes, device=is_labeled.device), len(is_labeled))
        for nodes in np.array_split(shuffled_nodes, NUM_FOLDS)[:num_folds]
    ]
    return torch.stack(masks, 1)


def compute_cell(
    method: str, depth: int, dataset: Dataset, num_folds: int, seed: int, device: torch.device, on_step: StepCallback
) -> DepthRow:
    """Cross-validate one network on the first ``num_folds`` folds. Only the first and last layers have dropout."""
    data = normalise_rows(dataset.data).to(device)
    hyperparameters = HYPERPARAMETERS[dataset.name]
    dropout_rates = [hyperparameters.dropout if layer in (0, depth - 1) else 0.0 for layer in range(depth)]
    model = GCN(
        data.num_features,
        hyperparameters.hidden,
        dataset.num_classes,
        depth,
        dropout=dropout_rates,
        residual=method == "residual",
    )
    is_labeled = data.y >= 0
    test_masks = _make_test_masks(is_labeled, num_folds, seed)
    data.train_mask = is_labeled[:, None] & ~test_masks
    data.val_mask = None
    settings = Settings(NUM_EPOCHS, learning_rate=0.01, weight_decay=hyperparameters.weight_decay, stopping=None)
    seeds = range(seed, seed + num_folds)
    runs = train(model, data, seeds, settings, keep_weights=False, on_finish=lambda _: on_step())

    def compute_fold_accuracies(masks: Tensor) -> list[float]:
        pairs = zip(runs, masks.T, strict=True)
        return [compute_accuracy_percent(run.logits[mask], data.y[mask]) for run, mask in pairs]

    test_accuracies = compute_fold_accuracies(test_masks)
    return DepthRow(
        method=method,
        dataset=dataset.name,
        depth=depth,
        unpublished_files=list(dataset.unpublished),
        mean=fmean(test_accuracies),
        accuracies=test_accuracies,
        training_accuracies=compute_fold_accuracies(data.train_mask),
    )


def compute_rows(context: ExperimentContext) -> Iterator[DepthRow]:
    """Yield one row per dataset, method and depth."""
    options = context.options
    num_folds = QUICK_NUM_FOLDS if options.quick else NUM_FOLDS
    depths = QUICK_DEPTHS if options.quick else DEPTHS
    for dataset_name in options.datasets or CITATION_DATASETS:
        dataset = context.load_dataset(dataset_name)
        for method, depth in product(METHOD_TITLES, depths):
            title = f"{METHOD_TITLES[method]}, depth {depth}, on {DATASET_TITLES[dataset_name]}"
            compute = partial(compute_cell, method, depth, dataset, num_folds, options.seed, context.device)
            yield context.run_cell(title, [dataset.checksum, num_folds, options.seed], num_folds, compute)


def _select_rows(rows: Sequence[DepthRow], dataset_name: str, method: str) -> list[DepthRow]:
    return [row for row in rows if row["dataset"] == dataset_name and row["method"] == method]


def _compute_deep_training_accuracy(rows: Sequence[DepthRow]) -> float:
    """Return the mean training accuracy of the networks with more than 7 layers."""
    return fmean(fmean(row["training_accuracies"]) for row in rows if row["depth"] > 7)


def _check_claims(rows: Sequence[DepthRow], dataset_name: str) -> Iterator[Claim]:
    """Check the paper's two claims about depth on one dataset."""
    dataset_title = DATASET_TITLES[dataset_name]
    plain_rows = _select_rows(rows, dataset_name, "plain")
    best_row = max(plain_rows, key=lambda row: row["mean"])
    yield Claim(
        f"2 or 3 layers are best on {dataset_title}",
        reproduced=best_row["depth"] in (2, 3),
        evidence=f"the best plain depth is {best_row['depth']}, with {best_row['mean']:.1f}",
    )

    plain_accuracy = _compute_deep_training_accuracy(plain_rows)
    residual_accuracy = _compute_deep_training_accuracy(_select_rows(rows, dataset_name, "residual"))
    yield Claim(
        f"past 7 layers, plain networks are hard to train on {dataset_title}",
        reproduced=plain_accuracy < residual_accuracy - MIN_TRAINING_GAP_POINTS,
        evidence=f"training accuracy {plain_accuracy:.1f}, against {residual_accuracy:.1f} with residual connections",
    )


def _plot_curve(
    axes: Axes, depths: list[int], fold_accuracies: list[list[float]], line_style: str, color: str, label: str
) -> None:
    """Plot the mean accuracy by depth, with a band of one standard error."""
    mean = np.array([fmean(accuracies) for accuracies in fold_accuracies])
    standard_error = np.array([compute_standard_error(accuracies) for accuracies in fold_accuracies])
    axes.plot(depths, mean, line_style, color=color, marker=".", label=label)
    axes.fill_between(depths, mean - standard_error, mean + standard_error, color=color, alpha=0.2, linewidth=0)


def _render_figure(rows: Sequence[DepthRow], dataset_names: Sequence[str]) -> bytes:
    """Render Figure 5, with one panel per dataset."""
    figure = Figure(figsize=(3.4 * len(dataset_names) + 0.4, 3.4), layout="constrained")
    panels = figure.subplots(1, len(dataset_names), squeeze=False)[0]
    for axes, dataset_name in zip(panels, dataset_names, strict=True):
        for method, title in METHOD_TITLES.items():
            method_rows = _select_rows(rows, dataset_name, method)
            depths = [row["depth"] for row in method_rows]
            training_accuracies = [row["training_accuracies"] for row in method_rows]
            test_accuracies = [row["accuracies"] for row in method_rows]
            _plot_curve(axes, depths, training_accuracies, "--", METHOD_COLORS[method], f"{title}, train")
            _plot_curve(axes, depths, test_accuracies, "-", METHOD_COLORS[method], f"{title}, test")
        axes.set(title=DATASET_TITLES[dataset_name], xlabel="Layers", xticks=DEPTHS)
    panels[0].set_ylabel("Accuracy, percent")
    panels[0].legend(fontsize="small")
    return render_png(figure)


def summarize_rows(rows: Sequence[DepthRow]) -> Summary:
    """Build the table of test accuracy by depth, the claims and Figure 5."""
    dataset_names = list(dict.fromkeys(row["dataset"] for row in rows))
    depths = dict.fromkeys(row["depth"] for row in rows)
    table_rows = []
    for dataset_name, method in product(dataset_names, METHOD_TITLES):
        accuracies = [f"{row['mean']:.1f}" for row in _select_rows(rows, dataset_name, method)]
        table_rows.append([DATASET_TITLES[dataset_name], METHOD_TITLES[method], *accuracies])
    num_folds = len(rows[0]["accuracies"])
    notes = [f"Held-out accuracy in percent by number of layers: the mean of {num_folds} of {NUM_FOLDS} folds."]
    notes += sorted({format_unpublished_note(row["dataset"]) for row in rows if row["unpublished_files"]})
    table = TextTable("Figure 5 of Kipf & Welling (2017), recomputed", ["", "", *map(str, depths)], table_rows, notes)
    claims = [claim for dataset_name in dataset_names for claim in _check_claims(rows, dataset_name)]
    return Summary(table, claims, {"depth.png": partial(_render_figure, rows, dataset_names)})
