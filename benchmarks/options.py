"""Choices and parsers for the options of ``semigcn bench``. This module does not import torch."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from semigcn.errors import InputError

CITATION_DATASETS = ("cora", "citeseer", "pubmed")
FIT_DATASETS = ("cora", "facebook", "generated")
INTERFACES = ("layer", "python", "command")
GRAPH_SHAPES = ("star", "chain", "block", "components", "wide", "classes")
GRAPH_SIZES = ("small", "usual", "tenfold")

MAX_NUM_EDGES = 10**15
_SUFFIX_EXPONENTS = {None: 0, "k": 3, "m": 6}
_EDGE_COUNT_PATTERN = re.compile(r"(?P<mantissa>\d+)(?:e(?P<exponent>\d\d?)|(?P<suffix>[km]))?")

GraphsDirectoryOption = Annotated[
    Path,
    typer.Option("--graphs", envvar="SEMIGCN_GRAPHS", help="Directory of the public graphs listed in docs/data.md."),
]
OptionalGraphsDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--graphs", envvar="SEMIGCN_GRAPHS", help="Directory that contains planetoid/, facebook/, tolokers/ and arxiv/."
    ),
]
SecondsPerRoundOption = Annotated[
    float, typer.Option("--seconds", min=0, help="Seconds to time each implementation per round.")
]
RoundsOption = Annotated[
    int,
    typer.Option("--rounds", min=1, help="Number of timing rounds per implementation. The median is reported."),
]


class LayerSuite(StrEnum):
    """The values of ``bench layers --suite``."""

    DEFAULT = "default"
    DRAWN = "drawn"
    GPU = "gpu"


def parse_edge_counts(text: str) -> list[int]:
    """Parse the value of ``--edges``, such as ``1000,10k,1M`` or ``1e6``, into sorted unique edge counts.

    Raises:
        InputError: If an item is malformed, zero or greater than ``MAX_NUM_EDGES``.
    """
    return sorted({_parse_edge_count(item) for item in text.split(",")})


def _parse_edge_count(text: str) -> int:
    match = _EDGE_COUNT_PATTERN.fullmatch(text.strip().lower().replace("_", ""))
    if match:
        exponent = int(match["exponent"] or _SUFFIX_EXPONENTS[match["suffix"]])
        num_edges = int(match["mantissa"]) * 10**exponent
        if 0 < num_edges <= MAX_NUM_EDGES:
            return num_edges
    raise InputError(f"invalid value '{text}' for --edges; expected edge counts from 1 to 1e15, such as 1000,10k,1M")
