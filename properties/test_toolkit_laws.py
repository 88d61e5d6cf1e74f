"""The algebra of toolkits, judged only by what a user can observe."""

from collections import Counter

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from uaifx import (
    DuplicateToolName,
    Env,
    Failure,
    Ok,
    ToolCall,
    ToolContext,
    ToolFailure,
    Toolkit,
    ToolOutput,
    middleware,
    service,
)
from uaifx.testing import strategies

compose = Toolkit.compose
ENV = Env.empty().bind(int).to(10).bind(str).to("s").bind(bytes).to(b"b")


async def adding(ctx: ToolContext[int], n: int) -> int:
    await ctx.emit(ctx.call.name)
    return n + service(ctx, int)


async def echoing(n: int) -> list[int]:
    return [n]


async def failing(ctx: ToolContext[str], n: int) -> None:
    raise ToolFailure(service(ctx, str) * n)


@middleware
async def tagging(ctx: ToolContext[bytes], call, next):
    await ctx.emit("before")
    result = await next(call)
    return Ok([call.name, result.value]) if isinstance(result, Ok) else result


@middleware
async def denying(ctx: ToolContext, call, next):
    return Failure("denied", call.name) if call.input == {"n": 2} else await next(call)


NAMES = [*"abcdefghijkl", "x__a"]  # the last is what a namespace makes of the first
tools = strategies.tools(names=st.sampled_from(NAMES), handlers=[adding, echoing, failing])
toolkits = strategies.toolkits(tools)
prefixes = st.sampled_from(["x", "y"])
layers = st.sampled_from([tagging, denying])


async def behaviour(kit, names):
    inputs = [{"n": 1}, {"n": 2}, {"n": "many"}]
    calls = [ToolCall(f"{name}{n}", name, one) for name in names for n, one in enumerate(inputs)]
    return await kit.run(calls, concurrency=1).collect().run(ENV)


def observe(build):
    try:
        kit = build()
    except DuplicateToolName:
        return "clash"
    return {
        "descriptors": kit.descriptors(),
        "kinds": {name: one.kind for name, one in kit.items()},
        "requires": {key: set(users) for key, users in kit.requires.items()},
        "events": trio.run(behaviour, kit, [*kit, "unknown"]),
    }


@given(toolkits, toolkits, toolkits)
def test_compose_is_associative(a, b, c):
    flat = observe(lambda: compose(a, b, c))
    assert observe(lambda: compose(compose(a, b), c)) == flat
    assert observe(lambda: compose(a, compose(b, c))) == flat


@given(toolkits)
def test_the_empty_toolkit_is_the_identity(kit):
    itself = observe(lambda: kit)
    assert observe(lambda: compose(Toolkit.make(), kit)) == itself
    assert observe(lambda: compose(kit, compose())) == itself


@given(st.lists(toolkits, max_size=4))
def test_compose_fails_exactly_on_a_shared_name(kits):
    names = [name for kit in kits for name in kit]
    if shared := {name: count for name, count in Counter(names).items() if count > 1}:
        with pytest.raises(DuplicateToolName) as caught:
            compose(*kits)
        assert {name: len(sources) for name, sources in caught.value.clashes.items()} == shared
    else:
        whole = compose(*kits)
        assert list(whole) == names
        for kit in kits:
            assert trio.run(behaviour, whole, list(kit)) == trio.run(behaviour, kit, list(kit))


@given(toolkits, toolkits, prefixes)
def test_namespace_distributes_over_compose(a, b, prefix):
    together = observe(lambda: compose(a, b).namespace(prefix))
    apart = observe(lambda: compose(a.namespace(prefix), b.namespace(prefix)))
    # A provider tool keeps its name, so namespacing first can part it from a namesake.
    parted = any((a[n].kind == "provider") != (b[n].kind == "provider") for n in a.keys() & b)
    assert together == ("clash" if parted else apart)


@given(toolkits, toolkits, layers)
def test_wrap_distributes_over_compose(a, b, layer):
    together = observe(lambda: compose(a, b).wrap(layer))
    assert together == observe(lambda: compose(a.wrap(layer), b.wrap(layer)))


@given(toolkits, prefixes, layers)
def test_wrap_and_namespace_commute(kit, prefix, layer):
    wrapped_first = observe(lambda: kit.wrap(layer).namespace(prefix))
    assert wrapped_first == observe(lambda: kit.namespace(prefix).wrap(layer))


@given(toolkits)
def test_wrap_reaches_every_local_tool_and_leaves_other_kinds_alone(kit):
    wrapped = kit.wrap(tagging)
    local = [name for name in kit if kit[name].kind == "local"]
    others = [name for name in kit if name not in local]
    assert wrapped.descriptors() == kit.descriptors()
    assert set(wrapped.requires) == set(kit.requires) | ({bytes} if local else set())
    assert trio.run(behaviour, wrapped, others) == trio.run(behaviour, kit, others)
    events = trio.run(behaviour, wrapped, local)
    progress = [event for event in events if not isinstance(event, ToolOutput)]
    assert Counter(e.name for e in progress if e.event == "before") == dict.fromkeys(local, 3)
