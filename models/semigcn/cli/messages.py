"""How the command line presents the library's messages. Nothing here imports torch."""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer

from ..errors import SemigcnWarning

# The Python parameters whose flag is not their name with hyphens.
_FLAG_BY_PARAMETER = {"graph": "--edges", "store": "--out", "workspace": "--out", "y": "--label", "folder": "--data"}
_NEGATED_FLAG_BY_PARAMETER = {"directed": "--undirected"}


def format_flag(name: str, value: object) -> str:
    """Format a Python argument as the equivalent command-line flag, quoted for a shell.

    >>> format_flag("edge_type", None), format_flag("header", False), format_flag("columns", {"zip code": "category"})
    ('--edge-type', '--no-header', "--columns 'zip code=category'")
    """
    flag = _FLAG_BY_PARAMETER.get(name, f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag
    if value is False:
        return _NEGATED_FLAG_BY_PARAMETER.get(name, f"--no-{flag.removeprefix('--')}")
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {shlex.quote(str(item))}" for item in items)


def print_lines(*lines: str, stderr: bool = False) -> None:
    """Print lines that may contain user data, with control characters replaced so that a terminal ignores them."""
    for line in lines:
        typer.echo("".join(character if character.isprintable() else " " for character in line), err=stderr)


@contextmanager
def print_warnings_on_exit() -> Iterator[None]:
    """Collect each distinct :class:`SemigcnWarning`, and print it as one line after the command's own output."""
    messages: list[str] = []
    with warnings.catch_warnings(action="always", category=SemigcnWarning):
        show_other_warning = warnings.showwarning

        def collect_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if issubclass(category, SemigcnWarning):
                messages.append(f"warning: {message}")
            else:
                show_other_warning(message, category, *args, **kwargs)

        warnings.showwarning = collect_warning
        try:
            yield
        finally:
            print_lines(*dict.fromkeys(messages), stderr=True)
