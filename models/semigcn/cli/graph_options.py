"""The options with which ``fit``, ``predict`` and ``prepare`` read a graph. Nothing here imports torch."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from ..errors import InputError
from ..io.options import ReadOptions

LARGE_GRAPH_PANEL = "Large graphs"
_CONCATENATION_REMEDY = "concatenate the files into one, with one header"
# The flags that take one input file, each with the remedy for passing several.
_REMEDY_BY_INPUT_FLAG = {
    "--edges": _CONCATENATION_REMEDY,
    "--nodes": "pass a table with further columns as --features, or concatenate tables with further rows",
    "--features": "join the files into one, or move the columns of one into --nodes",
    "--interactions": _CONCATENATION_REMEDY,
    "--test": _CONCATENATION_REMEDY,
}


class InputFileCommand(TyperCommand):
    """A command that rejects a repeated input file option, of which the parser would keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(args=list(args))
        flags = [flag for parameter in parameters for flag in parameter.opts]
        for flag, remedy in _REMEDY_BY_INPUT_FLAG.items():
            if flags.count(flag) > 1 and not ctx.resilient_parsing:
                raise InputError(f"{flag} is given {flags.count(flag)} times, but takes one file; {remedy}")
        return super().parse_args(ctx, args)


def declare_input_option(*flags: str, description: str) -> Any:
    """Declare an option in the "Input files" panel of ``--help``."""
    return Option(*flags, help=description, rich_help_panel="Input files", show_default=False)


EdgesOption = Annotated[Path, Option(help="Edge list, graph store, or other file or directory that holds a graph.")]
NodesOption = Annotated[Path | None, Option(help="Node table with ids, labels and features. It may omit nodes.")]
FeaturesOption = Annotated[
    Path | None, Option(help="Additional node features: a wide or long table, JSON lists, or a matrix.")
]
LabelOption = Annotated[str | None, Option(help="Column of class labels. An empty value means unlabeled.")]
IdOption = Annotated[str | None, declare_input_option("--id", description="Column of node ids.")]
SourceOption = Annotated[str | None, declare_input_option(description="Column of source node ids.")]
TargetOption = Annotated[str | None, declare_input_option(description="Column of target node ids.")]
WeightOption = Annotated[str | None, declare_input_option(description="Column of edge weights, or 'none'.")]
EdgeTypeOption = Annotated[str | None, declare_input_option(description="Column of edge types, or 'none'.")]
EdgeAttributesOption = Annotated[
    list[str] | None,
    declare_input_option(description="Numeric or date column of the edges to aggregate, or 'none'. Repeatable."),
]
DirectedOption = Annotated[
    bool | None,
    declare_input_option(
        "--directed/--undirected", description="Whether the edges are directed. By default, validation decides."
    ),
]
HeaderOption = Annotated[
    bool | None, declare_input_option("--header/--no-header", description="Whether the edge list has a header row.")
]
NodeHeaderOption = Annotated[
    bool | None,
    declare_input_option(
        "--node-header/--no-node-header", description="Whether the node and feature tables have a header row."
    ),
]
DuplicatesOption = Annotated[
    str | None, declare_input_option(description="Row to keep if a node id has conflicting rows: first or last.")
]
UnlabeledOption = Annotated[
    list[str] | None, declare_input_option(description="Label that means unlabeled, such as NA. Repeatable.")
]
FirstIdOption = Annotated[int | None, declare_input_option(description="Node id of a matrix's first row: 0 or 1.")]
SplitOption = Annotated[
    str | None,
    declare_input_option(description="Node column that assigns nodes to train, validation and test, or 'none'."),
]
BipartiteOption = Annotated[
    str | None,
    declare_input_option(
        description="If sources and targets have separate ids: the endpoint column that --nodes describes, or 'none'."
    ),
]
ExactIdsOption = Annotated[
    bool | None,
    declare_input_option(
        "--exact-ids/--no-exact-ids", description="Whether ids such as 7 and 007, or ann and Ann, are different nodes."
    ),
]
RowOrderOption = Annotated[
    str | None, declare_input_option(description="Order of a feature matrix's rows: table (as in --nodes) or id.")
]
MaxMemoryOption = Annotated[
    str | None,
    Option(
        help="Memory limit, such as 4GB. A graph that needs more is processed out of core.",
        rich_help_panel=LARGE_GRAPH_PANEL,
        show_default="half the RAM",
    ),
]


def get_read_options(context: typer.Context) -> ReadOptions:
    """Return the values of those options of the current command that are fields of :class:`ReadOptions`."""
    values = {field.name: context.params.get(field.name) for field in fields(ReadOptions)}
    return ReadOptions(**values | {"edge_attributes": values["edge_attributes"] or None})
