"""Installing middleware, typed middleware, and handles."""

from typing import Literal

import attrs
import pytest

from tests.tools.support import ENV, outcomes
from uaifx import (
    Context,
    Env,
    Failure,
    Middleware,
    MissingRequirement,
    Ok,
    Tool,
    ToolContext,
    Toolkit,
    layer,
    middleware,
    service,
    tool,
)
from uaifx.tools import Card, HandleConsumed, ShapeMismatch, UnsupportedType, Wallet, allow


def tagging(tag):
    @middleware
    async def add_tag(ctx: ToolContext, call, next):
        return Ok(tag + (await next(call)).value)

    return add_tag


@tool
async def dot() -> str:
    return "."


@tool
async def wait(seconds: float, unit: Literal["s"] = "s") -> float:
    """Wait."""
    return seconds


async def outcome(kit, name, env=ENV, handles=None, **input):
    return outcomes([await kit.call(env, name, input, handles=handles or {})])[0]


@pytest.mark.parametrize(
    ("merge", "order"),
    [(None, "EFbaji."), ("prepend", "EFbaji."), ("append", "EFjiba."), ("replace", "EFba.")],
)
async def test_merge_modes_order_the_lists_and_keep_the_environments(merge, order):
    own = dot.with_middleware(tagging("a"), merge=merge).with_middleware(tagging("b"))
    kit = Toolkit.make(own).wrap(tagging("i")).wrap(tagging("j")).namespace("n")
    env = ENV.with_middleware(tagging("E")).with_middleware(tagging("F"))
    assert await outcome(kit, "n__dot", env) == order


async def test_only_selects_tools():
    kit = Toolkit.make(dot, dot.renamed("other"), Tool.signal("stop"))
    wrapped = kit.wrap(tagging("i"), only=["other"])
    assert [await outcome(wrapped, name) for name in ("dot", "other")] == [".", "i."]
    for name in ("typo", "stop"):
        with pytest.raises(ValueError, match=f"no local tool named '{name}'"):
            kit.wrap(tagging("i"), only=[name])


@middleware
async def signing(ctx: ToolContext[str], call, next):
    return Ok(service(ctx, str) + (await next(call)).value)


async def test_environment_wide_middleware_keeps_its_services_and_reaches_nested_calls():
    @tool
    async def outer(ctx: ToolContext) -> str:
        return await outcome(Toolkit.make(dot), "dot", ctx.bind(str).to("forged"))

    with pytest.raises(MissingRequirement, match="needed by middleware signing"):
        ENV.with_middleware(signing)
    env = ENV.bind(str).to("A").with_middleware(signing).bind(str).to("B")
    assert await outcome(Toolkit.make(outer), "outer", env) == "AA."


async def test_policy_passes_through_a_layer_and_a_layer_can_add_to_it():
    @layer
    async def tagged(ctx: Context) -> Env[int]:
        return ctx.bind(int).to(1).with_middleware(tagging("L"))

    async with ENV.with_middleware(tagging("E")).provide(tagged()) as env:
        assert await outcome(Toolkit.make(dot), "dot", env) == "EL."


async def test_a_renamed_call_starts_at_the_top_and_cannot_go_in_circles():
    @middleware
    async def swapping(ctx: ToolContext, call, next):
        return await next(attrs.evolve(call, name="dot" if call.name == "old" else "old"))

    kit = Toolkit.make(dot.with_middleware(tagging("a")), dot.renamed("old"))
    env = ENV.with_middleware(tagging("E"))
    assert await outcome(kit.wrap(swapping, only=["old"]), "old", env) == "EEa."
    assert await outcome(kit.wrap(swapping), "old") == "execution_error"


@attrs.frozen
class Minutes:
    minutes: int


@attrs.frozen
class Seconds:
    seconds: int


async def convert(ctx: ToolContext[int], given: Minutes, next):
    return await next(Seconds(given.minutes * service(ctx, int)))


def typed(parameters=Seconds, **options):
    return Middleware.typed(
        "in_minutes", parameters=parameters, presented=Minutes, handler=convert, **options
    )


async def test_typed_middleware_presents_its_shape_and_adds_its_requirements():
    kit = Toolkit.make(wait, dot).wrap(typed(description="In minutes."), only=["wait"])
    shown, env = kit.descriptors()[0], ENV.bind(int).to(60)
    assert (shown.description, [*shown.parameters["properties"]]) == ("In minutes.", ["minutes"])
    assert await outcome(kit, "wait", env, minutes=2) == 120
    assert await outcome(kit, "wait", env, seconds=2) == "input_validation_error"
    with pytest.raises(MissingRequirement, match="in_minutes"):
        await outcome(kit, "wait", minutes=2)


async def test_a_wallet_sees_both_shapes():
    kit, env = Toolkit.make(wait.with_middleware(typed())), ENV.bind(int).to(60)
    outer, inner = allow("wait", minutes=2), allow("wait", seconds=120)
    for rules, expected in ([outer], "denied"), ([inner], "denied"), ([outer, inner], 120):
        assert await outcome(kit, "wait", env.with_policy(Wallet(Card(*rules))), minutes=2) == (
            expected
        )


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"seconds": str}, "seconds is string"),
        ({"seconds": int | None}, "seconds is null"),
        ({"unit": Literal["s"]}, "requires arguments.seconds"),
        ({"seconds": int, "extra": int}, "has no arguments.extra"),
        ({"seconds": int, "unit": Literal["s", "h"]}, "may be 'h'"),
    ],
)
def test_a_mismatch_is_an_error_when_installed(fields, problem):
    shape = attrs.make_class("Shape", {name: attrs.field(type=t) for name, t in fields.items()})
    for install in (wait.with_middleware, Toolkit.make(wait).wrap):
        with pytest.raises(ShapeMismatch, match=f"in_minutes does not fit wait: .*{problem}"):
            install(typed(shape))


def test_typed_middleware_must_fit_what_the_layer_behind_it_presents():
    with pytest.raises(ShapeMismatch):
        wait.with_middleware(typed()).with_middleware(typed())


def test_mistakes_in_installing():
    with pytest.raises(TypeError, match="is typed"):
        ENV.bind(int).to(60).with_middleware(typed())
    with pytest.raises(TypeError, match="@middleware"):
        ENV.with_middleware(convert)
    with pytest.raises(UnsupportedType, match="classes with fields"):
        typed(int)
    with pytest.raises(ValueError, match="merge"):
        dot.with_middleware(signing, merge="instead")


@tool
async def delegate(ctx: ToolContext, times: int = 1) -> list[object]:
    kit = Toolkit.make(dot, wait)
    inner = [await outcome(kit, "dot", ctx, dict(ctx.handles)) for _ in range(times)]
    return [*inner, await outcome(kit, "wait", ctx, seconds=1)]


async def test_a_card_moves_into_the_call_and_narrows_what_the_handler_starts():
    kit, card = Toolkit.make(delegate), Card(allow("dot"))
    assert await outcome(kit, "delegate", handles={"card": card}) == [".", "denied"]
    with pytest.raises(HandleConsumed, match="card was forwarded already"):
        await outcome(kit, "delegate", handles={"card": card})


async def test_a_card_that_is_passed_cannot_widen_a_wallet():
    env = ENV.with_policy(Wallet(Card(allow("delegate"), allow("dot"))))
    result = await outcome(Toolkit.make(delegate), "delegate", env, {"card": Card(allow("*"))})
    assert result == [".", "denied"]


async def test_forwarding_twice_is_an_error():
    kit, card = Toolkit.make(delegate), Card(allow("*"))
    with pytest.raises(HandleConsumed):
        await kit.call(ENV, "delegate", {}, handles={"a": card, "b": card})
    result = await kit.call(ENV, "delegate", {"times": 2}, handles={"card": card})
    assert isinstance(result.exception, HandleConsumed)


async def test_a_retry_is_fine_until_a_handle_was_consumed():
    attempts = []

    @middleware
    async def flaky(ctx: ToolContext, call, next):
        return await next(call) if attempts else Failure("execution_error", "Busy.")

    @middleware
    async def thrice(ctx: ToolContext, call, next):
        for _ in range(2):
            attempts.extend(outcomes([await next(call)]))
        with pytest.raises(HandleConsumed):
            await next(call)
        return await next(call, {"card": ctx.handles["card"].derive(allow("wait"))})

    kit = Toolkit.make(delegate).wrap(flaky).wrap(thrice)
    assert await outcome(kit, "delegate", handles={"card": Card(allow("*"))}) == ["denied", 1]
    assert attempts == ["execution_error", [".", 1]]
