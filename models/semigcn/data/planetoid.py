"""Load Cora, Citeseer, Pubmed and NELL. The files are verified, and converted to tensors once, in the user's cache."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import NELL, Planetoid

from ..errors import InputError, format_argument
from ..utils.files import get_cache_directory, write_atomically
from . import planetoid_files
from .download import download_files
from .planetoid_files import FILE_SUFFIXES

NAMES = ("citeseer", "cora", "pubmed", "nell")


def _read_published_checksums() -> dict[str, str]:
    """Return the SHA-256 of each published file, by file name."""
    lines = Path(__file__).with_name("published.sha256").read_text().splitlines()
    return {file_name: checksum for checksum, file_name in map(str.split, lines)}


PUBLISHED_CHECKSUMS = _read_published_checksums()


class RawCounts(NamedTuple):
    """Sizes as stored in the files, before PyG processes them.

    Args:
        num_adjacency_entries: The total length of the adjacency lists.
        num_self_loops: The number of those entries that are self-loops.
        num_features: The number of feature columns.
    """

    num_adjacency_entries: int
    num_self_loops: int
    num_features: int


@dataclass(frozen=True)
class Dataset:
    """A Planetoid dataset with its public split.

    Args:
        name: One of ``NAMES``.
        data: Sparse ``x`` as published, ``edge_index``, ``y`` (-1 for an unlabeled node), and ``train_mask``,
            ``val_mask`` and ``test_mask``, which contain only labeled nodes.
        num_classes: The number of columns in the one-hot label files.
        checksum: A SHA-256 that identifies the contents of all the files.
        unpublished: The names of the files that differ from the published ones.
        listed: The sizes before PyG merges duplicate edges, removes self-loops and adds NELL's one-hot features.
    """

    name: str
    data: Data
    num_classes: int
    checksum: str
    unpublished: tuple[str, ...]
    listed: RawCounts


def load_planetoid(name: str, folder: str | Path | None = None) -> Dataset:
    """Load a Planetoid dataset from local files, or download it.

    Args:
        name: One of ``NAMES``, in any case.
        folder: A directory of ``ind.*`` files, which is only read; by default, ``SEMIGCN_DATA``. If neither is set,
            the files are downloaded to the cache directory.

    Returns:
        The dataset with its public split.

    Raises:
        InputError: If ``name`` is unknown, the download fails, or a file is missing, corrupt or inconsistent.
    """
    name = name.lower()
    if name not in NAMES:
        raise InputError(f"unknown dataset '{name}'; choose from {', '.join(NAMES)}")
    paths = _locate_files(name, folder or os.environ.get("SEMIGCN_DATA"))

    contents = {suffix: path.read_bytes() for suffix, path in paths.items()}
    file_checksums = {paths[suffix].name: hashlib.sha256(content).hexdigest() for suffix, content in contents.items()}
    dataset_checksum = hashlib.sha256("".join(file_checksums.values()).encode()).hexdigest()
    modified_files = tuple(
        file_name for file_name, checksum in file_checksums.items() if checksum != PUBLISHED_CHECKSUMS[file_name]
    )

    tensors = _load_cached_tensors(name, dataset_checksum, paths, contents)
    num_nodes, num_features, num_classes = tensors.pop("sizes").tolist()
    raw_counts = RawCounts(*tensors.pop("raw_counts").tolist())
    x = torch.sparse_coo_tensor(
        tensors.pop("x_indices").long(),
        tensors.pop("x_values"),
        (num_nodes, num_features),
        is_coalesced=True,
        check_invariants=True,
    )
    return Dataset(
        name=name,
        data=Data(x=x, **tensors),
        num_classes=num_classes,
        checksum=dataset_checksum,
        unpublished=modified_files,
        listed=raw_counts,
    )


def _locate_files(name: str, directory: str | Path | None) -> dict[str, Path]:
    """Return the path of each file of a dataset, by suffix. Without a ``directory``, download the files first."""
    prefix = "ind.nell.0.001" if name == "nell" else f"ind.{name}"
    file_names = {suffix: f"{prefix}.{suffix}" for suffix in FILE_SUFFIXES}
    url = NELL.url if name == "nell" else Planetoid.url
    if not directory:
        directory = get_cache_directory() / "raw"
        checksums = {file_name: PUBLISHED_CHECKSUMS[file_name] for file_name in file_names.values()}
        download_files(url, checksums, directory)

    paths = {suffix: Path(directory, file_name).expanduser() for suffix, file_name in file_names.items()}
    missing_files = [path.name for path in paths.values() if not path.is_file()]
    if missing_files:
        raise InputError(
            f"{directory} is missing {', '.join(missing_files)}; copy the files there from {url}, "
            f"or omit {format_argument('folder')} and unset SEMIGCN_DATA to download them"
        )
    return paths


def _load_cached_tensors(
    name: str, dataset_checksum: str, paths: Mapping[str, Path], contents: Mapping[str, bytes]
) -> dict[str, Tensor]:
    """Load the tensors of a dataset from the cache. On a miss, parse the files and cache the result.

    The cache key covers the files' contents, the source code of ``planetoid_files`` and the PyG version.
    """
    parser_fingerprint = Path(planetoid_files.__file__).read_bytes() + version("torch-geometric").encode()
    key_digest = hashlib.sha256(dataset_checksum.encode() + parser_fingerprint).hexdigest()
    cache_key = f"{name}-{key_digest[:16]}"
    cache_directory = get_cache_directory() / "prepared"
    with suppress(OSError):
        for path in cache_directory.glob(f"{cache_key}-*.safetensors"):
            serialized = path.read_bytes()
            if path.name == _make_cache_file_name(cache_key, serialized):
                return safetensors.torch.load(serialized)

    tensors = planetoid_files.parse_planetoid_files(name, paths, contents)
    serialized = safetensors.torch.save({key: tensor.contiguous() for key, tensor in tensors.items()})
    del tensors
    with suppress(OSError):  # an unwritable cache only makes the next call slower
        write_atomically(cache_directory / _make_cache_file_name(cache_key, serialized), serialized)
    return safetensors.torch.load(serialized)


def _make_cache_file_name(cache_key: str, content: bytes) -> str:
    """Return a file name that ends in the checksum of ``content``, so that corruption is detected."""
    return f"{cache_key}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
