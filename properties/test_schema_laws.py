"""For generated types: the schema, the decoder and the encoder agree."""

import dataclasses
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import attrs
from annotated_types import Interval, Len, MultipleOf
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from uaifx.llm import decode_json, encode_json
from uaifx.testing.strategies import json_for
from uaifx.tools.schema import SchemaMismatch, codec_for, codec_from_schema

Suit = Enum("Suit", {"HEART": "heart", "SPADE": "spade"})
Rank = Enum("Rank", {"ACE": 1, "TWO": 2})

PLAIN = [
    *(str, int, float, bool, None, Any, Suit, Rank, Literal["a", 1, False]),
    Annotated[int, Interval(ge=-3, lt=40), MultipleOf(2)],
    Annotated[float, Interval(gt=0, le=1)],
    Annotated[str, Len(1, 3)],
]
FORMATTED = [date, datetime, time, timedelta, UUID, Decimal, PurePosixPath]


@st.composite
def classes(draw, children):
    required = draw(st.dictionaries(st.sampled_from("abc"), children, max_size=2))
    match draw(st.sampled_from(["attrs", "dataclass", "TypedDict", "NamedTuple"])):
        case "attrs":
            fields = {f"_{name}": attrs.field(type=t or type(None)) for name, t in required.items()}
            return attrs.make_class("Made", fields | {"z": attrs.field(type=int, default=0)})
        case "dataclass":
            return dataclasses.make_dataclass("Made", [*required.items(), ("z", str, "")])
        case "TypedDict":
            return TypedDict("Made", required | {"z": NotRequired[draw(children)]})
        case _:
            return NamedTuple("Made", list(required.items()))


def types_from(leaves):
    def containers(children):
        return st.one_of(
            classes(children),
            children.map(lambda t: list[t]),
            children.map(lambda t: Annotated[tuple[t, ...], Len(1, 2)]),
            st.builds(lambda a, b: tuple[a, b], children, children),
            st.builds(lambda k, t: dict[k, t], st.sampled_from([str, int, Suit, Rank]), children),
            st.builds(lambda a, b: Annotated[a, "First."] | b, children, children),
            st.sampled_from([set[int], frozenset[str], set[Suit]]),
        )

    return containers(st.recursive(st.sampled_from(leaves), containers, max_leaves=4))


TYPES = types_from(PLAIN + FORMATTED)
WORDS = st.sampled_from(["a", "b", "z", "1", "1.5", "true", "heart", "2025-01-31", "P1D", "[", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(WORDS, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


def assert_encodes_validly(codec, value):
    encoded = codec.encode(value)
    Draft202012Validator(codec.schema).validate(encoded)
    assert repr(decode_json(encode_json(encoded))) == repr(encoded)
    return encoded


@given(TYPES, st.data())
def test_valid_input_decodes_and_encodes_validly(annotation, data):
    codec = codec_for(annotation)
    Draft202012Validator.check_schema(codec.schema)
    Draft202012Validator(codec.schema).validate(valid := data.draw(json_for(codec.schema)))
    value = codec.decode(valid)
    assert codec.decode(assert_encodes_validly(codec, value)) == value


@settings(max_examples=3 * settings().max_examples)
@given(TYPES, st.lists(JSON, min_size=3, max_size=3))
def test_any_json_gives_a_valid_value_or_a_mismatch(annotation, inputs):
    codec = codec_for(annotation)
    for sent in inputs:
        try:
            value = codec.decode(sent)
        except SchemaMismatch as error:
            message = str(error)
        else:
            message = ""
            assert_encodes_validly(codec, value)
        assert len(message.encode()) < 3000


@given(types_from(PLAIN), JSON, st.data())
def test_a_raw_schema_keeps_valid_input_and_gives_nothing_invalid(annotation, sent, data):
    schema = codec_for(annotation).schema
    codec = codec_from_schema(schema)
    valid = data.draw(json_for(schema))
    assert repr(codec.decode(valid)) == repr(valid)
    try:
        value = codec.decode(sent)
    except SchemaMismatch:
        return
    Draft202012Validator(schema).validate(value)
