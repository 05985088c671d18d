"""Table 1: dataset statistics, computed from the files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypedDict

from semigcn.reporting.tables import TextTable

from .experiment import Claim, ExperimentContext, Summary, format_dataset_title
from .paper import DATASET_TITLES, TABLE1

COUNT_TITLES: dict[Literal["nodes", "listed_edges", "classes", "features"], str] = {
    "nodes": "Nodes",
    "listed_edges": "Edges as listed",
    "classes": "Classes",
    "features": "Features",
}
NOTE = (
    "The paper's edge count is half the total length of the files' adjacency lists, which contain self-loops and "
    "duplicates. Models are trained on the distinct edges. Each relation node of NELL also gets a one-hot feature."
)


class StatisticsRow(TypedDict):
    """One dataset. The ``listed_*`` counts are those of the adjacency lists in its files."""

    dataset: str
    nodes: int
    listed_edges: int
    listed_loops: int
    distinct_edges: int
    classes: int
    features: int
    features_used: int
    label_rate: float
    unpublished_files: list[str]


def compute_rows(context: ExperimentContext) -> Iterator[StatisticsRow]:
    """Yield one row per dataset."""
    for name in context.options.datasets or DATASET_TITLES:
        dataset = context.load_dataset(name)
        data = dataset.data
        yield StatisticsRow(
            dataset=name,
            nodes=data.num_nodes,
            listed_edges=dataset.listed.num_adjacency_entries // 2,
            listed_loops=dataset.listed.num_self_loops // 2,
            distinct_edges=data.num_edges // 2,
            classes=dataset.num_classes,
            features=dataset.listed.num_features,
            features_used=data.num_features,
            label_rate=int(data.train_mask.sum()) / data.num_nodes,
            unpublished_files=list(dataset.unpublished),
        )


def _compare_counts_with_paper(row: StatisticsRow) -> Claim:
    """Check one dataset's numbers of nodes, edges, classes and features against Table 1."""
    published = TABLE1[row["dataset"]]
    mismatches = [title.lower() for key, title in COUNT_TITLES.items() if row[key] != getattr(published, key)]
    evidence = f"{', '.join(mismatches)} differ" if mismatches else "all four counts agree"
    return Claim(f"the size of {DATASET_TITLES[row['dataset']]}", not mismatches, evidence)


def summarize_rows(rows: Sequence[StatisticsRow]) -> Summary:
    """Build a table with one column per dataset, and one claim per dataset."""
    table_rows = []

    def add_table_row(title: str, values: Iterable[float], format_spec: str = ",") -> None:
        table_rows.append([title, *(format(value, format_spec) for value in values)])

    for key, title in COUNT_TITLES.items():
        add_table_row(title, (row[key] for row in rows))
        add_table_row("  in the paper", (getattr(TABLE1[row["dataset"]], key) for row in rows))
        if key == "listed_edges":
            add_table_row("  self-loops", (row["listed_loops"] for row in rows))
            add_table_row("  duplicates", (row[key] - row["listed_loops"] - row["distinct_edges"] for row in rows))
            add_table_row("  distinct", (row["distinct_edges"] for row in rows))
    add_table_row("  used", (row["features_used"] for row in rows))
    add_table_row("Label rate", (row["label_rate"] for row in rows), ".4f")
    add_table_row("  in the paper", (TABLE1[row["dataset"]].label_rate for row in rows))

    notes = [NOTE]
    for row in rows:
        if row["unpublished_files"]:
            notes.append(f"† {DATASET_TITLES[row['dataset']]}: {', '.join(row['unpublished_files'])} not as published.")
    header = ["", *(format_dataset_title(row["dataset"], row["unpublished_files"]) for row in rows)]
    table = TextTable("Table 1 of Kipf & Welling (2017), measured", header, table_rows, notes, num_text_columns=1)
    return Summary(table, [_compare_counts_with_paper(row) for row in rows])
