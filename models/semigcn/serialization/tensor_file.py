"""The container of models and checkpoints: a safetensors file with a JSON description and a checksum, and no code."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .. import __version__
from ..errors import InputError


def _compute_checksum(tensors: dict[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' names, dtypes, shapes and values."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().data)
    return digest.hexdigest()


class FileContents(NamedTuple):
    """The description and the tensors of a file, under the file's own keys, and its format version."""

    description: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int


class FileFormat(NamedTuple):
    """One type of file in this container.

    Args:
        name: The ``format`` entry of the safetensors metadata.
        version: The latest format version, which is the one written.
        title: What error messages call such a file.
        remedy: What error messages advise if the file cannot be read.
    """

    name: str
    version: int
    title: str
    remedy: str

    def to_bytes(self, description: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
        """Serialize a JSON-compatible ``description`` and named ``tensors``."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        tensors["description"] = torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8)
        metadata = {
            "format": self.name,
            "version": str(self.version),
            "semigcn": __version__,
            "sha256": _compute_checksum(tensors),
        }
        return safetensors.torch.save(tensors, metadata)

    def read(self, path: Path) -> FileContents:
        """Read a file of this or an earlier format version. For a directory, read its ``model.safetensors``.

        Raises:
            InputError: If the file is missing, corrupt, of another format or of a later version.
        """
        if path.is_dir():
            path = path / "model.safetensors"
        if not path.is_file():
            raise InputError(f"there is no {self.title} at {path}; {self.remedy}")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                self._check_metadata(path, metadata)
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is truncated, or is not a {self.title} file ({error}); {self.remedy}") from error
        try:
            is_intact = metadata.get("sha256") == _compute_checksum(tensors)
        except TypeError:  # NumPy lacks the dtype, as for bfloat16, so no release wrote it
            is_intact = False
        if not is_intact:
            raise InputError(f"{path} is corrupt: its contents do not match their checksum; {self.remedy}")
        description = json.loads(tensors.pop("description").numpy().tobytes())
        return FileContents(description, tensors, int(metadata["version"]))

    def _check_metadata(self, path: Path, metadata: dict[str, str]) -> None:
        if metadata.get("format") != self.name:
            raise InputError(f"{path} is not a semigcn {self.title} in the format {self.name}; {self.remedy}")
        version = metadata.get("version")
        if version not in [str(number) for number in range(1, self.version + 1)]:
            raise InputError(f"{path} has format version {version}, not {self.version}; upgrade semigcn")
