import csv
import errno
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from semigcn.data.example import generate_example_files
from semigcn.utils.files import write_files_atomically

# Class names that a spreadsheet, a browser or a CSV parser would interpret.
UNSAFE_LABELS = {"astronomy": "=1+1", "ecology": "<script>document.title='run'</script>", "robotics": '"a,""b"'}


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run_fit(run_command, tmp_path):
    """Run ``semigcn fit`` on the example graph, with ``UNSAFE_LABELS`` as class names."""
    files = generate_example_files()
    for label, unsafe_label in UNSAFE_LABELS.items():
        files["generated-nodes.csv"] = files["generated-nodes.csv"].replace(f",{label}\n", f",{unsafe_label}\n")
    write_files_atomically(tmp_path, files)
    input_options = ["--edges", tmp_path / "generated-edges.csv", "--nodes", tmp_path / "generated-nodes.csv"]
    return lambda *options: run_command("fit", *input_options, "--label", "Field", "--out", tmp_path / "out", *options)


def test_demo_is_accurate_and_another_process_reproduces_its_predictions(run_command, tmp_path):
    result = run_command("demo", "--out", tmp_path)
    assert result.status == 0
    assert "is generated" in result.output
    assert "Read as date: joined" in result.output

    predictions = read_csv_rows(tmp_path / "predictions.csv")
    ground_truth = read_csv_rows(tmp_path / "generated-truth.csv")
    expected_ids = [row["id"] for row in ground_truth]
    assert list(predictions[0])[:3] == ["id", "label", "confidence"]
    assert [row["id"] for row in predictions] == expected_ids
    assert np.load(tmp_path / "embeddings.npz")["ids"].tolist() == expected_ids
    pairs = zip(predictions, ground_truth, strict=True)
    is_correct = [actual["label"] == expected["field"] for actual, expected in pairs if not actual["given_label"]]
    assert np.mean(is_correct) > 0.8

    arguments = "predict model.safetensors --edges generated-edges.csv --nodes generated-nodes.csv --out again"
    process = subprocess.run([sys.executable, "-m", "semigcn", *arguments.split()], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0
    assert process.stderr == b""
    for actual, expected in zip(read_csv_rows(tmp_path / "again" / "predictions.csv"), predictions, strict=True):
        # Only fit has the out-of-fold probabilities of the labeled nodes.
        is_out_of_fold = expected.pop("out_of_fold") == "true"
        names = [name for name in expected if not (is_out_of_fold and name.startswith("p_"))]
        assert is_out_of_fold == bool(expected["given_label"])
        assert list(actual) == list(expected)
        assert [actual[name] for name in names] == [expected[name] for name in names]


def test_labels_are_escaped_in_the_csv_and_the_report(run_fit, tmp_path):
    assert run_fit("--model", "lp").status == 0
    labels = {row["label"] for row in read_csv_rows(tmp_path / "out" / "predictions.csv")}
    assert labels == {"'=1+1", UNSAFE_LABELS["ecology"], 'a,"b', "linguistics"}
    html = (tmp_path / "out" / "report.html").read_text()
    assert [text for text in ("<script", "src=", "href=", "http:", "https:") if text in html] == []


def test_report_renders_in_a_browser(run_fit, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    assert run_fit().status == 0
    offline_options = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    options = ["--headless", "--no-sandbox", *offline_options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    report_uri = (tmp_path / "out" / "report.html").as_uri()
    process = subprocess.run([browser, *options, report_uri], capture_output=True, text=True, check=True, timeout=120)
    dom = process.stdout
    assert "<title>semigcn: node classification report</title>" in dom
    assert "&lt;script&gt;document.title" in dom
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["verdict"][:30] in dom
    assert dom[dom.index('id="map"') :].count("<circle") == 600


def test_warning_is_printed_once_after_the_summary_with_a_flag_that_resolves_it(run_fit, tmp_path):
    nodes = pd.read_csv(tmp_path / "generated-nodes.csv", dtype=str)
    nodes["copy"] = nodes["field"]
    nodes.to_csv(tmp_path / "generated-nodes.csv", index=False)
    last_line = run_fit("--model", "lp").output.splitlines()[-1]
    [expected_warning] = json.loads((tmp_path / "out" / "metrics.json").read_text())["warnings"]
    assert last_line == f"warning: {expected_warning}"
    assert "--columns copy=list" in last_line  # a class name contains a comma
    assert "target leakage" not in run_fit("--model", "lp", "--columns", "copy=list").output


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_failure_while_writing_keeps_the_earlier_outputs(run_fit, tmp_path, monkeypatch, error):
    call_counter = itertools.count(1)

    def read_outputs():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def fail_on_third_call(_):
        if next(call_counter) == 3:
            raise error

    run_fit("--model", "lp")
    expected_outputs = read_outputs()
    monkeypatch.setattr(os, "fsync", fail_on_third_call)
    status = run_fit("--model", "features").status
    assert status == 130 or "No space left" in status
    assert read_outputs() == expected_outputs


def test_invalid_options_give_one_message(run_fit, tmp_path):
    assert "--model gnn is not a model" in run_fit("--model", "gnn").status
    assert "--columns papers=big: unknown column type" in run_fit("--columns", "papers=big").status
    assert "0 ≤ dropout < 1" in run_fit("--dropout", 2).status
    assert "is not writable" in run_fit("--out", tmp_path / "generated-edges.csv" / "out").status
    assert "would be overwritten" in run_fit("--features", tmp_path / "out" / "predictions.csv").status
