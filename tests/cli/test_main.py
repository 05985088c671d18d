"""The entry point: imports, exit status, and how the library's messages are printed."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from semigcn.cli.messages import format_flag
from semigcn.errors import InputError
from semigcn.utils.devices import resolve_device


def test_help_does_not_import_torch():
    script = "import sys, semigcn.cli as cli; cli.build_app(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_version_matches_the_installed_distribution(run_command):
    assert run_command("--version") == (0, f"semigcn {version('semigcn')}\n")


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        ("--version", 0, "semigcn "),
        ("--no-such-option", 2, "No such option"),
        ("recommend --out unused", 1, "error: give either --interactions"),
    ],
)
def test_process_keeps_its_exit_status_and_buffered_output(arguments, expected_status, expected_text, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    process = subprocess.run([sys.executable, "-m", "semigcn", *arguments.split()], capture_output=True, text=True)
    assert process.returncode == expected_status
    assert expected_text in process.stdout + process.stderr


def test_process_runs_the_exit_handlers_of_its_command():
    script = (
        "import atexit, sys, semigcn.cli as cli\n"
        "cli.main = lambda: (atexit.register(print, 'handler ran', end=''), sys.exit(3))\n"
        "cli.run_as_process()"
    )
    process = subprocess.run([sys.executable, "-E", "-c", script], capture_output=True, text=True)
    assert process.returncode == 3
    assert process.stdout == "handler ran"


@pytest.mark.parametrize("command", ["demo", "reproduce table2", "bench training", "bench layers", "bench runtime"])
def test_unavailable_device_is_reported_with_its_flag(run_command, monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    result = run_command(*command.split(), "--device", "cuda:99")
    assert result.status.startswith("error: --device cuda:99 cannot be used: torch finds no such GPU")


def test_messages_name_python_parameters_again_after_a_command(run_command):
    run_command("--version")
    with pytest.raises(InputError, match="`device='cuda:99'` cannot be used"):
        resolve_device("cuda:99")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("graph", None, "--edges"),
        ("balanced", True, "--balanced"),
        ("directed", False, "--undirected"),
        ("node_header", False, "--no-node-header"),
        ("first_id", 0, "--first-id 0"),
        ("unlabelled", "", "--unlabelled ''"),
        ("columns", {"a;b": "list", "zip": "category"}, "--columns 'a;b=list' --columns zip=category"),
    ],
)
def test_python_arguments_are_formatted_as_flags(name, value, expected):
    assert format_flag(name, value) == expected
