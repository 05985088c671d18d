"""The commands keep one another's outputs, and write ids and probabilities that programs can read back."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy

from semigcn.errors import SemigcnWarning
from semigcn.reporting import embeddings_writer

IDS = ["@ann", "=1+1", "-dash", "+44 20", "007", 'say "x", twice']
CLASSES = ["a,b", '=c"']


@pytest.fixture
def run(run_command, tmp_path):
    """Run a command on a graph of two triangles with awkward ids, and return its exit status or error message."""
    edges = tmp_path / "edges.csv"
    nodes = tmp_path / "nodes.csv"
    interactions = tmp_path / "interactions.csv"
    pd.DataFrame({"source": IDS, "target": [IDS[index] for index in [1, 2, 0, 4, 5, 3]]}).to_csv(edges, index=False)
    labels = [CLASSES[0], CLASSES[0], None, CLASSES[1], CLASSES[1], None]
    pd.DataFrame({"id": IDS, "label": labels}).to_csv(nodes, index=False)
    rows = [(user, f"@{item}") for index, user in enumerate(IDS) for item in range(index, index + 12)]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv(interactions, index=False)
    arguments_by_command = {
        "fit": ["--edges", edges, "--nodes", nodes, "--model", "lp"],
        "predict": [tmp_path / "fit", "--edges", edges],
        "recommend": ["--interactions", interactions, "--epochs", 1],
    }

    def run_into(command, output_name):
        return run_command(command, *arguments_by_command[command], "--out", tmp_path / output_name).status

    return run_into


def test_a_command_replaces_its_own_outputs_and_no_others(run, tmp_path):
    for command in ["fit", "predict", "recommend"] * 2:
        assert run(command, command) == 0
    expected_contents = {path: path.read_bytes() for path in tmp_path.glob("*/*.*")}
    for command, output_name in [("predict", "fit"), ("recommend", "fit"), ("fit", "predict"), ("fit", "recommend")]:
        assert f"would be overwritten, and it is not from semigcn {command}" in run(command, output_name)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*.*")} == expected_contents

    # These two share no file name.
    for command in ["predict", "recommend"] * 2:
        assert run(command, "recommend") == 0


def test_fit_replaces_a_truncated_model_but_not_another_programs(run, tmp_path):
    model_path = tmp_path / "fit" / "model.safetensors"
    assert run("fit", "fit") == 0
    model_path.write_bytes(b"truncated")
    assert run("fit", "fit") == 0
    model_path.write_bytes(safetensors.numpy.save({"weight": np.ones(1)}))
    assert "would be overwritten" in run("fit", "fit")


def test_parquet_files_have_exact_ids_and_csv_files_have_no_formulas(run, tmp_path):
    assert run("fit", "fit") == 0
    assert run("recommend", "recommend") == 0
    predictions = pd.read_parquet(tmp_path / "fit" / "predictions.parquet")
    assert predictions["id"].tolist() == IDS
    assert predictions["label"].tolist() == [CLASSES[0]] * 3 + [CLASSES[1]] * 3
    assert set(pd.read_parquet(tmp_path / "recommend" / "recommendations.parquet")["user"]) == set(IDS)

    spreadsheet = pd.read_csv(tmp_path / "fit" / "predictions.csv", dtype={"id": str})
    assert spreadsheet["id"].tolist() == ["'@ann", "'=1+1", "'-dash", "'+44 20", "007", 'say "x", twice']
    assert spreadsheet.columns.tolist() == predictions.columns.tolist()
    assert spreadsheet[["p_a,b", 'p_=c"']].sum(axis=1).tolist() == pytest.approx([1] * 6, abs=1e-5)


def write_archive(ids):
    file = io.BytesIO()
    embeddings_writer.write_embeddings(file, pa.array(ids), np.ones((len(ids), 2), np.float32))
    file.seek(0)
    return file


def test_one_long_id_does_not_inflate_the_embeddings_file(monkeypatch):
    ids = [*map(str, range(2000)), "x" * 500]
    file = write_archive(ids)
    assert len(file.getvalue()) < 50 * len(ids)
    assert np.load(file)["ids"].tolist() == ids

    monkeypatch.setattr(embeddings_writer, "MAX_PADDED_CHARACTERS", 10**6)
    with pytest.warns(SemigcnWarning, match="rows are in the order of predictions.parquet"):
        assert np.load(write_archive(ids)).files == ["embeddings"]


@pytest.mark.parametrize("command", ["fit", "recommend"])
def test_a_huge_seed_gives_one_message(run_command, tmp_path, command):
    input_flag = "--edges" if command == "fit" else "--interactions"
    result = run_command(command, input_flag, tmp_path / "e.csv", "--seed", 10**20, "--out", tmp_path)
    assert result.status.startswith(f"error: --seed {10**20} is out of range")


@pytest.mark.parametrize(
    ("world_size", "message"), [("2", "no RANK, MASTER_ADDR, MASTER_PORT; start"), ("two", "WORLD_SIZE=two, which")]
)
def test_a_world_size_without_torchrun_gives_one_message(run, monkeypatch, world_size, message):
    monkeypatch.setenv("WORLD_SIZE", world_size)
    assert message in run("fit", "fit")
