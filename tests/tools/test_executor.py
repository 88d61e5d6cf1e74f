import logging
import sys
from dataclasses import dataclass
from datetime import date

import attrs
import pytest
import trio

from tests.effect.support import cancel_at_each_step, freed_without_gc, resource
from tests.tools.support import ENV, calls, outcomes, result_of, results_of
from uaifx import (
    Failure,
    Image,
    Ok,
    Tool,
    ToolCall,
    ToolContext,
    ToolFailure,
    Toolkit,
    ToolOutput,
    ToolProgress,
    middleware,
    tool,
)


@dataclass
class Day:
    when: date


@tool
async def nap(seconds: float = 1) -> float:
    await trio.sleep(seconds)
    return seconds


@middleware
async def passing(ctx: ToolContext, call, next):
    return await next(call)


def giving(value, **options):
    async def give():
        if isinstance(value, BaseException):
            raise value
        return value

    return tool(give, **options)


async def test_outputs_come_as_they_finish_and_the_state_is_in_call_order(autojump_clock):
    batch = [ToolCall("same", "nap", {"seconds": seconds}) for seconds in (3, 1, 2)]
    async with Toolkit.make(nap).run(batch).open(ENV) as events:
        assert [event.result.value async for event in events] == [1, 2, 3]
    assert list(events.state) == [Ok(n, call_id="same", name="nap") for n in (3, 1, 2)]


@pytest.mark.parametrize(("options", "seconds"), [({}, 3), ({"concurrency": 5}, 7)])
async def test_concurrency_is_limited(options, seconds, autojump_clock):
    await results_of(Toolkit.make(nap), calls(*["nap"] * 33), **options)
    assert trio.current_time() == seconds


async def test_no_failure_stops_the_others(autojump_clock):
    kit = Toolkit.make(nap, giving(KeyError()), Tool.signal("done"))
    batch = [*calls("npa", "done", "give", "nap"), ToolCall("bad", "nap", {"seconds": "long"})]
    results = await results_of(kit, batch)
    kinds = ["unknown_tool", "non_local_tool", "execution_error", 1, "input_validation_error"]
    assert outcomes(results) == kinds
    assert [(r.call_id, r.name) for r in results] == [(call.id, call.name) for call in batch]
    assert "Did you mean nap?" in results[0].reason
    assert "seconds" in results[4].reason


@pytest.mark.parametrize("error", [ToolFailure("why"), ExceptionGroup("", [ToolFailure("why")])])
async def test_a_tool_failure_speaks_to_the_model(error, caplog):
    assert (await result_of(giving(error))).reason == "why"
    assert caplog.records == []


async def test_other_errors_are_logged_once_and_kept_private(caplog):
    result = await result_of(giving(error := KeyError("hunter2")), passing, passing)
    assert result.exception is error
    assert "hunter2" not in repr(result)
    assert [record.exc_info[1] for record in caplog.records] == [error]


async def test_exiting_fails_the_call_but_an_interrupt_ends_the_run(autojump_clock):
    @tool
    async def leave():
        sys.exit(2)

    assert (await result_of(leave)).kind == "execution_error"
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        kit = Toolkit.make(nap, giving(KeyboardInterrupt())).wrap(passing)
        async with kit.run(calls("give", "nap", "nap"), concurrency=1).open(ENV) as events:
            await anext(events)
    assert outcomes(events.state) == ["interrupted", "cancelled", "cancelled"]


@pytest.mark.parametrize("output", [Day, Day | Failure])
async def test_outputs_are_validated_and_encoded(output, caplog):
    assert (await result_of(giving(Day(date.min), output=output))).value == {"when": "0001-01-01"}
    assert (await result_of(giving(Failure("denied", "no"), output=output))).kind == "denied"
    result = await result_of(giving(Day("hunter2"), output=output))
    assert result.kind == "output_validation_error"
    assert "hunter2" not in result.reason
    assert "when" in caplog.text


async def test_a_reason_is_capped():
    assert len((await result_of(giving(ToolFailure("a" * 10**6)))).reason) == 8003


async def test_files_become_attachments():
    image = Image(b"png", "image/png")
    result = await result_of(giving(["A chart.", image], output=list[str | Image]), passing)
    assert (result.value, result.attachments) == ("A chart.", (image,))


async def test_a_result_does_not_change_with_the_tools_own_value():
    result = await result_of(giving(value := {"items": [1]}))
    value["items"].append(2)
    assert result.value == {"items": [1]}


async def test_a_timeout_leaves_out_queueing(autojump_clock):
    kit = Toolkit.make(tool(nap.handler, timeout=1.5))
    batch = [*calls("nap", "nap", "nap"), *calls("nap", seconds=2)]
    assert outcomes(await results_of(kit, batch, concurrency=1)) == [1, 1, 1, "timeout"]
    assert trio.current_time() == 4.5


@pytest.mark.parametrize(("seconds", "outcome"), [(5.5, "done"), (4.5, "timeout")])
async def test_a_timeout_leaves_out_blocked_emits(seconds, outcome, autojump_clock):
    @tool(timeout=seconds, emit_buffer=0)
    async def chatty(ctx: ToolContext) -> str:
        for number in range(5):
            await ctx.emit(number)
            await trio.sleep(1)
        return "done"

    async with Toolkit.make(chatty).run(calls("chatty")).open(ENV) as events:
        async for _ in events:
            await trio.sleep(100)
    assert outcomes(events.state) == [outcome]


@pytest.mark.parametrize(("options", "ahead"), [({}, 16), ({"emit_buffer": 0}, 0)])
async def test_a_slow_reader_slows_the_tool_and_misses_nothing(options, ahead, autojump_clock):
    sent = []

    @tool(**options)
    async def chatty(ctx: ToolContext):
        for number in range(40):
            await ctx.emit(number)
            sent.append(number)

    async with Toolkit.make(chatty).run(calls("chatty")).open(ENV) as events:
        assert await anext(events) == ToolProgress(0, call_id="call0", name="chatty")
        await trio.sleep(1)
        assert len(sent) == 1 + ahead
        *progress, output = [event async for event in events]
    assert [event.event for event in progress] == list(range(1, 40))
    assert output == ToolOutput(events.state[0])


async def test_shielded_cleanup_may_emit_after_the_reader_left(autojump_clock):
    @tool(emit_buffer=0)
    async def tidy(ctx: ToolContext):
        try:
            await ctx.emit("started")
            await trio.sleep_forever()
        finally:
            with trio.move_on_after(9, shield=True):
                for _ in range(3):
                    await ctx.emit("cleaning")

    async with Toolkit.make(tidy).run(calls("tidy", "tidy"), concurrency=1).open(ENV) as events:
        await anext(events)
    assert (trio.current_time(), outcomes(events.state)) == (0, ["interrupted", "cancelled"])


@pytest.mark.parametrize("wrapped", [False, True])
async def test_results_are_true_wherever_cancellation_lands(wrapped, autojump_clock):
    async def attempt(scope):
        truth = dict.fromkeys(["call0", "call1", "call2"], "cancelled")
        log, announced = [], []

        @tool(emit_buffer=0)
        async def work(ctx: ToolContext) -> str:
            truth[ctx.call.id] = "interrupted"
            ctx.nursery.start_soon(trio.sleep_forever)
            await ctx.enter(resource(log, "file"))
            await ctx.emit("half")
            truth[ctx.call.id] = "done"
            return "done"

        @middleware
        async def starting(ctx: ToolContext, call, next):
            truth[call.id] = "interrupted"
            return await next(call)

        kit = Toolkit.make(work).wrap(starting) if wrapped else Toolkit.make(work)
        with scope:
            async with kit.run(calls(*["work"] * 3), concurrency=2).open(ENV) as events:
                async for event in events:
                    if isinstance(event, ToolOutput):
                        assert event.result in events.state
                        announced.append(event.result.call_id)
            assert sorted(announced) == list(truth)
        assert outcomes(events.state) == list(truth.values())
        assert sum(1 if line[0] == "+" else -1 for line in log) == 0

    await cancel_at_each_step(attempt)


@pytest.mark.parametrize("in_nursery", [False, True])
async def test_a_failure_in_cleanup_is_logged_and_the_cancellation_goes_on(
    in_nursery, caplog, autojump_clock
):
    async def untidy():
        try:
            await trio.sleep_forever()
        finally:
            raise KeyError("cleanup")

    async def with_nursery():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(untidy)
            await trio.sleep_forever()

    kit = Toolkit.make(tool(with_nursery if in_nursery else untidy, name="t"))
    with trio.move_on_after(1) as scope:
        await results_of(kit, calls("t", "t"), concurrency=1)
    assert scope.cancelled_caught
    assert caplog.text.count("KeyError: 'cleanup'") == 1


async def test_a_failed_background_task_fails_only_its_call(autojump_clock):
    @tool
    async def spawn(ctx: ToolContext):
        ctx.nursery.start_soon(giving(ToolFailure("child")).handler)
        await trio.sleep_forever()

    results = await results_of(Toolkit.make(spawn, nap), calls("spawn", "nap"))
    assert (results[0].reason, results[1].value) == ("child", 1)


async def test_the_last_middleware_is_outermost_and_sees_final_names(autojump_clock):
    def marking(mark):
        @middleware
        async def mark_it(ctx: ToolContext, call, next):
            await ctx.emit((mark, call.name))
            result = await next(attrs.evolve(call, input={"seconds": 2}))
            return Ok(f"{result.value}{mark}")

        return mark_it

    kit = Toolkit.make(nap).wrap(marking("a")).namespace("x").wrap(marking("b"))
    *progress, output = await kit.run(calls("x__nap")).collect().run(ENV)
    assert [event.event for event in progress] == [("b", "x__nap"), ("a", "x__nap")]
    assert output.result == Ok("2.0ab", call_id="call0", name="x__nap")


async def test_an_error_that_middleware_covers_up_is_still_logged(caplog):
    @middleware
    async def fallback(ctx: ToolContext, call, next):
        return Ok((await next(call)).kind)

    assert (await result_of(giving(KeyError("inner")), fallback)).value == "execution_error"
    assert "KeyError: 'inner'" in caplog.text


@pytest.mark.parametrize(
    ("returned", "kind"),
    [
        (Failure("denied", "no"), "denied"),
        (None, "execution_error"),
        (Ok(object()), "output_validation_error"),
    ],
    ids=["denial", "nothing", "no JSON"],
)
async def test_what_middleware_returns_is_checked(returned, kind, autojump_clock):
    @middleware
    async def instead(ctx: ToolContext, call, next):
        return returned

    assert (await result_of(nap, instead)).kind == kind
    assert trio.current_time() == 0


@pytest.mark.parametrize("layers", [(), (passing,)], ids=["bare", "wrapped"])
@pytest.mark.parametrize("ending", [None, KeyError, ToolFailure, "timeout"])
async def test_no_cycle_keeps_the_locals_of_an_ended_call(
    layers, ending, monkeypatch, autojump_clock
):
    monkeypatch.setattr(logging.getLogger("uaifx.tools"), "disabled", True)  # pytest keeps records

    @tool(timeout=1)
    async def heavy(ctx: ToolContext):
        await ctx.emit(_big := make())
        await trio.sleep(2 if ending == "timeout" else 0)
        if ending:
            raise ending

    with freed_without_gc() as make:
        await result_of(heavy, *layers)
