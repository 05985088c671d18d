"""A self-contained HTML report of the experiments whose results are in a directory."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from semigcn.errors import InputError
from semigcn.reporting.tables import TextTable
from semigcn.utils.files import write_atomically

from .experiment import Claim
from .paper import EXPERIMENTS
from .runner import list_provenance_notes, summarize_experiment


class _Section(NamedTuple):
    """One experiment in the report. ``figures`` maps a file name to its base64-encoded image."""

    name: str
    table: TextTable
    claims: Sequence[Claim]
    notes: list[str]
    figures: dict[str, str]


def _read_section(name: str, path: Path) -> _Section:
    """Rebuild an experiment's table, claims and figures from the rows in its JSON file."""
    try:
        results = json.loads(path.read_bytes())
        summary = summarize_experiment(name, results["rows"])
        notes = [*summary.table.notes, *list_provenance_notes(results["environment"], bool(results.get("quick")))]
        figures = {file_name: base64.b64encode(render()).decode() for file_name, render in summary.figures.items()}
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a results file of this version; run semigcn reproduce {name} again") from error
    return _Section(name, summary.table, summary.claims, notes, figures)


def write_report(directory: Path) -> Path:
    """Write ``report.html`` from the results in ``directory``, and return its path."""
    sections = []
    missing_experiments = []
    for name in EXPERIMENTS:
        path = directory / f"{name}.json"
        if path.exists():
            sections.append(_read_section(name, path))
        else:
            missing_experiments.append(name)
    if not sections:
        raise InputError(
            f"{directory} contains no results; run semigcn reproduce all, or pass another directory as --out"
        )

    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    claims = [claim for section in sections for claim in section.claims]
    report_path = directory / "report.html"
    write_atomically(report_path, template.render(sections=sections, claims=claims, missing=missing_experiments))
    return report_path
