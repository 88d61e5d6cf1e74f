import copy
from datetime import date
from typing import Annotated

import pytest
from msgspec import Meta

from uaifx.tools.schema import SchemaMismatch, UnsupportedType, codec_for, codec_from_schema

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "limit": {"$ref": "#/$defs/count"},
        "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "id": {"type": ["integer", "string"]},
        "level": {"enum": [1, 2]},
        "pages": {"type": "array", "items": {"$ref": "#/$defs/count"}},
        "scores": {"additionalProperties": {"type": "number"}, "propertyNames": {"enum": ["a", 1]}},
    },
    "required": ["name"],
    "additionalProperties": False,
    "$defs": {"count": {"type": "integer", "minimum": 1}},
}
CODEC = codec_from_schema(SCHEMA)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"limit": "4"}, {"limit": 4}),
        ({"limit": None}, {}),
        ({"exact": None}, {"exact": None}),
        ({"exact": "false"}, {"exact": False}),
        ({"id": "4"}, {"id": "4"}),
        ({"level": "2"}, {"level": 2}),
        ({"pages": '["1", 2]'}, {"pages": [1, 2]}),
    ],
)
def test_sloppy_input_is_understood(sent, meant):
    value = {"name": "4", **sent}
    before = copy.deepcopy(value)
    assert repr(CODEC.decode(value)) == repr({"name": "4", **meant})
    assert value == before


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"name": None}, "name: missing or null"),
        ({"limit": 1.5}, "limit: expected an integer, got 1.5"),
        ({"limit": "0"}, "limit: must satisfy minimum: 1, got 0"),
        ({"exact": 1}, "exact: expected true or false or null, got 1"),
        ({"pages": [1, None]}, "pages[1]: expected an integer, got null"),
        ({"scores": {"a": None}}, "scores.a: expected a number, got null"),
        ({"scores": {"1": 1}}, "scores: wrong key"),
        ({"nmae": "a"}, 'nmae: unknown field (known: "name"'),
    ],
)
def test_wrong_input_is_refused(sent, message):
    with pytest.raises(SchemaMismatch) as caught:
        CODEC.decode({"name": "a", **sent})
    assert str(caught.value).startswith(message)


def test_output_is_encoded_and_checked_without_tolerance():
    assert CODEC.encode({"name": date(2025, 1, 31), "pages": (1,)}) == {
        "name": "2025-01-31",
        "pages": [1],
    }
    with pytest.raises(SchemaMismatch, match="limit"):
        CODEC.encode({"name": "a", "limit": "4"})


def test_the_schema_is_kept_as_given_and_apart():
    schema = {"type": "object", "required": ["a"]}
    codec = codec_from_schema(schema)
    schema["required"].append("b")
    assert codec.schema == {"type": "object", "required": ["a"]}
    assert codec.decode('{"a": 1}') == {"a": 1}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_draft_is_honoured(scheme):
    codec = codec_from_schema(
        {
            "$schema": f"{scheme}://json-schema.org/draft-07/schema#",
            "items": [{"$ref": "#/definitions/n", "minimum": 5}],  # draft 7 ignores the sibling
            "definitions": {"n": {"type": "integer"}},
        }
    )
    assert codec.decode(["1", "1"]) == [1, "1"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"pattern": "("},
        {"default": object()},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"$ref": "#/other", "other": {"$ref": "#/missing"}},
        {"$ref": "#/other", "other": {"type": "text"}},
        [],
    ],
)
def test_a_broken_schema_is_refused_at_definition(schema):
    with pytest.raises(UnsupportedType):
        codec_from_schema(schema)


def test_an_outside_reference_is_not_fetched(tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"type": "integer"}')
    with pytest.raises(UnsupportedType, match="nothing is fetched"):
        codec_from_schema({"items": {"$ref": other.as_uri()}})


def test_a_reference_to_itself_ends():
    with pytest.raises(SchemaMismatch, match="refers to itself"):
        codec_from_schema({"$ref": "#"}).decode(1)


def test_recursive_unions_do_not_take_exponential_time():
    branches = [
        {"type": "object", "properties": {"child": {"$ref": "#"}, "op": {"const": op}}}
        for op in "ab"
    ]
    codec = codec_from_schema({"anyOf": [*branches, {"type": "integer"}]})

    def nest(value):
        for _ in range(60):
            value = {"child": value, "op": "b"}
        return value

    assert codec.decode(nest("1")) == nest(1)
    with pytest.raises(SchemaMismatch, match="child: expected an object or an integer, got true"):
        codec.decode(nest(True))


def test_a_multiple_is_judged_by_its_decimal_digits():
    cents = codec_from_schema({"multipleOf": 0.01})
    assert [cents.decode(value) for value in (19.99, 0.07, 10**400, "a")] == [
        19.99,
        0.07,
        10**400,
        "a",
    ]
    with pytest.raises(SchemaMismatch, match=r"multipleOf: 0\.01, got 19\.995"):
        cents.decode(19.995)


def test_unique_items_are_compared_as_json_and_not_in_pairs():
    unique = codec_from_schema({"uniqueItems": True})
    many = [1, True, "1", [], {}, [1], [True], *({"id": number} for number in range(20_000))]
    assert unique.decode(many) == many
    for twins in ([1, 1.0], [{"a": [1], "b": 2}, {"b": 2, "a": [1.0]}]):
        with pytest.raises(SchemaMismatch, match="uniqueItems"):
            unique.decode(twins)
    assert codec_from_schema({"uniqueItems": False}).decode([1, 1]) == [1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda pattern: codec_from_schema({"pattern": pattern}),
        lambda pattern: codec_for(Annotated[str, Meta(pattern=pattern)]),
    ],
)
def test_a_pattern_ends_where_the_text_does(make):
    with pytest.raises(SchemaMismatch, match="must"):
        make("^[a-z]+$").decode("main\n")
    for pattern, text in [(r"^\$[$][]$][^]$]$", "$$$a"), (r"^a\\$", "a\\"), ("(?m)^a$", "a\nb")]:
        assert make(pattern).decode(text) == text
