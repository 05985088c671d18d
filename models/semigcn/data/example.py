"""A synthetic coauthorship graph for the demo and the docs. Its researchers and their labels are not real."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

KEYWORDS_BY_FIELD = {
    "astronomy": ["galaxy", "telescope", "orbit", "stellar", "comet", "nebula"],
    "ecology": ["forest", "species", "wetland", "pollen", "habitat", "soil"],
    "linguistics": ["syntax", "dialect", "phoneme", "corpus", "grammar", "lexicon"],
    "robotics": ["gripper", "sensor", "motion", "control", "actuator", "drone"],
}
GENERIC_KEYWORDS = ["study", "data", "model", "field", "survey", "method", "theory", "notes", "results", "analysis"]
FIELDS = list(KEYWORDS_BY_FIELD)
FIELD_PROBABILITIES = [0.35, 0.3, 0.2, 0.15]
COUNTRIES = ["Chile", "Ghana", "Japan", "Norway"]

NUM_NODES = 600
NUM_EDGES = 1800
LABEL_RATE = 0.2
# The probabilities that a coauthor, and a keyword, are drawn from the researcher's own field instead of any field.
SAME_FIELD_EDGE_PROBABILITY = 0.7
SAME_FIELD_KEYWORD_PROBABILITY = 0.4


def generate_example_files(seed: int = 0) -> dict[str, str]:
    """Generate a graph of researchers who mostly publish with others of their field, which is the label.

    Returns:
        The CSV text of the edge table, the partly labeled node table and the ground truth, by file name.
    """
    generator = np.random.default_rng(seed)
    y = generator.choice(len(FIELDS), NUM_NODES, p=FIELD_PROBABILITIES)
    node_ids = [f"{node:04}" for node in range(NUM_NODES)]

    edge_rows = _generate_edge_rows(node_ids, y, generator)
    node_rows = [_generate_node_row(node_id, label, generator) for node_id, label in zip(node_ids, y, strict=True)]
    ground_truth_rows = [[node_id, FIELDS[label]] for node_id, label in zip(node_ids, y, strict=True)]

    node_header = ["id", "interests", "papers", "country", "tenured", "joined", "field"]
    return {
        "generated-edges.csv": _format_csv(["source", "target", "weight"], edge_rows),
        "generated-nodes.csv": _format_csv(node_header, node_rows),
        "generated-truth.csv": _format_csv(["id", "field"], ground_truth_rows),
    }


def _generate_edge_rows(node_ids: list[str], y: np.ndarray, generator: np.random.Generator) -> list[list[object]]:
    """Draw the source, target and weight of each edge, without self-loops."""
    rows: list[list[object]] = []
    for source in generator.integers(NUM_NODES, size=NUM_EDGES):
        if generator.random() < SAME_FIELD_EDGE_PROBABILITY:
            candidates = np.flatnonzero(y == y[source])
        else:
            candidates = np.arange(NUM_NODES)
        target = generator.choice(candidates[candidates != source])
        weight = generator.geometric(0.6)
        rows.append([node_ids[source], node_ids[target], weight])
    return rows


def _generate_node_row(node_id: str, label: int, generator: np.random.Generator) -> list[object]:
    """Draw the features of one researcher, and whether the row shows their label."""
    vocabularies = []
    for _ in range(2):
        is_same_field = generator.random() < SAME_FIELD_KEYWORD_PROBABILITY
        field_index = label if is_same_field else generator.integers(len(FIELDS))
        vocabularies.append(KEYWORDS_BY_FIELD[FIELDS[field_index]])
    vocabularies.extend([GENERIC_KEYWORDS, GENERIC_KEYWORDS])
    interests = " ".join(generator.choice(vocabulary) for vocabulary in vocabularies)

    has_num_papers = generator.random() < 0.9
    num_papers = generator.poisson(8 + label) if has_num_papers else ""
    country = generator.choice(COUNTRIES)
    tenured = generator.choice(["yes", "no"])
    join_date = np.datetime64("2010-01-01") + generator.integers(5000)
    is_labeled = generator.random() < LABEL_RATE
    field = FIELDS[label] if is_labeled else ""
    return [node_id, interests, num_papers, country, tenured, join_date, field]


def _format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return buffer.getvalue()
