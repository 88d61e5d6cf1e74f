"""Runs the Python blocks of each page, in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_CODE = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = tmp_path / "example.py"
    program.write_text("\n\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    # Imported, so that what needs a real provider can stand under `if __name__ == "__main__"`.
    command = [sys.executable, "-c", "import example"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(
            r"\]\((?!https?:|#)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8"))
        )
        if not (page.parent / link).exists()
    ]
    assert broken == []
