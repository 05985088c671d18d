import json

import pandas as pd

from semigcn_benchmarks import pyg_fit_script


def test_bench_fit_measures_reading_and_fitting_a_generated_graph(run_command, tmp_path):
    options = ["--graphs", tmp_path, "--datasets", "generated", "--nodes", 1000]
    exit_status, _ = run_command("bench", "fit", *options, "--out", tmp_path)
    assert exit_status == 0

    rows = json.loads((tmp_path / "fit.json").read_text())["rows"]
    assert [row["command"] for row in rows if row["peak_bytes"] > 10**8] == ["reading alone", "fit --model gcn"]


def test_pyg_script_predicts_the_unlabeled_nodes(tmp_path):
    edges_path = tmp_path / "edges.csv"
    edges_path.write_text("source,target\n1,2\n3,4\n")
    nodes_path = tmp_path / "nodes.csv"
    nodes_path.write_text("id,p,q,label\n1,1,0,a\n2,1,0,\n3,0,1,b\n4,0,1,\n")
    output_path = tmp_path / "predictions.csv"

    pyg_fit_script.main(edges_path, nodes_path, "label", output_path)

    assert pd.read_csv(output_path)["label"].tolist() == ["a", "a", "b", "b"]
