import sys
import threading

import pytest
import trio
import trio.testing

from tests.tools.support import ENV, calls, outcomes, result_of, results_of
from uaifx import ToolContext, Toolkit, middleware, tool

PATIENCE = 120  # only a failing test waits this long


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


async def test_a_sync_tool_runs_in_a_thread_and_may_emit():
    @tool(emit_buffer=0)
    def count(ctx: ToolContext) -> bool:
        for number in range(3):
            ctx.emit_from_thread(number)
        return threading.current_thread() is threading.main_thread()

    *progress, output = await Toolkit.make(count).run(calls("count")).collect().run(ENV)
    assert [event.event for event in progress] == [0, 1, 2]
    assert output.result.value is False


@pytest.mark.parametrize("body", [sys.exit, lambda: next(iter(())), lambda: 1 / 0])
async def test_whatever_a_thread_raises_fails_only_its_call(body):
    assert (await result_of(tool(lambda: body(), name="t"))).kind == "execution_error"


async def test_an_abandoned_thread_ends_at_its_next_emit():
    ended = threading.Event()

    @tool(emit_buffer=0)
    def endless(ctx: ToolContext):
        try:
            while True:
                ctx.emit_from_thread("more")
        finally:
            ended.set()

    async with Toolkit.make(endless).run(calls("endless")).open(ENV) as events:
        await anext(events)
    assert outcomes(events.state) == ["interrupted"]
    assert await trio.to_thread.run_sync(ended.wait, PATIENCE)


async def test_a_thread_that_timed_out_is_not_heard_while_middleware_goes_on(mock_clock, gate):
    ended = threading.Event()

    @tool(timeout=1)
    def late(ctx: ToolContext):
        try:
            trio.from_thread.run_sync(mock_clock.jump, 2)
            gate.wait()
            ctx.emit_from_thread("stale")
        finally:
            ended.set()

    @middleware
    async def lingering(ctx: ToolContext, call, next):
        result = await next(call)
        gate.set()
        await trio.to_thread.run_sync(ended.wait, PATIENCE)
        return result

    events = await Toolkit.make(late).wrap(lingering).run(calls("late")).collect().run(ENV)
    assert [event.result.kind for event in events] == ["timeout"]


async def test_a_thread_that_finished_keeps_its_result_under_cancellation(gate):
    reported = threading.Event()

    @tool
    def pay(ctx: ToolContext) -> str:
        ctx.emit_from_thread("paying")
        gate.wait()
        # Nothing public runs after a tool has returned, so watch for its caller's return.
        caller = sys._getframe(1)
        sys.setprofile(lambda frame, event, _: done(frame is caller and event == "return"))
        return "paid"

    def done(is_done):
        if is_done:
            sys.setprofile(None)
            reported.set()

    async with Toolkit.make(pay).run(calls("pay")).open(ENV) as events:
        await anext(events)
        await trio.testing.wait_all_tasks_blocked()
        gate.set()
        assert reported.wait(PATIENCE)  # blocks Trio, so the cancellation comes before the report
    assert outcomes(events.state) == ["paid"]


async def test_threads_have_their_own_limit_and_waiting_for_one_is_free(mock_clock, gate):
    @tool(timeout=1)
    def stuck():
        gate.wait()

    @tool(timeout=1)
    def quick() -> str:
        return "ran"

    kit = Toolkit.make(stuck, quick)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: results_of(kit, calls(*["stuck"] * 64), concurrency=64))
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(2)
    assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0

    for release, expected in [(False, "cancelled"), (True, "ran")]:
        async with kit.run(calls("quick")).open(ENV) as events:
            with trio.CancelScope(deadline=0):
                await anext(events)  # starts the call
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(100)
            await trio.testing.wait_all_tasks_blocked()
            if release:
                gate.set()
                await anext(events)
        assert outcomes(events.state) == [expected]
