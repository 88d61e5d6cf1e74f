"""Services, people, crashes and several agents in one simulated world."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest
import trio

from tests.testing.simulation.scenarios import (
    CALM,
    deeds,
    fails,
    only,
    passes,
    results_in,
    run_of,
)
from uaifx import (
    Request,
    Tool,
    ToolContext,
    ToolFailure,
    Toolkit,
    agent,
    agent_tool,
    tool,
    tool_call,
)
from uaifx.agents import JournalBusy, open_questions
from uaifx.tools.builtin import timeout


class Shelf:
    __slots__ = ("_inner", "items", "open")

    def __init__(self):
        self.items, self.open, self._inner = [], 0, "mine"

    async def put(self, item):
        self.items.append(item)
        return len(self.items)

    def peek(self):
        return self.items[-1]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[at]

    async def __call__(self, item):
        return await self.put(item)

    async def __aenter__(self):
        self.open += 1
        return self

    async def __aexit__(self, *how):
        self.open -= 1

    @asynccontextmanager
    async def session(self):
        async with self:
            yield "session"

    async def scan(self):
        for item in self.items:
            yield item


def test_an_unreliable_stand_in_is_still_the_stand_in():
    async def scenario(sim):
        shelf = sim.unreliable(real := Shelf())
        assert isinstance(shelf, Shelf)
        assert not shelf
        assert (await shelf.put("a"), await shelf("b")) == (1, 2)
        assert (len(shelf), shelf[0], shelf.peek(), shelf._inner) == (2, "a", "b", "mine")
        assert [item async for item in shelf.scan()] == [*shelf] == ["a", "b"]
        async with shelf as entered, shelf.session() as session:
            assert (entered is shelf, session, real.open) == (True, "session", 2)
        shelf.items = []
        assert (real.items, {real: 1}[shelf], repr(shelf)) == ([], 1, repr(real))

    passes(scenario, 2, without=CALM)


@pytest.mark.parametrize(
    "method", [lambda sim, s: sim.unreliable(s).put, lambda sim, s: sim.unreliable(s.put)]
)
def test_an_unreliable_method_fails_before_or_after_its_effect(method):
    seen = set()

    async def scenario(sim):
        shelf = Shelf()
        try:
            await method(sim, shelf)("a")
            seen.add(("returned", len(shelf)))
        except ConnectionError:
            seen.add(("failed", len(shelf)))

    passes(scenario, 60)
    assert seen == {("returned", 1), ("failed", 0), ("failed", 1)}


@pytest.mark.parametrize("block", [lambda shelf: shelf, lambda shelf: shelf.session()])
def test_an_unreliable_block_may_fail_to_open_but_is_always_left(block):
    failures = []

    async def scenario(sim):
        shelf = sim.unreliable(Shelf())

        @tool
        async def stock() -> None:
            async with block(shelf):
                await trio.sleep(1)

        state = await sim.run(run_of(sim, stock))
        failures.extend(result for result in results_in(state) if getattr(result, "exception", 0))
        assert shelf.open == 0

    passes(scenario, 30)
    assert failures


def test_io_outlasts_the_nearest_timeout_even_that_of_middleware():
    async def scenario(sim):
        @tool
        async def fetch() -> None:
            await sim.io(fails=False)

        state = await sim.run(run_of(sim, Toolkit.make(fetch).wrap(timeout(10**6))))
        assert all(getattr(result, "kind", "") != "timeout" for result in results_in(state))

    fails(scenario, r"waits 1\.5e\+06 s")


def test_a_lost_connection_while_the_scenario_sets_up_is_no_failure():
    done = []

    async def scenario(sim):
        done.append(False)
        await sim.unreliable(Shelf()).put("a")
        done[-1] = True

    passes(scenario, 40)
    assert {*done} == {True, False}


def test_a_lost_connection_in_clean_up_may_be_translated():
    async def scenario(sim):
        @tool
        async def work() -> None:
            try:
                await sim.io()
            finally:
                with trio.CancelScope(shield=True):
                    try:
                        await sim.io()
                    except ConnectionError as error:
                        raise ToolFailure("It could not be closed.") from error

        await sim.run(run_of(sim, work))

    passes(scenario, 60, without=only("io_failures", "cancellation"))


SIGNS = {
    "delays": " waits",
    "io_failures": "gets ConnectionError",
    "model_failures": "its model fails",
    "cancellation": "ends as cancelled",
    "crashes": "crashes",
}


@pytest.mark.parametrize("mishap", CALM)
def test_each_kind_of_trouble_comes_unless_it_is_left_out(mishap):
    async def scenario(sim):
        @tool
        async def work() -> None:
            await sim.io()

        state = await sim.run(run_of(sim, work, journal=sim.journal()))
        assert state.outcome != "cancelled"
        assert mishap == "cancellation" or not sim.disturbed
        assert trio.current_time() == 0

    timeline = "\n".join(fails(scenario, without=only(mishap)).timeline)
    assert [kind for kind, sign in SIGNS.items() if sign in timeline] == [mishap]
    passes(scenario, 5, without=CALM)


def approving(sim, began):
    @tool(needs_approval=True)
    async def wire(ctx: ToolContext, amount: int) -> None:
        began[ctx.call.id] += 1

    return Toolkit.make(wire, Tool.interaction("ask", answer=int))


def test_questions_stay_open_unless_a_person_is_asked_for():
    async def scenario(sim):
        state = await sim.run(run_of(sim, approving(sim, began := Counter())))
        assert (state.outcome, began) == ("suspended", {})

    passes(scenario, 5, without=CALM)


def test_a_person_approves_denies_answers_defers_and_takes_time():
    seen = set()

    async def scenario(sim):
        run = run_of(sim, approving(sim, Counter()))
        state = await sim.run(run, sim.env.with_policy(sim.person))
        for result in results_in(state):
            seen.add(getattr(result, "kind", None) or (result.name, type(result.value)))
        seen.add("late" if trio.current_time() >= 86400 else "soon")

    passes(scenario, 30, without=only("delays"))
    assert seen == {("wire", type(None)), ("ask", int), "denied", "pending", "late", "soon"}


def test_an_answer_is_shown_at_the_call_that_asked_and_the_next_run_goes_on_with_it():
    async def scenario(sim):
        kit = approving(sim, began := Counter())
        sim.allow("wire", amount=[5])
        state = await sim.run(run_of(sim, kit))
        answers = await sim.answer(open_questions(state.history))
        await sim.run(agent(Request(sim.model, messages=state.history), kit, answers=answers))
        assert not began

    assert deeds(fails(scenario)) == [
        "run 1 its model calls wire",
        "call A asks a person about wire(amount=5)",
        "call A wire(amount=5) is suspended",
        "run 1 ends as suspended",
        "call A is approved by a person",
        "call A begins wire(amount=5), within run 2",
        "call A returns None",
        "run 2 ends as finished",
    ]


def test_a_shield_holds_against_a_cancellation_but_not_a_crash():
    async def scenario(sim):
        halves = []

        @tool
        async def move() -> None:
            with trio.CancelScope(shield=True):
                halves.append(-1)
                await sim.io(fails=False)
                halves.append(1)

        await sim.run(run_of(sim, move, journal=sim.journal()))
        assert sum(halves) == 0

    passes(scenario, without=["crashes"])
    story = deeds(fails(scenario))
    assert story[-4:] == [
        "run crashes",
        "call A is interrupted",
        "run goes on from its journal",
        "run ends as finished",
    ]


@pytest.mark.parametrize("idempotent", [True, False])
def test_after_a_crash_a_sub_agents_call_is_repeated_only_if_it_is_idempotent(idempotent):
    crashes, most = [], []

    async def scenario(sim):
        began = Counter()

        @tool(idempotent=idempotent)
        async def work(ctx: ToolContext) -> None:
            began[ctx.idempotency_key] += 1
            await sim.io()

        clerk = agent_tool("clerk", Request(sim.model), Toolkit.make(work), description="A clerk.")
        state = await sim.run(run_of(sim, clerk, work, journal=sim.journal()))
        assert state.outcome == "finished"
        crashes.append(sim.disturbed)
        most.append(max(began.values(), default=0))

    passes(scenario, 30, without=only("crashes"))
    assert any(crashes)
    assert (max(most) > 1) == idempotent


def test_several_runs_share_a_world_and_the_timeline_tells_how_each_ended():
    async def scenario(sim):
        inside = []
        sim.always(lambda: len(inside) < 2)

        @tool
        async def enter() -> None:
            inside.append(1)
            try:
                await sim.io()
            finally:
                inside.pop()

        await sim.run(run_of(sim))
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(sim.run, run_of(sim, enter, concurrency=1))

    story = deeds(fails(scenario))
    assert story[0] == "run 1 ends as finished"
    assert story[-2:] == ["run 2 has not ended", "run 3 has not ended"]


def test_a_second_writer_is_refused():
    refused = []

    async def scenario(sim):
        journal = sim.journal()

        async def write():
            try:
                await sim.run(run_of(sim, journal=journal))
            except JournalBusy:
                refused.append(1)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            nursery.start_soon(write)

    passes(scenario, 10)
    assert refused


def test_within_cancels_a_run_that_would_wait_for_ever():
    @tool
    async def stuck() -> None:
        await trio.sleep_forever()

    async def scenario(sim):
        sim.script(tool_call("1", "stuck"))
        state = await sim.run(run_of(sim, stuck), within=30)
        assert (state.outcome, trio.current_time()) == ("cancelled", 30)

    passes(scenario, 2, without=CALM)


def test_a_tool_may_hand_work_to_a_background_task():
    async def scenario(sim):
        @tool
        async def later() -> None:
            sim.nursery.start_soon(trio.sleep, 5000)
            sim.nursery.start_soon(run_of(sim).drain().run, sim.env)

        await sim.run(run_of(sim, later))

    passes(scenario, 10, without=only("delays"))


def test_what_a_background_task_does_as_the_scenario_ends_is_not_judged():
    async def scenario(sim):
        alive = [True]
        sim.always(lambda: alive)

        async def heartbeat():
            try:
                await trio.sleep_forever()
            finally:
                alive.clear()

        sim.nursery.start_soon(heartbeat)
        await sim.run(run_of(sim))

    passes(scenario, 2)
