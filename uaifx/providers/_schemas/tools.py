"""The patches that make any tool's schema acceptable, so that no one tool fails every request."""

import re
from collections.abc import Callable, Iterator

import attrs

from uaifx._frozen import frozen
from uaifx.llm import (
    JsonObject,
    Message,
    ModelEvent,
    Part,
    PartComplete,
    Request,
    ToolCall,
    ToolCallDelta,
    ToolDescriptor,
    encode_json,
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch, When

from .._content import json_text, without_none
from .._repairs import latest_variant
from .._replies import Reader, with_final_parts
from .normal import (
    ANNOTATIONS,
    UNIONS,
    described,
    in_place,
    normal_form,
    target_of,
    unused_name,
    without_root_copy,
)

_NOT_AT_THE_TOP = (*UNIONS, "allOf", "$ref", "enum", "const", "not", "if", "then", "else")
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def tool_patch(
    name: str, *, reason: str, repair: Callable[[ToolDescriptor], ToolDescriptor], when: When = None
) -> Patch:
    """As `Patch.tool_schema`, but `repair` gets the tool itself, and must not edit it."""
    return Patch("tool-schema", name, reason, repair, when)


def portable_tool(tool: ToolDescriptor) -> ToolDescriptor:
    """With its schema in the normal form, and a plain object at the top."""
    return memoized([tool], _portable, _portable)[0]  # several patches start from it


def _portable(tool: ToolDescriptor) -> ToolDescriptor:
    root = normal_form(tool.parameters)
    definitions = root.get("$defs", {})
    while "$ref" in root and root.keys() <= {"$ref", "$defs", "type", *ANNOTATIONS}:
        root = definitions[target_of(root)] | {k: v for k, v in root.items() if k != "$ref"}
    strict = tool.strict and not root.keys() & _NOT_AT_THE_TOP
    root = described(root | _all_parameters(root, definitions), _NOT_AT_THE_TOP)
    return attrs.evolve(
        tool, parameters=without_root_copy(root | {"type": "object"}), strict=strict
    )


def _all_parameters(root: JsonObject, definitions: JsonObject) -> JsonObject:
    """`properties` and `required`, with those that only a member of a union at the top names."""
    certain = [*_reached(root, definitions, _always_applied)]
    possible = [*_reached(root, definitions, in_place)]
    properties = _merged(certain, "allOf")
    for name, schema in _merged(possible, "anyOf").items():
        properties.setdefault(name, schema)
    required = [*dict.fromkeys(name for node in certain for name in node.get("required", ()))]
    return without_none(properties=properties or None, required=required or None)


def _always_applied(schema: JsonObject) -> Iterator[JsonObject]:
    pending = [schema]
    for node in pending:
        yield node
        pending += node.get("allOf", ())


def _reached(
    root: JsonObject, definitions: JsonObject, members: Callable[[JsonObject], Iterator[JsonObject]]
) -> Iterator[JsonObject]:
    pending, seen = [root], set()
    for schema in pending:
        for node in members(schema):
            yield node
            if "$ref" in node and (name := target_of(node)) not in seen:
                seen.add(name)
                pending.append(definitions[name])


def _merged(nodes: list[JsonObject], keyword: str) -> JsonObject:
    """The properties of all `nodes`. Where they differ on one, `keyword` joins their schemas."""
    found: dict[str, dict[bytes, JsonObject]] = {}
    for node in nodes:
        for name, schema in node.get("properties", {}).items():
            found.setdefault(name, {})[encode_json(schema)] = schema
    return {
        name: {keyword: [*schemas.values()]} if len(schemas) > 1 else next(iter(schemas.values()))
        for name, schemas in found.items()
    }


PORTABLE_SCHEMAS = tool_patch(
    "portable",
    reason="Servers want plain draft 2020-12: an object and no union at the top, "
    "arrays with items, simple references and patterns, and no boolean for a schema.",
    repair=portable_tool,
)


def _with_properties(tool: ToolDescriptor) -> ToolDescriptor:
    if tool.parameters.keys() >= {"type", "properties"}:
        return tool
    return attrs.evolve(tool, parameters={"type": "object", "properties": {}} | tool.parameters)


PROPERTIES = tool_patch(
    "openai.properties",
    reason="A tool's schema must have properties, even if there are none.",
    repair=_with_properties,
)


@frozen
class _RenamedTool(ToolDescriptor):
    """Carries the way back from the request to the reader of its reply."""

    originals: dict[str, str] = attrs.field(factory=dict, kw_only=True, hash=False)


def _aliases(schema: JsonObject) -> dict[str, str]:
    """A legal name for each parameter that lacks one. Only those at the top are checked."""
    names = schema.get("properties", {})
    uses = dict.fromkeys(names, 1)
    return {
        name: unused_name(re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:56].strip("_") or "field", uses)
        for name in names
        if not _LEGAL_NAME.fullmatch(name)
    }


def _with_legal_names(tool: ToolDescriptor) -> ToolDescriptor:
    if not (aliases := _aliases(tool.parameters)):
        return tool
    # What these keywords say of names holds for the original ones.
    about_names = ("propertyNames", "patternProperties", "dependentRequired", "dependentSchemas")
    root = described(normal_form(tool.parameters), about_names)
    if "patternProperties" in tool.parameters:
        root = described(root, ["additionalProperties", "unevaluatedProperties"])
    properties = {}
    for name, schema in root["properties"].items():
        if name in aliases:  # descriptions and error messages use the original
            note = f"{schema.get('description', '')} Stands for {json_text(name)}.".lstrip()
            schema = schema | {"description": note}
        properties[aliases.get(name, name)] = schema
    root["properties"] = properties
    if "required" in root:
        root["required"] = [*dict.fromkeys(aliases.get(name, name) for name in root["required"])]
    originals = {alias: name for name, alias in aliases.items()}
    return _RenamedTool(tool.name, tool.description, root, strict=tool.strict, originals=originals)


def _renamed_call(part: Part, names: dict[str, dict[str, str]]) -> Part:
    """`names` maps, for each tool, one name of a parameter to the other."""
    if not (isinstance(part, ToolCall) and part.name in names and isinstance(part.input, dict)):
        return part
    new, given = names[part.name], part.input
    input = {k if new.get(k, k) in given else new[k]: v for k, v in given.items()}
    return attrs.evolve(part, input=input)


def _aliases_of(tool: ToolDescriptor) -> dict[str, str]:
    return {} if tool.provider else _aliases(portable_tool(tool).parameters)


def _rename_past_calls(request: Request) -> Request:
    found = memoized(request.tools, _aliases_of, _aliases_of)
    if not any(found):
        return request
    aliases = {tool.name: names for tool, names in zip(request.tools, found, strict=True) if names}

    def rename(message: Message) -> Message:
        return Message(message.role, [_renamed_call(part, aliases) for part in message.parts])

    return request.evolve(
        messages=[
            latest_variant(message, _rename_past_calls, aliases, rename)
            if message.role == "assistant"
            else message
            for message in request.messages
        ]
    )


def _restore_names(request: Request) -> Reader:
    originals = {t.name: t.originals for t in request.tools if isinstance(t, _RenamedTool)}

    def read(events: list[ModelEvent]) -> list[ModelEvent]:
        # A name may be cut anywhere, so these arguments are one delta, once they are whole.
        restored: list[ModelEvent] = []
        for event in with_final_parts(events, lambda part: _renamed_call(part, originals)):
            match event:
                case ToolCallDelta(name=name) if name in originals and event.arguments:
                    continue
                case PartComplete(ToolCall(id, name, input), index) if name in originals:
                    text = input if isinstance(input, str) else json_text(input)
                    restored.append(ToolCallDelta(id, name, text, index))
            restored.append(event)
        return events if restored == events else restored

    return read


def parameter_names(when: When = None) -> tuple[Patch, ...]:
    """Renames parameters in the tools and in past calls, and back again in the reply."""
    name = "claude.parameter-names"
    reason = "A parameter's name must be 1 to 64 letters, digits, dots, hyphens or underscores."
    return (
        Patch.prompt(name, reason=reason, apply=_rename_past_calls, when=when),
        tool_patch(name, reason=reason, repair=_with_legal_names, when=when),
        Patch.reply(
            name,
            reason=reason,
            apply=_restore_names,
            when=lambda request: _RenamedTool in map(type, request.tools),
        ),
    )
