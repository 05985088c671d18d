"""Figure 1b: t-SNE of the hidden layer of a GCN trained on Cora."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypedDict

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from semigcn import train
from semigcn.data import Dataset, normalise_rows
from semigcn.reporting.figures import render_png
from semigcn.reporting.tables import TextTable

from .experiment import Claim, ExperimentContext, StepCallback, Summary, format_unpublished_note
from .protocol import build_paper_model

NUM_NEIGHBORS = 10
REPRESENTATION_TITLES = {"features": "Input features", "hidden": "Hidden layer", "map": "t-SNE of the hidden layer"}


class TsneRow(TypedDict):
    """The t-SNE coordinates and class of each node, and the k-NN purity of each representation."""

    dataset: str
    unpublished_files: list[str]
    purity: dict[str, float]
    points: list[list[float]]
    classes: list[int]


def compute_knn_purity(points: np.ndarray, y: np.ndarray) -> float:
    """Return the percentage of the points' nearest neighbors that have the same class."""
    neighbors = NearestNeighbors(n_neighbors=NUM_NEIGHBORS).fit(points).kneighbors(return_distance=False)
    return 100 * float((y[neighbors] == y[:, None]).mean())


def compute_cell(dataset: Dataset, seed: int, device: torch.device, on_step: StepCallback) -> TsneRow:
    """Train the paper's model once, and project its hidden layer with t-SNE."""
    data = normalise_rows(dataset.data).to(device)
    model, settings = build_paper_model(dataset)
    [run] = train(model, data, [seed], settings)
    model.to(device).load_state_dict(run.weights)
    hidden = model.embed(data.x, data.edge_index).numpy(force=True)
    on_step()
    representations = {
        # At unit length, Euclidean distance ranks neighbors as cosine similarity does.
        "features": torch.nn.functional.normalize(data.x.to_dense()).numpy(force=True),
        "hidden": hidden,
        "map": TSNE(random_state=seed).fit_transform(hidden),
    }
    y = data.y.numpy(force=True)
    return TsneRow(
        dataset=dataset.name,
        unpublished_files=list(dataset.unpublished),
        purity={name: compute_knn_purity(points, y) for name, points in representations.items()},
        points=representations["map"].astype(float).round(2).tolist(),
        classes=y.tolist(),
    )


def compute_rows(context: ExperimentContext) -> Iterator[TsneRow]:
    """Yield the single row of this experiment."""
    dataset = context.load_dataset("cora")
    compute = partial(compute_cell, dataset, context.options.seed, context.device)
    yield context.run_cell("t-SNE of Cora", [dataset.checksum, context.options.seed], 2, compute)


def _render_figure(row: TsneRow) -> bytes:
    """Render the t-SNE coordinates as a scatter plot, colored by class."""
    points = np.array(row["points"])
    y = np.array(row["classes"])
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    for label in np.unique(y):
        axes.scatter(points[y == label, 0], points[y == label, 1], s=7, linewidths=0, label=str(label))
    axes.set(xticks=[], yticks=[], title="Cora's hidden layer")
    figure.legend(title="Class", markerscale=2.5, loc="outside right center", frameon=False)
    return render_png(figure)


def summarize_rows(rows: Sequence[TsneRow]) -> Summary:
    """Build the table of k-NN purities, the claim that classes form clusters, and Figure 1b."""
    [row] = rows
    purity = row["purity"]
    table = TextTable(
        "Figure 1b of Kipf & Welling (2017), recomputed",
        header=["", f"Percent of the {NUM_NEIGHBORS} nearest nodes in the same class"],
        rows=[[title, f"{purity[name]:.1f}"] for name, title in REPRESENTATION_TITLES.items()],
        notes=[format_unpublished_note(row["dataset"])] if row["unpublished_files"] else [],
        num_text_columns=1,
    )
    claim = Claim(
        "the hidden layer clusters the nodes by class",
        reproduced=purity["map"] > max(50, purity["features"]),
        evidence=f"{purity['map']:.1f}% of neighbors share a class, against {purity['features']:.1f}% in the input",
    )
    return Summary(table, [claim], {"tsne.png": partial(_render_figure, row)})
