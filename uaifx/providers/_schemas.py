"""Rewrites of JSON Schema for providers that accept only part of it."""

from collections.abc import Callable

import attrs

from uaifx.llm import Json, JsonObject, ToolDescriptor, memoized
from uaifx.wire import Patch, When

_ONE_SCHEMA = ("items", "additionalProperties", "contains", "not", "if", "then", "else")
_MANY_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_NOT_STRICT = frozenset(
    [
        "allOf",
        "not",
        "if",
        "oneOf",
        "prefixItems",
        "uniqueItems",
        "contains",
        "patternProperties",
        "propertyNames",
        "dependentRequired",
        "dependentSchemas",
        "minProperties",
        "maxProperties",
    ]
)


def rewrite_schema(schema: Json, rewrite: Callable[[JsonObject], JsonObject]) -> Json:
    """Apply `rewrite` to a copy of each subschema, innermost first. Property names, defaults and
    enum values are data, and are never mistaken for keywords."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            node[key] = {name: rewrite_schema(item, rewrite) for name, item in value.items()}
        elif key in _MANY_SCHEMAS and isinstance(value, list):
            node[key] = [rewrite_schema(item, rewrite) for item in value]
        elif key in _ONE_SCHEMA:
            node[key] = rewrite_schema(value, rewrite)
    return rewrite(node)


def tool_patch(
    name: str, *, reason: str, repair: Callable[[ToolDescriptor], ToolDescriptor], when: When = None
) -> Patch:
    """A tool-schema patch that is worked out once for each tool, and must not edit it."""

    def changed(tool: ToolDescriptor) -> ToolDescriptor | None:
        return None if (repaired := repair(tool)) == tool else repaired

    def apply(tool: ToolDescriptor) -> ToolDescriptor:
        return memoized([tool], repair, changed)[0] or tool

    return Patch("tool-schema", name, reason, apply, when)  # `Patch.tool_schema` copies the tool


class _NotStrict(Exception):
    pass


def strict_schema(schema: JsonObject) -> JsonObject | None:
    """`schema` for OpenAI's strict mode, or None if that mode cannot say the same thing.

    Optional properties become required and nullable; decoding reads a null as left out.
    """

    def close(node: JsonObject) -> JsonObject:
        if _NOT_STRICT & node.keys() or not node.keys() & {
            "type",
            "anyOf",
            "$ref",
            "enum",
            "const",
        }:
            raise _NotStrict
        node.pop("default", None)
        if "$ref" in node and len(node) > 1:
            return {"anyOf": [{"$ref": node.pop("$ref")}], **node}
        kinds = node.get("type")
        kinds = kinds if isinstance(kinds, list) else [kinds]
        if "array" in kinds and not isinstance(node.get("items"), dict):
            raise _NotStrict
        if "object" in kinds:
            if node.get("additionalProperties", "properties" not in node) is not False:
                raise _NotStrict
            required = node.get("required", ())
            properties = {
                name: value if name in required else {"anyOf": [value, {"type": "null"}]}
                for name, value in node.get("properties", {}).items()
            }
            node.update(properties=properties, required=[*properties], additionalProperties=False)
        return node

    try:
        closed: JsonObject = rewrite_schema(schema, close)
    except _NotStrict:
        return None
    return closed


def _strict_tool(tool: ToolDescriptor) -> ToolDescriptor:
    if not tool.strict:
        return tool
    closed = strict_schema(tool.parameters)
    return attrs.evolve(tool, parameters=closed or tool.parameters, strict=closed is not None)


STRICT_TOOLS = tool_patch(
    "openai.strict",
    reason="Strict mode wants closed objects with every property required, or not to be used.",
    repair=_strict_tool,
    when=lambda request: any(tool.strict for tool in request.tools),
)
