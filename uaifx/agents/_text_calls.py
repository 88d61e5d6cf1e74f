"""Tells a tool call that was written as text from an answer. Such text is never run."""

import re
from collections.abc import Container
from contextlib import suppress

from uaifx.llm import Json, decode_json
from uaifx.wire._limits import has_too_many_values

# How the chat templates of open models open a call, when the server fails to parse it.
_MARKER = re.compile(
    r"<\|?(?:\w{1,20}:)?(?:tool_?(?:call|use|code)|function_?call)"
    r"|<function[= >]|<invoke name=|\[TOOL_(?:CALLS|REQUEST)\]|<\|python_(?:tag|start)\|>"
    r"|<\N{FULLWIDTH VERTICAL LINE}tool|<\|channel\|>|```tool_(?:code|call)|to=functions\.",
    re.IGNORECASE,
)
_FENCE = re.compile(r"```\w*+(.*)```", re.DOTALL)
_WORD = re.compile(r"[\w-]+", re.ASCII)
_PYTHON = re.compile(r"\[?(?:\w+\.)?([\w-]+)\((?:\s*(?:\w+\s*=|\{).*)?\)\]?", re.DOTALL)
ARGUMENT_KEYS = frozenset(["arguments", "parameters", "input", "args", "action_input"])


def call_written_in(text: str, tools: Container[str]) -> str | None:
    """The tool that `text` calls, if it is a call or ends in one. One that it quotes is none."""
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = text if _MARKER.match(text) else fenced[1].strip()
    if marker := _MARKER.search(text):
        before, rest = text[: marker.start()], text[marker.start() :]
        if not before or (before.count("`") % 2 == 0 and rest.endswith((*">}])", "```"))):
            return next((word for word in _WORD.findall(rest) if word in tools), None)
    if (python := _PYTHON.fullmatch(text)) and python[1] in tools:
        return python[1]
    if text.startswith(("{", "[")) and not has_too_many_values(text):
        for candidate in (text, text.partition("\n")[0]):
            with suppress(ValueError):
                return _call_in(decode_json(candidate), tools)
    return None


def _call_in(value: Json, tools: Container[str]) -> str | None:
    for key in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value, dict) and isinstance(value.get(key), dict | list):
            value = value[key]
        if isinstance(value, list) and value:
            value = value[0]
    if not isinstance(value, dict):
        return None
    names = (value.get(key) for key in ("name", "tool", "tool_name", "function", "action"))
    name = next((name for name in names if isinstance(name, str) and name in tools), None)
    return None if ARGUMENT_KEYS.isdisjoint(value) else name
