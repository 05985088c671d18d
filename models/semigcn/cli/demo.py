"""``semigcn demo``."""

from pathlib import Path
from typing import Annotated

import typer

from ..io.options import ReadOptions
from ..utils.files import write_files_atomically
from .fit import SEED_HELP, fit_and_save
from .options import DeviceOption, OutputDirectoryOption
from .output_directory import check_output_directory


def run_demo(
    seed: Annotated[int, typer.Option(min=0, help=SEED_HELP)] = 0,
    device: DeviceOption = "auto",
    output_directory: OutputDirectoryOption = Path("results/demo"),
) -> None:
    """Run fit on a synthetic co-authorship graph. Needs no input files and no download."""
    check_output_directory(output_directory, "fit")
    from ..data.example import generate_example_files
    from ..tasks.node.estimators import NodeClassifier

    write_files_atomically(output_directory, generate_example_files())
    edges = output_directory / "generated-edges.csv"
    nodes = output_directory / "generated-nodes.csv"
    typer.echo("This graph is generated: its researchers, their fields and their papers are synthetic. Running:")
    typer.echo(f"semigcn fit --edges {edges} --nodes {nodes} --label field --out {output_directory}\n")
    fit_and_save(
        NodeClassifier(seed=seed, device=device),
        edges,
        nodes,
        features=None,
        read_options=ReadOptions(label="field"),
        output_directory=output_directory,
    )
