"""Every promise across the border, on asyncio's loop and on uvloop."""

import asyncio
import contextvars
import functools
import signal
import threading
from contextlib import asynccontextmanager, suppress

import aiosqlite
import pytest
import trio
import trio.testing
import uvloop

from tests.support.chat import calls, delta, says
from tests.support.runs import ask, results
from tests.support.servers import HANG, socket_server
from uaifx import (
    Client,
    Context,
    Emit,
    Env,
    MissingRequirement,
    RateLimitError,
    TextDelta,
    ToolContext,
    ToolFailure,
    Toolkit,
    ToolProgress,
    TurnComplete,
    agent,
    service,
    stream,
    tool,
    tool_call,
)
from uaifx.integrations.asyncio import from_asyncio, open_guest
from uaifx.testing import ScriptedModel

LOOPS = pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
WHO = contextvars.ContextVar("who", default="nobody")


def on_both_loops(test):
    """Run `test(guest)`, and check that it leaves nothing behind."""

    async def main():
        async with asyncio.timeout(60), open_guest() as guest:
            await test(guest)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not trio.lowlevel.in_trio_run()

    @LOOPS
    def run(new_loop):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(main())

    return run


def calling(one, *after, **arguments):
    scripted = ScriptedModel(tool_call("1", one.name, arguments), *after or ["Done."])
    return agent(ask(), Toolkit.make(one)), scripted.env


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.001)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on_both_loops
async def test_a_tool_awaits_a_real_driver_between_turns_over_a_socket(guest):
    @tool
    @from_asyncio
    async def orders(ctx: ToolContext[aiosqlite.Connection], customer: str) -> list[int]:
        """Find orders."""
        await ctx.emit("looking")
        database = service(ctx, aiosqlite.Connection)
        rows = await database.execute_fetchall("select id from t where who = ?", [customer])
        return [id for (id,) in rows]

    replies = calls(("1", "orders", {"customer": "ann"})), says("Seven.")
    server = await guest.enter(socket_server(*replies))
    client = await guest.enter(Client())
    async with aiosqlite.connect(":memory:") as database:
        await database.executescript("create table t(id, who); insert into t values (7, 'ann')")
        env = client.env.bind(aiosqlite.Connection).to(database)
        async with guest.open(agent(server.request(), Toolkit.make(orders)), env) as run:
            progress = [one.event async for one in run if isinstance(one, ToolProgress)]
    assert (progress, results(run.state.history)) == (["looking"], {"1": [7]})
    assert (run.state.outcome, run.state.text) == ("finished", "Seven.")


@on_both_loops
async def test_asyncios_cancellation_returns_once_the_tools_have_stopped(guest):
    log, cleaned = [], asyncio.Event()

    @tool
    @from_asyncio
    async def hang() -> None:
        try:
            log.append("began")
            await asyncio.Event().wait()
        finally:
            log.append("cleaning")
            await cleaned.wait()
            log.append("stopped")

    run, env = calling(hang)
    task = asyncio.create_task(guest.run(run.drain(), env))
    await until(lambda: log)
    task.cancel()
    await until(lambda: "cleaning" in log)
    for _ in range(20):  # as anyio repeats a cancellation
        task.cancel()
        await asyncio.sleep(0)
    assert not task.done()
    cleaned.set()
    await cancelled(task)
    assert log == ["began", "cleaning", "stopped"]


@on_both_loops
async def test_a_timeout_stops_the_model_and_the_client_still_works(guest):
    server = await guest.enter(socket_server([delta(content="Hm"), HANG], says("Yes")))
    client = await guest.enter(Client())

    async def read():
        async with asyncio.timeout(None) as limit, guest.open(ask_it, client.env) as run:
            states.append(run.state)
            async for _ in run:
                limit.reschedule(0)

    ask_it, states = agent(server.request()), []
    with pytest.raises(TimeoutError):
        await read()
    assert states[0].outcome == "cancelled"
    await until(lambda: server.open == 0)
    assert (await guest.run(ask_it.drain(), client.env)).text == "Yes"


@on_both_loops
async def test_trios_cancellation_stops_the_asyncio_task(guest):
    log = []

    @from_asyncio
    async def hang(scope, keeps_going):
        try:
            scope.cancel()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.001)
            log.append("stopped")
            if not keeps_going:
                raise
        return "written"

    async def in_trio(keeps_going):
        with trio.CancelScope() as scope:
            log.append(await hang(scope, keeps_going))
        return scope.cancelled_caught

    assert (await guest.call(in_trio, False), log) == (True, ["stopped"])
    assert (await guest.call(in_trio, True), log[1:]) == (False, ["stopped", "written"])


@on_both_loops
async def test_errors_come_out_as_themselves(guest):
    error = RateLimitError("Slow down.")

    async def read(env):
        async with guest.open(agent(ask()), env) as run:
            async for _ in run:
                pass

    for attempt in (functools.partial(guest.run, agent(ask()).drain()), read):
        with pytest.raises(RateLimitError) as caught:
            await attempt(ScriptedModel(error).env)
        assert caught.value is error
        with pytest.raises(MissingRequirement):
            await attempt(Env.empty())
    with pytest.raises(TypeError, match=r"drain\(\)"):
        await guest.run(agent(ask()), Env.empty())

    @tool
    @from_asyncio
    async def fail(how: str) -> None:
        if how == "cancelled":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        raise ToolFailure("Out of stock.")

    for how, said in [("plainly", "Out of stock."), ("cancelled", "internal error")]:
        run, env = calling(fail, how=how)
        state = await guest.run(run.drain(), env)
        assert (state.outcome, said in state.history[2].parts[0].reason) == ("finished", True)


@on_both_loops
async def test_a_stream_goes_on_only_as_it_is_read_and_a_cancelled_read_loses_nothing(guest):
    sent, go = [], trio.Event()

    @stream
    async def count(ctx: Context, emit: Emit[int]) -> None:
        await go.wait()
        for number in range(1000):
            sent.append(number)
            await emit(number)

    async with guest.open(count(), Env.empty()) as events:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.001)
        go.set()
        await guest.call(trio.testing.wait_all_tasks_blocked)
        assert [await anext(events) for _ in range(3)] == [0, 1, 2]
        await guest.call(trio.testing.wait_all_tasks_blocked)
        assert sent == [0, 1, 2]
    with pytest.raises(trio.ClosedResourceError):
        await anext(events)


@on_both_loops
async def test_readers_share_a_stream_whether_or_not_it_is_derived(guest):
    @stream
    async def count(ctx: Context, emit: Emit[int]) -> None:
        for number in range(300):
            await (emit.buffered if number % 100 else emit)(number)
            if number % 7 == 0:
                await trio.lowlevel.checkpoint()

    async def read(events, patience):
        found = []
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    found.append(await anext(events, None))
                if found[-1] is None:
                    return found[:-1]

    for numbers in (count(), count().map(int)):
        async with guest.open(numbers, Env.empty()) as events:
            shares = await asyncio.gather(read(events, 0), read(events, None))
        assert sorted(shares[0] + shares[1]) == [*range(300)]


@on_both_loops
async def test_closing_the_guest_ends_a_read_that_waits(beside):
    @stream
    async def once(ctx: Context, emit: Emit[int]) -> None:
        await emit(1)
        await trio.sleep_forever()

    guest = await open_guest()
    async with guest.open(once(), Env.empty()) as events:
        await anext(events)
        closing = asyncio.create_task(guest.aclose())
        with pytest.raises(trio.ClosedResourceError):
            await anext(events)
    await closing


@on_both_loops
async def test_leaving_at_a_turn_starts_none_of_its_calls(guest):
    @tool
    async def pay() -> None:
        raise AssertionError

    async with guest.open(*calling(pay)) as run:
        async for event in run:
            if isinstance(event, TurnComplete):
                await guest.call(trio.testing.wait_all_tasks_blocked)
                break
    assert (run.state.outcome, results(run.state.history)) == ("cancelled", {"1": "cancelled"})


@on_both_loops
async def test_each_callers_context_reaches_its_tools_on_both_sides(guest):
    @tool
    async def who() -> list[str]:
        @from_asyncio
        async def there():
            return WHO.get()

        return [WHO.get(), await there()]

    async def as_user(name):
        WHO.set(name)
        run, env = calling(who)
        drained = await guest.run(run.drain(), env)
        async with guest.open(*calling(who)) as opened:
            async for _ in opened:
                pass
        return results(drained.history)["1"] + results(opened.state.history)["1"]

    assert await asyncio.gather(as_user("ann"), as_user("bob")) == [["ann"] * 4, ["bob"] * 4]


@on_both_loops
async def test_closing_stops_runs_and_then_leaves_resources_in_reverse(beside):
    log = []

    @asynccontextmanager
    async def resource(name):
        try:
            yield
        except KeyError:
            await trio.lowlevel.checkpoint()
            log.append(f"{name} rolled back")
            raise

    async def hang():
        try:
            log.append("began")
            await trio.sleep_forever()
        finally:
            log.append("stopped")

    with pytest.raises(KeyError):  # noqa: PT012
        async with open_guest() as guest:
            await guest.enter(resource("a"))
            await guest.enter(resource("b"))
            task = asyncio.create_task(guest.call(hang))
            await until(lambda: log)
            raise KeyError
    assert log == ["began", "stopped", "b rolled back", "a rolled back"]
    for late in (task, guest.call(trio.sleep, 0)):
        with pytest.raises(trio.ClosedResourceError):
            await late


@on_both_loops
async def test_a_resource_that_fails_in_the_background_is_reported(beside):
    async def crash():
        raise KeyError

    guest = await open_guest()
    (await guest.enter(trio.open_nursery())).start_soon(crash)
    with pytest.raises(trio.ClosedResourceError):
        await guest.call(trio.sleep_forever)
    with pytest.RaisesGroup(KeyError):
        await guest.aclose()


@LOOPS
def test_guests_open_and_close_at_any_moment(new_loop):
    async def use():
        async with open_guest() as guest, guest.open(agent(ask()), scripted.env) as run:
            return [one.text async for one in run if isinstance(one, TextDelta)]

    async def cancel_after(steps):
        task = asyncio.create_task(use())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return "cancelled" if task.cancelled() else task.result()[0]

    async def main():
        for steps in range(60):
            await cancel_after(steps)
            assert (len(asyncio.all_tasks()), trio.lowlevel.in_trio_run()) == (1, False)
        overlapping = await asyncio.gather(use(), *map(cancel_after, range(60)))
        assert (overlapping[:2], await use()) == ([["Hi."], "cancelled"], ["Hi."])

    scripted = ScriptedModel(lambda _: "Hi.")
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


@LOOPS
@pytest.mark.parametrize("closes", [True, False])
def test_a_notebooks_cells_share_a_guest(new_loop, closes):
    left = []

    @asynccontextmanager
    async def resource():
        try:
            yield ScriptedModel("Hi.")
        finally:
            left.append(threading.current_thread())

    async def first_cell():
        return await open_guest()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        cell = runner.get_loop().run_until_complete
        cell(first_cell())  # and then the cell is run again
        guest = cell(first_cell())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        scripted = cell(guest.enter(resource()))
        assert cell(guest.run(agent(ask()).drain(), scripted.env)).text == "Hi."
        if closes:
            cell(guest.aclose())
        assert len(left) == closes
    assert (left, trio.lowlevel.in_trio_run()) == ([threading.current_thread()], False)


async def test_under_plain_trio_both_say_what_to_write():
    with pytest.raises(RuntimeError, match="open_guest"):
        await from_asyncio(asyncio.sleep)(0)
    with pytest.raises(RuntimeError, match="Trio code uses uaifx directly"):
        await open_guest()


@on_both_loops
async def test_a_method_and_its_helpers_can_use_their_context(guest):
    @from_asyncio
    async def report(step, *, ctx):
        await ctx.emit(step)

    class Shop:
        @from_asyncio
        async def count(self, ctx: ToolContext) -> None:
            await ctx.emit(1)
            await report(2, ctx=ctx)  # from asyncio code, where there is nothing to cross

    @tool
    async def on_trio(ctx: ToolContext) -> None:
        await report(3, ctx=ctx)

    scripted = ScriptedModel(tool_call("1", "count"), tool_call("2", "on_trio"), "Done.")
    run = agent(ask(), Toolkit.make(tool(Shop().count), on_trio))
    events = await guest.run(run.collect(), scripted.env)
    assert [one.event for one in events if isinstance(one, ToolProgress)] == [1, 2, 3]


@on_both_loops
async def test_a_guest_refuses_trio_code_and_other_loops(guest):
    with pytest.raises(RuntimeError, match="for asyncio code"):
        await guest.call(guest.call, trio.sleep, 0)
    with pytest.raises(RuntimeError, match="another asyncio loop"):
        await asyncio.to_thread(asyncio.run, guest.call(trio.sleep, 0))


def test_mcp_without_a_guest_says_what_to_write():
    pytest.importorskip("mcp")
    from uaifx.integrations.mcp import open_servers

    with pytest.raises(RuntimeError, match="open_guest"):
        asyncio.run(open_servers({}).__aenter__())
