"""Write node ids and embeddings as an npz archive that ``np.load`` reads without pickle."""

import zipfile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import warn
from ..utils.chunks import split_rows

# NumPy pads every string to the longest. Past this ratio of the longest id to the mean, the ids are compressed.
MAX_UNCOMPRESSED_PADDING_RATIO = 4
# Past this ratio and this number of characters with padding, loading them would exhaust the reader's memory.
MAX_PADDING_RATIO = 32
MAX_PADDED_CHARACTERS = 2**28
# The allowance for a Python string, in numeric columns, when chunks are sized.
STRING_OVERHEAD_COLUMNS = 16


def write_embeddings(file: IO[bytes], ids: pa.Array, embeddings: np.ndarray) -> None:
    """Write the arrays ``ids`` and ``embeddings``, in chunks.

    Warns:
        SemigcnWarning: If ``ids`` is omitted because one id is far longer than the rest.
    """
    id_lengths = pc.utf8_length(ids)
    max_length = pc.max(id_lengths).as_py() or 1
    padding_ratio = max_length / (pc.mean(id_lengths).as_py() or 1)
    with zipfile.ZipFile(file, "w") as archive:
        if padding_ratio > MAX_PADDING_RATIO and max_length * len(ids) > MAX_PADDED_CHARACTERS:
            warn(
                f"embeddings.npz has no ids, because all would be padded to the {max_length:,} characters of the "
                "longest. Its rows are in the order of predictions.parquet."
            )
        else:
            _write_ids(archive, ids, max_length, compress=padding_ratio > MAX_UNCOMPRESSED_PADDING_RATIO)
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, embeddings)


def _write_ids(archive: zipfile.ZipFile, ids: pa.Array, max_length: int, *, compress: bool) -> None:
    """Add ``ids`` to the archive as strings of the fixed width ``max_length``."""
    member_info = zipfile.ZipInfo("ids.npy")
    member_info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    dtype = f"<U{max_length}"
    with archive.open(member_info, "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": dtype, "fortran_order": False, "shape": (len(ids),)})
        for rows in split_rows(len(ids), STRING_OVERHEAD_COLUMNS + max_length):
            member.write(np.array(ids[rows].to_pylist(), dtype).tobytes())
