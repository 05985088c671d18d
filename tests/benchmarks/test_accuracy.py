import json

import pandas as pd
import pytest

from semigcn import NodeClassifier


def test_default_fit_matches_the_best_baseline_and_outperforms_gcn_on_non_homophilous_graphs(
    run_command, graphs_directory, tmp_path
):
    options = ["--graphs", graphs_directory, "--datasets", "airports,texas,cora", "--draws", 1]
    exit_status, _ = run_command("bench", "accuracy", *options, "--out", tmp_path)
    assert exit_status == 0

    rows = {row["graph"]: row for row in json.loads((tmp_path / "accuracy.json").read_text())["rows"]}
    for row in rows.values():
        assert row["accuracy"] > max(row["gcn"], row["lp"], row["logistic"]) - 1.5
    for graph_name in ("airports", "texas"):
        assert rows[graph_name]["accuracy"] - rows[graph_name]["gcn"] > 10
    assert rows["cora"]["calibration_error"] < 0.05


@pytest.mark.parametrize("shuffle_edges", [False, True])
def test_neighbors_are_reported_to_help_unless_the_edges_are_shuffled(graphs_directory, shuffle_edges):
    edges = pd.read_csv(graphs_directory / "polbooks" / "political-books-edges.csv")
    if shuffle_edges:
        edges["Target"] = edges["Target"].sample(frac=1, random_state=0).to_numpy()
    nodes_path = graphs_directory / "polbooks" / "political-books-nodes.csv"

    metrics = NodeClassifier().fit(edges, nodes=nodes_path, label="political_ideology").metrics_

    assert bool(metrics["neighbours"]["helps"]) is not shuffle_edges
