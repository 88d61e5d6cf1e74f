"""The simulator, turned on uaifx itself. Every run is also held to the promises.

For a long search: `python -m properties.test_simulated EXAMPLES [SEED]`.
"""

import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from typing import Literal

import pytest
import trio

from uaifx import (
    Budget,
    Failure,
    LanguageModel,
    Ok,
    Request,
    Schedule,
    Tool,
    ToolContext,
    Toolkit,
    agent,
    agent_tool,
    dump_history,
    generate_as,
    load_history,
    middleware,
    service,
    tool,
)
from uaifx.agents import JournalBusy, StaleAnswer, Transcript, open_questions
from uaifx.effect import open_producer
from uaifx.llm import BaseLanguageModel, TurnComplete
from uaifx.resilience import Retry, Throttle
from uaifx.testing import ScenarioFailed, simulate
from uaifx.tools import CallObserver
from uaifx.tools.builtin import cache, concurrency_limit, rate_limit, retry, timeout

SCENARIOS = {}
TOKENS_OF_A_TURN = 20


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def ask(sim):
    return Request(sim.model, prompt="Go.")


def with_clerk(sim, kit):
    clerk = agent_tool("clerk", Request(sim.model), kit, description="Does it for you.")
    return Toolkit.make(clerk, *kit.values())


def results_in(history):
    return [result for message in history for result in message.tool_results]


async def together(*functions):
    async with trio.open_nursery() as nursery:
        for function in functions:
            nursery.start_soon(function)


class Gauge:
    def __init__(self):
        self.now, self.starts = 0, []

    @contextmanager
    def holding(self):
        self.now += 1
        self.starts.append(trio.current_time())
        try:
            yield
        finally:
            self.now -= 1

    def keeps_to(self, count, per):
        return len(self.starts) <= count or self.starts[-1] - self.starts[-1 - count] >= per - 1e-6


class Provider(BaseLanguageModel):
    """Counts what reaches the simulated model."""

    def __init__(self, sim):
        self._inner, self.gauge, self.tokens = service(sim.env, LanguageModel), Gauge(), 0

    def stream(self, request):
        async def produce(emit):
            with self.gauge.holding():
                async with self._inner.stream(request) as events:
                    heard = [event async for event in events]
            self.tokens += TOKENS_OF_A_TURN * isinstance(heard[-1], TurnComplete)
            for event in heard:
                await emit(event)

        return open_producer(produce, None)


class Approvals(CallObserver):
    """A toolkit whose `wire` must begin only if it was approved, and at most once."""

    def __init__(self, sim):
        self.began, self.approved = Counter(), set()

        @tool(needs_approval=True)
        async def wire(ctx: ToolContext, amount: Literal[1, 2]) -> None:
            self.began[ctx.call.id] += 1
            assert ctx.call.id in self.approved
            assert self.began[ctx.call.id] == 1
            await sim.io()

        @tool(idempotent=True)
        async def look() -> None:
            await sim.io()

        kit = Toolkit.make(wire, look, Tool.interaction("ask")).wrap(retry())
        self.kit = with_clerk(sim, kit)

    async def on_transition(self, transition):
        if any(answer.approved for answer in transition.answers):
            self.approved.add(transition.path[-1].call.id)

    def check(self, history):
        for result in results_in(history):
            untouched = isinstance(result, Failure) and result.kind in ("cancelled", "denied")
            assert not (untouched and self.began[result.call_id])


@scenario
async def approvals_by_a_live_person_and_in_saved_histories(sim):
    world = Approvals(sim)
    env = sim.env.with_policy(world)
    state = await sim.run(agent(ask(sim), world.kit), env.with_policy(sim.person))
    for _ in range(3):
        if not (questions := open_questions(state.history)):
            break
        answers = await sim.answer(questions[:2])
        request = Request(sim.model, messages=load_history(dump_history(state.history)))
        state = await sim.run(agent(request, world.kit, answers=answers), env)
    world.check(state.history)


@scenario
async def an_answer_that_is_given_twice_at_once(sim):
    world = Approvals(sim)
    env = sim.env.with_policy(world)
    state = await sim.run(agent(ask(sim), world.kit), env)
    if answers := await sim.answer(open_questions(state.history)):
        again = agent(Request(sim.model, messages=state.history), world.kit, answers=answers)

        async def resume():
            world.check((await sim.run(again, env)).history)

        await together(resume, resume)


@scenario
async def approvals_in_a_journal_with_crashes_and_double_clicks(sim):
    world, journal = Approvals(sim), sim.journal()
    env = sim.env.with_policy(world)

    async def resume():
        with suppress(JournalBusy, StaleAnswer):
            await sim.run(
                agent(Request(sim.model), world.kit, journal=journal, answers=answers), env
            )

    await sim.run(agent(ask(sim), world.kit, journal=journal), env)
    for _ in range(2):
        if answers := await sim.answer(Transcript(journal.entries).questions):
            await together(resume, resume)
    world.check(Transcript(journal.entries).history)


@scenario
async def a_journal_tells_what_its_runs_were_told(sim):
    world, journal = Approvals(sim), sim.journal()
    env = sim.env.with_policy(world).with_policy(sim.person)
    for count in (1, 2):
        state = await sim.run(agent(ask(sim), world.kit, journal=journal), env)
        stored = Transcript(journal.entries).history
        assert stored == state.history
        assert sum(message.text == "Go." for message in stored) == count
        world.check(stored)


def spending_kit(sim):
    @tool
    async def grade(ctx: ToolContext[LanguageModel]) -> int:
        await sim.io()
        return await generate_as(ask(sim), int).run(ctx)

    return with_clerk(sim, Toolkit.make(grade))


@scenario
async def a_budget_of_steps_is_never_passed(sim):
    provider, budget = Provider(sim), Budget(steps=4)
    env = sim.env.bind(LanguageModel).to(provider).with_policy(budget)
    sim.always(lambda: len(provider.gauge.starts) <= budget.steps_used <= 4)
    run = agent(ask(sim), spending_kit(sim))
    await together(*[lambda: sim.run(run, env)] * 2)


@scenario
async def a_budget_of_tokens_is_passed_by_one_request_at_most(sim):
    provider, budget = Provider(sim), Budget(tokens=70, seconds=500)
    model = Retry(Throttle(concurrency=2).wrap(provider), Schedule.fixed(1).take(2), restart=True)
    env = sim.env.bind(LanguageModel).to(model).with_policy(budget)
    sim.always(lambda: provider.tokens < 70 + TOKENS_OF_A_TURN)
    kit = spending_kit(sim)
    await together(*[lambda: sim.run(agent(ask(sim), kit, journal=sim.journal()), env)] * 2)
    assert all(start <= 500 for start in provider.gauge.starts)
    assert sim.disturbed or budget.tokens_used >= provider.tokens


@scenario
async def a_throttle_keeps_its_limits_and_loses_no_slot(sim):
    provider, throttle = Provider(sim), Throttle(concurrency=2, requests=3, tokens=500, per=10)
    model = Retry(throttle.wrap(throttle.wrap(provider)), Schedule.fixed(1).take(1))
    env = sim.env.bind(LanguageModel).to(model)
    sim.always(lambda: provider.gauge.now <= 2 and provider.gauge.keeps_to(3, per=10))
    run = agent(ask(sim), spending_kit(sim))
    await together(*[lambda: sim.run(run, env)] * 3)


@scenario
async def a_cache_mixes_up_no_users_and_keeps_nothing_too_long(sim):
    made, flying, kept_for = {}, Counter(), 30

    @tool(idempotent=True)
    async def read(ctx: ToolContext[str], key: Literal["a", "b"]) -> list[str]:
        flying[what := (service(ctx, str), key)] += 1
        try:
            await sim.io()
        finally:
            flying[what] -= 1
        made[version := str(len(made))] = trio.current_time()
        return [*what, version]

    @middleware
    async def checked(ctx: ToolContext[str], call, next):
        if isinstance(result := await next(call), Ok):
            user, key, version = result.value
            assert (user, key) == (service(ctx, str), call.input["key"])
            assert trio.current_time() <= made[version] + kept_for
        return result

    def scope(ctx: ToolContext[str], call):
        return service(ctx, str)

    sim.always(lambda: max(flying.values(), default=0) <= 1)
    kit = Toolkit.make(read).wrap(cache(kept_for, scope=scope)).wrap(timeout(60)).wrap(checked)
    async with trio.open_nursery() as nursery:
        for user in ("ann", "ann", "bob"):
            nursery.start_soon(sim.run, agent(ask(sim), kit), sim.env.bind(str).to(user))


@scenario
async def limits_hold_under_timeouts_and_retries_and_lose_no_slot(sim):
    gauge = Gauge()

    @tool(idempotent=True)
    async def fetch(page: int) -> None:
        with gauge.holding():
            await sim.io()

    sim.always(lambda: gauge.now <= 2 and gauge.keeps_to(3, per=5))
    kit = Toolkit.make(fetch).wrap(timeout(10)).wrap(rate_limit(3, per=5))
    kit = kit.wrap(concurrency_limit(2, per_depth=False)).wrap(retry()).wrap(cache(60))
    await together(*[lambda: sim.run(agent(ask(sim), with_clerk(sim, kit)))] * 2)


@scenario
async def sub_agents_under_one_limit_do_not_wait_for_their_callers(sim):
    @tool(needs_approval=True)
    async def work() -> None:
        await sim.io()

    env = sim.env.with_middleware(concurrency_limit(1)).with_middleware(cache(60))
    run = agent(ask(sim), with_clerk(sim, Toolkit.make(work)))
    await together(*[lambda: sim.run(run, env.with_policy(sim.person))] * 2)


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_holds(name, thorough):
    simulate(SCENARIOS[name], examples=50 if thorough else 2, seed=0)


def main(examples, seed=1):
    for name, function in SCENARIOS.items():
        began = time.process_time()
        try:
            simulate(function, examples=examples, seed=seed)
        except ScenarioFailed as failure:
            print(f"{name} fails after {failure.examples} examples:\n{failure}\n", flush=True)
        else:
            print(f"{name} holds ({time.process_time() - began:.0f} CPU seconds)", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
