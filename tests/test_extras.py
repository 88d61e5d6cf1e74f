import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from typing import get_args

import pytest

from uaifx._extras import _MODULES, Extra, missing_extra, require_extra

# httpx itself brings anyio.
OF_EXTRAS = sorted({name for names in _MODULES.values() for name in names} - {"anyio"})
ADVICE = re.compile(r"needs uaifx's `(\w+)` extra\. Install it with: uv pip install '.*\[\1\]")

# Each command takes over its process, so each gets a fork.
WITHOUT_EXTRAS = """
import importlib, json, os, pathlib, sys
hidden, modules, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(hidden))
for name in modules:
    try:
        module = importlib.import_module(name)
        for public in getattr(module, "__all__", ()):
            getattr(module, public)
    except ImportError as error:
        pathlib.Path(name).write_text(str(error))
from uaifx.cli import main
for command in commands:
    if os.fork() == 0:
        name = command.split()[0]
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), 2)
        os._exit(main(command.split()))
    print(os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
"""
NEEDED_BY_COMMAND = {
    "run Hello": "local",
    "chat": "local",
    "prepare Hello --tools uaifx.cli.demo:toolkit": None,
    "tools uaifx.cli.demo:toolkit": None,
    "plugins": None,
    "serve --tools uaifx.cli.demo:toolkit": "mcp",
    "generate --mcp mcp.json": "mcp",
    "worker app:agents": "temporal",
    "transcribe a.wav --model openai-compatible:m --base-url http://127.0.0.1:9": "speech",
    "speak Hello -o a.wav --model openai-compatible:m --base-url http://127.0.0.1:9": "speech",
}


def public_modules():
    root = Path(__file__).parents[1]
    files = [path.relative_to(root).with_suffix("") for path in root.glob("uaifx/**/*.py")]
    names = [".".join(file.parts).removesuffix(".__init__") for file in files]
    return [name for name in names if "._" not in name]


def extra_named_in(file):
    [line] = file.read_text().splitlines()
    return ADVICE.search(line)[1]


def test_without_extras_each_part_works_or_names_its_extra(tmp_path):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"a": {"command": "true"}}}')
    plan = json.dumps([OF_EXTRAS, public_modules(), list(NEEDED_BY_COMMAND)])
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_EXTRAS, plan],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert {file.name: extra_named_in(file) for file in tmp_path.glob("uaifx*")} == {
        "uaifx.observe": "otel",
        "uaifx.testing.laws": "testing",
        "uaifx.testing.strategies": "testing",
    }
    assert {
        command: None if status == "0" else extra_named_in(tmp_path / command.split()[0])
        for command, status in zip(NEEDED_BY_COMMAND, done.stderr.split(), strict=True)
    } == NEEDED_BY_COMMAND


def test_importing_loads_no_extra():
    modules = ", ".join(name for name in public_modules() if "uaifx.testing." not in name)
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert set(OF_EXTRAS) & set(loaded.split()) == set()


def test_every_extra_is_known():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert set(get_args(Extra)) == set(project["optional-dependencies"])


@pytest.mark.parametrize("error", [ImportError, LookupError])
def test_a_missing_module_raises_the_callers_error(monkeypatch, error):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(error, match=r"^A workflow needs uaifx's `temporal` extra\. Install it"):
        require_extra("temporal", "A workflow", error)


@pytest.mark.parametrize(
    ("record", "requirement"),
    [
        (None, "/path/to/uaifx[mcp]"),
        ('{"url": "file:///src"}', "uaifx[mcp] @ file:///src"),
        (
            '{"url": "https://git.example/u", "vcs_info": {"vcs": "git", "commit_id": "abc"}}',
            "uaifx[mcp] @ git+https://git.example/u@abc",
        ),
    ],
)
def test_the_command_installs_from_the_same_place(monkeypatch, record, requirement):
    monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda *_: record)
    assert missing_extra("mcp", "MCP").endswith(f"uv pip install '{requirement}'")
