"""Every `python` block of each page runs, top to bottom, in a fresh process and an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import actorgraph

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(blocks(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr


def test_links_lead_to_files():
    prose = {page: re.sub(r"`+[^`]*`+", "", page.read_text(encoding="utf-8")) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose[page])]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    methods = [name for cls in (actorgraph.StateGraph, actorgraph.CompiledGraph) for name in dir(cls) if name[0] != "_"]
    assert [name for name in (*actorgraph.__all__, *methods) if not re.search(rf"\b{name}\b", reference)] == []
