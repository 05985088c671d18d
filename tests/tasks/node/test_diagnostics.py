"""The warnings of a fit, possible label errors, and suggestions of nodes to label."""

import pandas as pd
import pytest

from semigcn import NodeClassifier
from semigcn.errors import SemigcnWarning

from labeled_graphs import fit_classifier, make_labeled_graph


def test_a_flipped_label_is_listed_first_and_only_unlabeled_nodes_are_suggested():
    edges, nodes, true_labels = make_labeled_graph(signal=2)
    nodes.loc[0, "kind"] = "y"
    metrics = fit_classifier(edges, nodes, "gcn").metrics_
    expected_error = {"id": "0", "given": "y", "label": true_labels[0]}
    assert metrics["labels_that_look_wrong"][0].items() >= expected_error.items()
    suggested_nodes = [int(row["id"]) for row in metrics["worth_labelling_next"]]
    assert nodes.kind[suggested_nodes].isna().all()


def test_fit_issues_each_warning_in_metrics_at_the_call_site():
    edges, nodes, true_labels = make_labeled_graph(150)
    nodes["leak"] = true_labels
    nodes.loc[0, "kind"] = "rare"
    isolated_nodes = pd.DataFrame(index=range(150, 180))
    classifier = NodeClassifier("lp")
    with pytest.warns(SemigcnWarning) as records:
        classifier.fit(edges, nodes=pd.concat([nodes, isolated_nodes]), label="kind")

    messages = [str(record.message) for record in records]
    assert messages == classifier.metrics_["warnings"]
    assert {record.filename for record in records} == {__file__}
    leakage_message, rare_class_message, unreachable_message = messages
    assert "target leakage" in leakage_message
    assert "It is ignored; to use it, pass `columns={'leak': 'category'}`" in leakage_message
    assert rare_class_message.startswith("These classes have fewer than 5 labels")
    assert unreachable_message.startswith("30 nodes have no path to a labeled node")


@pytest.mark.filterwarnings("error::semigcn.errors.SemigcnWarning")
def test_a_clean_dataset_gives_no_warning():
    edges, nodes, _ = make_labeled_graph(150)
    assert fit_classifier(edges, nodes, "lp").metrics_["warnings"] == []


def test_report_lists_columns_with_a_remark_first():
    edges, nodes, _ = make_labeled_graph(150)
    report = fit_classifier(edges, nodes.assign(fixed=1, leak=nodes.kind), "majority").report()
    column_table = report[report.index('id="columns"') :]
    positions = [column_table.index(f">{name}<") for name in ("leak", "fixed", "a")]
    assert positions == sorted(positions)
