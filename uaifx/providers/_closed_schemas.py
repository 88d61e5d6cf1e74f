"""The part of JSON Schema that Anthropic and Bedrock can hold a model to."""

import graphlib
from collections.abc import Callable, Sequence

import attrs

from uaifx.llm import Json, JsonObject, Request, ToolDescriptor, UnsupportedError
from uaifx.wire import Patch

from ._content import json_text
from ._schemas import rewrite_schema, tool_patch

_SHAPES = frozenset(["type", "anyOf", "allOf", "$ref", "enum", "const"])
_KEPT = _SHAPES | {"properties", "required", "additionalProperties", "items", "$defs"}
_KEPT |= {"definitions", "description", "title"}
_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)


class _Inexpressible(Exception):
    pass


def closed_schema(schema: JsonObject) -> JsonObject | None:
    """`schema` with closed objects, and the bounds that are not enforced told in descriptions.

    None if it is recursive or has an open mapping, a tuple or a value of any type.
    """
    try:
        closed: JsonObject = rewrite_schema(schema, _close)
        uses = {"#": _references({**closed, "$defs": {}, "definitions": {}})}
        for section in ("$defs", "definitions"):
            for name, definition in closed.get(section, {}).items():
                uses[f"#/{section}/{name}"] = _references(definition)
        graphlib.TopologicalSorter(uses).prepare()
    except (_Inexpressible, graphlib.CycleError):
        return None
    return closed


def _references(schema: Json) -> set[str]:
    found: set[str] = set()

    def note(node: JsonObject) -> JsonObject:
        if "$ref" in node:
            found.add(node["$ref"])
        return node

    rewrite_schema(schema, note)
    return found


def _close(node: JsonObject) -> JsonObject:
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if not _SHAPES & node.keys() or node.keys() & {"prefixItems", "patternProperties"}:
        raise _Inexpressible
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "array" in kinds and not isinstance(node.get("items"), dict):
        raise _Inexpressible
    if "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _Inexpressible
        node["additionalProperties"] = False
    node.pop("$schema", None)
    return _told(node, [key for key, value in node.items() if not _is_enforced(key, value)])


def _is_enforced(keyword: str, value: Json) -> bool:
    if keyword == "format":
        return value in _FORMATS
    return value in (0, 1) if keyword == "minItems" else keyword in _KEPT


def _told(node: JsonObject, keywords: Sequence[str]) -> JsonObject:
    """`node` with some keywords moved into its description, where the model still reads them."""
    if not keywords:
        return node
    moved = json_text({keyword: node[keyword] for keyword in keywords})
    kept = {keyword: value for keyword, value in node.items() if keyword not in keywords}
    return kept | {"description": f"{node.get('description', '')}\n\n{moved}".lstrip()}


def output_schema(request: Request, *, supported: bool) -> JsonObject | None:
    if request.output_schema is None:
        return None
    if not supported:
        raise UnsupportedError(f"{request.model} has no native mode for an output schema.")
    if (closed := closed_schema(request.output_schema.schema)) is None:
        raise UnsupportedError(
            f"{request.model} cannot be held to a schema that is recursive, or has an open "
            "mapping, a tuple or a value of any type."
        )
    return closed


def _plain_object(tool: ToolDescriptor) -> ToolDescriptor:
    combined = [keyword for keyword in ("anyOf", "oneOf", "allOf") if keyword in tool.parameters]
    parameters = _told(tool.parameters, combined) | {"type": "object"}
    return attrs.evolve(tool, parameters=parameters, strict=tool.strict and not combined)


def _closed_tool(tool: ToolDescriptor) -> ToolDescriptor:
    closed = closed_schema(tool.parameters) if tool.strict else None
    return attrs.evolve(tool, parameters=closed or tool.parameters, strict=closed is not None)


def schema_patches(provider: str, supported: Callable[[Request], bool]) -> tuple[Patch, ...]:
    """`supported` says whether the request's model has a strict mode."""

    def any_strict(request: Request) -> bool:
        return any(tool.strict for tool in request.tools)

    return (
        tool_patch(
            f"{provider}.plain-object",
            reason="A tool's schema must be of type object, with no union at its top.",
            repair=_plain_object,
        ),
        tool_patch(
            f"{provider}.strict",
            reason="Strict mode wants closed objects without bounds, or not to be used.",
            repair=_closed_tool,
            when=lambda request: any_strict(request) and supported(request),
        ),
        tool_patch(
            f"{provider}.not-strict",
            reason="This model has no strict mode. Arguments are still checked when they arrive.",
            repair=lambda tool: attrs.evolve(tool, strict=False),
            when=lambda request: any_strict(request) and not supported(request),
        ),
    )
