import signal
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
import trio.testing

from tests.effect.support import cancel_at_each_step, freed_without_gc, resource
from uaifx import Context, Env, effect
from uaifx.effect import RELEASE_GRACE, open_plain_nursery


@effect
async def using(ctx: Context, *managers, then=trio.lowlevel.checkpoint):
    for manager in managers:
        await ctx.enter(manager)
    await then()
    return "done"


async def run(work):
    return await work.run(Env.empty())


async def fail():
    raise KeyError("work")


async def test_tasks_stop_before_resources_are_released(autojump_clock):
    log = []

    async def background():
        try:
            await trio.sleep_forever()
        finally:
            log.append("stopped")

    @effect
    async def work(ctx: Context):
        ctx.nursery.start_soon(background)
        with trio.move_on_after(1):  # a resource outlives the cancel scope that it was entered in
            await ctx.enter(resource(log, "a"))
            await trio.sleep(2)
        return await ctx.enter(resource(log, "b"))

    assert await run(work()) == "b"
    assert log == ["+a", "+b", "stopped", "-b", "-a"]


async def test_every_resource_is_released_wherever_cancellation_lands(autojump_clock):
    async def attempt(scope):
        log, result = [], None

        async def finish():
            await trio.lowlevel.checkpoint()
            log.append("finished")

        with scope:
            result = await run(using(resource(log, "a"), resource(log, "b"), then=finish))
        if "finished" in log:
            assert (result, log) == ("done", ["+a", "+b", "finished", "-b", "-a"])
        else:
            opened = [line[1] for line in log if line[0] == "+"]
            assert scope.cancelled_caught
            assert log[len(opened) :] == [f"-{name} ScopeCancelled" for name in opened[::-1]]

    await cancel_at_each_step(attempt)


async def test_a_transaction_around_a_nursery_does_not_commit_when_cancelled(autojump_clock):
    log = []

    @asynccontextmanager
    async def transaction():
        async with resource(log, "tx"), trio.open_nursery():
            yield
        log.append("committed")

    with trio.move_on_after(1) as scope:
        await run(using(transaction(), then=trio.sleep_forever))
    assert scope.cancelled_caught
    assert log == ["+tx", "-tx BaseExceptionGroup"]


async def test_a_resource_sees_the_failure_and_cannot_hide_it(autojump_clock):
    @asynccontextmanager
    async def hiding():
        with suppress(KeyError):
            yield

    log = []
    with pytest.raises(KeyError, match="work") as caught:
        await run(using(resource(log, "a"), trio.open_nursery(), hiding(), then=fail))
    assert log == ["+a", "-a KeyError"]
    assert caught.value.__context__ is None


async def test_a_failed_exit_is_seen_by_the_resources_below_it(autojump_clock):
    log = []
    with pytest.raises(OSError, match="flush"):
        await run(using(resource(log, "tx"), resource(log, "file", error=OSError("flush"))))
    assert log[2:] == ["-file", "-tx OSError"]


async def test_a_failed_exit_replaces_the_failure_as_in_a_with_statement(autojump_clock):
    with pytest.raises(OSError, match="flush") as caught:
        await run(using(resource([], "file", error=OSError("flush")), then=fail))
    assert isinstance(caught.value.__context__, KeyError)


async def test_a_failed_exit_outranks_a_cancellation(autojump_clock):
    with pytest.raises(OSError, match="flush"), trio.move_on_after(1):
        await run(using(resource([], "file", error=OSError("flush")), then=trio.sleep_forever))


async def test_a_failed_entry_is_raised_by_enter(autojump_clock):
    @asynccontextmanager
    async def refusing():
        await fail()
        yield

    @effect
    async def work(ctx: Context):
        with pytest.raises(KeyError):
            await ctx.enter(refusing())
        return "went on"

    assert await run(work()) == "went on"


async def test_a_resource_that_crashes_ends_the_work(autojump_clock):
    @asynccontextmanager
    async def crashing():
        async def later():
            await trio.sleep(1)
            await fail()

        async with open_plain_nursery() as nursery:
            nursery.start_soon(later)
            yield

    log = []
    with pytest.raises(KeyError):
        await run(using(resource(log, "a"), crashing(), then=trio.sleep_forever))
    assert log == ["+a", "-a ScopeCancelled"]


async def test_without_cancellation_an_exit_takes_as_long_as_it_needs(autojump_clock):
    assert await run(using(resource([], "slow", closing=100))) == "done"
    assert trio.current_time() == 100


@pytest.mark.parametrize("work", [trio.sleep_forever, trio.lowlevel.checkpoint])
async def test_a_stuck_exit_is_cut_off_and_is_no_success(work, caplog, autojump_clock):
    log = []
    with trio.move_on_after(1) as scope:
        await run(using(resource(log, "a"), resource(log, "stuck", closing=100), then=work))
    assert scope.cancelled_caught
    assert trio.current_time() == 1 + RELEASE_GRACE
    assert log[2:] == ["-a ScopeCancelled"]
    assert "did not exit within 5 s" in caplog.text


async def test_cancelling_the_nursery_does_not_pass_for_a_result(autojump_clock):
    @effect
    async def work(ctx: Context):
        ctx.nursery.cancel_scope.cancel()
        await trio.sleep_forever()

    with pytest.raises(RuntimeError, match="before the work had a result"):
        await run(work())


@pytest.mark.parametrize("when", [0.5, 1.5], ids=["working", "releasing"])
def test_keyboard_interrupt_releases_everything(when):
    log = []

    @trio.lowlevel.enable_ki_protection
    async def press():
        await trio.sleep(when)
        signal.raise_signal(signal.SIGINT)

    async def main():
        trio.lowlevel.spawn_system_task(press)
        managers = resource(log, "a"), resource(log, "b", closing=1)
        await run(using(*managers, then=partial(trio.sleep, 1)))

    with pytest.raises(KeyboardInterrupt):
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0.02))
    assert [line[:2] for line in log] == ["+a", "+b", "-b", "-a"]
    assert log[-1] == "-a KeyboardInterrupt"


@pytest.mark.parametrize("then", [fail, trio.sleep_forever, trio.lowlevel.checkpoint])
async def test_no_cycle_keeps_the_locals_of_ended_work(then, autojump_clock):
    @effect
    async def work(ctx: Context):
        await ctx.enter(resource([], big := make()))
        await then()
        return big

    with freed_without_gc() as make, suppress(KeyError), trio.move_on_after(1):
        await run(work())


async def test_one_failure_leaves_as_itself_and_several_as_a_group():
    with pytest.raises(KeyError):  # noqa: PT012
        async with open_plain_nursery() as nursery:
            nursery.start_soon(fail)
            nursery.start_soon(trio.sleep_forever)
    with pytest.RaisesGroup(KeyError, KeyError):
        async with open_plain_nursery() as nursery:
            nursery.start_soon(fail)
            nursery.start_soon(fail)
