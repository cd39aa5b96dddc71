"""Holds the manual to the product: its examples run, its quoted output is real, and its links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT

INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return re.findall(r"^```(sh|python|toml|text output)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Lists the file and the anchor of each link into the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """Lists the anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def squeezed(text):
    return " ".join(text.split())


@pytest.mark.one_build
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples(page, tmp_path):
    """Runs them in order, in a scratch copy of the sample folders."""
    for folder in ("traces/samples", "policies/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for language, code in examples(page):
        if language == "toml":  # its first line names it
            (tmp_path / code.split("\n")[0].removeprefix("# ")).write_text(code)
        elif language == "text output":  # lines, or parts of lines, that the example before it printed
            assert [line for line in code.splitlines() if squeezed(line) not in squeezed(printed)] == [], printed
        else:
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
            printed = done.stdout


@pytest.mark.one_build
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [f"{path.name}#{anchor}" for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_index_lists_every_page():
    assert set(MANUAL) - {path for path, _ in links(INDEX)} == {INDEX}


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["pages"]()
    stale = [name_of(path) for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run `python docs/generate_reference.py`, and commit the result."
