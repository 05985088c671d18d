"""Save dense and CSR matrices as npy files that can be memory-mapped."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

CSR_COMPONENTS = ("data", "indices", "indptr")
# An array is written in this many chunks, so that a non-contiguous one is never copied in full.
NUM_WRITE_CHUNKS = 64


def _get_array_path(directory: Path, name: str) -> Path:
    return directory / f"{name}.npy"


def _write_npy(path: Path, array: np.ndarray) -> None:
    """Write an array in C order. Unlike ``np.save``, this reports the ``errno`` of a failed write."""
    header = np.lib.format.header_data_from_array_1_0(array) | {"fortran_order": False}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        chunks = np.array_split(array, NUM_WRITE_CHUNKS)
        file.writelines(np.ascontiguousarray(chunk).data for chunk in chunks if chunk.size)


def save_matrix(directory: Path, name: str, matrix: np.ndarray | sparse.csr_array) -> None:
    """Write a dense array to ``<name>.npy``, or a CSR array to ``<name>-{data,indices,indptr,shape}.npy``."""
    if not sparse.issparse(matrix):
        _write_npy(_get_array_path(directory, name), matrix)
        return
    for component in (*CSR_COMPONENTS, "shape"):
        _write_npy(_get_array_path(directory, f"{name}-{component}"), np.asarray(getattr(matrix, component)))


def mmap_matrix(directory: Path, name: str) -> Any:
    """Memory-map the dense or CSR array that :func:`save_matrix` wrote, read-only; return ``None`` if there is none."""
    dense_path = _get_array_path(directory, name)
    if dense_path.exists():
        return np.asarray(np.load(dense_path, mmap_mode="r"))
    shape_path = _get_array_path(directory, f"{name}-shape")
    if shape_path.exists():
        components = tuple(mmap_matrix(directory, f"{name}-{component}") for component in CSR_COMPONENTS)
        return sparse.csr_array(components, shape=tuple(np.load(shape_path)))
    return None
