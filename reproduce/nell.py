"""Ablations on NELL, where the GCN scores below the published accuracy: one change to the protocol at a time."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal, TypedDict

import torch
from torch import Tensor

from semigcn import train
from semigcn.data import Dataset, normalise_rows
from semigcn.reporting.intervals import format_mean_with_interval
from semigcn.reporting.tables import TextTable

from .accuracy import TOLERANCE_POINTS, format_data_note
from .experiment import Claim, ExperimentContext, StepCallback, Summary
from .paper import TABLE2
from .protocol import build_paper_model, compute_accuracy_percent

NUM_RUNS = 6
QUICK_NUM_RUNS = 2
QUICK_NUM_EPOCHS = 30


@dataclass(frozen=True)
class Ablation:
    """A change to the paper's protocol.

    Args:
        norm: The row normalization of the features.
        feature_subset: The only nodes that keep their features; by default, all do.
        settings: Overrides of the training settings.
    """

    norm: str = "sum"
    feature_subset: Literal["entities", "relations"] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


# The keys are the `method` values in nell.json.
ABLATIONS = {
    "The paper's protocol": Ablation(),
    "Rows not normalised": Ablation(norm="none"),
    "L2 rows": Ablation(norm="l2"),
    "No features for relation nodes": Ablation(feature_subset="entities"),
    "No features for entities": Ablation(feature_subset="relations"),
    "50 epochs, no early stop": Ablation(settings={"epochs": 50, "stopping": None}),
    "200 epochs, no early stop": Ablation(settings={"stopping": None}),
    "600 epochs, no early stop": Ablation(settings={"epochs": 600, "stopping": None}),
    "No weight decay": Ablation(settings={"weight_decay": 0.0}),
    "Weight decay 1e-4": Ablation(settings={"weight_decay": 1e-4}),
}


class AblationRow(TypedDict):
    """One ablation. Lists have one element per run, and accuracies are in percent."""

    method: str
    dataset: str
    mean: float
    accuracies: list[float]
    validation_accuracies: list[float]
    epochs: list[int]
    unpublished_files: list[str]
    labelled_nodes: dict[str, int]


def compute_cell(
    name: str, dataset: Dataset, seeds: Sequence[int], quick: bool, device: torch.device, on_step: StepCallback
) -> AblationRow:
    """Train the paper's model with the ablation ``name``, once per seed."""
    ablation = ABLATIONS[name]
    data = copy(dataset.data)
    if ablation.feature_subset is not None:
        is_entity_feature = torch.arange(data.num_features, device=data.x.device) < dataset.listed.num_features
        data.x = data.x * (is_entity_feature if ablation.feature_subset == "entities" else ~is_entity_feature)
    data = normalise_rows(data, ablation.norm).to(device)

    model, settings = build_paper_model(dataset)
    settings = replace(settings, **ablation.settings)
    if quick:
        settings = replace(settings, epochs=QUICK_NUM_EPOCHS)
    training_data = copy(data)
    if settings.stopping is None:
        training_data.val_mask = None
    evaluation_mask = data.val_mask | data.test_mask
    runs = train(
        model,
        training_data,
        seeds,
        settings,
        predict=evaluation_mask,
        keep_weights=False,
        on_finish=lambda _: on_step(),
    )

    def compute_accuracies(mask: Tensor) -> list[float]:
        return [compute_accuracy_percent(run.logits[mask[evaluation_mask]], data.y[mask]) for run in runs]

    test_accuracies = compute_accuracies(data.test_mask)
    return AblationRow(
        method=name,
        dataset=dataset.name,
        mean=fmean(test_accuracies),
        accuracies=test_accuracies,
        validation_accuracies=compute_accuracies(data.val_mask),
        epochs=[run.epochs for run in runs],
        unpublished_files=list(dataset.unpublished),
        labelled_nodes={"all": int((data.y >= 0).sum()), "val": int(data.val_mask.sum())},
    )


def compute_rows(context: ExperimentContext) -> Iterator[AblationRow]:
    """Yield one row per ablation."""
    quick = context.options.quick
    dataset = context.load_dataset("nell")
    seeds = context.get_seeds(QUICK_NUM_RUNS if quick else NUM_RUNS)
    for name in ABLATIONS:
        compute = partial(compute_cell, name, dataset, seeds, quick, context.device)
        yield context.run_cell(f"NELL: {name}", [dataset.checksum, quick, *seeds], len(seeds), compute)


def summarize_rows(rows: Sequence[AblationRow]) -> Summary:
    """Build the table, and compare the ablation with the best validation accuracy against the paper."""
    table_rows = [
        [
            row["method"],
            str(len(row["epochs"])),
            f"{fmean(row['epochs']):.0f}",
            format_mean_with_interval(row["validation_accuracies"]),
            format_mean_with_interval(row["accuracies"]),
        ]
        for row in rows
    ]
    notes = ["Accuracy in percent, with 95% intervals."]
    if rows[0]["unpublished_files"]:
        notes.append(format_data_note("nell", rows[0]["unpublished_files"], rows[0]["labelled_nodes"]))
    header = ["", "Runs", "Epochs", "Validation", "Test"]
    table = TextTable("The GCN on NELL, one change at a time", header, table_rows, notes, num_text_columns=1)

    best_row = max(rows, key=lambda row: fmean(row["validation_accuracies"]))
    paper_accuracy = TABLE2["gcn"]["nell"]
    claim = Claim(
        f"{paper_accuracy} on NELL, after any one of these changes",
        reproduced=best_row["mean"] >= paper_accuracy - TOLERANCE_POINTS,
        evidence=f"the best on validation is '{best_row['method']}', with {best_row['mean']:.1f} on test",
    )
    return Summary(table, [claim])
