"""Tells a tool call that was written as text from an answer. Such text is never run."""

import json
import re
from collections.abc import Collection, Container
from contextlib import suppress

from uaifx.llm import Json
from uaifx.wire._limits import has_too_many_values

# How the chat templates of open models open a call, when the server fails to parse it.
_MARKER = re.compile(
    r"<\|?(?:\w{1,20}:)?(?:tool_?(?:call|use|code)|function_?call)"
    r"|<function[= >]|<invoke name=|\[TOOL_(?:CALLS|REQUEST)\]|<\|python_(?:tag|start)\|>"
    r"|<\N{FULLWIDTH VERTICAL LINE}tool|<\|channel\|>|<\|open\|>tool"
    r"|```tool_(?:code|call)|to=functions\.",
    re.IGNORECASE,
)
_FENCE = re.compile(r"```\w*+(.*)```", re.DOTALL)
_WORD = re.compile(r"[\w-]+", re.ASCII)
_PYTHON = re.compile(r"\[?(?:\w+\.)?([\w-]+)\((?:\s*(?:\w+\s*=|\{).*)?\)\]?", re.DOTALL)
_NAME_FIRST = re.compile(
    r"(?:Action: ?|<)?([\w-]++)(?:>|\s++Action Input:)?\s*+\{.*\}(?:\s?</\1>)?", re.DOTALL
)
_NOTHING = re.compile(r"(?:[\s\u200b-\u200d\u2060\ufeff]|<\|\w{1,20}\|>|</s>|<end_of_turn>)*+")
_ARGUMENTS = ("arguments", "parameters", "input", "args", "action_input")


def says_nothing(text: str) -> bool:
    """Whether it is blank, but for the tokens by which a chat template ends a turn."""
    return _NOTHING.fullmatch(text) is not None


def call_written_in(text: str, tools: Container[str], fields: Collection[str]) -> str | None:
    """The tool that `text` calls, if it is a call or ends in one. One that it quotes is none.

    `fields` are those of the typed answer. JSON that has no others is that answer, not a call.
    """
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = text if _MARKER.match(text) else fenced[1].strip()
    if not text.startswith("{") and (marker := _MARKER.search(text)):  # JSON may quote one
        before, rest = text[: marker.start()], text[marker.start() :]
        if not before or (before.count("`") % 2 == 0 and rest.endswith((*">}])", "```"))):
            return next((word for word in _WORD.findall(rest) if word in tools), None)
    for syntax in (_PYTHON, _NAME_FIRST):
        if (found := syntax.fullmatch(text)) and found[1] in tools:
            return found[1]
    if text.startswith("{'"):  # as Python prints it
        text = text.replace("'", '"')
    if text.startswith(("{", "[")) and not has_too_many_values(text):
        with suppress(ValueError, RecursionError):
            first, end = json.JSONDecoder().raw_decode(text)
            if text[end:].lstrip(" \r\n,;")[:1] in ("", "{"):  # several calls come with no list
                return _call_in(first, tools, fields)
    return None


def _call_in(value: Json, tools: Container[str], fields: Collection[str]) -> str | None:
    if isinstance(value, dict) and all(key in fields for key in value):
        return None
    for key in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value, dict) and isinstance(value.get(key), dict | list):
            value = value[key]
        if isinstance(value, list) and value:
            value = value[0]
    if not isinstance(value, dict):
        return None
    names = (value.get(key) for key in ("name", "tool", "tool_name", "function", "action"))
    bare = (name.removeprefix("functions.") for name in names if isinstance(name, str))
    name = next((name for name in bare if name in tools), None)
    return name if [*value] == ["name"] or any(key in value for key in _ARGUMENTS) else None
