"""The cache directory, and atomic writes of files and directories."""

import errno
import glob
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# Text, bytes, or a function that writes to an open binary file.
FileContent = str | bytes | Callable[[IO[bytes]], object]

# A temporary file that has not been modified for this long was left by a killed process.
STALE_FILE_SECONDS = 3600


def get_cache_directory() -> Path:
    """Return ``SEMIGCN_CACHE`` or, by default, the user's cache directory. Its contents can be regenerated."""
    configured_path = os.environ.get("SEMIGCN_CACHE")
    if configured_path:
        return Path(configured_path).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("semigcn")


def _remove_stale_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed writers of ``path`` left behind."""
    pattern = f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"
    for temporary_path in path.parent.glob(pattern):
        with suppress(OSError):
            if time.time() - temporary_path.stat().st_mtime > STALE_FILE_SECONDS:
                temporary_path.unlink()


def _write_and_sync(path: Path, content: FileContent) -> None:
    """Create a file and flush it to the disk."""
    with path.open("xb") as file:
        if callable(content):
            content(file)
        else:
            file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def _rename_temporary_files(temporary_paths: Mapping[Path, Path]) -> None:
    """Rename each temporary file that still exists to its destination, which is its key."""
    for path, temporary_path in temporary_paths.items():
        if temporary_path.exists():
            temporary_path.replace(path)


def write_atomically(path: Path, content: FileContent) -> None:
    """Write a file so that a reader, even after a crash, sees either the old or the complete new content."""
    write_files_atomically(path.parent, {path.name: content})


def write_files_atomically(directory: Path, files: Mapping[str, FileContent]) -> None:
    """Write several files atomically, replacing none of them until all are on the disk.

    After Ctrl-C, either all the old files or all the new ones are in place.

    Args:
        directory: The output directory, which is created if necessary.
        files: The content of each file, by name.
    """
    directory.mkdir(parents=True, exist_ok=True)
    temporary_paths: dict[Path, Path] = {}
    is_complete = False
    try:
        for name, content in files.items():
            path = directory / name
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            _remove_stale_temporary_files(path)
            temporary_paths[path] = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
            _write_and_sync(temporary_paths[path], content)
        is_complete = True
        _rename_temporary_files(temporary_paths)
    except KeyboardInterrupt:
        if is_complete:
            _rename_temporary_files(temporary_paths)
        raise
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


@contextmanager
def replace_directory(path: Path) -> Iterator[Path]:
    """Yield an empty temporary directory that replaces ``path`` once its files are on the disk.

    A lock file serializes concurrent writers. The old directory is first renamed to a backup, which the next writer
    restores if a crash occurred between the two renames.
    """
    from filelock import FileLock

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = path.with_name(f".{path.name}.draft")
    backup_directory = path.with_name(f".{path.name}.old")

    def restore_backup_and_clean_up() -> None:
        if backup_directory.exists() and not path.exists():
            backup_directory.rename(path)
        shutil.rmtree(temporary_directory, ignore_errors=True)
        shutil.rmtree(backup_directory, ignore_errors=True)

    with FileLock(path.with_name(f".{path.name}.lock")):
        restore_backup_and_clean_up()
        try:
            temporary_directory.mkdir()
            yield temporary_directory
            for file_path in temporary_directory.iterdir():
                with file_path.open("ab") as file:
                    os.fsync(file.fileno())
            if path.exists():
                path.rename(backup_directory)
            temporary_directory.rename(path)
        finally:
            restore_backup_and_clean_up()
