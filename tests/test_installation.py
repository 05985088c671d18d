"""The supported versions, and the Makefile's search for an interpreter."""

import configparser
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")

# Prints its version for `-c`. For `-m venv`, it copies itself into the directory.
FAKE_PYTHON = """#!/bin/sh
if [ "$1" = -c ]; then echo {version}; exit; fi
for directory; do :; done
/bin/mkdir -p "$directory/bin"
/bin/cp "$0" "$directory/bin/python"
/bin/cp "$0" "$directory/bin/pip"
"""


def test_the_makefile_and_the_package_accept_the_same_pythons():
    specifier = SpecifierSet(SETUP["options"]["python_requires"])
    expected = list(specifier.filter(f"3.{minor}" for minor in range(20, 0, -1)))
    version_lines = re.findall(r"(?m)^(?:PYTHON_VERSIONS|MINIMUM_PYTHON) := (.*)", (ROOT / "Makefile").read_text())
    assert sorted(re.findall(r"3\.\d+", " ".join(version_lines)), reverse=True) == expected
    assert (ROOT / ".python-version").read_text() == f"{expected[0]}\n"


def test_each_dependency_has_a_lower_bound_and_a_constraint_within_its_bounds():
    pinned_versions = dict(re.findall(r"(?m)^(.+)==(.+)", (ROOT / "constraints.txt").read_text().lower()))
    for requirement in map(Requirement, SETUP["options"]["install_requires"].strip().splitlines()):
        assert ">=" in {specifier.operator for specifier in requirement.specifier}
        assert pinned_versions[requirement.name] in requirement.specifier


@pytest.fixture
def create_venv(tmp_path):
    def run_script(interpreters, **variables):
        """Run the script with only these interpreters on the PATH. Return its error, or the version that it chose."""
        for name, version in interpreters.items():
            (tmp_path / name).write_text(FAKE_PYTHON.format(version=version))
            (tmp_path / name).chmod(0o755)
        arguments = [shutil.which("bash"), ROOT / ".ci" / "create-venv", tmp_path / "venv", "3.14", "3.13", "3.12"]
        process = subprocess.run(arguments, env={"PATH": str(tmp_path), **variables}, capture_output=True, text=True)
        if process.returncode:
            return process.stderr
        return subprocess.check_output([tmp_path / "venv" / "bin" / "python", "-c"], text=True).strip()

    return run_script


@pytest.mark.parametrize(
    ("interpreters", "expected"),
    [
        ({"python3": "3.15", "python3.14": "3.14", "python3.12": "3.12"}, "3.14"),
        ({"python3": "3.13", "python3.12": "3.12"}, "3.13"),
        ({"python3": "3.11", "python3.14": "", "python3.12": "3.12"}, "3.12"),  # a pyenv shim without its version
    ],
)
def test_the_newest_supported_python_is_chosen(create_venv, interpreters, expected):
    assert create_venv(interpreters) == expected


def test_an_unsupported_python_gets_one_message(create_venv):
    assert re.fullmatch(r"error: no supported Python .* 3.14 3.13 3.12.*\n", create_venv({"python3": "3.15"}))
    assert re.fullmatch(r"error: PYTHON=python3 is Python 3.15; .*\n", create_venv({}, PYTHON="python3"))


def test_an_environment_is_kept_unless_it_is_unsupported_or_another_python_is_named(create_venv, tmp_path):
    assert create_venv({"python3.12": "3.12"}) == "3.12"
    assert create_venv({"python3.14": "3.14", "python3.13": "3.13"}) == "3.12"
    assert create_venv({}, PYTHON="python3.13") == "3.13"
    (tmp_path / "venv" / "bin" / "python").write_text(FAKE_PYTHON.format(version="3.15"))
    assert create_venv({}) == "3.14"


def test_setup_lists_every_package():
    expected = {"semigcn_reproduce", "semigcn_benchmarks"}
    for path in (ROOT / "models").rglob("__init__.py"):
        expected.add(".".join(path.parent.relative_to(ROOT / "models").parts))
    assert set(SETUP["options"]["packages"].split()) == expected
