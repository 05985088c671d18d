"""Render a table of text for the terminal, Markdown and LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Column, Table

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "†": r"$^\dagger$",
        "λ": r"$\lambda$",
    }
)


def _format_markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already formatted.

    Args:
        title: The caption.
        header: The column names.
        rows: The cells of each row.
        notes: Paragraphs to show below the table.
        num_text_columns: The number of leading columns that are left-aligned. The others hold numbers.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    num_text_columns: int = 2

    def print(self) -> None:
        """Print to standard output. A wide table overflows the terminal, so that no number is truncated."""
        columns = [
            Column(name, justify="left" if index < self.num_text_columns else "right")
            for index, name in enumerate(self.header)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
        for row in self.rows:
            table.add_row(*row)
        console = Console(markup=False, highlight=False, emoji=False)
        table.width = console.measure(table, options=console.options.update_width(1000)).maximum
        console.print(f"\n{self.title}\n", style="bold")
        console.print(table, crop=False)
        console.print("", *self.notes, sep="\n")

    def to_markdown(self) -> str:
        """Return a Markdown document with the title, the table and the notes."""
        alignments = ["---" if index < self.num_text_columns else "---:" for index in range(len(self.header))]
        table = "\n".join(_format_markdown_row(row) for row in (self.header, alignments, *self.rows))
        return "\n\n".join([f"# {self.title}", table, *self.notes]) + "\n"

    def to_latex(self) -> str:
        """Return a LaTeX ``table`` environment, which requires the ``booktabs`` package."""
        alignments = ("l" * self.num_text_columns).ljust(len(self.header), "r")
        lines = [
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{self.title.translate(_LATEX_ESCAPES)}}}",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            _format_latex_row(self.header),
            r"\midrule",
            *(_format_latex_row(row) for row in self.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\raggedright",
            *(note.translate(_LATEX_ESCAPES) + r"\par" for note in self.notes),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"
