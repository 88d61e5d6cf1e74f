"""No schema or value makes a check take long. Each of these took seconds to years."""

from typing import Annotated

import msgspec
import pytest

from uaifx.tools.schema import SchemaMismatch, UnsupportedType, codec_for, codec_from_schema

TITLE = "Quarterly planning meeting with the whole engineering organisation!"
BACKTRACKING = [r"^(\w+\s?)*$", r"^(\w|[a-z]|\s)*$", r"^(?=(\w+\s?)*$)"]


@pytest.mark.parametrize("pattern", BACKTRACKING)
@pytest.mark.parametrize("nested", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_pattern_that_backtracks_is_a_mismatch(pattern, nested):
    raw = codec_from_schema({"items": {"pattern": pattern, **nested}})
    typed = codec_for(list[Annotated[str, msgspec.Meta(pattern=pattern)]])
    for codec in (raw, typed):
        assert codec.decode(["Plain words"]) == ["Plain words"]
        with pytest.raises(SchemaMismatch, match=r"must match|must satisfy pattern"):
            codec.decode([TITLE] * 1000)


@pytest.mark.parametrize("pattern", BACKTRACKING)
def test_so_is_one_for_keys(pattern):
    codec = codec_from_schema({"patternProperties": {pattern: {}}, "additionalProperties": False})
    assert codec.decode({"Plain words": 1}) == {"Plain words": 1}
    with pytest.raises(SchemaMismatch, match=r"must match|unknown field"):
        codec.decode({TITLE: 1})


def test_with_unevaluated_properties_a_pattern_for_keys_must_be_simple():
    def schema(pattern):
        return {"allOf": [{"patternProperties": {pattern: {}}}], "unevaluatedProperties": False}

    assert codec_from_schema(schema("^x-.+")).decode({"x-a": 1}) == {"x-a": 1}
    with pytest.raises(UnsupportedType, match="too many repetitions"):
        codec_from_schema(schema(BACKTRACKING[0]))


@pytest.mark.parametrize(
    "pattern",
    [
        "((a{1000}){1000}){1000}",
        "(" * 18 + "ab" + "c)+" * 18,
        "(" * 18 + "ab" + "c){1,}" * 18,
        "(?x)((a{200}) {2 00}) {200}",
        "((a{200})(?#){200})(?#){200}",
        "((a{200}[[:alpha:](]){200}[[:alpha:](]){200}",
        "(a{000000000000000000001000}){1000}",
    ],
)
def test_a_pattern_that_would_fill_the_memory_is_refused(pattern):
    with pytest.raises(UnsupportedType, match="too large"):
        codec_from_schema({"pattern": pattern})


def test_schemas_with_no_keyword_and_long_lists_of_required_names_are_bounded_too():
    with pytest.raises(SchemaMismatch, match="too large to check"):
        codec_from_schema({"allOf": [False] * 3000}).decode([*range(100_000)])
    with pytest.raises(SchemaMismatch, match="missing"):
        codec_from_schema({"required": [*map(str, range(9000))]}).decode({})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "Åse", "A1"),
        (r"^(?<year>\d{4})$", "2025", "25"),
        (r"^[^]$", "\n", ""),
        (r"(?x) ^\d{4} - [[:alpha:]]+ $", "2025-a", "25-a"),
    ],
)
def test_patterns_may_be_written_as_in_javascript(pattern, good, bad):
    codec = codec_from_schema({"pattern": pattern})
    assert codec.decode(good) == good
    with pytest.raises(SchemaMismatch):
        codec.decode(bad)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"contains": {}, "unevaluatedItems": False}, [*range(40_000)]),
        ({"unevaluatedProperties": {}}, dict.fromkeys(map(str, range(40_000)))),
    ],
    ids=["items", "properties"],
)
def test_many_unevaluated_entries_are_refused_but_a_result_is_kept(schema, value):
    codec = codec_from_schema(schema)
    with pytest.raises(SchemaMismatch, match="at most 2000 entries"):
        codec.decode(value)
    assert codec.encode(value) == value


def test_a_large_schema_against_a_large_value_is_given_up():
    codec = codec_from_schema({"items": {"anyOf": [{"const": n} for n in range(1000)]}})
    with pytest.raises(SchemaMismatch, match="too large to check"):
        codec.decode([999] * 20_000)


def test_integers_with_one_hash():
    alike = [n * (2**61 - 1) for n in range(40_000)]
    assert codec_from_schema({"uniqueItems": True}).decode(alike) == alike
    for kind, value in ((set[int], alike), (dict[int, int], dict.fromkeys(map(str, alike), 0))):
        with pytest.raises(SchemaMismatch, match="same hash"):
            codec_for(kind).decode(value)
    assert codec_for(set[int]).decode([7] * 40_000) == {7}
