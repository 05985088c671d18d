import json
from statistics import fmean, median
from typing import NamedTuple

import pytest

from semigcn_reproduce import result_cache, table2

from planetoid_samples import make_planetoid_files, make_planetoid_objects, write_files

GCN_ROW_OPTIONS = ("--methods", "gcn,gcn-random-splits")
ONE_CELL_OPTIONS = ("--datasets", "cora", "--methods", "gcn", "--runs", 2)


class Table2Result(NamedTuple):
    status: int | str
    output: str
    rows: list[dict] | None


@pytest.fixture
def run_table2(run_command, tmp_path):
    def run_and_read(data_directory, *options):
        status, output = run_command(
            "reproduce", "table2", "--data", data_directory, "--out", tmp_path / "out", *options
        )
        results_path = tmp_path / "out" / "table2.json"
        rows = json.loads(results_path.read_text())["rows"] if results_path.exists() else None
        return Table2Result(status, output, rows)

    return run_and_read


@pytest.fixture
def sample_directory(tmp_path):
    return write_files(tmp_path / "data", make_planetoid_files())


def test_gcn_rows_match_the_paper_on_the_citation_datasets(run_table2, planetoid_directory, tmp_path):
    status, output, rows = run_table2(planetoid_directory, "--datasets", "cora,citeseer,pubmed", *GCN_ROW_OPTIONS)
    assert status == 0
    accuracies = {(row["method"], row["dataset"]): row["accuracies"] for row in rows}
    tables = [output, (tmp_path / "out" / "table2.md").read_text(), (tmp_path / "out" / "table2.tex").read_text()]
    for dataset, expected_public, tolerance, expected_random in [
        ("cora", 81.5, 0.5, 80.1),
        ("pubmed", 79.0, 0.5, 78.9),
        ("citeseer", 70.3, 1.5, 67.9),
    ]:
        public_accuracies = accuracies["gcn", dataset]
        random_accuracies = accuracies["gcn-random-splits", dataset]
        assert len(public_accuracies) == 100
        assert len(random_accuracies) == 10
        assert fmean(public_accuracies) == pytest.approx(expected_public, abs=tolerance)
        assert fmean(random_accuracies) == pytest.approx(expected_random, abs=2)
        for table in tables:
            assert f"{fmean(public_accuracies):.1f} " in table
            assert str(expected_public) in table
    assert median(accuracies["gcn", "citeseer"]) >= 70.3
    assert all(12 <= num_epochs <= 200 for row in rows for num_epochs in row["epochs"])


def test_runs_that_stop_at_chance_are_counted_and_included_in_the_mean(run_table2, planetoid_directory):
    options = ["--datasets", "citeseer", "--methods", "gcn", "--seed", 100, "--runs", 200]
    [row] = run_table2(planetoid_directory, *options).rows
    assert row["stopped_at_chance"] == sum(accuracy < 45 for accuracy in row["accuracies"]) > 0
    assert row["mean"] == pytest.approx(fmean(row["accuracies"]))


def test_results_are_deterministic_and_unpublished_data_is_marked(run_table2, sample_directory, tmp_path):
    _, output, [first_row] = run_table2(sample_directory, *ONE_CELL_OPTIONS)
    assert "Cora†" in output
    (tmp_path / "out").rename(tmp_path / "earlier")
    _, output, [second_row] = run_table2(sample_directory, *ONE_CELL_OPTIONS)
    assert "reused" not in output
    assert first_row | {"seconds": 0} == second_row | {"seconds": 0}


def test_cached_cell_is_reused_only_for_the_same_options_data_and_code(
    run_table2, sample_directory, tmp_path, monkeypatch
):
    def is_reused(*options):
        result = run_table2(sample_directory, *ONE_CELL_OPTIONS, *options)
        assert result.status == 0
        return "(reused)" in result.output

    assert not is_reused()
    assert is_reused()
    assert not is_reused("--runs", 3)
    assert not is_reused("--seed", 1)
    for path in (tmp_path / "out" / "cells").iterdir():
        path.write_text(path.read_text().replace('"epochs": [', '"epochs": [1'))
    assert not is_reused()
    write_files(sample_directory, make_planetoid_files(ty=make_planetoid_objects()["ty"][::-1].copy()))
    assert not is_reused()
    monkeypatch.setattr(result_cache, "compute_source_checksum", lambda: "edited")
    assert not is_reused()


def test_finished_cells_are_reused_after_an_interrupt(run_table2, planetoid_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    options = ["--datasets", "cora", "--runs", 2, *GCN_ROW_OPTIONS]
    with monkeypatch.context() as patch:
        patch.setattr(table2, "random_split", raise_interrupt)
        interrupted = run_table2(planetoid_directory, *options)
    assert interrupted.status == 130
    assert interrupted.rows is None
    assert "finished cells are cached" in interrupted.output

    resumed = run_table2(planetoid_directory, *options)
    assert resumed.status == 0
    assert resumed.output.count("(reused)") == 1
    assert len(resumed.rows) == 2


def test_rows_are_saved_when_a_later_dataset_is_missing(run_table2, sample_directory):
    message, _, [row] = run_table2(sample_directory, *ONE_CELL_OPTIONS, "--datasets", "cora,nell")
    assert "is missing ind.nell.0.001.x" in message
    assert row["dataset"] == "cora"


def test_invalid_options_give_one_message(run_table2, sample_directory):
    result = run_table2(sample_directory, "--datasets", "core")
    assert result.status.startswith("error: --datasets does not take 'core'")
    result = run_table2(sample_directory, *ONE_CELL_OPTIONS, "--out", sample_directory / "ind.cora.x")
    assert "check the path" in result.status


def test_every_row_on_cora(run_table2, planetoid_directory, monkeypatch):
    monkeypatch.setitem(table2.ENSEMBLE_SIZES, "cora", 2)
    _, output, rows = run_table2(planetoid_directory, "--datasets", "cora", "--runs", 2)
    row_by_method = {row["method"]: row for row in rows}
    best_row = row_by_method.pop("best")
    assert [row["method"] for row in rows[:2]] == ["gcn", "gcn-random-splits"]
    assert len(row_by_method) == 8
    assert all(row["mean"] > row["paper"] - 3 for row in row_by_method.values())
    assert best_row["mean"] > row_by_method["gcn"]["mean"] + 3
    assert "beyond the paper" in output

    planetoid_row = row_by_method["planetoid"]
    variants = planetoid_row["variants"]
    assert [variant["settings"]["variant"] for variant in variants] == ["T", "I", "G"]
    best_validation_sum = max(sum(variant["validation_accuracies"]) for variant in variants)
    assert sum(planetoid_row["validation_accuracies"]) == best_validation_sum
