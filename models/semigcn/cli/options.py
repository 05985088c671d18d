"""Options and argument checks that several commands share. Nothing here imports torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError

DataDirectoryOption = Annotated[
    Path | None,
    Option("--data", envvar="SEMIGCN_DATA", help="Directory of Planetoid ind.* files to read instead of downloading."),
]
OutputDirectoryOption = Annotated[Path, Option("--out", help="Output directory.")]
DeviceOption = Annotated[str, Option("--device", help="cpu, cuda, cuda:N, or auto for CUDA if it is available.")]
AllowDriftOption = Annotated[
    list[str] | None,
    Option(
        "--allow-drift",
        help="Accept a severe change since fit in this column, or in features, edges or all. Repeatable.",
        show_default=False,
    ),
]
DatasetsOption = Annotated[str, Option("--datasets", help="Comma-separated dataset names.")]


def parse_choices(flag: str, text: str, choices: Iterable[str]) -> list[str]:
    """Parse the comma-separated value ``text`` of ``flag``, and return its items in the order of ``choices``."""
    choices = list(choices)
    names = text.lower().replace(",", " ").split()
    invalid_names = [name for name in names if name not in choices]
    if invalid_names or not names:
        invalid_text = invalid_names[0] if invalid_names else text
        raise InputError(f"{flag} does not take '{invalid_text}'; choose from {', '.join(choices)}")
    return [choice for choice in choices if choice in names]
