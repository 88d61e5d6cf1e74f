from __future__ import annotations

import functools
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import pytest
from annotated_types import Gt
from typing_extensions import TypeAliasType

from tests.tools.support import ENV
from uaifx import (
    Context,
    DuplicateToolName,
    Env,
    Failure,
    Image,
    MissingRequirement,
    Request,
    Tool,
    ToolCall,
    ToolContext,
    Toolkit,
    ToolValidationError,
    UnsupportedType,
    middleware,
    service,
    tool,
)
from uaifx.testing import ScriptedModel
from uaifx.tools.commands import command

if TYPE_CHECKING:
    from sqlite3 import Connection


class Db: ...


@dataclass
class Query:
    text: str


async def search(prefix: Connection, ctx: ToolContext[Db], text: str) -> str:
    """Search.

    Args:
        text: What to find.
    """
    return prefix + service(ctx, Db) + text


def keyword_search(prefix: Connection, text: str) -> str:
    return f"{prefix}b{text}"


class Index:
    async def search(self, ctx: Context[Db], text: str) -> str:
        return await search("a", ctx, text)

    async def __call__(self, ctx: ToolContext[Db], text: str) -> str:
        return await search("a", ctx, text)


@functools.wraps(Index().search)
def behind_a_sync_wrapper(*args, **kwargs):
    return Index().search(*args, **kwargs)


async def result_of(one, **input):
    env = Env.empty().bind(Db).to("b")
    events = await Toolkit.make(one).run([ToolCall("1", one.name, input)]).collect().run(env)
    return events[-1].result


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Index().search, "search"),
        (Index(), "Index"),
        (functools.partial(Index()), "Index"),
        (functools.partial(search, "a"), "search"),
        (functools.update_wrapper(functools.partial(search, "a"), search), "search"),
        (functools.partial(keyword_search, prefix="a"), "keyword_search"),
        (behind_a_sync_wrapper, "search"),
    ],
)
async def test_any_callable_is_a_tool(function, name):
    one = tool(function)
    assert (one.kind, one.name, one.handler) == ("local", name, function)
    assert list(one.descriptor.parameters["properties"]) == ["text"]
    assert (await result_of(one, text="c")).value == "abc"


def test_the_docstring_describes_and_options_override():
    plain = tool(functools.partial(search, "a"))
    assert plain.description == "Search."
    assert plain.descriptor.parameters["properties"]["text"]["description"] == "What to find."
    named = tool(name="find", description="Find.", strict=True)(plain.handler)
    assert (named.name, named.description, named.descriptor.strict) == ("find", "Find.", True)


async def test_parameters_as_a_class_or_a_schema():
    def measure(extra, query: Connection) -> Annotated[int, Gt(0)]:
        """Measure."""
        return len(query.text) + extra

    typed = Tool.make("measure", functools.partial(measure, 0), parameters=Query)
    assert typed.description == "Measure."
    assert (await result_of(typed, text="abc")).value == 3
    assert (await result_of(typed, text="")).kind == "output_validation_error"

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    raw = Tool.make("raw", lambda arguments: arguments["n"], parameters=schema)
    assert (await result_of(raw, n=2)).value == 2
    assert (await result_of(raw)).kind == "input_validation_error"


def test_mistakes_show_at_definition():
    def generator():
        yield

    def unresolved(ctx: ToolContext[Connection]): ...
    def opaque(db: Db): ...
    def opaque_result() -> Db: ...

    for define, error, message in [
        (lambda: tool(generator), TypeError, "generator"),
        (lambda: tool(unresolved), TypeError, "Cannot resolve"),
        (lambda: tool(opaque), UnsupportedType, "opaque.db"),
        (lambda: tool(opaque_result), UnsupportedType, "output of opaque_result"),
        (lambda: tool("search"), TypeError, "name="),
        (lambda: tool(Index(), name="a b"), ValueError, "tool name"),
        (lambda: tool(Index(), timeout=0), ValueError, "timeout"),
        (lambda: Tool.make("t", lambda: 1, parameters=Query), TypeError, "one value"),
        (lambda: Tool.signal("t", parameters=int), UnsupportedType, "must be an object"),
        (lambda: middleware(lambda ctx, call, next: None), TypeError, "ToolContext"),
        (lambda: Toolkit.make(search), TypeError, "@tool"),
        (lambda: Toolkit.compose(tool(Index())), TypeError, "Toolkit.make"),
        (lambda: Toolkit.make().wrap(search), TypeError, "@middleware"),
        (lambda: Toolkit.make().run([], concurrency=0), ValueError, "concurrency"),
        (lambda: Toolkit.make_namespaced("x" * 60, tool(Index())), ValueError, "at most 64"),
    ]:
        with pytest.raises(error, match=message):
            define()


def test_only_local_tools_have_a_handler():
    web = Tool.provider("web_search", provider="anthropic", config={"max_uses": 2})
    done, ask = Tool.signal("done", parameters=Query), Tool.interaction("ask")
    assert [one.kind for one in (web, done, ask)] == ["provider", "signal", "interaction"]
    assert not any(hasattr(one, "handler") for one in (web, done, ask))
    assert (web.descriptor.provider, web.descriptor.config) == ("anthropic", {"max_uses": 2})
    assert done.decode_args({"text": "a"}) == Query("a")
    with pytest.raises(ToolValidationError, match="done: text"):
        done.decode_args({"text": 1})


def test_clashes_are_all_named_with_their_sources():
    one, other = tool(Index().search), tool(functools.partial(search, "a"))
    with pytest.raises(DuplicateToolName, match=r"Index\.search and \S+\.search; 'done'"):
        Toolkit.make(one, other, Tool.signal("done"), Tool.signal("done"))
    assert Toolkit.from_iterable([one, other])["search"] is other


def test_a_toolkit_is_an_immutable_mapping_that_a_request_takes():
    kit = Toolkit.make_namespaced("docs", tool(Index().search), Tool.provider("web", provider="p"))
    assert list(kit) == ["docs__search", "web"]
    assert Request(ScriptedModel.model, prompt="a", tools=kit).tools == kit.descriptors()
    with pytest.raises(TypeError):
        kit["other"] = kit["web"]


def test_a_missing_service_names_the_tools_and_middleware_that_need_it():
    @middleware
    async def audit(ctx: ToolContext[Db], call, next): ...

    kit = Toolkit.make(tool(Index().search), tool(Index())).wrap(audit).namespace("a")
    with pytest.raises(MissingRequirement) as caught:
        kit.run([]).open(Env.empty())
    assert caught.value.missing == {Db: ("a__search", "middleware audit", "a__Index")}


async def test_a_command_tool_is_defined_and_called_through_tool():
    class Sizes:
        @command()
        def of(self, text: str) -> int: ...

    @Sizes.of.handler
    async def of(ctx: ToolContext, io, text: str) -> int:
        return len(text)

    sizes = Tool.definition("sizes", Sizes, version="2.1")
    client = Tool.client(sizes, sizes.implement(of))
    assert (sizes.version, await client.using(ENV).of("four")) == ("2.1", 4)


@pytest.mark.parametrize(
    ("returns", "schema"),
    [
        (Awaitable[int], {"type": "integer"}),
        (Coroutine[Any, Any, int | Failure], {"type": "integer"}),
        (TypeAliasType("Count", int | Failure), {"type": "integer"}),
        (list[TypeAliasType("Picture", Image)], {}),
        (NoReturn, {}),
    ],
    ids=str,
)
def test_the_output_is_what_an_annotation_comes_to(returns, schema):
    def handler(): ...

    handler.__annotations__["return"] = returns
    assert tool(handler).output.schema == schema
