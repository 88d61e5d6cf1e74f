import attrs
import pytest
import trio

from tests.store.support import MODEL, child, held_long_request, held_request, sql
from uaifx import Request, agent
from uaifx.llm import Price, Turn, Usage, assistant
from uaifx.store import open_store
from uaifx.testing import ScriptedModel

PRICED = attrs.evolve(MODEL, price=Price(input=1000, output=1000))


async def ask(budget, tokens=100):
    """Costs `tokens` tokens, and a tenth of a cent for each."""
    model = ScriptedModel(Turn(assistant("Fine."), "stop", Usage(10, tokens - 10)))
    run = agent(Request(PRICED, prompt="Hi.", max_tokens=100))
    return (await run.drain().run(model.env.with_policy(budget))).outcome


@pytest.mark.parametrize("limit", [{"steps": 3}, {"tokens": 300}, {"dollars": 0.3}], ids=str)
async def test_a_cap_holds_across_restarts(location, limit):
    outcomes = []
    for _ in range(4):
        async with open_store(location) as store:
            outcomes.append(await ask(store.budget("acme", **limit)))
    assert outcomes == ["finished"] * 3 + ["over_budget"]


async def test_a_higher_cap_or_a_new_name_gives_room(location):
    async with open_store(location) as store:
        spent = store.budget("acme/01", tokens=100)
        assert [await ask(spent), await ask(spent)] == ["finished", "over_budget"]
        assert await ask(store.budget("acme/01", tokens=200)) == "finished"
        assert await ask(store.budget("acme/02", tokens=100)) == "finished"


async def test_refresh_reads_what_all_have_used(location):
    async with open_store(location) as store, open_store(location) as other:
        mine, theirs = store.budget("a\0", dollars=1), other.budget("a\0", dollars=1)
        await ask(theirs)
        theirs.charge(steps=2, usage=Usage(5, 5))
        await theirs.refresh()
        await mine.refresh()
        assert (mine.steps_used, mine.tokens_used, mine.dollars_used) == (3, 110, 0.1)
        assert not mine.spent


async def test_runs_in_two_stores_overdraw_by_at_most_one_request(location):
    outcomes = []

    async def one(store):
        outcomes.append(await ask(store.budget("acme", tokens=2050)))

    async with open_store(location) as store, open_store(location) as other:
        async with trio.open_nursery() as nursery:
            for each in (store, other) * 30:
                nursery.start_soon(one, each)
        assert (outcomes.count("finished"), outcomes.count("over_budget")) == (21, 39)


async def test_a_request_whose_process_died_still_counts(location):
    async with child(held_request, location) as process, open_store(location) as store:
        assert await process.line() == "asked"
        budget = store.budget("acme", tokens=1000)
        await budget.refresh()
        assert budget.tokens_used == 0
        with trio.move_on_after(0.3) as waiting:
            await ask(budget)
        assert waiting.cancelled_caught
        await process.kill()
        assert await ask(budget) == "over_budget"
        assert budget.tokens_used > 1000
        assert (budget.steps_used, budget.spent) == (1, True)


async def test_a_request_whose_process_died_does_not_count_for_all_that_it_reserved(location):
    async with child(held_long_request, location) as process, open_store(location) as store:
        assert await process.line() == "asked"
        await process.kill()
        assert await ask(store.budget("acme", tokens=30_000)) == "finished"


async def test_a_request_that_is_cancelled_while_it_reserves_leaves_nothing_reserved(location):
    async with open_store(location) as store:
        for delay in range(20):
            with trio.move_on_after(delay / 5000):
                await ask(store.budget("acme", tokens=10**6))
    assert sql(location, "SELECT * FROM uaifx_reservations") == []
