import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

import attrs
import pytest
from annotated_types import Ge, Gt, Interval, Len, LowerCase, MinLen, MultipleOf, Timezone
from msgspec import Meta
from typing_extensions import Doc

from uaifx.llm import encode_json
from uaifx.llm._json import MAX_DEPTH
from uaifx.tools.schema import SchemaMismatch, UnsupportedType, codec_for


class Color(StrEnum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Access(Flag):
    READ = 1


class Corner(Enum):
    ORIGIN = (0, 0)


@attrs.frozen
class Point:
    x: int


ID = "12345678-1234-5678-1234-567812345678"


@pytest.mark.parametrize(
    ("annotation", "json", "value"),
    [
        (int, 2**80 + 1, 2**80 + 1),
        (float, 2**53 + 1, 2**53 + 1),
        (None, None, None),
        (Color, "red", Color.RED),
        (Literal[Color.RED], "red", Color.RED),
        (Literal[1, True], True, True),
        (int | str, "4", "4"),
        (bool | str, "false", "false"),
        (float | int, 1, 1),
        (int | float, 1.0, 1.0),
        (list[str] | str, '["a"]', '["a"]'),
        (list[int] | list[str], ["4"], ["4"]),
        (date | datetime, "2025-01-31T10:00:00", datetime(2025, 1, 31, 10)),
        (datetime | date, "2025-01-31", date(2025, 1, 31)),
        (datetime, "2025-01-31T10:00:00+00:00", datetime(2025, 1, 31, 10, tzinfo=UTC)),
        (time, "10:30:00", time(10, 30)),
        (timedelta, "P1DT30S", timedelta(1, 30)),
        (UUID, ID, UUID(ID)),
        (Decimal, "12.50", Decimal("12.50")),
        (Path, "a.txt", Path("a.txt")),
        (NewType("UserId", int), 3, 3),
        (Sequence[int], [1], [1]),
        (frozenset[int], [-1, 9, 10], frozenset({10, 9, -1})),
        (tuple[int, str], [1, "a"], (1, "a")),
        (tuple[int, ...], [1, 2], (1, 2)),
        (tuple, [1, "a"], (1, "a")),
        (tuple[()], [], ()),
        (Mapping[int, bool], {"-1": True}, {-1: True}),
        (dict[Level, int] | str, {"1": 2}, {Level.LOW: 2}),
        (dict[date, int], {"2025-01-31": 2}, {date(2025, 1, 31): 2}),
        (Annotated[float, MultipleOf(0.1)], 0.3, 0.3),
        (Annotated[int | None, Gt(0)], None, None),
    ],
)
def test_both_directions(annotation, json, value):
    codec = codec_for(annotation)
    assert codec.decode(json) == value
    assert type(codec.decode(json)) is type(value)
    assert encode_json(codec.encode(value)) == encode_json(json)


@pytest.mark.parametrize(
    ("annotation", "json", "value"),
    [
        (int, "4", 4),
        (int, 4.0, 4),
        (int, "9007199254740993", 9007199254740993),
        (float, "1e3", 1000.0),
        (float, 2, 2.0),
        (bool, "false", False),
        (bool, "true", True),
        (Level, "1", Level.LOW),
        (Literal[False], "false", False),
        (int | None, "4", 4),
        (bool | int, "1", 1),
        (list[int], '["1", 2]', [1, 2]),
        (list[Point], ['{"x": "1"}'], [Point(1)]),
        (Decimal, 0.1, Decimal("0.1")),
        (timedelta, "P2W", timedelta(14)),
    ],
)
def test_sloppy_input_is_understood(annotation, json, value):
    assert repr(codec_for(annotation).decode(json)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "json", "message"),
    [
        (int, 1.5, "expected an integer, got 1.5"),
        (int, True, "expected an integer, got true"),
        (int, "four", 'got "four"'),
        (int, "1_000", "expected an integer"),
        (int, 1e20, "may have been rounded"),
        (float, "NaN", "expected a number"),
        (float, "1e999", "expected a number"),
        (float, False, "expected a number"),
        (bool, 1, "expected true or false"),
        (bool, "no", "expected true or false"),
        (str, 4, "expected a string, got 4"),
        (Literal[1, 2], True, "expected one of 1, 2, got true"),
        (int | None, "x", "expected an integer or null"),
        (list[str], "abc", 'expected an array, got "abc"'),
        (list[str], '["a"', "truncated"),
        (tuple[int, int], [1], "length 2, got one of length 1"),
        (set[Any], [[]], "cannot be or hold arrays"),
        (dict[int, int], {"a": 1}, "a: wrong key: expected an integer"),
        (dict[int, int], {"1": 1, "01": 2}, "another key means the same"),
        (dict[str, int], {"a b": None}, '["a b"]: expected an integer, got null'),
        (date, "2025-02-30", "expected a date"),
        (datetime, "2025-01-31", "expected a date and time"),
        (Decimal, "NaN", "expected a decimal"),
        (Annotated[int, Interval(gt=0, le=5)], "6", "must be at most 5"),
        (Annotated[int, Ge(5), Ge(1)], 2, "must be at least 5"),
        (Annotated[list[int], Len(1, 2)], [], "length of at least 1, got 0"),
        (Annotated[set[int], MinLen(2)], [1, 1], "length of at least 2, got 1"),
        (Annotated[str, Meta(pattern="^a")], "b", "must match ^a"),
        (Annotated[Decimal, Gt(0)], "0.0", "must be greater than 0"),
        (Annotated[datetime, Timezone(...)], "2025-01-31T10:00", "must have a UTC offset"),
        (Annotated[time, Gt(time(9))], "10:00Z", "must be greater than 09:00:00"),
        (LowerCase[str], "A", "must satisfy islower"),
    ],
)
def test_wrong_input_is_refused(annotation, json, message):
    with pytest.raises(SchemaMismatch) as caught:
        codec_for(annotation).decode(json)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, True),
        (int, "4"),
        pytest.param(int, 10**5000, id="huge"),
        (float, math.nan),
        (list[str], "abc"),
        (Color, "blue"),
        (date, datetime(2025, 1, 31)),
        (Decimal, Decimal("Infinity")),
        (Point, {"x": 1}),
        (Annotated[int, Gt(0)], 0),
        (Any, b"bytes"),
        (Any, [math.inf]),
        (Any, {(1, 2): 3}),
        (Any, {1: "a", "1": "b"}),
        (Any, Point),
        (object, iter([])),
    ],
)
def test_wrong_output_is_refused(annotation, value):
    with pytest.raises(SchemaMismatch):
        codec_for(annotation).encode(value)


def test_any_encodes_by_run_time_type():
    value = {Level.LOW: (Point(1), {Color.RED}), "on": date(2025, 1, 31), "name": "a\udcff"}
    expected = {"1": [{"x": 1}, ["red"]], "on": "2025-01-31", "name": "a\ufffd"}
    assert repr(codec_for(Any).encode(value)) == repr(expected)


@pytest.mark.parametrize("direction", ["decode", "encode"])
def test_results_share_nothing_with_the_input(direction):
    value = {"a": [[1]]}
    getattr(codec_for(dict[str, Any]), direction)(value)["a"][0].append(2)
    assert value == {"a": [[1]]}


def test_equal_texts_decode_to_separate_lists():
    first, second = codec_for(list[list[int] | int]).decode(["[1]", "[1]"])
    assert first == second == [1]
    assert first is not second


def test_depth_is_limited_and_cycles_end():
    codec = codec_for(Any)
    value = []
    for _ in range(MAX_DEPTH - 1):
        value = [value]
    assert codec.decode(value) == codec.encode(value) == value
    cycle = []
    cycle += [cycle, cycle]
    for convert in (codec.decode, codec.encode):
        for wrong in ([value], cycle):
            with pytest.raises(SchemaMismatch, match="64 levels"):
                convert(wrong)


def test_messages_are_bounded():
    value = {f"{n}" + "k" * 10_000: "v" * 10_000 for n in range(100)}
    with pytest.raises(SchemaMismatch, match=r"and more$") as caught:
        codec_for(dict[str, int]).decode(value)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (Color, {"type": "string", "enum": ["red"]}),
        (int | None, {"anyOf": [{"type": "integer"}, {"type": "null"}]}),
        (Annotated[str, Doc("Hi"), object()], {"type": "string", "description": "Hi"}),
        (Annotated[int, Gt(0)], {"type": "integer", "exclusiveMinimum": 0}),
        (Annotated[dict, MinLen(1)], {"type": "object", "minProperties": 1}),
        (
            Annotated[date, Ge(date(2025, 1, 1)), "Day."],
            {
                "type": "string",
                "format": "date",
                "description": "Day. Must be at least 2025-01-01.",
            },
        ),
    ],
)
def test_schemas(annotation, schema):
    assert codec_for(annotation).schema == schema


@pytest.mark.parametrize(
    "annotation",
    [
        bytes,
        Callable[[], int],
        type[int],
        Access,
        Corner,
        Literal[b"a"],
        set[list[int]],
        dict[Point, int],
        list["Missing"],  # noqa: F821
        Annotated[str, Gt(0)],
        Annotated[int, MinLen(1)],
        Annotated[int | str, Gt(0)],
        Annotated[int, Meta(pattern="a")],
        Annotated[int, MultipleOf(0)],
        Annotated[date, Gt(0)],
        Annotated[Any, Gt(0)],
        Annotated[datetime, Timezone("Europe/Oslo")],
    ],
    ids=str,
)
def test_unsupported_types(annotation):
    with pytest.raises(UnsupportedType):
        codec_for(annotation)


def test_a_decimal_that_a_float_may_have_rounded_is_refused():
    codec = codec_for(Decimal)
    for exact in ("19.99", "1234567890123.45", "0.000123456789012345", "100000000000000.0"):
        assert codec.decode(float(exact)) == Decimal(exact)
    with pytest.raises(SchemaMismatch, match="write it as a string"):
        codec.decode(float("12345678901234567.89"))
