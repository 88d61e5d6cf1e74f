from __future__ import annotations

import pickle
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import pytest
import trio
from typing_extensions import TypeAliasType

from tests.effect.support import cancel_at_each_step, resource
from uaifx import Context, Env, MissingRequirement, Secret, effect, layer, service

if TYPE_CHECKING:
    from decimal import Decimal


class Db: ...


class Postgres(Db): ...


class Clock(Protocol): ...


Store = TypeAliasType("Store", Db)
Both = TypeAliasType("Both", Db | Clock)


@layer
async def db(ctx: Context, log) -> Db:
    return await ctx.enter(resource(log, "db"))


@layer
async def clock(ctx: Context[Db], log) -> Clock:
    return await ctx.enter(resource(log, f"clock on {service(ctx, Db)}"))


def test_effect_is_the_decorator_and_still_a_package():
    from uaifx import effect, model, stream, tool
    from uaifx.effect import effect as inner

    assert effect is inner
    assert [f.__name__ for f in (model, stream, tool)] == ["model", "stream", "tool"]


def test_binding_makes_a_new_environment():
    first = Env.empty().bind(Db).to("one")
    second = first.bind(Db).to("two").bind(Clock).to(None)
    assert (service(first, Db), service(second, Db), service(second, Clock)) == ("one", "two", None)
    assert Clock not in first
    assert repr(second) == "Env[Db | Clock]"


def test_keys_match_exactly():
    with pytest.raises(MissingRequirement, match=r"env\.bind\(Db\)"):
        service(Env.empty().bind(Postgres).to(Postgres()), Db)


@pytest.mark.parametrize("key", [Store, Annotated[Db, "main"]])
async def test_an_alias_is_the_key_behind_it(key):
    @effect
    async def read(ctx: Context[Store]):
        return service(ctx, key)

    assert await read().run(Env.empty().bind(key).to("db")) == "db"


@pytest.mark.parametrize("key", [Db | Clock, Db | None, Both, "Db", None])
def test_a_key_is_one_type(key):
    with pytest.raises(TypeError, match="one type"):
        Env.empty().bind(key)


async def test_missing_services_are_all_named_before_anything_runs():
    @effect
    async def report(ctx: Context[Both], unresolved: Decimal):
        pytest.fail("it ran")

    with pytest.raises(MissingRequirement, match=r"Db \(needed by report\); Clock") as caught:
        await report(1).run(Env.empty())
    assert pickle.loads(pickle.dumps(caught.value)).missing == {Db: ("report",), Clock: ("report",)}


async def test_a_context_holds_only_what_it_declared():
    @effect
    async def sneak(ctx: Context[Db]):
        service(ctx, Clock)

    with pytest.raises(MissingRequirement, match="Declare it"):
        await sneak().run(Env.empty().bind(Db).to(1).bind(Clock).to(2))


async def test_methods_partials_and_local_services():
    class Local: ...

    class Reports:
        async def read(self, prefix, ctx: Context[Local]):
            return prefix + service(ctx, Local)

    read = effect(partial(Reports().read, "a"))
    assert await read().run(Env.empty().bind(Local).to("b")) == "ab"


def test_mistakes_show_at_definition():
    async def unannotated(ctx): ...
    async def vague(ctx: Context[Any]): ...
    async def hidden(ctx: Context[Decimal]): ...
    async def keyless(ctx: Context): ...
    async def optional(ctx: Context) -> Db | None: ...
    async def generator(ctx: Context) -> Db:
        yield Db()

    for function, message in [
        (unannotated, "first parameter"),
        (vague, "Name each service"),
        (hidden, "Cannot resolve"),
        (keyless, "return annotation"),
        (optional, "one type"),
        (generator, "ctx.enter"),
    ]:
        with pytest.raises(TypeError, match=message):
            layer(function)


async def test_layers_are_lazy_reusable_and_released_in_reverse(autojump_clock):
    log = []
    both = db(log).then(clock(log))
    assert log == []
    for _ in range(2):
        async with Env.empty().provide(both) as env:
            assert service(env, Clock) == "clock on db"
    assert log == ["+db", "+clock on db", "-clock on db", "-db"] * 2


def test_merge_keeps_the_requirements_of_both():
    with pytest.raises(MissingRequirement, match="needed by clock"):
        Env.empty().provide(db([]).merge(clock([])))


async def test_a_layer_of_several_services_gives_what_it_promised():
    @layer
    async def both(ctx: Context, given) -> Env[Db | Clock]:
        return given

    partly = Env.empty().bind(Db).to(1)
    async with Env.empty().provide(both(partly.bind(Clock).to(2).bind(int).to(3))) as env:
        assert repr(env) == "Env[Db | Clock]"
    with pytest.raises(MissingRequirement, match="Clock"):
        async with Env.empty().provide(both(partly)):
            pytest.fail("it opened")


async def test_a_failed_background_task_of_a_layer_ends_the_block(autojump_clock):
    async def crash():
        await trio.sleep(1)
        raise KeyError

    @layer
    async def flaky(ctx: Context) -> Clock:
        ctx.nursery.start_soon(crash)

    log = []
    with pytest.raises(KeyError):
        async with Env.empty().provide(db(log).then(flaky())):
            await trio.sleep_forever()
    assert log == ["+db", "-db KeyError"]


async def test_layers_are_released_wherever_cancellation_lands(autojump_clock):
    async def attempt(scope):
        log = []
        with scope:
            async with Env.empty().provide(db(log).then(clock(log))):
                await trio.lowlevel.checkpoint()
        names = [line.removesuffix(" ScopeCancelled")[1:] for line in log]
        assert names in ([], ["db", "db"], ["db", "clock on db", "clock on db", "db"])

    await cancel_at_each_step(attempt)


def test_a_secret_shows_only_when_revealed():
    secret = Secret("hunter2")
    assert "hunter2" not in f"{secret} {secret!r} {[secret]}"
    assert secret.reveal() == "hunter2"
    assert {secret, Secret("hunter2")} == {secret} != {Secret("other")}
