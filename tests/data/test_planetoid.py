"""Loading, validating and caching Planetoid files."""

from unittest.mock import Mock

import numpy as np
import pytest

from semigcn.data import load_planetoid, planetoid_files
from semigcn.errors import InputError

from planetoid_samples import FEATURES, LABELS, make_planetoid_files, make_planetoid_objects, write_files


def write_dataset(tmp_path, **overrides):
    """Write the synthetic dataset with some objects replaced, and return its directory."""
    return write_files(tmp_path / "data", make_planetoid_files(**overrides))


@pytest.mark.parametrize(
    ("name", "x_shape", "num_undirected_edges", "num_classes", "split_sizes", "num_unlabeled"),
    [
        ("citeseer", (3327, 3703), 4552, 6, (120, 500, 1000), 15),
        ("cora", (2708, 1433), 5278, 7, (140, 500, 1000), 0),
        ("pubmed", (19717, 500), 44324, 3, (60, 500, 1000), 0),
    ],
)
def test_citation_datasets_have_the_published_sizes(
    planetoid_directory, name, x_shape, num_undirected_edges, num_classes, split_sizes, num_unlabeled
):
    dataset = load_planetoid(name, planetoid_directory)
    data = dataset.data
    assert data.x.shape == x_shape
    assert data.num_edges // 2 == num_undirected_edges
    assert dataset.num_classes == num_classes
    assert tuple(int(mask.sum()) for mask in (data.train_mask, data.val_mask, data.test_mask)) == split_sizes
    assert (data.y < 0).sum() == num_unlabeled
    assert data.x.is_sparse
    assert dataset.unpublished == ()


def test_nell_has_the_expected_sizes_and_labeled_validation_nodes(planetoid_directory):
    data = load_planetoid("nell", planetoid_directory).data
    assert data.x.shape == (65755, 61278)
    assert data.num_edges // 2 == 125775
    assert data.train_mask.sum() == 105
    assert data.test_mask.sum() == 969
    assert (data.y[data.val_mask] >= 0).all()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_unpublished_numeric_files_are_read_and_reported(tmp_path, protocol):
    files = make_planetoid_files(protocol)
    directory = write_files(tmp_path / "data", files)
    dataset = load_planetoid("Cora", directory)
    assert np.array_equal(dataset.data.x.to_dense(), FEATURES)
    assert np.array_equal(dataset.data.y, LABELS)
    assert set(dataset.unpublished) == set(files)
    assert {path.name for path in directory.iterdir()} == set(files)


def test_all_zero_label_row_means_unlabeled(tmp_path, monkeypatch):
    ally = make_planetoid_objects()["ally"]
    ally[[10, 20]] = 0
    monkeypatch.setenv("SEMIGCN_DATA", str(write_dataset(tmp_path, ally=ally)))
    data = load_planetoid("cora").data
    assert (data.y < 0).nonzero().flatten().tolist() == [10, 20]
    assert data.val_mask.sum() == 498


def test_code_in_a_pickle_is_never_executed(tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    payload = CreatesFileWhenUnpickled()
    expected_message = r"ind\.cora\.ally is neither the published file nor a pickle of numeric arrays"
    for content in (payload, np.array([[payload]]), {0: [payload]}):
        with pytest.raises(InputError, match=expected_message):
            load_planetoid("cora", write_dataset(tmp_path, ally=content))
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"allx": make_planetoid_files()["ind.cora.allx"][:300]}, r"cora\.allx is neither"),
        ({"x": b"<html>Not found</html>"}, r"cora\.x is neither"),
        ({"y": b""}, r"cora\.y is neither"),
        ({"graph": np.eye(2)}, "must contain adjacency lists"),
        ({"ty": make_planetoid_objects()["ty"][:5]}, "ty has 5 rows"),
        ({"graph": {**make_planetoid_objects()["graph"], 3: [9999]}}, "graph contains a node index outside"),
        ({"test.index": b"node\n520\n"}, "one node index per line"),
    ],
)
def test_error_identifies_the_corrupt_file(tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_planetoid("cora", write_dataset(tmp_path, **overrides))


def test_test_index_may_have_a_byte_order_mark_and_crlf(tmp_path):
    unix_content = make_planetoid_objects()["test.index"]
    windows_content = b"\xef\xbb\xbf" + unix_content.replace(b"\n", b" \r\n") + b"\r\n"
    data = load_planetoid("cora", write_dataset(tmp_path, **{"test.index": windows_content})).data
    assert np.array_equal(data.x.to_dense(), FEATURES)


def test_error_lists_missing_files(tmp_path):
    directory = write_dataset(tmp_path)
    (directory / "ind.cora.ty").unlink()
    with pytest.raises(InputError, match=r"is missing ind\.cora\.ty; copy the files there"):
        load_planetoid("cora", directory)


def test_cache_is_reused_until_it_is_corrupt_or_a_file_changes(tmp_path, monkeypatch):
    parse_planetoid_files = Mock(wraps=planetoid_files.parse_planetoid_files)
    monkeypatch.setattr(planetoid_files, "parse_planetoid_files", parse_planetoid_files)
    directory = write_dataset(tmp_path)
    load_planetoid("cora", directory)
    load_planetoid("cora", directory)
    assert parse_planetoid_files.call_count == 1

    [cache_path] = (tmp_path / "cache" / "prepared").iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:-50] + b"\x07" * 50)
    assert np.array_equal(load_planetoid("cora", directory).data.y, LABELS)
    assert parse_planetoid_files.call_count == 2

    write_dataset(tmp_path, ty=np.zeros_like(make_planetoid_objects()["ty"]))
    assert load_planetoid("cora", directory).data.test_mask.sum() == 0
    assert parse_planetoid_files.call_count == 3
