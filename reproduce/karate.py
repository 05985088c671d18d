"""Figures 3 and 4: 2-D node embeddings of the karate club, before and during training on one label per class."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import TypedDict

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from scipy.optimize import linprog
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

from semigcn import GCNConv
from semigcn.reporting.figures import render_png
from semigcn.reporting.tables import TextTable
from semigcn.utils.seeding import fork_rng

from .experiment import Claim, ExperimentContext, StepCallback, Summary
from .protocol import compute_accuracy_percent

LAYER_WIDTHS = (4, 4, 2)
NUM_RUNS = 20
NUM_STEPS = 300
PLOTTED_STEPS = (25, 50, 75, 100, 200, 300)
STEPS_PER_FRAME = 5

# The node embeddings at every STEPS_PER_FRAME-th step, [num_frames, num_nodes, 2].
Frames = list[list[list[float]]]


class KarateRow(TypedDict):
    """One run. Only the first run has ``frames``."""

    seed: int
    accuracy: float
    separable: bool
    frames: Frames


def is_linearly_separable(points: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a linear classifier can assign every point its class, by solving a linear feasibility problem."""
    inputs = np.c_[points, np.ones(len(points))]
    one_hot = np.eye(y.max() + 1)
    # Each row requires that the score of the true class exceeds that of one other class by at least 1.
    constraints = [
        np.kron(one_hot[other_class] - one_hot[true_class], point)
        for point, true_class in zip(inputs, y, strict=True)
        for other_class in range(len(one_hot))
        if other_class != true_class
    ]
    objective = np.zeros(len(constraints[0]))
    return linprog(objective, constraints, -np.ones(len(constraints)), bounds=(None, None)).success


def train_one_run(seed: int, keep_frames: bool, device: torch.device) -> KarateRow:
    """Train three GCN layers with tanh and a linear classifier, using Adam."""
    data = KarateClub()[0].to(device)
    with fork_rng(seed):
        convs = [GCNConv(*widths, bias=False) for widths in pairwise((data.num_nodes, *LAYER_WIDTHS))]
        classifier = torch.nn.Linear(LAYER_WIDTHS[-1], int(data.y.max()) + 1)
    optimizer = torch.optim.Adam(torch.nn.ModuleList([*convs, classifier]).to(device).parameters(), lr=0.01)

    frames = []
    for step in range(NUM_STEPS + 1):
        embeddings = data.x
        for conv in convs:
            embeddings = conv(embeddings, data.edge_index).tanh()
        logits = classifier(embeddings)
        if keep_frames and step % STEPS_PER_FRAME == 0:
            frames.append(embeddings.double().round(decimals=4).tolist())
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

    return KarateRow(
        seed=seed,
        accuracy=compute_accuracy_percent(logits[~data.train_mask], data.y[~data.train_mask]),
        separable=is_linearly_separable(embeddings.numpy(force=True), data.y.numpy(force=True)),
        frames=frames,
    )


def compute_rows(context: ExperimentContext) -> Iterator[KarateRow]:
    """Yield one row per run. All runs are cached as one cell."""
    seeds = context.get_seeds(NUM_RUNS)

    def train_all_runs(on_step: StepCallback) -> dict[str, list[KarateRow]]:
        rows = []
        for seed in seeds:
            rows.append(train_one_run(seed, keep_frames=seed == seeds[0], device=context.device))
            on_step()
        return {"runs": rows}

    yield from context.run_cell("Karate club", seeds, len(seeds), train_all_runs)["runs"]


def _plot_embeddings(axes: Axes, data: Data, frames: Frames, step: int) -> None:
    """Plot the graph at the embeddings of one step, colored by class, with the labeled nodes outlined."""
    points = np.array(frames[step // STEPS_PER_FRAME])
    axes.add_collection(LineCollection(list(points[data.edge_index.T]), color="0.85", linewidth=0.5, zorder=0))
    for mask, outline_color in ((~data.train_mask, "white"), (data.train_mask, "black")):
        colors = [f"C{label}" for label in data.y[mask].tolist()]
        x, y = points[mask.numpy()].T
        axes.scatter(x, y, c=colors, edgecolors=outline_color, s=45)
    axes.set_title(f"Step {step}" if step else "Untrained", fontsize="medium")


def _render_steps(frames: Frames, steps: Sequence[int], fixed_limits: bool = True, dpi: int = 130) -> bytes:
    """Render one panel per step. With ``fixed_limits``, the axes span the whole range of tanh."""
    data = KarateClub()[0]
    num_rows = 2 if len(steps) > 1 else 1
    figure = Figure(figsize=(9, 5.6) if len(steps) > 1 else (4.4, 4), layout="constrained")
    panels = figure.subplots(num_rows, len(steps) // num_rows, squeeze=False).flat
    for axes, step in zip(panels, steps, strict=True):
        _plot_embeddings(axes, data, frames, step)
        if fixed_limits:
            axes.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    return render_png(figure, dpi)


def _render_animation(frames: Frames) -> bytes:
    """Render all frames as a GIF."""
    images = [
        Image.open(io.BytesIO(_render_steps(frames, [step], dpi=80))).convert("RGB")
        for step in range(0, NUM_STEPS + 1, STEPS_PER_FRAME)
    ]
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=100, loop=0)
    return buffer.getvalue()


def summarize_rows(rows: Sequence[KarateRow]) -> Summary:
    """Build the table, the claim of linear separability, and the figures of the first run."""
    num_separable = sum(row["separable"] for row in rows)
    mean_accuracy = fmean(row["accuracy"] for row in rows)
    table = TextTable(
        "Figures 3 and 4 of Kipf & Welling (2017), recomputed",
        header=["", "Karate club"],
        rows=[
            ["Runs", str(len(rows))],
            ["Linearly separable after training", str(num_separable)],
            ["Mean accuracy on the unlabeled nodes", f"{mean_accuracy:.1f}"],
        ],
        notes=[
            f"The figures show the run with seed {rows[0]['seed']}. Colors are classes; labeled nodes are outlined."
        ],
        num_text_columns=1,
    )
    claim = Claim(
        "the classes are linearly separable after training",
        reproduced=2 * num_separable > len(rows),
        evidence=f"in {num_separable} of {len(rows)} runs",
    )
    frames = rows[0]["frames"]
    figures = {
        "karate-untrained.png": partial(_render_steps, frames, [0], fixed_limits=False),
        "karate-training.png": partial(_render_steps, frames, PLOTTED_STEPS),
        "karate-training.gif": partial(_render_animation, frames),
    }
    return Summary(table, [claim], figures)
