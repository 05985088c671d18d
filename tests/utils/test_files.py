import signal
import subprocess
import sys
from pathlib import Path

import pytest

from semigcn.utils.files import write_atomically, write_files_atomically

KILLED_WRITER_SCRIPT = """
import os, pathlib, signal
from semigcn.utils.files import write_files_atomically

def write_and_die(file):
    file.write(b"n")
    os.kill(os.getpid(), signal.SIGKILL)

write_files_atomically(pathlib.Path("out"), {"a": "new", "b": write_and_die})
"""


def read_all_files(directory):
    return [path.read_text() for path in directory.iterdir()]


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    write_atomically(tmp_path / "result", "old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "result", "new")
    assert read_all_files(tmp_path) == ["old"]


def test_killed_writer_keeps_the_old_files_and_its_temporary_files_are_removed_later(tmp_path, monkeypatch):
    directory = tmp_path / "out"
    write_files_atomically(directory, {"a": "old", "b": "old"})
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [(directory / name).read_text() for name in "ab"] == ["old", "old"]

    monkeypatch.setattr("semigcn.utils.files.STALE_FILE_SECONDS", -1)
    write_files_atomically(directory, {"a": "new", "b": "new"})
    assert read_all_files(directory) == ["new", "new"]


def test_interrupt_between_renames_completes_them(tmp_path, monkeypatch):
    def rename_and_interrupt(temporary_path, path):
        monkeypatch.undo()
        temporary_path.replace(path)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", rename_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_files_atomically(tmp_path / "out", {"a": "new", "b": "new"})
    assert read_all_files(tmp_path / "out") == ["new", "new"]
