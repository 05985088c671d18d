"""The examples, commands and links in the README and the manual."""

import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from semigcn.data.example import generate_example_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@parametrize_pages
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in find_code_blocks(page, "python"):
        exec(example, namespace)


@parametrize_pages
def test_links_resolve(page):
    for link in re.findall(r"\]\((.*?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


@parametrize_pages
def test_commands_run(page, run_command, tmp_path, monkeypatch, request):
    """A torchrun command runs in one process. The experiments and benchmarks take minutes, and have their own tests."""
    monkeypatch.chdir(tmp_path)
    for name, text in generate_example_files().items():
        for prefix in ("", "new-"):
            Path(name.replace("generated-", prefix)).write_text(text)
    shutil.copy("edges.csv", "listens.csv")
    script = "".join(find_code_blocks(page, "sh")).replace("\\\n", "")
    for arguments in re.findall(r"(?m)^(?:torchrun .* -m )?semigcn (?!reproduce|bench)(.*)", script):
        if arguments.startswith("sweep"):
            monkeypatch.setenv("SEMIGCN_DATA", str(request.getfixturevalue("planetoid_directory")))
        assert run_command(*shlex.split(arguments, comments=True)).status == 0


@pytest.mark.parametrize("package", ["", ".nn", ".training", ".baselines", ".data"])
def test_api_page_lists_every_public_name(package):
    documented_names = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert set(import_module(f"semigcn{package}").__all__) <= documented_names
