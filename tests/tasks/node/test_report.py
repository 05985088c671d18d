"""The HTML report's confusion matrix, and the report of a model file."""

import re
from pathlib import Path

import pytest

from semigcn import NodeClassifier

from labeled_graphs import fit_classifier, make_labeled_graph

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def test_confusion_matrix_is_labeled_with_class_names_only():
    edges, nodes, _ = make_labeled_graph(150)
    report = fit_classifier(edges, nodes.assign(kind=(nodes.index % 3 == 0).astype(int)), "lp").report()
    table = report[report.index('id="confusion"') :].partition("</table>")[0]
    assert re.findall(r"<th>(\S+)", table) == ["0", "1"]
    assert re.findall(r'<td class="text"><b>(.*?)</b><td', table) == ["0", "1"]


def test_report_of_a_loaded_model_escapes_classes_and_omits_the_graph(tmp_path):
    edges, nodes, _ = make_labeled_graph(150)
    nodes["kind"] = nodes.kind.replace({"x": "<b>x", "y": "<script>", "z": "<script>"})
    classifier = fit_classifier(edges, nodes, "lp", metric="f1")
    classifier.save(tmp_path / "model.safetensors")
    report = NodeClassifier.load(tmp_path / "model.safetensors").report()
    assert report.partition("<h2>Calibration")[0].count("&lt;b&gt;x") >= 5
    assert "<script" not in report
    assert "<b>x" not in report
    assert f"{classifier.metrics_['f1']:.1%}" in report
    assert re.findall(r'id="(map|wrong|next|checks|columns)"', report) == ["columns"]


@pytest.mark.parametrize("name", ["version1", "version2", "classifier2/auto"])
def test_model_files_of_earlier_releases_have_a_report(name):
    classifier = NodeClassifier.load(STORED_DIRECTORY / f"{name}.safetensors")
    assert f"Estimated accuracy: {classifier.metrics_['accuracy']:.1%} (95% interval" in classifier.report()
