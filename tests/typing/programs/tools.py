"""Tools, toolkits and middleware carry what they need."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Never, assert_type

from uaifx import (
    Context,
    Env,
    InteractionTool,
    LanguageModel,
    LocalTool,
    Next,
    ProviderTool,
    Request,
    SignalTool,
    Tool,
    ToolCall,
    ToolContext,
    Toolkit,
    ToolResult,
    agent,
    agent_tool,
    middleware,
    service,
    tool,
)


class A: ...


class B: ...


class C: ...


class D: ...


class E: ...


class F: ...


class G: ...


class H: ...


class Audit: ...


@tool
async def a(ctx: ToolContext[A, int], city: str) -> str:
    await ctx.emit(1)
    # rejected: argument int
    await ctx.emit("one")
    # rejected: lookup B
    service(ctx, B)
    return city


@tool(timeout=3, name="bee")
def b(ctx: ToolContext[B, int]) -> None:
    # rejected: argument int
    ctx.emit_from_thread("one")


@tool
async def c(ctx: Context[C]) -> None: ...


class Shop:
    async def find(self, ctx: ToolContext[D], name: str) -> None: ...


async def handle(ctx: ToolContext[E], arguments: dict[str, Any]) -> None: ...


d = tool(Shop().find)
e = Tool.make("e", handle, parameters={"type": "object"})


@tool
async def f(ctx: ToolContext[F]) -> None: ...


@tool
async def g(ctx: ToolContext[G]) -> None: ...


@tool
async def h(ctx: ToolContext[H]) -> None: ...


def add(x: int, y: int) -> int:
    return x + y


free = tool(add)


@tool
async def loose(ctx: ToolContext[A], data: Any) -> dict[str, Any]:
    return {"data": data}


@tool(timeout=3)
def looser(ctx: ToolContext[B | C]) -> Any: ...


@tool
def by_name(*, data: dict[str, Any]) -> Any: ...


@tool
def echo(data: Any) -> Any: ...


@tool()
async def bare(ctx: ToolContext) -> None:
    await ctx.emit(object())


@middleware
async def audit(ctx: ToolContext[Audit], call: ToolCall, next: Next) -> ToolResult:
    return await next(call)


def defining() -> None:
    assert_type(free, LocalTool[Never])
    assert_type(bare, LocalTool[Never])
    assert_type(loose, LocalTool[A])
    assert_type(looser, LocalTool[B | C])
    assert_type(by_name, LocalTool[Never])
    # rejected: argument Env
    Toolkit.make(loose, echo).run([]).open(Env.empty())
    Toolkit.make(*[a, a]).run([]).open(Env.empty().bind(A).to(A()))
    Toolkit.make(tool(partial(add, y=2))).run([]).open(Env.empty())


def making() -> None:
    assert_type(Toolkit.make(), Toolkit[Never])
    assert_type(Toolkit.make(a), Toolkit[A])
    assert_type(Toolkit.make(a, b), Toolkit[A | B])
    assert_type(Toolkit.make(a, b, c), Toolkit[A | B | C])
    assert_type(Toolkit.make(a, b, c, d), Toolkit[A | B | C | D])
    assert_type(Toolkit.make(a, b, c, d, e), Toolkit[A | B | C | D | E])
    assert_type(Toolkit.make(a, b, c, d, e, f), Toolkit[A | B | C | D | E | F])
    assert_type(Toolkit.make(a, b, c, d, e, f, g), Toolkit[A | B | C | D | E | F | G])
    assert_type(Toolkit.make(a, b, c, d, e, f, g, h), Toolkit[A | B | C | D | E | F | G | H])
    assert_type(Toolkit.make(a, free, Tool.signal("done"), b), Toolkit[A | B])
    assert_type(Toolkit.make_namespaced("x", a, b, free), Toolkit[A | B])
    assert_type(Toolkit.from_iterable([a, a]).namespace("x"), Toolkit[A])


def beyond_eight(env: Env[A | B | C | D | E | F | G | H], few: Env[A]) -> None:
    # rejected: argument Env
    Toolkit.make(a, b, c, d, e, f, g, h, free).run([]).open(few)
    nine = Toolkit.compose(Toolkit.make(a, b, c, d, e, f, g, h), Toolkit.make(free))
    assert_type(nine, Toolkit[A | B | C | D | E | F | G | H])
    nine.run([]).open(env)
    # rejected: argument Audit
    Toolkit.compose(nine, Toolkit.make(bare).wrap(audit)).run([]).open(env)


async def running(env: Env[A]) -> None:
    kit = Toolkit.make(a, free)
    async with kit.run([]).open(env) as events:
        assert_type(events.state, Sequence[ToolResult])
    kit.wrap(audit).run([]).open(env.bind(Audit).to(Audit()))
    # rejected: argument Audit
    kit.wrap(audit).run([]).open(env)
    # rejected: argument B
    Toolkit.make(a, b).run([]).open(env)
    # rejected: assignment B
    narrow: Toolkit[A] = wider
    print(narrow)


wider: Toolkit[A | B] = Toolkit.make(a)


def delegating(request: Request, env: Env[LanguageModel], tools_only: Env[A]) -> None:
    helper = agent_tool("helper", request, Toolkit.make(a), description="")
    assert_type(helper, LocalTool[A | LanguageModel])
    assert_type(agent_tool("helper", request, description=""), LocalTool[LanguageModel])
    agent(request, Toolkit.make(helper)).open(env.bind(A).to(A()))
    # rejected: argument A
    agent(request, Toolkit.make(helper)).open(env)
    # rejected: argument LanguageModel
    Toolkit.make(helper).run([]).open(tools_only)


def narrowing(kit: Toolkit[A]) -> None:
    one = kit["a"]
    if one.kind == "local":
        assert_type(one, LocalTool[A])
    elif one.kind == "provider":
        assert_type(one, ProviderTool)
    elif one.kind == "signal":
        assert_type(one, SignalTool)
        # rejected: attribute handler
        print(one.handler)
    else:
        assert_type(one, InteractionTool)
