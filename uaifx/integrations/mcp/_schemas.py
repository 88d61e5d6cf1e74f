"""Reads tools as servers really list them, with schemas that are often not quite JSON Schema."""

import functools
import re
from collections.abc import Container
from typing import Any

import attrs

from uaifx.llm import Json, JsonObject, encode_json
from uaifx.llm._json import MAX_DEPTH, nests_too_deeply
from uaifx.tools import UnsupportedType
from uaifx.tools.schema import Codec, codec_from_schema
from uaifx.tools.schema._effort import compile_pattern
from uaifx.wire._limits import has_too_many_values

MAX_ENTRIES = 10_000
MAX_TOOL_BYTES = 256 * 2**10
MAX_TOOL_VALUES = 10_000
"""Checking a schema takes a quarter of a millisecond for each schema inside it."""
_MAX_NAME_CHARS = 1000

_HOLD_SCHEMAS = {
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if"),
    *("items", "not", "oneOf", "prefixItems", "propertyNames", "then"),
}
_NAME_SCHEMAS = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}


@attrs.frozen
class ListedTool:
    name: str
    entry: JsonObject = attrs.Factory(dict)
    problem: str = ""
    """Why it cannot be used."""

    @property
    def description(self) -> str:
        entry, hints = self.entry, _member(self.entry, "annotations")
        texts = (entry.get("description"), entry.get("title"), hints.get("title"))
        return next((text for text in texts if text and isinstance(text, str)), "")

    @functools.cached_property
    def arguments(self) -> Codec[Any]:
        """Raises `UnsupportedType`."""
        if self.problem:
            raise UnsupportedType(self.problem)
        return codec_from_schema(arguments_schema(self.entry.get("inputSchema")))

    @property
    def is_destructive(self) -> bool:
        """The one hint that tightens policy. `idempotentHint` would let a retry repeat a call."""
        hints = _member(self.entry, "annotations")
        return hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True


def listed_tool(entry: Json, accepted: Container[str]) -> ListedTool:
    """`accepted` names the tools that the SDK is willing to call."""
    if not (name := _name(entry)):
        problem = "it has no name"
    elif nests_too_deeply(entry, MAX_DEPTH + 1):
        problem = "its schema is nested too deeply"
    elif is_larger(entry, MAX_TOOL_BYTES, MAX_TOOL_VALUES):
        problem = f"its definition is over {MAX_TOOL_BYTES >> 10} KiB or {MAX_TOOL_VALUES} values"
    elif name not in accepted:
        problem = "its x-mcp-header annotations are invalid"
    elif _member(entry, "execution").get("taskSupport") == "required":
        problem = "it runs only as an MCP task"
    else:
        return ListedTool(name, entry)
    return ListedTool(name[:_MAX_NAME_CHARS], problem=problem)


def is_larger(value: Json, max_bytes: int, max_values: int) -> bool:
    encoded = encode_json(value)
    return len(encoded) > max_bytes or has_too_many_values(encoded, max_values)


def stand_ins(entries: list[Json], modern: bool) -> list[JsonObject]:
    """All that the SDK needs of a page: names, and which arguments to repeat as headers. It would
    refuse the page as it came for one malformed tool."""
    tools = []
    for entry in filter(_name, entries[:MAX_ENTRIES]):
        fields = _member(_member(entry, "inputSchema"), "properties") if modern else {}
        schema = {"type": "object", "properties": {} if nests_too_deeply(fields) else fields}
        tools.append({"name": entry["name"], "inputSchema": schema})
    return tools


def _name(entry: Json) -> str:
    return entry["name"] if isinstance(entry, dict) and isinstance(entry.get("name"), str) else ""


def _member(entry: JsonObject, key: str) -> JsonObject:
    value: Json = entry.get(key)
    return value if isinstance(value, dict) else {}


def arguments_schema(schema: Json) -> JsonObject:
    """Raises `UnsupportedType` unless `schema` can be taken for that of an object."""
    mended = mended_schema({} if schema is True else schema or {})
    kinds = mended.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise UnsupportedType("its arguments are not an object")
    return mended | {"type": "object"}


def mended_schema(schema: Json) -> JsonObject:
    """A copy. What cannot be checked here is dropped; the server still checks it."""
    if not isinstance(schema, dict):
        raise UnsupportedType("its schema is not an object")
    if nests_too_deeply(schema):
        raise UnsupportedType("its schema is nested too deeply")
    mended: JsonObject = _mended(schema, str(schema.get("$schema", "")))
    return mended


def _mended(schema: Json, dialect: str) -> Json:
    if isinstance(schema, list):
        return [_mended(member, dialect) for member in schema]
    if not isinstance(schema, dict):
        return schema
    mended: JsonObject = {}
    for key, value in schema.items():
        if key in _NAME_SCHEMAS and isinstance(value, dict):
            mended[key] = {k: {} if v is True else _mended(v, dialect) for k, v in value.items()}
        elif key in _NAME_SCHEMAS and value == []:  # how PHP and Lua write an empty object
            mended[key] = {}
        elif value is not None or key in ("const", "default"):  # Go writes null for "none"
            mended[key] = _mended(value, dialect) if key in _HOLD_SCHEMAS else value
    _modernize(mended, schema, dialect)
    if isinstance(pattern := mended.get("pattern"), str) and not _compiles(pattern):
        del mended["pattern"]
    return mended


def _modernize(schema: JsonObject, original: JsonObject, dialect: str) -> None:
    """Rewrite the keywords of OpenAPI 3.0 and of drafts that the schema does not name."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    required = schema.get("required", [])
    if isinstance(fields := original.get("properties"), dict) and isinstance(required, list):
        marked = [k for k, v in fields.items() if isinstance(v, dict) and v.get("required") is True]
        if marked:
            schema["required"] = list(dict.fromkeys(map(str, [*required, *marked])))
    if schema.get("nullable") is True and schema.get("type") not in (None, "null"):
        if isinstance(schema["type"], str):
            schema["type"] = [schema["type"], "null"]
        del schema["nullable"]
    if isinstance(schema.get("items"), list) and not re.search("draft-0|2019", dialect):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        misplaced = isinstance(schema.get(flag), bool) and "draft-04" not in dialect
        if misplaced and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _compiles(pattern: str) -> bool:
    try:
        compile_pattern(pattern)
    except ValueError:
        return False
    return True
