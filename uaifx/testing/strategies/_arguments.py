"""What a model might pass to a given tool."""

from collections.abc import Iterator
from typing import Any

from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from uaifx.llm import Json, JsonObject
from uaifx.tools import Tool, ToolValidationError

from ._values import json_values

_MAX_RECURSION = 2
_MAX_ITEMS = 5
_FORMATS = {
    "uuid": st.uuids().map(str),
    "duration": st.from_regex(r"P[0-9]{1,3}(W|D(T[0-9]{1,2}H[0-9]{1,2}M)?)", fullmatch=True),
}
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_DATA = ("const", "enum")
_LEFT_OUT = ("$ref", "$defs", "definitions", "$schema", "default", "description", "examples")
_NO_OBJECTS = ("{", '{"a":', "[1]", "1", '{"a":1}{"a":2}')
_MISFITS: tuple[Json, ...] = (None, "?", "", -1, 0.5, 10**30, True, [], [[]], {}, {"?": 1})


def json_for(schema: JsonObject) -> st.SearchStrategy[Json]:
    """Values that fit a self-contained JSON Schema. A recursive one is followed a few levels."""
    resolver = Registry().resolver_with_root(Resource.from_contents(schema, DRAFT202012))

    def plain(part: Json, followed: tuple[str, ...]) -> Json:
        """hypothesis-jsonschema knows no recursion, and tuples only in their older spelling."""
        if isinstance(part, list):
            return [plain(item, followed) for item in part]
        if not isinstance(part, dict):
            return part
        made: JsonObject = {}
        for key, value in part.items():
            if key in _BY_NAME:
                made[key] = {name: plain(one, followed) for name, one in value.items()}
            elif key not in _LEFT_OUT:
                made[key] = value if key in _DATA else plain(value, followed)
        if "prefixItems" in made:
            made["additionalItems"] = made.get("items", True)
            made["items"] = made.pop("prefixItems")
        if (reference := part.get("$ref")) is None:
            return made
        if followed.count(reference) >= _MAX_RECURSION:
            return False
        target = plain(resolver.lookup(reference).contents, (*followed, reference))
        return {"allOf": [made, target]} if made else target

    return _fitting(plain(schema, ()))


def _fitting(schema: Json) -> st.SearchStrategy[Json]:
    """hypothesis-jsonschema reads a container's schema anew at each draw, which is slow. So the
    plainest containers are built here."""
    match schema:
        case {"type": "array", "items": dict(items), **rest} if not rest:
            return st.lists(_fitting(items), max_size=_MAX_ITEMS)
        case {"type": "object", "properties": fields, "additionalProperties": False, **rest}:
            required: Json = rest.pop("required", ())
            if not rest and fields.keys() >= set(required):
                return st.fixed_dictionaries(
                    {name: _fitting(fields[name]) for name in required},
                    optional={k: _fitting(v) for k, v in fields.items() if k not in required},
                )
    return from_schema(schema, custom_formats=_FORMATS)


def valid_arguments(tool: Tool[Any]) -> st.SearchStrategy[JsonObject]:
    """Inputs that fit the tool's schema, and that its validators accept too."""
    return json_for(tool.arguments.schema).filter(lambda input: _accepts(tool, input))


def invalid_arguments(tool: Tool[Any]) -> st.SearchStrategy[JsonObject | str]:
    """Inputs that the tool refuses, tolerant though it is: `"3"` for an `int` is not among them.

    Most are a valid input with one value changed, removed or added, at any depth. The rest are
    text that is no JSON object, as in a `ToolCall` that the model got wrong.
    """
    valid, odd = valid_arguments(tool), json_values()

    @st.composite
    def spoiled(draw: st.DrawFn) -> JsonObject | str:
        variants = _variants(draw(valid), (draw(odd), *_MISFITS))
        refused = [one for one in variants if not _accepts(tool, one)]
        as_text = not refused or draw(st.integers(0, 9)) == 9
        spoilt: JsonObject | str = draw(st.sampled_from(_NO_OBJECTS if as_text else refused))
        return spoilt

    return spoiled().filter(lambda input: not _accepts(tool, input))


def _variants(value: Json, misfits: tuple[Json, ...]) -> Iterator[Json]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from (value | {key: new} for new in (*misfits, *_variants(item, misfits)))
        yield value | {"unheard_of": misfits[0]}
    elif isinstance(value, list):
        yield [*value, misfits[0]]
        for item in value[:1]:
            yield from ([new, *value[1:]] for new in (*misfits, *_variants(item, misfits)))


def _accepts(tool: Tool[Any], input: Json) -> bool:
    try:
        tool.decode_args(input)
    except ToolValidationError:
        return False
    return True
