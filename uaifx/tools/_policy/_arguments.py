"""A call's arguments as their receiver will understand them.

Rules and approvals are held against this reading, since a model could slip past them with a
default, or with a list that is sent as text. Reading never changes what the receiver gets.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import attrs

from uaifx.llm import Json, JsonObject, ToolCall, decode_json, encode_json
from uaifx.llm._json import MAX_DEPTH

from ..schema import Codec, SchemaMismatch

# A server's schema can have defaults within defaults, so filling them in must have an end.
_ABSENT_FIELDS = 10_000
_ABSENT_FIELDS_PER_BYTE = 4


class Reading(NamedTuple):
    decoded: Any
    """What the handler gets."""
    sent: ToolCall
    """The same as JSON, which is what a person is shown."""
    judged: ToolCall
    """What rules see. It adds the defaults that a raw schema only declares."""

    @property
    def assumed(self) -> JsonObject:
        """Those defaults, by their dotted path."""
        return dict(_additions(self.sent.input, self.judged.input, ""))


def read_arguments(
    call: ToolCall, shape: Codec[Any], keywords: bool, shown: JsonObject | None = None
) -> Reading:
    """Raises `SchemaMismatch` if the arguments do not fit.

    With `keywords` they go to a function, which applies its own defaults. `shown` is what a person
    saw of this call. Where a default now comes out differently, as a new id or the time does, it
    is set to what was shown.
    """
    fresh = _read(call, shape, keywords)
    if shown is None or shown in (fresh.sent.input, fresh.judged.input):
        return fresh
    with suppress(SchemaMismatch):
        call = attrs.evolve(call, input=_restored(call.input, fresh.sent.input, shown))
        pinned, again = _read(call, shape, keywords), _read(call, shape, keywords)
        if _agrees(shown, pinned.sent.input, again.sent.input):
            return pinned._replace(sent=attrs.evolve(pinned.sent, input=shown))
    return fresh  # which is not what was approved, so the person is asked again


def _read(call: ToolCall, shape: Codec[Any], keywords: bool) -> Reading:
    decoded = shape.decode(call.input)
    try:
        value = shape.encode(decoded)
    except SchemaMismatch as mismatch:  # not the model's fault: a converter changed a type
        raise TypeError(f"The arguments of {call.name} cannot be checked: {mismatch}") from None
    budget = iter(range(_ABSENT_FIELDS + _ABSENT_FIELDS_PER_BYTE * len(encode_json(value))))
    filled = _with_defaults(value, [shape.schema], shape.schema, MAX_DEPTH, budget)
    sent, judged = (
        ToolCall(call.id, call.name, decode_json(encode_json(input)))
        for input in (filled if keywords else value, filled)
    )
    return Reading(decoded, sent, judged)


def _restored(written: Json, fresh: Json, shown: Json) -> Json:
    """`written`, plus what it left out and `fresh` has otherwise than `shown`."""
    if fresh == shown:
        return written
    if written is None:
        return shown
    if isinstance(written, str) and isinstance(fresh, dict | list):  # sent as JSON text
        try:
            written = decode_json(written)
        except ValueError:
            written = fresh
    if type(written) is type(fresh) is type(shown) is dict:
        changed = (name for name in shown if fresh.get(name) != shown[name])
        return written | {n: _restored(written.get(n), fresh.get(n), shown[n]) for n in changed}
    if type(written) is type(fresh) is type(shown) is list and len(written) == len(shown):
        return [*map(_restored, written, fresh, shown)]
    return written


def _agrees(shown: Json, value: Json, again: Json) -> bool:
    """Leaves aside what a class makes anew each time, and lets nobody set."""
    if type(shown) is type(value) is type(again) is dict and shown.keys() == value.keys():
        return all(_agrees(shown[name], value[name], again.get(name)) for name in shown)
    if type(shown) is type(value) is type(again) is list and len(shown) == len(value):
        return all(map(_agrees, shown, value, again))
    return bool(shown == value or value != again)


def _additions(sent: Json, filled: Json, prefix: str) -> Iterator[tuple[str, Json]]:
    if isinstance(sent, list):
        sent, filled = dict(enumerate(sent)), dict(enumerate(filled))
    if isinstance(sent, dict):
        for name, value in filled.items():
            if name in sent:
                yield from _additions(sent[name], value, f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", value


def _with_defaults(
    value: Json, schemas: list[Json], root: JsonObject, levels: int, budget: Iterator[int]
) -> Json:
    if not (levels and isinstance(value, list | dict)):
        return value
    parts = _applying(schemas, value, root)
    if isinstance(value, list):
        inner = ([_item_schema(part, at) for part in parts] for at in range(len(value)))
        pairs = zip(value, inner, strict=True)
        return [_with_defaults(item, its, root, levels - 1, budget) for item, its in pairs]
    filled = dict(value)
    for part in parts:
        for name, field in part.get("properties", {}).items():
            if name not in filled:
                if next(budget, None) is None:
                    raise TypeError("The arguments cannot be checked: they have too many defaults.")
                for described in _applying([field], None, root):
                    if "default" in described:
                        filled.setdefault(name, described["default"])
    return {
        # A default is not followed far, as it may be of the type that holds it.
        name: _with_defaults(
            item,
            [_field_schema(part, name) for part in parts],
            root,
            levels - 1 if name in value else min(levels - 1, 2),
            budget,
        )
        for name, item in filled.items()
    }


def _applying(schemas: list[Json], value: Json, root: JsonObject) -> list[JsonObject]:
    """`schemas`, what they refer to and combine, and of each union the member that `value` is."""
    known: dict[int, dict[int, JsonObject]] = {}

    def parts_of(schema: Json) -> dict[int, JsonObject]:
        if not isinstance(schema, dict):
            return {}
        if id(schema) not in known:
            known[id(schema)] = found = {id(schema): schema}
            for other in (reference_target(schema, root), *schema.get("allOf", ())):
                found |= parts_of(other)
            members = map(parts_of, (*schema.get("anyOf", ()), *schema.get("oneOf", ())))
            found |= next((m for m in members if all(_may_be(value, p) for p in m.values())), {})
        return known[id(schema)]

    return [*{at: part for one in schemas for at, part in parts_of(one).items()}.values()]


def reference_target(schema: JsonObject, root: JsonObject) -> Json:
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
