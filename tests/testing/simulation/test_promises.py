"""The simulator's check of each promise can fail. The same judge serves `check_cancel_anywhere`,
whose tests go through every way to break them."""

import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import attrs
import pytest
import trio

from tests.testing.simulation.scenarios import CALM, fails, only, run_of
from tests.testing.test_cancel_anywhere import forward, hoarding
from uaifx import (
    Failure,
    LanguageModel,
    Message,
    ModelError,
    Request,
    Stream,
    ToolContext,
    Toolkit,
    agent,
    dump_history,
    load_history,
    service,
    tool,
)
from uaifx.agents import open_questions
from uaifx.effect import open_producer


@tool
async def work(ctx: ToolContext) -> None:
    await ctx.emit("working")
    await trio.sleep(1)


def rewired(sim, produce, state=lambda run: run.state):
    """A sound run, read by a faulty operator."""
    sound = run_of(sim, work)

    @asynccontextmanager
    async def open_rewired(env):
        async with (
            sound.open(env) as run,
            open_producer(lambda emit: produce(run, emit), state(run)) as events,
        ):
            yield events

    return Stream(sound.requires, open_rewired)


def breaks(promise, words, scenario, *mishaps):
    fails(scenario, f"Promise {promise} is broken.*{words}", without=only(*mishaps), examples=1000)


def test_1_a_block_is_left_open():
    async def scenario(sim):
        async with AsyncExitStack() as stack:

            @tool
            async def leaky() -> None:
                await stack.enter_async_context(sim.journal().claim(print))

            await sim.run(run_of(sim, leaky))

    breaks(1, "claim was left suspended", scenario)


def test_2_a_call_that_began_is_denied():
    def retold(message):
        if message.role != "tool":
            return message
        cut = [isinstance(r, Failure) and r.kind == "interrupted" for r in message.parts]
        pairs = zip(message.parts, cut, strict=True)
        return Message("tool", [attrs.evolve(r, kind="cancelled") if c else r for r, c in pairs])

    @attrs.frozen
    class Retold:
        state: object
        history = property(lambda self: tuple(map(retold, self.state.history)))

    async def scenario(sim):
        await sim.run(rewired(sim, forward, lambda run: Retold(run.state)))

    breaks(2, "began, but its result is 'cancelled'", scenario, "cancellation")


def test_3_a_tool_is_not_slowed():
    async def scenario(sim):
        await sim.run(rewired(sim, hoarding))

    plan = {"1/0a": ["work", {}], "1 event4 cancel": "stall"}
    fails(scenario, "Promise 3 is broken.*The tool work ran", replay=plan)


def test_4_an_error_is_swallowed():
    async def swallowing(run, emit):
        with suppress(ModelError):
            await forward(run, emit)

    async def scenario(sim):
        await sim.run(rewired(sim, swallowing))

    breaks(4, "without an error", scenario, "model_failures")


def test_5_an_error_is_wrapped_in_a_group():
    async def wrapping(run, emit):
        async with trio.open_nursery():
            await forward(run, emit)

    async def scenario(sim):
        await sim.run(rewired(sim, wrapping))

    breaks(5, "exception group", scenario, "model_failures")


def test_6_a_service_is_not_declared():
    @tool
    async def sneaky(ctx: ToolContext) -> None:
        service(ctx, LanguageModel)

    async def scenario(sim):
        await sim.run(run_of(sim, sneaky))

    breaks(6, "does not declare", scenario)


class Forgetful:
    """A journal that loses the entries of one kind."""

    def __init__(self, journal, kind):
        self._journal, self._kind = journal, kind

    @asynccontextmanager
    async def claim(self, on_stop):
        async with self._journal.claim(on_stop) as self._writer:
            yield self

    def append(self, entry, *, settles=False):
        if self._kind not in json.loads(entry):
            self._writer.append(entry, settles=settles)

    def __getattr__(self, name):
        return getattr(self._writer, name)


@pytest.mark.parametrize(
    ("lost", "words"),
    [("began", "denies that the call .* began"), ("result", "announced, but the journal")],
)
def test_7_a_journal_loses_the_truth(lost, words):
    async def scenario(sim):
        await sim.run(run_of(sim, work, journal=Forgetful(sim.journal(), lost)))

    breaks(7, words, scenario, "crashes")


def test_7_an_approval_starts_its_call_twice():
    kit = Toolkit.make(attrs.evolve(work, needs_approval=True))

    async def scenario(sim):
        state = await sim.run(run_of(sim, kit))
        saved, answers = (
            dump_history(state.history),
            await sim.answer(open_questions(state.history)),
        )
        for _ in range(2):  # a double click, with no journal to stop it
            await sim.run(
                agent(Request(sim.model, messages=load_history(saved)), kit, answers=answers)
            )

    fails(scenario, "Promise 7 is broken.*began twice", without=CALM)
