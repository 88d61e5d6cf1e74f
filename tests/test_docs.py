"""Holds the examples to the code. The Python blocks of a page, in order, are one program."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import uaifx
from uaifx.cli._arguments import parse

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): MarkdownIt().parse(path.read_text("utf-8"))
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
SHELLS = ("sh", "console")
# `uaifx` where a command starts, perhaps after variables or `uv run`, up to an operator.
COMMAND = re.compile(
    r"(?:^|[|&;] )(?:\w+=\S+ )*(?:uv run (?:--\S+ \S+ )*|python -m )?uaifx (.*?)(?: [<>|&].*)?$"
)


def blocks(page, *languages):
    return [block for block in PAGES[page] if block.type == "fence" and block.info in languages]


def program(page):
    """Each line keeps its number, so that an error points into the page."""
    source = ""
    for block in blocks(page, "python"):
        source += "\n" * (block.map[0] + 1 - source.count("\n")) + block.content
    return source


def shell_lines(page):
    for block in blocks(page, *SHELLS):
        for line in block.content.replace("\\\n", "").splitlines():
            if block.info == "sh" or line.startswith("$ "):
                yield line.removeprefix("$ ").strip()


PROGRAMS = {page: source for page in PAGES if (source := program(page))}
COMMANDS = sorted(
    {found[1] for page in PAGES for line in shell_lines(page) if (found := COMMAND.search(line))}
)


@pytest.mark.parametrize("page", PROGRAMS)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(PROGRAMS[page], "utf-8")
    try:
        # What needs a real model stands under `if __name__ == "__main__"`.
        runpy.run_path("example.py", run_name="example")
    except ImportError as error:
        if re.search(r"needs uaifx's `\w+` extra", str(error)):
            pytest.skip(str(error))
        raise


def test_examples_type_check(tmp_path):
    """Most examples define a function that only a real provider could run."""
    for page, source in PROGRAMS.items():
        # Said in the file, so that the cache of the project's own settings still serves.
        relaxed = "# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls\n"
        (tmp_path / (re.sub(r"\W", "_", page) + ".py")).write_text(source + relaxed, "utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path)]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("words", COMMANDS)
def test_commands_parse(words):
    words = shlex.split(words, comments=True)
    assert parse(words).command == words[0]


def test_no_example_escapes_the_checks():
    python = re.compile(r"^\s*(from \S+ import|import|def|class|async|await|assert) ", re.MULTILINE)
    for page, tokens in PAGES.items():
        # The options of an API page are indented, but do not follow a blank line.
        assert not [t.content for t in tokens if t.type == "code_block"], f"{page}: use a fence"
        for block in (token for token in tokens if token.type == "fence"):
            assert block.info in ("python", "json", "toml", "text", *SHELLS), page
            assert block.info == "python" or not python.search(block.content), page
            assert block.info in SHELLS or not re.search(r"(?m)^(\$ )?uaifx ", block.content), page
        for line in shell_lines(page):
            assert COMMAND.search(line) or not re.search(r"(^|\s)uaifx\s", line), page


def test_links_lead_somewhere():
    """`mkdocs build --strict` checks anchors too, but does not see the README."""
    broken = [
        f"{page}: {target}"
        for page, tokens in PAGES.items()
        for token in tokens
        for child in token.children or ()
        if child.type == "link_open"
        and not (target := child.attrs["href"].partition("#")[0]).startswith("https://")
        and not ((ROOT / page).parent / target).exists()
    ]
    assert broken == []


def test_the_reference_has_every_public_namespace():
    package = Path(uaifx.__file__).parent
    modules = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in package.rglob("*.py")
        if re.search(r"(?m)^__all__\b", path.read_text("utf-8"))
    }
    reference = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/api/*.md"))
    public = {name for name in modules if "._" not in name}
    assert public - set(re.findall(r"(?m)^::: (\S+)", reference)) == set()
