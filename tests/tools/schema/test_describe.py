from __future__ import annotations

import functools
import json
import subprocess
import sys
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

import pytest

from uaifx.tools.schema import SchemaMismatch, UnsupportedType, describe

if TYPE_CHECKING:
    from socket import socket


async def search(ctx: socket, query: str, limit: int = 10, *, on: date | None = None) -> list[str]:
    """Search the index.

    Args:
        ctx: Not for the model.
        query: What to find.
    """


ARGUMENTS = describe(search, skip=1).arguments


def test_a_function():
    signature = describe(search, skip=1)
    assert (signature.name, signature.description) == ("search", "Search the index.")
    assert signature.returns == list[str]
    assert signature.arguments.schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to find."},
            "limit": {"type": "integer", "default": 10},
            "on": {
                "anyOf": [{"type": "string", "format": "date"}, {"type": "null"}],
                "default": None,
            },
        },
        "required": ["query"],
        "additionalProperties": False,
    }


def test_null_means_left_out_only_where_it_is_not_a_value():
    assert ARGUMENTS.decode({"query": "a", "limit": None, "on": None}) == {"query": "a", "on": None}
    with pytest.raises(SchemaMismatch, match="query: expected a string, got null"):
        ARGUMENTS.decode({"query": None})


def test_argument_text():
    once = json.dumps({"query": "a"})
    assert ARGUMENTS.decode(once) == ARGUMENTS.decode(json.dumps(once)) == {"query": "a"}
    assert describe(lambda: None).arguments.decode("") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1}{"a":2}', "trailing characters"),
        ('{"a":', "truncated"),
        ("[1]", "expected an object, got an array"),
        ("null", "expected an object, got null"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("\ud800", "expected one JSON object"),
    ],
)
def test_text_that_is_no_object_never_becomes_empty_arguments(text, message):
    with pytest.raises(SchemaMismatch, match=message):
        describe(lambda: None).arguments.decode(text)


@pytest.mark.parametrize(
    "docstring",
    [
        "Add.\n\nArgs:\n    a (int): One\n        more.\n\nReturns:\n    Sum.\n\nNotes\n-----\nOk",
        "Add.\n\nParameters\n----------\na : int\n    One\n    more.\n\nNotes\n-----\nOk",
        "Add.\n\n:param int a: One\n    more.\n:type a: int\n:returns: Sum.\n\nNotes\n-----\nOk",
        "Add.\r\n\r\nArgs:\r\n  \r\n    a: One\r\n        more.\r\n\r\nNotes\r\n-----\r\nOk",
    ],
)
def test_docstring_styles_keep_the_prose_after_a_section(docstring):
    def add(a: int, b: Annotated[int, "Two."]): ...

    add.__doc__ = docstring
    signature = describe(add)
    assert signature.description == "Add.\n\nNotes\n-----\nOk"
    properties = signature.arguments.schema["properties"]
    assert [p["description"] for p in properties.values()] == ["One\nmore.", "Two."]
    assert signature.returns is Any


def test_a_malformed_section_stays_in_the_description():
    def add(a: int):
        """Add.

        Args:
            a is a number
        """

    assert "a is a number" in describe(add).description


def test_what_a_partial_bound_is_hidden_and_cannot_be_replaced():
    def fetch(connection: socket, url: str, key: str):
        """Fetch a page."""

    bound = functools.partial(fetch, object(), key="secret")
    for function in (bound, functools.wraps(fetch)(functools.partial(bound))):
        signature = describe(function)
        assert (signature.name, signature.description) == ("fetch", "Fetch a page.")
        assert list(signature.arguments.schema["properties"]) == ["url"]
        with pytest.raises(SchemaMismatch, match="key: unknown field"):
            signature.arguments.decode({"url": "u", "key": "mine"})


def test_methods_objects_and_decorated_functions():
    class Clock:
        """Tell the time."""

        def __call__(self, day: date) -> None: ...

        def later(self, day: date) -> Clock:
            """Move on."""

    @functools.cache
    def cached(day: date): ...

    found = [describe(function) for function in (Clock(), Clock().later, cached)]
    assert [(s.name, s.description, s.returns) for s in found] == [
        ("Clock", "Tell the time.", type(None)),
        ("later", "Move on.", Clock),
        ("cached", "", Any),
    ]
    for signature in found:
        assert signature.arguments.decode({"day": "2025-01-31"}) == {"day": date(2025, 1, 31)}


def star(*items: int): ...
def stars(**items: int): ...
def positional(item: int, /): ...
def bare(item): ...
def unresolved(item: socket): ...
def binary(item: list[bytes]): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (star, r"star\.items: \*args"),
        (stars, r"stars\.items: \*\*kwargs"),
        (positional, "positional-only"),
        (bare, r"bare\.item: .*annotation"),
        (unresolved, r"unresolved\.item: cannot resolve 'socket'"),
        (binary, r"binary\.item\[\]: bytes"),
    ],
)
def test_unsupported_parameters(function, message):
    with pytest.raises(UnsupportedType, match=message):
        describe(function)


def test_simple_tools_load_no_heavy_library():
    program = (
        "import sys\nfrom uaifx.tools.schema import describe\n"
        "def f(a: int): 'Do it.'\ndescribe(f)\n"
        "print({'jsonschema', 'annotated_types', 'docstring_parser'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["- a", "* a (int)", "`a`", "**a**", "- `a`"])
def test_a_parameter_that_is_documented_in_markdown(name):
    def add(a: int): ...

    add.__doc__ = f"Add.\n\nArgs:\n    {name}: One."
    assert describe(add).arguments.schema["properties"]["a"]["description"] == "One."
