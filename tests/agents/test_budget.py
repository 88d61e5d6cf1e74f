"""A budget binds every model request under its environment."""

import math
import sys
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from tests.support.runs import ask, run_agent
from uaifx import (
    Budget,
    Client,
    Document,
    LanguageModel,
    Request,
    TextDelta,
    ToolContext,
    Toolkit,
    Turn,
    Usage,
    agent,
    assistant,
    generate_as,
    service,
    stream_turn,
    tool,
    tool_call,
    user,
)
from uaifx.effect import Schedule
from uaifx.llm import (
    BaseLanguageModel,
    IncompleteError,
    OverBudgetError,
    OverloadedError,
    Price,
    UnsupportedError,
    estimate_tokens,
)
from uaifx.observe import all_metrics
from uaifx.resilience import Fallback, Retry, Throttle
from uaifx.store import open_store
from uaifx.testing import Cut, FaultyTransport, Refuse, ScriptedModel, ScriptedServer, Stall

PRICE = Price(input=1e6, output=2e6)
"""A dollar a token in, and two out."""
PRICED = attrs.evolve(ScriptedModel.model, price=PRICE)
LONG = "word " * 600
QUICKLY = Schedule.fixed(1).take(3)


def used(input, output, text="Done."):
    return Turn(assistant(text), usage=Usage(input, output))


class Slow(BaseLanguageModel):
    """A user's own wrapper, which knows nothing of budgets."""

    def __init__(self, inner, seconds=1):
        self.inner, self.seconds = inner, seconds
        self.under_way = self.most_at_once = 0

    @asynccontextmanager
    async def stream(self, request):
        self.under_way += 1
        self.most_at_once = max(self.most_at_once, self.under_way)
        try:
            await trio.sleep(self.seconds)
            async with self.inner.stream(request) as events:
                yield events
        finally:
            self.under_way -= 1


async def test_every_way_of_asking_counts_once():
    @tool
    async def consult(ctx: ToolContext[LanguageModel]) -> int:
        async with service(ctx, LanguageModel).stream(ask()) as events:
            async for _ in events:
                pass
        await stream_turn(ask()).drain().run(ctx)
        return await generate_as(ask(), int).run(ctx)

    scripted = ScriptedModel(tool_call("c", "consult"), "A.", "B.", '{"value": 1}', "Done.")
    budget = Budget(tokens=10**6)
    run = agent(ask(), Toolkit.make(consult)).pipe(all_metrics)
    await run.drain().run(scripted.env.with_policy(budget).with_policy(budget))
    assert (budget.steps_used, budget.tokens_used, budget.estimated) == (5, 10, False)


async def test_a_spent_budget_refuses_before_sending():
    scripted = ScriptedModel(used(7, 5))
    env = scripted.env.with_policy(Budget(tokens=10))
    await stream_turn(ask()).drain().run(env)
    for effect in (stream_turn(ask()).drain(), generate_as(ask(), int)):
        with pytest.raises(OverBudgetError, match="12 of 10 tokens"):
            await effect.run(env)
    assert len(scripted.requests) == 1


async def test_a_turn_that_is_left_in_mid_answer_counts():
    scripted, budget = ScriptedModel(lambda _: LONG), Budget(tokens=10)
    outcomes = []
    for _ in range(5):
        async with agent(ask(LONG)).open(scripted.env.with_policy(budget)) as run:
            await anext(run, None)
        outcomes.append(run.state.outcome)
    assert outcomes == ["cancelled"] + ["over_budget"] * 4
    assert len(scripted.requests) == 1
    assert budget.tokens_used > estimate_tokens(ask(LONG)) > 600
    assert budget.estimated


@pytest.mark.parametrize("usage", [Usage(), Usage(0, 0)])
async def test_usage_that_is_not_reported_is_estimated(usage):
    turn, request = Turn(assistant(LONG), usage=usage), Request(PRICED, prompt="Go.")
    scripted, budget = ScriptedModel(turn), Budget(dollars=10**6)
    state, _ = await run_agent(scripted, request=request, env=scripted.env.with_policy(budget))
    input, output = estimate_tokens(request), estimate_tokens(turn.message)
    assert (budget.tokens_used, budget.dollars_used) == (input + output, input + 2 * output)
    assert budget.estimated
    assert state.cost is None


@pytest.mark.parametrize("wrap", [lambda client: client, Slow], ids=["bare", "wrapped"])
async def test_each_of_the_clients_attempts_counts_unless_it_was_refused(wrap, autojump_clock):
    async def spend(*faults):
        server, budget = ScriptedServer(lambda _: used(100, 900, LONG)), Budget(tokens=10**6)
        transport = FaultyTransport(server, *faults)
        async with Client(transport=transport, retry=QUICKLY, restart=True) as client:
            env = wrap(client).env.with_policy(budget)
            await agent(Request(server.model, prompt=LONG)).drain().run(env)
        assert (transport.injected, budget.steps_used) == ([*faults], 1)
        return budget.tokens_used

    assert await spend() == await spend(Refuse(429), Refuse(503)) == 1000
    assert await spend(Cut(0)) == 1000 + estimate_tokens(ask(LONG))
    assert await spend(Cut(5000), Cut(5000)) > 1000 + 2 * estimate_tokens(ask(LONG))


async def test_a_fallback_is_charged_at_its_own_price():
    cheap = attrs.evolve(ScriptedModel.model, id="cheap", price=Price(input=1e5, output=1e5))
    scripted, budget = ScriptedModel(OverloadedError("Busy."), used(30, 20)), Budget(dollars=1000)
    env = Fallback(scripted, cheap).env.with_policy(budget)
    state = await agent(Request(PRICED, prompt="Go.")).drain().run(env)
    assert (state.turn.model, state.cost, budget.dollars_used) == ("scripted:cheap", 5, 5)


async def test_a_retry_stops_when_the_budget_is_spent(autojump_clock):
    scripted, budget = ScriptedModel(lambda _: [LONG, IncompleteError("Cut.")]), Budget(tokens=1500)
    env = Retry(scripted, QUICKLY, restart=True).env.with_policy(budget)
    state = await agent(ask()).drain().run(env)
    assert (state.outcome, len(scripted.requests)) == ("over_budget", 2)


async def test_a_dollar_budget_refuses_an_unknown_price_before_sending():
    scripted, budget = ScriptedModel(OverloadedError("Busy.")), Budget(dollars=5)
    with pytest.raises(UnsupportedError, match="price of scripted:scripted"):
        await agent(ask()).drain().run(scripted.env.with_policy(budget))
    assert (scripted.requests, budget.steps_used) == ([], 0)
    env = Fallback(scripted, ScriptedModel.model).env.with_policy(budget)
    with pytest.raises(UnsupportedError, match="price of scripted:scripted"):
        await agent(Request(PRICED, prompt="Go.")).drain().run(env)
    assert len(scripted.requests) == 1


@pytest.mark.parametrize(
    "limit",
    [{"tokens": 100_000}, pytest.param({"dollars": 190_000}, marks=pytest.mark.real_server)],
)
async def test_a_thousand_agents_overdraw_by_less_than_one_request(limit, autojump_clock):
    slow, budget = Slow(ScriptedModel(lambda _: used(30, 270))), Budget(**limit)
    outcomes = []

    async def one():
        run = agent(Request(PRICED, prompt="Go on. " * 10, max_tokens=300))
        outcomes.append((await run.drain().run(slow.env.with_policy(budget))).outcome)

    async with trio.open_nursery() as nursery:
        for _ in range(1000):
            nursery.start_soon(one)
    assert (outcomes.count("finished"), outcomes.count("over_budget")) == (334, 666)
    assert budget.tokens_used == 100_200
    assert slow.most_at_once > 200


async def test_a_request_that_is_cancelled_while_it_waits_costs_nothing(autojump_clock):
    slow, budget = Slow(ScriptedModel(lambda _: used(3, 4)), 10), Budget(tokens=10**6, steps=2)
    env = Throttle(concurrency=1).wrap(slow).env.with_policy(budget)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(agent(ask()).drain().run, env)
        await trio.sleep(1)
        with trio.move_on_after(1):
            await agent(ask()).drain().run(env)
    assert (budget.steps_used, budget.tokens_used, budget.spent) == (1, 7, False)


async def test_a_reservation_that_never_settles_does_not_block_for_ever(autojump_clock):
    env = Slow(ScriptedModel(), math.inf).env.with_policy(Budget(tokens=100))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stream_turn(ask()).drain().run, env)
        await trio.sleep(1)
        with pytest.raises(OverBudgetError, match="reserved"):
            await stream_turn(ask()).drain().run(env)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("pause", [0, 1])
async def test_a_reader_can_ask_under_the_budget_that_its_turn_has_reserved(pause, autojump_clock):
    server = ScriptedServer(LONG, '{"value": true}')
    request = Request(server.model, prompt="Go.")
    async with Client(transport=server) as client:
        env = client.env.with_policy(Budget(tokens=20_000))
        async with agent(request).open(env) as run:
            first = await anext(run)
            await trio.sleep(pause)
            assert await generate_as(request, bool).run(env) is True
            rest = [event.text async for event in run if isinstance(event, TextDelta)]
    assert (first.text + "".join(rest), trio.current_time()) == (LONG, pause)


async def test_a_turn_keeps_pace_with_its_reader_while_nobody_waits(autojump_clock):
    budget = Budget(tokens=20_000)
    async with agent(ask()).open(ScriptedModel(LONG).env.with_policy(budget)) as run:
        await anext(run)
        await trio.sleep(60)
        assert budget.tokens_used == 0


async def test_two_budgets_in_either_order_do_not_wait_for_each_other(autojump_clock):
    a, b, env = Budget(tokens=1000), Budget(tokens=1000), Slow(ScriptedModel("A.", "B.")).env
    async with trio.open_nursery() as nursery:
        nursery.start_soon(agent(ask()).drain().run, env.with_policy(a).with_policy(b))
        nursery.start_soon(agent(ask()).drain().run, env.with_policy(b).with_policy(a))
    assert (a.tokens_used, b.tokens_used, trio.current_time()) == (4, 4, 2)


@pytest.mark.parametrize(
    "book", [Document(url="https://example.com/book.pdf"), Document(b"%PDF-", "application/pdf")]
)
async def test_a_document_of_unknown_length_keeps_to_the_bound(book, autojump_clock):
    slow, budget = Slow(ScriptedModel(lambda _: used(150_000, 100))), Budget(tokens=10**6)
    run = agent(ask(None, messages=[user(book)], max_tokens=100)).drain()
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(run.run, slow.env.with_policy(budget))
    assert budget.tokens_used == 7 * 150_100


@pytest.mark.real_server
async def test_a_request_that_dies_with_its_process_does_not_use_up_a_stored_budget(tmp_path):
    program = """
import os, sys, trio
from uaifx import Request, agent
from uaifx.store import open_store
from uaifx.testing import ScriptedModel

async def main():
    async with open_store(sys.argv[1]) as store:
        env = ScriptedModel(lambda _: os._exit(9)).env.with_policy(store.budget("b", tokens=9000))
        await agent(Request(ScriptedModel.model, prompt="Go.")).drain().run(env)

trio.run(main)
"""
    died = await trio.run_process([sys.executable, "-c", program, tmp_path / "s.db"], check=False)
    async with open_store(tmp_path / "s.db") as store:
        budget = store.budget("b", tokens=9000)
        await budget.refresh()
        assert (died.returncode, budget.tokens_used) == (9, estimate_tokens(ask()) + 1000)
        assert not budget.spent


async def test_two_handles_on_one_stored_budget_count_once_and_the_lower_cap_holds(tmp_path):
    async with open_store(tmp_path / "s.db") as store:
        wide, narrow = store.budget("b", tokens=9000), store.budget("b", tokens=10)
        env = ScriptedModel(used(7, 5)).env.with_policy(wide).with_policy(narrow)
        outcomes = [(await agent(ask()).drain().run(env)).outcome for _ in range(2)]
        await wide.refresh()
    assert (outcomes, wide.tokens_used) == (["finished", "over_budget"], 12)


async def test_seconds_bind_a_lone_request(autojump_clock):
    server, budget = ScriptedServer(lambda _: LONG), Budget(seconds=5)

    async with Client(transport=FaultyTransport(server, Stall(500, 60))) as client:
        for _ in range(2):
            with pytest.raises(OverBudgetError, match="5 seconds"):
                await (
                    stream_turn(Request(server.model, prompt="Go."))
                    .drain()
                    .run(client.env.with_policy(budget))
                )
            assert trio.current_time() == 5
    assert (len(server.requests), server.open_responses) == (1, 0)
