"""Table 2: the GCN on each dataset's public split and on ten random splits, six baselines, and our best method."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from statistics import fmean

import torch

from semigcn.baselines import GRAND, Best, Method
from semigcn.data import Dataset, normalise_rows, random_split

from .accuracy import AccuracyRow, build_accuracy_row, build_accuracy_table, compare_with_paper
from .experiment import Claim, ExperimentContext, StepCallback, Summary
from .hyperparameter_search import load_tuned_method, select_best_method
from .paper import BEST_LATER_ACCURACY, DATASET_TITLES, HYPERPARAMETERS, TABLE2, TABLE2_STANDARD_ERRORS
from .protocol import SeededSplit, build_paper_model, evaluate_method, evaluate_network
from .search_spaces import PLANETOID_VARIANTS

METHOD_TITLES = {
    "manireg": "ManiReg",
    "semiemb": "SemiEmb",
    "lp": "Label propagation",
    "deepwalk": "DeepWalk",
    "ica": "ICA",
    "planetoid": "Planetoid*",
    "gcn": "GCN",
    "gcn-random-splits": "GCN, random splits",
    "best": "Best (beyond the paper)",
}
GCN_METHODS = ("gcn", "gcn-random-splits")
BASELINE_METHODS = ("manireg", "semiemb", "lp", "deepwalk", "ica", "planetoid")

DEFAULT_NUM_RUNS = 10
NUM_RUNS = {"gcn": 100, "ica": 100, "deepwalk": 4, "planetoid": 4}
DEFAULT_NELL_NUM_RUNS = 2
NELL_NUM_RUNS = {"gcn": 10, "ica": 100, "gcn-random-splits": 10}
DENSE_GRAND_NUM_RUNS = 6  # a run that propagates dense features takes minutes
MAX_RUNS = {"lp": 1, "gcn-random-splits": 10}
# The number of networks in one run of Best. It is larger than in the search where the time allows.
ENSEMBLE_SIZES = {"citeseer": 8, "cora": 16}
# Upper limits on the expensive settings under --quick.
QUICK_LIMITS = {"members": 1, "walks": 2, "walk_steps": 100, "steps": 50}
NELL_QUICK_LIMITS = QUICK_LIMITS | {"epochs": 20, "walks": 1, "steps": 10, "walk_steps": 50}


def compute_gcn_cell(
    method: str, dataset: Dataset, seeds: Sequence[int], device: torch.device, on_step: StepCallback
) -> AccuracyRow:
    """Train the paper's model on the public split, or on one random split per seed."""
    data = normalise_rows(dataset.data)
    if method == "gcn-random-splits":
        labels_per_class = HYPERPARAMETERS[dataset.name].labels_per_class
        splits = [SeededSplit(random_split(data, seed, labels_per_class), [seed]) for seed in seeds]
    else:
        splits = [SeededSplit(data, seeds)]
    model, settings = build_paper_model(dataset)
    measurement = evaluate_network(model, settings, splits, device, on_step)
    paper_accuracy = TABLE2[method][dataset.name]
    paper_standard_error = TABLE2_STANDARD_ERRORS.get(method, {}).get(dataset.name)
    return build_accuracy_row(method, dataset, splits[0].data, measurement, paper_accuracy, paper_standard_error)


def compute_method_cell(
    method: str,
    variants: Sequence[Method],
    dataset: Dataset,
    seeds: Sequence[int],
    device: torch.device,
    on_step: StepCallback,
) -> AccuracyRow:
    """Evaluate the variants of a method, and return the row of the one with the best validation accuracy."""
    data = copy(dataset.data).to(device)
    measurements = [evaluate_method(variant, data, seeds, on_step) for variant in variants]
    best_measurement = max(measurements, key=lambda measurement: fmean(measurement["validation_accuracies"]))
    row = build_accuracy_row(method, dataset, data, best_measurement, TABLE2[method].get(dataset.name))
    if len(measurements) > 1:
        row["variants"] = measurements
    if method == "best":
        row["selected_method"] = type(variants[0]).__name__
    return row


def _apply_quick_limits(method: Method, dataset_name: str) -> Method:
    """Return a copy of ``method`` with its expensive settings capped."""
    limits = NELL_QUICK_LIMITS if dataset_name == "nell" else QUICK_LIMITS
    capped_settings = {name: min(value, limits[name]) for name, value in asdict(method).items() if name in limits}
    return replace(method, **capped_settings)


def _list_variant_names(method: str, dataset_name: str, quick: bool) -> list[str]:
    """Return the recorded searches that supply a row. ``quick`` excludes GRAND, which takes minutes on Pubmed."""
    if method == "planetoid":
        return list(PLANETOID_VARIANTS)
    if method == "best" and not quick:
        return [select_best_method(dataset_name)]
    return [method]


def _load_variants(method: str, dataset_name: str, quick: bool) -> list[Method]:
    """Return the tuned variants of a method: three for Planetoid, and one otherwise."""
    variants = []
    for variant_name in _list_variant_names(method, dataset_name, quick):
        variant = load_tuned_method(variant_name, dataset_name)
        if isinstance(variant, Best):
            variant.members = ENSEMBLE_SIZES.get(dataset_name, variant.members)
        if quick and method != "lp":
            variant = _apply_quick_limits(variant, dataset_name)
        variants.append(variant)
    return variants


def _get_default_num_runs(method: str, dataset_name: str, variants: Sequence[Method]) -> int:
    if any(isinstance(variant, GRAND) and (variant.dropout or variant.batch_norm) for variant in variants):
        return DENSE_GRAND_NUM_RUNS
    if dataset_name == "nell":
        return NELL_NUM_RUNS.get(method, DEFAULT_NELL_NUM_RUNS)
    return NUM_RUNS.get(method, DEFAULT_NUM_RUNS)


def _get_cell_priority(cell: tuple[str, str]) -> tuple[bool, bool]:
    """Return a sort key that puts NELL last, and the GCN's rows before the other methods'."""
    dataset_name, method = cell
    return dataset_name == "nell", method not in GCN_METHODS


def compute_rows(context: ExperimentContext) -> Iterator[AccuracyRow]:
    """Yield one row per dataset and method, the fastest first."""
    options = context.options
    load_dataset = cache(context.load_dataset)
    cells = product(options.datasets or DATASET_TITLES, options.methods or METHOD_TITLES)
    for dataset_name, method in sorted(cells, key=_get_cell_priority):
        dataset = load_dataset(dataset_name)
        variants = [] if method in GCN_METHODS else _load_variants(method, dataset_name, options.quick)
        seeds = context.get_seeds(_get_default_num_runs(method, dataset_name, variants), MAX_RUNS.get(method))
        title = f"{METHOD_TITLES[method]} on {DATASET_TITLES[dataset_name]}"
        if method in GCN_METHODS:
            compute = partial(compute_gcn_cell, method, dataset, seeds, context.device)
        else:
            compute = partial(compute_method_cell, method, variants, dataset, seeds, context.device)
        key = [dataset.checksum, *seeds, *map(repr, variants)]
        yield context.run_cell(title, key, len(seeds) * max(1, len(variants)), compute)


def _format_variant_accuracies(row: AccuracyRow) -> str:
    """Format the test accuracy of each Planetoid variant, with an asterisk on the selected one."""
    entries = []
    for variant in row["variants"]:
        marker = "*" if variant["settings"] == row["settings"] else ""
        entries.append(f"{variant['settings']['variant']}{marker} {fmean(variant['accuracies']):.1f}")
    return f"{DATASET_TITLES[row['dataset']]} {', '.join(entries)}"


def _format_selected_method(row: AccuracyRow) -> str:
    """Format the method of a ``best`` row, and the number of networks in each of its runs."""
    method_title = "GRAND" if row.get("selected_method") == GRAND.__name__ else "our recipe"
    return f"{DATASET_TITLES[row['dataset']]} {method_title} ({row['settings']['members']})"


def _list_method_notes(rows: Sequence[AccuracyRow]) -> list[str]:
    """Return the table notes on Planetoid's variants and on the methods of the ``best`` rows."""
    notes = []
    variant_accuracies = [_format_variant_accuracies(row) for row in rows if "variants" in row]
    if variant_accuracies:
        notes.append(f"Planetoid's row is the variant that is best on validation: {'; '.join(variant_accuracies)}.")
    selected_methods = [_format_selected_method(row) for row in rows if row["method"] == "best"]
    if selected_methods:
        notes.append(f"Best's method, and the number of networks that a run averages: {'; '.join(selected_methods)}.")
    return notes


def _check_ranking_claims(rows: Sequence[AccuracyRow]) -> Iterator[Claim]:
    """Check per dataset that the GCN beats every baseline, and that Best reaches the best later published accuracy."""
    for dataset_name, dataset_title in DATASET_TITLES.items():
        means = {row["method"]: row["mean"] for row in rows if row["dataset"] == dataset_name}
        if means.keys() >= {"gcn", *BASELINE_METHODS}:
            best_baseline = max(BASELINE_METHODS, key=means.__getitem__)
            yield Claim(
                f"the GCN beats all six baselines on {dataset_title}",
                reproduced=means["gcn"] > means[best_baseline],
                evidence=f"{means['gcn']:.1f} against {means[best_baseline]:.1f} for {METHOD_TITLES[best_baseline]}",
            )
        if "best" in means and dataset_name in BEST_LATER_ACCURACY:
            published_accuracy = BEST_LATER_ACCURACY[dataset_name]
            yield Claim(
                f"the best later published accuracy on {dataset_title}, {published_accuracy}",
                reproduced=round(means["best"], 2) >= published_accuracy,
                evidence=f"our best row has {means['best']:.2f}",
            )


def summarize_rows(rows: Sequence[AccuracyRow]) -> Summary:
    """Build Table 2 beside the published accuracies, and check its claims."""
    table = build_accuracy_table("Table 2 of Kipf & Welling (2017), recomputed", rows, METHOD_TITLES)
    table = replace(table, notes=[*table.notes, *_list_method_notes(rows)])
    return Summary(table, [*compare_with_paper(rows, METHOD_TITLES), *_check_ranking_claims(rows)])
