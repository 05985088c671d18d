"""Cache each finished cell of a table on disk, so that an interrupted command resumes."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import semigcn
from semigcn.utils.environment import Environment
from semigcn.utils.files import write_atomically


def compute_source_checksum() -> str:
    """Return the SHA-256 of the source files of the library and of the experiments."""
    digest = hashlib.sha256()
    for package_directory in (Path(semigcn.__file__).parent, Path(__file__).parent):
        for path in sorted(package_directory.rglob("*.py")):
            digest.update(path.relative_to(package_directory).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


def _compute_json_checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class ResultCache:
    """One JSON file per result, named by a hash of its key, the environment and the source code."""

    def __init__(self, directory: Path, environment: Environment) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._shared_key = [environment, compute_source_checksum()]

    def get_or_compute[Result](self, key: object, compute: Callable[[], Result]) -> tuple[Result, bool]:
        """Return the result for ``key``, and whether it came from the cache. A corrupt file is recomputed."""
        path = self._directory / f"{_compute_json_checksum([key, self._shared_key])[:24]}.json"
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            entry = json.loads(path.read_bytes())
            if entry["checksum"] == _compute_json_checksum(entry["row"]):
                return entry["row"], True
        result = compute()
        write_atomically(path, json.dumps({"row": result, "checksum": _compute_json_checksum(result)}))
        return result, False
