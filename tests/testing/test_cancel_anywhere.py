"""The check can fail: each promise is broken on purpose, and must be named."""

import contextvars
import logging
import math
import threading
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import attrs
import pytest
import trio

from tests.support.runs import ask
from uaifx import (
    Env,
    Failure,
    LanguageModel,
    Message,
    ModelError,
    Ok,
    Request,
    Stream,
    TextDelta,
    Tool,
    ToolCallDelta,
    ToolContext,
    ToolFailure,
    Toolkit,
    agent,
    assistant,
    merge,
    model,
    service,
    stream_turn,
    tool,
    tool_call,
    tool_result,
)
from uaifx.effect import open_plain_nursery, open_producer
from uaifx.providers.openai_chat._decoder import ChatDecoder
from uaifx.testing import PromiseBroken, check_cancel_anywhere

REPLIES = tool_call("a", "work"), "All done."


async def work(ctx: ToolContext) -> str:
    await ctx.emit("working")
    await trio.sleep(1)
    return "done"


def using(handler):
    return agent(ask(), Toolkit.make(Tool.make("work", handler)))


GOOD = using(work)


def breaks(promise, words, scenario, replies=REPLIES, **options):
    with pytest.raises(PromiseBroken, match=f"(?s)Promise {promise} is broken.*{words}") as caught:
        check_cancel_anywhere(scenario, *replies, seeds=1, **options)
    return caught.value


def rewired(produce, state=lambda run: run.state):
    """`GOOD`, read by a faulty operator."""

    @asynccontextmanager
    async def open_rewired(env):
        async with (
            GOOD.open(env) as run,
            open_producer(lambda emit: produce(run, emit), state(run)) as events,
        ):
            yield events

    return Stream(GOOD.requires, open_rewired)


async def forward(run, emit):
    async for event in run:
        await emit(event)


def retelling(change):
    """`GOOD`, with a history that is not the true one."""

    @attrs.frozen
    class Retold:
        state: object
        history = property(lambda self: change(self.state.history))

    return rewired(forward, lambda run: Retold(run.state))


def with_results(change):
    def retell(message):
        return Message("tool", map(change, message.parts)) if message.role == "tool" else message

    return retelling(lambda history: tuple(map(retell, history)))


def test_a_sound_agent_passes_every_upset():
    report = check_cancel_anywhere(GOOD, *REPLIES, seeds=1)
    assert set(report.outcomes) == {"finished", "failed", "cancelled"}
    assert (len(report.upsets), report.upsets["cut"], report.upsets["fail"]) == (11, 2, 1)
    assert report.upsets["cancel"] > 30


def test_1_a_task_is_left():
    async def scenario(trial):
        async def leaky() -> None:
            trial.nursery.start_soon(trio.sleep_forever)

        await trial.run(using(leaky))

    breaks(1, "sleep_forever is still running", scenario)


def test_1_a_generator_is_left():
    async def pages():
        yield 1

    async def leaky() -> None:
        async for _ in pages():
            await trio.sleep(1)

    breaks(1, "pages was left suspended", using(leaky), upsets=["cancel"])


def test_1_a_response_is_left_open():
    async def peek(model, task_status):
        async with model.stream(ask("Peek.")) as events:
            task_status.started(await anext(events))
            await trio.sleep_forever()

    async def scenario(trial):
        async def peeking(ctx: ToolContext[LanguageModel]) -> None:
            await trial.nursery.start(peek, service(ctx, LanguageModel))

        await trial.run(using(peeking))

    breaks(1, "response was left open", scenario, [REPLIES[0], "Peeked at. " * 200, "Done."])


@pytest.mark.parametrize("seed", [0, 4])
def test_1_a_cancellation_between_entry_and_started_deadlocks(seed):
    async def hold(release, task_status):
        with trio.CancelScope(shield=True):
            task_status.started()  # does nothing if the caller was cancelled in the meantime
            await release.wait()

    async def holding(ctx: ToolContext) -> None:
        await ctx.nursery.start(hold, release := trio.Event())
        release.set()

    with pytest.raises(PromiseBroken, match=r"(?s)hangs.*await release\.wait\(\)"):
        check_cancel_anywhere(using(holding), *REPLIES, seeds=[seed], upsets=["cancel"])


def test_1_a_loop_that_catches_everything_hangs(monkeypatch):
    monkeypatch.setattr("uaifx.testing._engine._scheduler.MAX_STEPS", 500)

    async def stubborn() -> None:
        while True:
            with suppress(BaseException):
                await trio.sleep(1)

    breaks(1, "keep running, but it does not end", using(stubborn))


def test_1_blocking_the_thread_hangs():
    async def blocking() -> None:
        threading.Event().wait()

    with pytest.raises(PromiseBroken, match=r"After 0\.2 s of real time"):
        check_cancel_anywhere(using(blocking), *REPLIES, timeout=0.2)


def relabelled(old, new):
    def change(result):
        return attrs.evolve(result, kind=new) if getattr(result, "kind", "") == old else result

    return with_results(change)


@pytest.mark.parametrize(
    ("words", "scenario"),
    [
        ("began, but its result is 'cancelled'", relabelled("interrupted", "cancelled")),
        ("never began", relabelled("cancelled", "interrupted")),
        ("before it was recorded", retelling(lambda history: history[:1])),
        (r"have results for \[\]", retelling(lambda h: h[:-1] if "began" in str(h[-1]) else h)),
    ],
)
def test_2_history_is_not_true(words, scenario):
    breaks(2, words, scenario)


def test_2_resuming_runs_a_finished_call_again():
    kit = Toolkit.make(tool(work))
    history = (*ask().messages, assistant(REPLIES[0]), tool_result(REPLIES[0], "done"))

    async def repeating(emit):
        await kit.run([REPLIES[0]]).collect().run(Env.empty())

    state = SimpleNamespace(history=history)
    breaks(2, "ran again", Stream(kit.requires, lambda env: open_producer(repeating, state)))


def test_2_half_a_turn_is_kept():
    state = SimpleNamespace()

    async def keeping(run, emit):
        state.history = run.state.history
        async for event in run:
            half = [assistant(event.text)] if isinstance(event, TextDelta) else []
            state.history = (*run.state.history, *half)
            await emit(event)

    breaks(2, "unfinished turn 'All '", rewired(keeping, lambda run: state), ["All done."])


async def hoarding(run, emit):
    send, receive = trio.open_memory_channel(math.inf)

    async def pump():
        with send:
            await forward(run, send.send)

    async with open_plain_nursery() as nursery:
        nursery.start_soon(pump)
        await forward(receive, emit)


def test_3_the_model_is_not_slowed():
    breaks(3, "The model ran 1,000 events ahead", rewired(hoarding), ["All done."])


def test_3_a_tool_is_not_slowed():
    progress = rewired(hoarding).filter(lambda event: getattr(event, "event", "") == "working")
    breaks(3, "The tool work ran", progress)


def test_4_an_error_is_swallowed():
    async def swallowing(run, emit):
        with suppress(ModelError):
            await forward(run, emit)

    breaks(4, "without an error", rewired(swallowing), upsets=["cut"])


def test_4_a_cut_stream_is_taken_for_whole(monkeypatch):
    real = ChatDecoder.finish

    def finish(self):
        self.finish_reason = self.finish_reason or "stop"
        return real(self)

    monkeypatch.setattr(ChatDecoder, "finish", finish)
    breaks(4, "A cut stream passed", GOOD, ["All done."])


def test_4_a_retry_repeats_output():
    class Retrying:
        def __init__(self, inner):
            self.inner = inner

        def stream(self, request):
            async def produce(emit):
                for _ in range(2):
                    with suppress(ModelError):
                        async with self.inner.stream(request) as events:
                            await forward(events, emit)
                            return

            return open_producer(produce, None)

    async def scenario(trial):
        await trial.run(GOOD, trial.env.bind(LanguageModel).to(Retrying(trial.model)))

    breaks(4, "no TurnReset", scenario, ["All done."])


def test_4_an_agent_beside_one_that_fails_is_no_retry():
    twins = merge(agent(ask()), agent(ask()))
    report = check_cancel_anywhere(twins, lambda _: "a b c d", seeds=8, upsets=["cut", "reset"])
    assert report.upsets["cut"] >= 8


def test_4_a_call_runs_before_its_turn_has_ended():
    async def scenario(trial):
        async def eager(event):
            if isinstance(event, ToolCallDelta):
                call = tool_call(event.id, event.name)
                await Toolkit.make(tool(work)).run([call]).collect().run(trial.env)

        await trial.run(stream_turn(ask()).tap(eager))

    calls = [tool_call("a", "work"), tool_call("b", "work")]
    breaks(4, "its turn never finished", scenario, [calls], upsets=["cut"])


def test_4_an_interrupted_call_looks_finished():
    def hopeful(result):
        is_cut = isinstance(result, Failure) and result.kind == "interrupted"
        return Ok("done", call_id=result.call_id, name=result.name) if is_cut else result

    breaks(4, "did not finish", with_results(hopeful))


def test_5_an_error_is_wrapped_in_a_group():
    async def wrapping(run, emit):
        async with trio.open_nursery():
            await forward(run, emit)

    breaks(5, "exception group", rewired(wrapping), upsets=["401"])


def test_5_cancelled_is_swallowed():
    async def careless() -> str:
        try:
            await trio.sleep(1)
        except BaseException:
            return "never mind"
        return "done"

    breaks(
        5,
        "work swallowed trio.Cancelled, at .*test_cancel_anywhere.py",
        using(careless),
        upsets=["cancel"],
    )


async def translating() -> None:
    try:
        await trio.sleep(1)
    except BaseException as error:
        raise ToolFailure("It went wrong.") from error


async def crashing_in_cleanup() -> None:
    try:
        await trio.sleep(1)
        opened = []
    finally:
        opened.clear()


@pytest.mark.parametrize(
    ("handler", "error"), [(translating, "ToolFailure"), (crashing_in_cleanup, "UnboundLocalError")]
)
def test_5_another_error_takes_the_place_of_cancelled(handler, error):
    breaks(
        5, f"work raised {error}.* in place of trio.Cancelled", using(handler), upsets=["cancel"]
    )


@pytest.mark.parametrize(
    ("caught", "upset", "words"),
    [(Exception, "raise", "reader's own exception"), (trio.Cancelled, "cancel", "Cancelled")],
)
def test_5_a_block_swallows_what_ends_it(caught, upset, words):
    @asynccontextmanager
    async def open_muffled(env):
        with suppress(caught):
            async with GOOD.open(env) as run:
                yield run

    breaks(5, words, Stream(GOOD.requires, open_muffled), upsets=[upset])


def test_5_a_key_is_logged():
    request = Request(model("anthropic:claude", api_key="sk-my-own-key"), prompt="Go.")

    async def chatty() -> None:
        logging.getLogger("app").warning("Using %s", request.model.api_key.reveal())

    breaks(5, "A log shows the API key", agent(request, Toolkit.make(tool(chatty, name="work"))))


def test_5_other_errors_must_be_expected():
    breaks(5, "KeyError", GOOD, [KeyError()])

    async def scenario(trial):
        await trial.run(GOOD, raises=(KeyError,))

    assert check_cancel_anywhere(scenario, KeyError(), seeds=1).outcomes["failed"]


def test_6_a_service_is_not_declared():
    async def sneaky(ctx: ToolContext) -> None:
        service(ctx, LanguageModel)

    breaks(6, "work uses a service that it does not declare", using(sneaky))


def test_6_a_context_variable_carries_a_service():
    current = contextvars.ContextVar("current_model")

    async def scenario(trial):
        current.set(trial.model)
        await trial.run(GOOD)

    breaks(6, "current_model carries a service to work", scenario)


def test_6_a_global_carries_the_model():
    registry = {}

    async def scenario(trial):
        await trial.run(GOOD, registry.setdefault("env", trial.env))

    breaks(6, "earlier trial", scenario)


def test_a_failure_says_how_to_replay_it():
    scenario = relabelled("interrupted", "cancelled")
    with pytest.raises(PromiseBroken) as first:
        check_cancel_anywhere(scenario, *REPLIES, seeds=[2])
    replay = tuple(first.value.replay)
    assert f"replay={replay}" in str(first.value)
    with pytest.raises(PromiseBroken) as again:
        check_cancel_anywhere(scenario, *REPLIES, replay=replay)
    assert str(again.value) == str(first.value)


def test_a_seed_fixes_the_schedule_and_seeds_differ():
    def order(seed):
        started = []

        async def noting(ctx: ToolContext) -> None:
            await trio.lowlevel.checkpoint()
            started.append(ctx.call.id)

        calls = [tool_call(id, "work") for id in "abcdef"]
        check_cancel_anywhere(using(noting), calls, "Done.", replay=(seed, "nothing", 0))
        return "".join(started)

    orders = [*map(order, range(0, 8, 2))]
    assert orders == [*map(order, range(0, 8, 2))]
    assert len(set(orders)) == 4


def test_a_scenarios_own_assertion_says_how_to_replay_it():
    async def scenario(trial):
        assert (await trial.run(GOOD)).outcome == "finished"

    with pytest.raises(AssertionError, match=r"reader stopped at event 0.*\(0, 'stop', 0\)"):
        check_cancel_anywhere(scenario, *REPLIES)


def test_an_assertion_in_a_tool_fails_the_check():
    async def stand_in() -> None:
        raise AssertionError("overdrawn")

    with pytest.raises(AssertionError, match=r"(?s)overdrawn.*replay="):
        check_cancel_anywhere(using(stand_in), *REPLIES)


async def threading_by_hand() -> None:
    await trio.to_thread.run_sync(time.sleep, 0)


@pytest.mark.parametrize("handler", [lambda: None, threading_by_hand])
def test_threads_are_refused(handler):
    with pytest.raises(TypeError, match="cannot be checked on the mock clock"):
        check_cancel_anywhere(using(handler), *REPLIES)


def test_a_check_that_would_prove_nothing_is_refused():
    async def idle(trial):
        pass

    with pytest.raises(ValueError, match="checks nothing"):
        check_cancel_anywhere(idle)
    with pytest.raises(ValueError, match="not 'cancle'"):
        check_cancel_anywhere(GOOD, upsets=["cancle"])
    with pytest.raises(ValueError, match="never came to step 9999"):
        check_cancel_anywhere(GOOD, *REPLIES, replay=(0, "cancel", 9999))
    with pytest.raises(ValueError, match="at least one seed"):
        check_cancel_anywhere(GOOD, seeds=0)
    with pytest.raises(AssertionError, match="no reply for request 2"):
        check_cancel_anywhere(GOOD, REPLIES[0])
