"""Our values print and hash as those of `attrs.frozen` do."""

import attrs
import pytest

from uaifx import Image, Ok, Origin, Request, Text, ToolCall, model, user


def made_by_attrs(value):
    twin = attrs.make_class(type(value).__name__, {}, bases=(type(value),), frozen=True)
    copy = object.__new__(twin)
    for field in attrs.fields(twin):
        object.__setattr__(copy, field.name, getattr(value, field.name))
    return copy


@pytest.mark.parametrize(
    "value",
    [
        user("Hi", Image(b"secret", "image/png")),
        Image(b"secret", "image/png"),
        Origin("openai", "openai", "gpt-5", {"signature": "secret"}),
        Request(model("openai:gpt-5", api_key="secret"), headers={"x-key": "secret"}),
    ],
)
def test_a_value_prints_as_attrs_prints_it(value):
    assert repr(value) == repr(made_by_attrs(value))
    assert "secret" not in repr(value)


def test_a_value_that_holds_itself_prints():
    result = Ok(items := [])
    items.append(result)
    assert repr(result).startswith("Ok(value=[...], ")


def test_equal_values_hash_alike_though_they_hold_json():
    assert len({ToolCall("1", "f", {"a": [1]}), ToolCall("1", "f", {"a": [1]})}) == 1
    assert len({hash(Text(str(number))) for number in range(100)}) == 100
