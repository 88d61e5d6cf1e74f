"""Fits a JSON Schema to `parametersJsonSchema` and `responseJsonSchema`, which take most of it."""

from collections.abc import Iterator

from uaifx.llm import Json, JsonObject

from .._content import json_text
from .._schemas.normal import cut_loops, normal_form, rewritten, types_of, without_root_copy


def sanitize(schema: JsonObject) -> JsonObject:
    copy: JsonObject = rewritten(normal_form(schema), _reword)
    # A type may contain itself only by way of something optional, nullable or possibly empty.
    cut_loops(copy.get("$defs", {}), _unavoidable_references)
    return without_root_copy(copy)


def _reword(node: JsonObject) -> JsonObject:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if any(type(choice) not in (str, int, float) for choice in node.get("enum", ())):
        sentence = f"One of: {json_text(node.pop('enum'))}."
        node["description"] = f"{node.get('description', '')} {sentence}".lstrip()
    declared = node.get("properties", {})
    if undeclared := [name for name in node.get("required", ()) if name not in declared]:
        node["properties"] = declared | {name: {} for name in undeclared}
    if "$ref" in node and not all(key.startswith("$") for key in node):
        keyword = "allOf" if "anyOf" in node else "anyOf"
        node[keyword] = [*node.get(keyword, ()), {"$ref": node.pop("$ref")}]
    return node


def _unavoidable_references(node: Json) -> Iterator[JsonObject]:
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield node
    inner = [node["properties"][name] for name in node.get("required", ())]
    inner += [node.get("additionalProperties"), *node.get("prefixItems", ())]
    if node.get("minItems") or types_of(node) not in ([], ["array"]):
        inner.append(node.get("items"))
    for key in ("anyOf", "oneOf", "allOf"):
        if {"type": "null"} not in (members := node.get(key, ())):
            inner += members
    for child in inner:
        yield from _unavoidable_references(child)
