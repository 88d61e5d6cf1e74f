import sys
import tomllib
from importlib import metadata
from pathlib import Path
from typing import get_args

import pytest

from uaifx._extras import Extra, missing_extra, require_extra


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
