"""Checks for the `mcp` extra without importing it."""

import importlib.util
import shlex

from ._types import McpError


def require_extra() -> None:
    if importlib.util.find_spec("mcp") is None:
        from ..local._extra import _extra_requirement

        requirement = shlex.quote(_extra_requirement().replace("[local]", "[mcp]", 1))
        raise McpError(
            f"MCP needs uaifx's `mcp` extra. Install it with: uv pip install {requirement}"
        )
