from __future__ import annotations

import sys
from dataclasses import InitVar, dataclass, field, make_dataclass
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, Required, Self, TypeVar

import attrs
import pytest
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

from uaifx.tools.schema import SchemaMismatch, UnsupportedType, codec_for, describe

T = TypeVar("T")


@attrs.frozen
class Stop:
    """A place on the way.

    Attributes:
        city: Where.
    """

    city: str
    nights: int = attrs.field(
        default=1, validator=attrs.validators.ge(1), metadata={"description": "How long."}
    )
    _tags: Annotated[list[str], "Labels."] = attrs.Factory(list)


@dataclass
class Trip:
    stops: list[Stop]
    nights: int = field(init=False)
    _cache: bytes = field(init=False, default=b"")

    def __post_init__(self):
        if not self.stops:
            raise ValueError("a trip needs a stop")
        self.nights = sum(stop.nights for stop in self.stops)


@attrs.frozen
class Add:
    left: Add | Multiply | int
    op: Literal["add"]


@attrs.frozen
class Multiply:
    left: Add | Multiply | int
    op: Literal["multiply"]


@attrs.frozen
class Left:
    child: Left | Right | None
    left: int


@attrs.frozen
class Right:
    child: Left | Right | None
    right: int


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Boxes(Box[list[T]]):
    spare: T


class Page(TypedDict, Generic[T], total=False):
    items: Required[list[T]]
    cursor: str


class Numbered(Page[int]):
    number: ReadOnly[int]
    last: Annotated[NotRequired[bool], "No more."]


Tree = TypeAliasType("Tree", "int | list[Tree]")
Loop = TypeAliasType("Loop", "int | Loop")


def refusal(annotation, value):
    with pytest.raises(SchemaMismatch) as caught:
        codec_for(annotation).decode(value)
    return str(caught.value)


def test_schema_of_a_class():
    assert codec_for(Stop).schema == {
        "type": "object",
        "description": "A place on the way.",
        "properties": {
            "city": {"type": "string", "description": "Where."},
            "nights": {"type": "integer", "description": "How long.", "default": 1},
            "tags": {"type": "array", "items": {"type": "string"}, "description": "Labels."},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


def test_computed_fields_are_output_only():
    def plan(trip: Trip): ...

    codec = codec_for(Trip)
    trip = codec.decode({"stops": [{"city": "Oslo", "nights": None, "tags": ["a"]}], "nights": 9})
    assert trip == Trip([Stop("Oslo", 1, ["a"])])
    assert codec.encode(trip) == {
        "stops": [{"city": "Oslo", "nights": 1, "tags": ["a"]}],
        "nights": 1,
    }
    assert codec.schema["properties"]["nights"] == {"type": "integer", "readOnly": True}
    assert "description" not in codec.schema
    assert list(describe(plan).arguments.schema["properties"]["trip"]["properties"]) == ["stops"]


def test_every_wrong_field_is_named():
    assert refusal(Trip, {"stops": [{"city": "A", "nights": 0}, {"town": None}, {"city": 4}]}) == (
        "stops[0]: 'nights' must be >= 1: 0; "
        'stops[1].town: unknown field (known: "city", "nights", "tags"); '
        "stops[1].city: missing, expected a string; "
        "stops[2].city: expected a string, got 4"
    )
    assert refusal(Trip, {"stops": []}) == "a trip needs a stop"


def test_a_tag_picks_the_member_to_explain():
    either = Add | Multiply
    assert refusal(either, {"op": "multiply"}).startswith("left: missing")
    assert refusal(either, {"op": "x"}) == 'op: expected one of "add", "multiply", got "x"'
    assert refusal(either, {"left": 1}) == 'op: missing, expected one of "add", "multiply"'


@pytest.mark.parametrize("leaf", [1, "1", "one"])
def test_recursive_unions_do_not_take_exponential_time(leaf):
    value, expected = {"child": None, "right": leaf}, Right(None, 1)
    for _ in range(60):
        value, expected = {"child": value, "right": 1}, Right(expected, 1)
    codec = codec_for(Left | Right)
    if leaf == "one":
        assert 'child.right: expected an integer, got "one"' in refusal(Left | Right, value)
    else:
        assert codec.decode(value) == expected == codec.decode(codec.encode(expected))


def test_a_subclass_in_a_union_keeps_its_fields():
    assert codec_for(Box | Boxes).encode(Boxes([1], 2)) == {"item": [1], "spare": 2}


def test_local_recursive_classes_with_one_name():
    def make():
        @dataclass
        class Node:
            next: Node | None = None

        return Node

    first, second = make(), make()
    schema = codec_for(first).schema
    assert schema["type"] == "object"
    assert schema["properties"]["next"]["anyOf"][0] == {"$ref": "#/$defs/Node"}
    both = codec_for(tuple[first, second])
    assert set(both.schema["$defs"]) == {"Node", "Node2"}
    assert both.decode([{"next": {}}, {"next": {}}]) == (first(first()), second(second()))


def test_generic_classes():
    assert codec_for(Boxes[int]).decode({"item": ["1"], "spare": "2"}) == Boxes([1], 2)
    assert codec_for(Box).decode({"item": "1"}) == Box("1")


def test_typed_dicts():
    codec = codec_for(Numbered)
    assert codec.schema["required"] == ["items", "number"]
    assert codec.decode({"items": ["1"], "number": 1, "last": None}) == {"items": [1], "number": 1}
    with pytest.raises(SchemaMismatch, match="number: missing"):
        codec.encode({"items": []})


def test_named_tuples_are_objects():
    class Day(NamedTuple):
        count: int
        index: str = "a"

    assert codec_for(Day).decode({"count": 1}) == Day(1)
    assert codec_for(Day).encode(Day(1)) == {"count": 1, "index": "a"}


def test_recursive_aliases():
    assert codec_for(Tree).decode([1, ["2", []]]) == [1, [2, []]]
    with pytest.raises(UnsupportedType, match="defined as itself"):
        codec_for(Loop)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the `type` statement")
def test_type_statements():
    names = {"__name__": __name__, "dataclass": dataclass}
    exec("type Nest[U] = U | list[Nest[U]]\n@dataclass\nclass Cell[U]:\n item: U", names)
    assert codec_for(names["Nest"][int]).decode([["1"]]) == [[1]]
    assert codec_for(names["Cell"][int]).decode({"item": "1"}).item == 1


def test_unsupported_fields_are_named():
    @dataclass
    class Salted:
        salt: InitVar[str]

    @dataclass
    class Growing(Generic[T]):
        inner: Growing[list[T]] | None

    outer = make_dataclass("Outer", [("files", list[Box[bytes]])])
    with pytest.raises(UnsupportedType, match=r"Outer\.files\[\]\.item: bytes has no JSON form"):
        codec_for(outer)
    with pytest.raises(UnsupportedType, match="salt"):
        codec_for(Salted)
    with pytest.raises(UnsupportedType, match="without end"):
        codec_for(Growing[int])


def test_local_classes_are_found_before_those_of_the_module():
    @dataclass
    class Leg:
        miles: int

    @dataclass
    class Stop:
        Legs = list[Leg]
        legs: Legs

    def plan(stop: Stop) -> Leg: ...

    signature = describe(plan)
    assert signature.arguments.decode({"stop": {"legs": [{"miles": 1}]}}) == {
        "stop": Stop([Leg(1)])
    }
    assert signature.returns is Leg


def test_self_is_the_class_at_hand():
    @dataclass
    class Folder:
        inside: list[Self]

    @dataclass
    class Drive(Folder): ...

    assert codec_for(Drive).decode({"inside": [{"inside": []}]}) == Drive([Drive([])])
