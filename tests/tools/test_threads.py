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


@pytest.fixture
def hanging(gate):
    @tool(timeout=1)
    def fetch(hang: bool = False) -> str:
        return gate.wait() and "late" if hang else "ran"

    @tool(timeout=1)
    def healthy() -> str:
        return "ran"

    return Toolkit.make(fetch, healthy)


async def hang_all_threads(kit, clock):
    async with trio.open_nursery() as nursery:
        batch = calls(*["fetch"] * 64, hang=True)
        nursery.start_soon(lambda: results_of(kit, batch, concurrency=64))
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(2)


async def test_a_tool_that_hangs_takes_no_threads_from_others(mock_clock, hanging):
    await hang_all_threads(hanging, mock_clock)
    assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
    assert outcomes(await results_of(hanging, calls("healthy"))) == ["ran"]


@pytest.mark.parametrize("ending", ["cancelled", "timeout", "ran"])
async def test_a_call_behind_hung_threads_waits_no_longer_than_its_timeout(
    ending, mock_clock, gate, hanging, caplog
):
    await hang_all_threads(hanging, mock_clock)
    async with hanging.run(calls("fetch")).open(ENV) as events, trio.open_nursery() as nursery:
        nursery.start_soon(anext, events)
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(1 if ending == "timeout" else 0.9)
        if ending == "ran":
            gate.set()
        elif ending == "cancelled":
            nursery.cancel_scope.cancel()
    assert outcomes(events.state) == [ending]
    if ending == "timeout":
        assert "did not start: earlier calls hold all its threads" in events.state[0].reason
        assert "Tool fetch cannot start" in caplog.text


async def test_waiting_in_a_queue_that_moves_is_free(mock_clock):
    turns, started = threading.Semaphore(0), threading.Semaphore(0)

    @tool(timeout=10)
    def work() -> None:
        started.release()
        turns.acquire()

    async def have_started(count):
        for _ in range(count):
            assert await trio.to_thread.run_sync(started.acquire, True, PATIENCE)

    batch = Toolkit.make(work).run(calls(*["work"] * 67), concurrency=67)
    async with batch.open(ENV) as events, trio.open_nursery() as nursery:
        nursery.start_soon(anext, events)
        await have_started(64)
        for _ in range(3):  # the last call waits for 27 s
            mock_clock.jump(9)
            turns.release()
            await have_started(1)
        turns.release(64)
        nursery.cancel_scope.cancel()
    assert not any("did not start" in getattr(result, "reason", "") for result in events.state)
