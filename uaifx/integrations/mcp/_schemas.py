"""Mends the schemas that servers really write, which are often not quite JSON Schema."""

import re

from uaifx.llm import Json, JsonObject, nests_too_deeply
from uaifx.tools import UnsupportedType

_HOLD_SCHEMAS = {
    *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if"),
    *("items", "not", "oneOf", "prefixItems", "propertyNames", "then"),
}
_NAME_SCHEMAS = {"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"}


def arguments_schema(schema: Json) -> JsonObject:
    """Raises `UnsupportedType` unless `schema` can be taken for that of an object."""
    mended = mended_schema(schema or {})
    if mended.setdefault("type", "object") != "object":
        raise UnsupportedType("its arguments are not an object")
    return mended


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
        del mended["pattern"]  # JavaScript's syntax, such as \p{L}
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
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        misplaced = isinstance(schema.get(flag), bool) and "draft-04" not in dialect
        if misplaced and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True
