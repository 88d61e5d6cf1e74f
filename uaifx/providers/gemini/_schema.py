"""Fits a JSON Schema to `parametersJsonSchema` and `responseJsonSchema`.

Both take most of the standard. Where they do not, the schema is reworded or else loosened, never
narrowed: what the model writes is still checked against the original.
"""

import graphlib
from collections.abc import Iterator

from uaifx.llm import Json, JsonObject

from .._content import json_text
from .._schemas import rewrite_schema


def sanitize(schema: JsonObject) -> JsonObject:
    copy: JsonObject = rewrite_schema(schema, _reword)
    _cut_reference_loops(copy)
    return copy


def _reword(node: JsonObject) -> JsonObject:
    node.pop("$schema", None)
    _reword_choices(node)
    if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        node["prefixItems"] = node.pop("items")
        node["items"] = rewrite_schema(node.pop("additionalItems", {}), _reword)
    if node.get("type") == "array":
        node.setdefault("items", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(required := node.get("required"), list):
        declared = node.get("properties", {})
        if undeclared := [name for name in required if name not in declared]:
            node["properties"] = declared | {name: {} for name in undeclared}
    if "$ref" in node and not all(key.startswith("$") for key in node):
        node["allOf" if "anyOf" in node else "anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _reword_choices(node: JsonObject) -> None:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    choices = node.get("enum")
    if isinstance(choices, list) and any(type(one) not in (str, int, float) for one in choices):
        _describe(node, f"One of: {json_text(node.pop('enum'))}.")


def _describe(node: JsonObject, sentence: str) -> None:
    node["description"] = f"{node.get('description', '')} {sentence}".lstrip()


def _cut_reference_loops(schema: JsonObject) -> None:
    """A type may contain itself only by way of something optional, nullable or possibly empty."""
    definitions = {"#": schema} | {
        f"#/{section}/{name}": definition
        for section in ("$defs", "definitions")
        for name, definition in schema.get(section, {}).items()
    }
    needs: dict[str, dict[str, list[JsonObject]]] = {name: {} for name in definitions}
    for name, definition in definitions.items():
        for reference in _unavoidable_references(definition):
            needs[name].setdefault(reference["$ref"], []).append(reference)
    while True:
        try:
            return graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as loop:
            needed, needing = loop.args[1][:2]
            for reference in needs[needing].pop(needed):
                _describe(reference, f"Has the shape of {reference.pop('$ref')}.")


def _unavoidable_references(node: Json) -> Iterator[JsonObject]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield node
    required = node.get("required")
    inner = [node["properties"][name] for name in required] if isinstance(required, list) else []
    inner += [node.get("additionalProperties"), *node.get("prefixItems", ())]
    if node.get("minItems") or node.get("type", "array") != "array":
        inner.append(node.get("items"))
    for key in ("anyOf", "oneOf", "allOf"):
        if {"type": "null"} not in (members := node.get(key, ())):
            inner += members
    for child in inner:
        yield from _unavoidable_references(child)
