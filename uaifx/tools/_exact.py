"""A call as its receiver will understand it.

Rules and approvals are held against this form, since a model could slip past them with a default,
or with a list that is sent as text.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from uaifx.llm import MAX_DEPTH, Json, JsonObject, ToolCall, decode_json, encode_json

from .schema import Codec, SchemaMismatch


def exact_form(call: ToolCall, arguments: Codec[Any]) -> ToolCall:
    """Raises `SchemaMismatch` if the call's arguments do not fit."""
    decoded = arguments.decode(call.input)
    try:
        value = arguments.encode(decoded)
    except SchemaMismatch as mismatch:  # not the model's fault: a converter changed a type
        raise TypeError(f"The arguments of {call.name} cannot be checked: {mismatch}") from None
    value = _with_defaults(value, [arguments.schema], arguments.schema, MAX_DEPTH)
    return ToolCall(call.id, call.name, decode_json(encode_json(value)))


def _with_defaults(value: Json, schemas: list[Json], root: JsonObject, levels: int) -> Json:
    if not (levels and isinstance(value, list | dict)):
        return value
    parts = [*_applying(schemas, value, root, set())]
    if isinstance(value, list):
        return [
            _with_defaults(item, [_item_schema(part, at) for part in parts], root, levels - 1)
            for at, item in enumerate(value)
        ]
    filled = dict(value)
    for part in parts:
        for name, field in part.get("properties", {}).items():
            if name not in filled:
                for described in _applying([field], None, root, set()):
                    if "default" in described:
                        filled.setdefault(name, described["default"])
    return {
        # A default is not followed far, as it may be of the type that holds it.
        name: _with_defaults(
            item,
            [_field_schema(part, name) for part in parts],
            root,
            levels - 1 if name in value else min(levels - 1, 2),
        )
        for name, item in filled.items()
    }


def _applying(
    schemas: list[Json], value: Json, root: JsonObject, seen: set[int]
) -> Iterator[JsonObject]:
    """`schemas`, what they refer to and combine, and of each union the member that `value` is."""
    for schema in schemas:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        yield from _applying([_target(schema, root), *schema.get("allOf", ())], value, root, seen)
        for member in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            parts = [*_applying([member], value, root, {*seen})]
            if all(_may_be(value, part) for part in parts):
                yield from parts
                break


def _target(schema: JsonObject, root: JsonObject) -> Json:
    if not (reference := schema.get("$ref", "")).startswith("#"):
        return None
    target: Json = root
    for step in unquote(reference).split("/")[1:]:
        fields = {str(at): v for at, v in enumerate(target)} if type(target) is list else target
        target = (fields or {}).get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _may_be(value: Json, schema: JsonObject) -> bool:
    kind = "array" if isinstance(value, list) else "object"
    if kind not in schema.get("type", kind) or "enum" in schema or "const" in schema:
        return False
    if not isinstance(value, dict):
        return True
    fields = schema.get("properties", {})
    tags = (
        value[name] in field.get("enum", [field.get("const", value[name])])
        for name, field in fields.items()
        if name in value and isinstance(field, dict)
    )
    known = schema.get("additionalProperties") is not False or value.keys() <= fields.keys()
    return known and value.keys() >= {*schema.get("required", ())} and all(tags)


def _field_schema(schema: JsonObject, name: str) -> Json:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item_schema(schema: JsonObject, position: int) -> Json:
    items = schema.get("items")
    leading = items if isinstance(items, list) else schema.get("prefixItems", [])
    return leading[position] if position < len(leading) else items
