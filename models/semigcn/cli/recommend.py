"""``semigcn recommend``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import InputError
from ..utils.files import FileContent, write_files_atomically
from .messages import print_lines
from .options import DeviceOption, OutputDirectoryOption
from .output_directory import check_output_directory

if TYPE_CHECKING:
    from ..tasks.recommendation.results import RecommenderMetrics


def _print_summary(metrics: "RecommenderMetrics") -> None:
    """Print how the interactions were read, their size, and each candidate's test metrics."""
    from ..reporting.tables import TextTable

    print_lines(*metrics["notes"])
    print_lines(f"{metrics['users']:,} users, {metrics['items']:,} items, {metrics['interactions']:,} interactions.")
    rows = []
    for candidate in metrics["candidates"]:
        title = f"{candidate['title']} (selected)" if candidate["model"] == metrics["model"] else candidate["title"]
        rows.append([title, f"{candidate['recall']:.4f}", f"{candidate['ndcg']:.4f}"])
    header = ["Model", f"Recall@{metrics['k']}", f"NDCG@{metrics['k']}"]
    TextTable("On held-out interactions", header, rows, notes=[], num_text_columns=1).print()


def run_recommend(
    output_directory: OutputDirectoryOption,
    interactions: Annotated[Path | None, Option(help="Table with a user column and an item column.")] = None,
    model: Annotated[Path | None, Option(help="Saved recommender to use instead of --interactions.")] = None,
    test: Annotated[
        Path | None, Option(help="Table of test interactions.", show_default="a random 20% of --interactions")
    ] = None,
    top: Annotated[int, Option("--top", "-k", min=1, max=10_000, help="Number of items to recommend per user.")] = 20,
    user: Annotated[str | None, Option(help="Column of user ids.", show_default=False)] = None,
    item: Annotated[str | None, Option(help="Column of item ids.", show_default=False)] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="Whether the tables have a header row.")] = None,
    dimensions: Annotated[int, Option(min=1, help="Embedding size.")] = 64,
    layers: Annotated[int, Option(min=0, help="Number of LightGCN layers.")] = 3,
    learning_rate: Annotated[float, Option(help="Learning rate of Adam.")] = 0.01,
    epochs: Annotated[int, Option(min=1, help="Maximum number of training epochs.")] = 300,
    seed: Annotated[int, Option(min=0, help="Seed of the splits, the initial weights and the batches.")] = 0,
    device: DeviceOption = "auto",
    max_memory: Annotated[
        str | None, Option(help="Memory limit of the item-item models, such as 4GB.", show_default="half the RAM")
    ] = None,
) -> None:
    """Recommend the top unseen items for each user, from a table of user-item interactions."""
    if bool(interactions) == bool(model) or (model and test):
        raise InputError("give either --interactions, optionally with --test, or --model")
    check_output_directory(output_directory, "recommend", interactions, test)
    from ..reporting.csv_writer import encode_csv
    from ..reporting.parquet_writer import write_parquet
    from ..tasks.recommendation.recommender import Recommender
    from .output import show_progress

    model_files: dict[str, FileContent] = {}
    if model:
        recommender = Recommender.load(model, device)
    else:
        recommender = Recommender(
            top=top,
            dimensions=dimensions,
            layers=layers,
            learning_rate=learning_rate,
            epochs=epochs,
            seed=seed,
            device=device,
            max_memory=max_memory,
        )
        with show_progress("Reading") as progress:
            recommender.fit(interactions, test, user=user, item=item, header=header, progress=progress)
        model_files["model.safetensors"] = recommender.to_bytes()
        model_files["metrics.json"] = json.dumps(recommender.metrics_, indent=1)

    recommendations = recommender.recommend_as_arrow(top=top)
    files = {
        "recommendations.csv": encode_csv(recommendations),
        "recommendations.parquet": lambda file: write_parquet(file, [recommendations]),
        **model_files,
    }
    write_files_atomically(output_directory, files)
    _print_summary(recommender.metrics_)
    print_lines(f"Saved in {output_directory}: {', '.join(files)}")
