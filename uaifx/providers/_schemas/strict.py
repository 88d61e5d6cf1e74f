"""Strict mode, in which a server holds the model to a schema, takes only part of JSON Schema.

OpenAI and Claude take different parts. A schema that does not fit is sent without that mode.
"""

import graphlib
from collections.abc import Callable
from typing import NamedTuple

import attrs

from uaifx.llm import Json, JsonObject, Request, ToolDescriptor, UnsupportedError
from uaifx.llm._memo import memoized
from uaifx.wire import Patch

from .._claude import claude
from .normal import described, normal_form, rewritten, subschemas, target_of, types_of
from .tools import portable_tool, tool_patch

_SHAPES = frozenset(["type", "anyOf", "$ref", "enum", "const"])
_STRUCTURE = _SHAPES | {"properties", "required", "additionalProperties", "items", "$defs"}
_CLAUDE_KEYWORDS = _STRUCTURE | {"allOf", "description", "title"}
_OPENAI_KEYWORDS = _STRUCTURE | {
    *("description", "title", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_NOT_FOR_OPENAI = frozenset(
    ["allOf", "oneOf", "not", "if", "uniqueItems", "contains", "propertyNames"]
) | {"dependentRequired", "dependentSchemas", "minProperties", "maxProperties"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _Inexpressible(Exception):
    pass


def _close_object(node: JsonObject) -> None:
    """Raises for what neither mode can say, such as a tuple or an open mapping."""
    kinds, properties = types_of(node), node.get("properties", {})
    if not node.keys() & {*_SHAPES, "allOf"} or node.keys() & {"prefixItems", "patternProperties"}:
        raise _Inexpressible
    if "object" in kinds or "properties" in node:
        if (
            "object" not in kinds
            or node.get("additionalProperties", "properties" not in node) is not False
            or node.keys() & {"anyOf", "allOf", "$ref"}  # closed, each would keep the others out
            or properties.keys() < {*node.get("required", ()), *properties}
        ):
            raise _Inexpressible
        node["additionalProperties"] = False


def _for_openai(node: JsonObject) -> JsonObject:
    _close_object(node)
    if node.keys() & _NOT_FOR_OPENAI or {"$ref", "anyOf"} <= node.keys():
        raise _Inexpressible
    node.pop("default", None)
    if "object" in types_of(node):
        required = {*node.get("required", ())}
        properties = {
            name: value if name in required else {"anyOf": [value, {"type": "null"}]}
            for name, value in node.get("properties", {}).items()
        }
        node.update(properties=properties, required=[*properties])
    known = _OPENAI_KEYWORDS | ({"format"} if node.get("format") in _FORMATS else set())
    node = described(node, [keyword for keyword in node if keyword not in known])
    if "$ref" in node and len(node) > 1:
        return {"anyOf": [{"$ref": node.pop("$ref")}], **node}
    return node


def strict_schema(schema: JsonObject) -> JsonObject | None:
    """`schema` for OpenAI's strict mode, or None if that mode cannot say the same thing.

    Optional properties become required and nullable; decoding reads a null as left out.
    """
    try:
        strict: JsonObject = rewritten(normal_form(schema), _for_openai)
    except _Inexpressible:
        return None
    nodes = [n for part in (strict, *strict.get("$defs", {}).values()) for n in subschemas(part)]
    fits = (
        sum(len(node.get("properties", ())) for node in nodes) <= 5000
        and sum(len(node.get("enum", ())) for node in nodes) <= 1000
    )
    return strict if fits else None


def _for_claude(node: JsonObject) -> JsonObject:
    def is_enforced(keyword: str, value: Json) -> bool:
        if keyword == "format":
            return value in (*_FORMATS, "uri")
        if keyword in ("enum", "const"):
            choices = value if keyword == "enum" else [value]
            if any(isinstance(choice, dict | list) for choice in choices):
                raise _Inexpressible
        return value in (0, 1) if keyword == "minItems" else keyword in _CLAUDE_KEYWORDS

    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    _close_object(node)
    members = node.get("allOf", ())
    if any(member.keys() & {"$ref", "additionalProperties"} for member in members):
        raise _Inexpressible
    return described(node, [key for key, value in node.items() if not is_enforced(key, value)])


def closed_schema(schema: JsonObject) -> JsonObject | None:
    """`schema` for Claude's strict mode, with the bounds that it does not enforce described.

    None if it is recursive or has an open mapping, a tuple or a value of any type.
    """
    try:
        closed: JsonObject = rewritten(normal_form(schema), _for_claude)
    except _Inexpressible:
        return None
    return None if _grammar(closed) is None else closed


class _Grammar(NamedTuple):
    """What Claude limits, summed over all the strict schemas of a request."""

    tools: int = 0
    optional: int = 0
    unions: int = 0

    def plus(self, other: "_Grammar") -> "_Grammar":
        # References can double a count at each step, and past the limits its size does not matter.
        return _Grammar(*(min(a + b, 1000) for a, b in zip(self, other, strict=True)))

    @property
    def compiles(self) -> bool:
        return self.tools <= 20 and self.optional <= 24 and self.unions <= 16


def _grammar(schema: JsonObject) -> _Grammar | None:
    """A definition counts each time that it is used. None for a recursive schema."""
    parts = {name: [*subschemas(part)] for name, part in schema.get("$defs", {}).items()}
    parts[""] = [*subschemas(schema)]
    uses = {name: [target_of(n) for n in nodes if "$ref" in n] for name, nodes in parts.items()}
    sizes: dict[str, _Grammar] = {}
    try:
        for name in graphlib.TopologicalSorter(uses).static_order():
            nodes = parts[name]
            optional = sum(
                len(n.get("properties", {}).keys() - n.get("required", ())) for n in nodes
            )
            unions = sum("anyOf" in n or isinstance(n.get("type"), list) for n in nodes)
            sizes[name] = _Grammar(0, optional, unions)
            for used in uses[name]:
                sizes[name] = sizes[name].plus(sizes[used])
    except graphlib.CycleError:
        return None
    return sizes[""]


def check_claude_compiles(request: Request, schema: JsonObject) -> None:
    """Refuse an output schema, in the form in which it is sent, that is past Claude's limits."""
    if claude(request.model.id) and not ((grammar := _grammar(schema)) and grammar.compiles):
        raise UnsupportedError(
            f"{request.model} cannot be held to a schema that is recursive, or has over 24 "
            "optional fields or over 16 unions."
        )


def output_schema(request: Request, *, supported: bool) -> JsonObject | None:
    """The request's output schema for Anthropic or Bedrock."""
    if request.output_schema is None:
        return None
    if not supported:
        raise UnsupportedError(f"{request.model} has no native mode for an output schema.")
    if (closed := closed_schema(request.output_schema.schema)) is None:
        raise UnsupportedError(
            f"{request.model} cannot be held to a schema that is recursive, or has an open "
            "mapping, a tuple or a value of any type."
        )
    check_claude_compiles(request, closed)
    return closed


def _tool_grammar(tool: ToolDescriptor) -> _Grammar:
    if not tool.strict or not (tool := portable_tool(tool)).strict:
        return _Grammar()
    grammar = (closed := closed_schema(tool.parameters)) and _grammar(closed)
    return grammar._replace(tools=1) if grammar else _Grammar()


def _not_strict(tool: ToolDescriptor) -> ToolDescriptor:
    return attrs.evolve(tool, strict=False)


def _within_claude_limits(request: Request) -> Request:
    """The output schema comes first, and then each tool that still fits."""
    output = request.output_schema and closed_schema(request.output_schema.schema)
    used = (output and _grammar(output)) or _Grammar()
    tools = [*request.tools]
    for position, grammar in enumerate(memoized(tools, _tool_grammar, _tool_grammar)):
        if used.plus(grammar).compiles:
            used = used.plus(grammar)
        elif tools[position].strict:
            [tools[position]] = memoized([tools[position]], _not_strict, _not_strict)
    return request.evolve(tools=tools)


def _strict_by(form: Callable[[JsonObject], Json]) -> Callable[[ToolDescriptor], ToolDescriptor]:
    def repair(tool: ToolDescriptor) -> ToolDescriptor:
        closed = form(tool.parameters) if tool.strict else None
        return attrs.evolve(tool, parameters=closed or tool.parameters, strict=closed is not None)

    return repair


def _any_strict(request: Request) -> bool:
    return any(tool.strict for tool in request.tools)


STRICT_TOOLS = tool_patch(
    "openai.strict",
    reason="Strict mode wants closed objects with every property required, or not to be used.",
    repair=_strict_by(strict_schema),
    when=_any_strict,
)


def closed_tools(provider: str, supported: Callable[[Request], bool]) -> tuple[Patch, ...]:
    """For Anthropic and Bedrock. `supported` says whether the model has a strict mode."""
    return (
        Patch.request(
            "claude.strict-limits",
            reason="A request may have 20 strict tools, with 24 optional fields and 16 unions.",
            apply=_within_claude_limits,
            when=lambda r: _any_strict(r) and supported(r) and claude(r.model.id) is not None,
        ),
        tool_patch(
            f"{provider}.strict",
            reason="Strict mode wants closed objects without bounds, or not to be used.",
            repair=_strict_by(closed_schema),
            when=lambda request: _any_strict(request) and supported(request),
        ),
        tool_patch(
            f"{provider}.not-strict",
            reason="This model has no strict mode. Arguments are still checked when they arrive.",
            repair=_not_strict,
            when=lambda request: _any_strict(request) and not supported(request),
        ),
    )
