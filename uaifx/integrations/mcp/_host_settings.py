"""What other hosts write in an mcpServers file to restrict a server: honoured, or else refused.

Each host has its own keys. They are compared in lower case, without `_` and `-`. A key that is not
known is ignored, unless its name says that it limits or guards something.
"""

import json
import re
from typing import Any

from uaifx.llm import Json, JsonObject

from ._types import McpError

_ONLY = ("tools", "allowedtools", "allowtools", "includetools", "includedtools", "enabledtools")
_NEVER = (
    *("disabledtools", "excludetools", "excludedtools", "blockedtools", "deniedtools"),
    *("denytools", "disallowedtools"),
)
_ON = ("enabled", "enable", "active", "isactive")
_OFF = ("disabled", "disable")
_TIMEOUT_UNITS = {"tooltimeoutsec": 1.0, "timeoutms": 0.001, "requesttimeoutms": 0.001}
# These only spare the user a question, so to ignore them is safe.
_LOOSENING = ("autoapprove", "autoapproved", "autoapprovedtools", "alwaysallow", "trust")
_GUARD = re.compile(
    "tool|allow|deny|denied|block|clude|filter|whitelist|blacklist|permi|sandbox|isolat|only"
    "|approv|confirm|restrict|forbid|disabl|enabl|polic|limit|^max|scope|^roots|ssl|tls|cert"
    "|^auth|proxy|guard|security"
)
_FORBIDS_WHEN_FALSE = re.compile("^(allow|permit|enable)")


def by_plain_key(entry: JsonObject) -> dict[str, tuple[str, Json]]:
    """Each key as it was written, and its value. Nulls are left out."""
    found: dict[str, tuple[str, Json]] = {}
    for key, value in entry.items():
        plain = re.sub("[-_]", "", key.strip().lower())
        if value is not None and found.setdefault(plain, (key, value))[1] != value:
            raise McpError(f'"{key}" and "{found[plain][0]}" disagree. Keep one.')
    return found


def is_enabled(entry: JsonObject) -> bool:
    states = []
    for plain, (key, value) in by_plain_key(entry).items():
        if plain in (*_ON, *_OFF):
            if not isinstance(value, bool):
                raise McpError(f'"{key}" must be true or false, without quotes.')
            states.append(value == (plain in _ON))
    return all(states)


def restrictions(entry: JsonObject) -> dict[str, Any]:
    """The keywords `tools`, `exclude_tools` and `call_timeout` of a server."""
    settings = by_plain_key(entry)
    only, never = [], []
    for plain, (key, value) in settings.items():
        if plain == "tools" and isinstance(value, dict) and value.keys() <= {"include", "exclude"}:
            only += [_names(key, value["include"])] if "include" in value else []
            never += _names(key, value.get("exclude", []))
        elif plain in _ONLY:
            only.append(_names(key, value))
        elif plain in _NEVER:
            never += _names(key, value)
        elif plain not in (*_ON, *_OFF, *_LOOSENING, *_TIMEOUT_UNITS) and _guards(plain, value):
            raise McpError(f'"{key}" is not supported, and would guard nothing here. Remove it.')
    only = [names for names in only if "*" not in names]
    if any(set(names) != set(only[0]) for names in only):
        raise McpError('it has two lists of the tools to offer. Keep one, as "tools".')
    tools = only[0] if only else None
    return {"tools": tools, "exclude_tools": never, "call_timeout": _timeout(settings)}


def chosen_servers(document: JsonObject, entries: JsonObject) -> JsonObject:
    """`entries`, less those that the rest of a host's settings file rules out."""
    section = document.get("mcp")
    nested = {f"mcp.{k}": v for k, v in section.items()} if isinstance(section, dict) else {}
    for plain, (key, value) in by_plain_key(document | nested).items():
        if plain in ("mcp.allowed", "allowmcpservers", "allowedmcpservers"):
            allowed = set(_names(key, value))
            entries = {name: entry for name, entry in entries.items() if name in allowed}
        elif re.fullmatch(r"mcp\.excluded|(exclude|disabled|denied)(mcp|mcpjson)?servers", plain):
            excluded = set(_names(key, value))
            entries = {name: entry for name, entry in entries.items() if name not in excluded}
        elif _restricts_tools(plain, value):
            raise McpError(
                f'"{key}" is not supported outside a server. Give each server "tools" or '
                '"excludeTools" instead.'
            )
    return entries


def _restricts_tools(plain: str, value: Json) -> bool:
    if not isinstance(value, dict):
        return plain in (*_ONLY, *_NEVER) and value not in ([], ["*"])
    if plain in ("permission", "permissions"):  # most rules are about the host's own tools
        return "mcp" in json.dumps([value.get("deny"), value.get("ask")]).lower()
    return plain == "tools" and bool(value.get("exclude") or False in value.values())


def _guards(plain: str, value: Json) -> bool:
    if value is False:
        return _FORBIDS_WHEN_FALSE.search(plain) is not None
    return value not in ("", [], {}) and _GUARD.search(plain) is not None


def _names(key: str, value: Json) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise McpError(f'"{key}" must be a list of names.')
    return [name.strip() for name in names if name.strip()]


def _timeout(settings: dict[str, tuple[str, Json]]) -> float | None:
    for plain, unit in _TIMEOUT_UNITS.items():
        if plain in settings:
            return _number(*settings[plain]) * unit or None
    if "timeout" not in settings:
        return None
    # Cline means seconds, up to an hour. Gemini and Copilot mean milliseconds.
    if 1000 <= (number := _number(*settings["timeout"])) <= 3600:
        raise McpError(
            f'a "timeout" of {number:g} is seconds to some hosts and milliseconds to others. '
            'Add "tool_timeout_sec" with the seconds.'
        )
    return (number if number < 1000 else number / 1000) or None


def _number(key: str, value: Json) -> float:
    if not (isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?([eE]\+?\d+)?", value.strip())):
        raise McpError(f'"{key}" must be a number, with no unit.')
    return float(value)
