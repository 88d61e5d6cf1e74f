import random
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from tests.support.chat import says
from tests.support.runs import ask, results, run_agent
from tests.support.servers import DROP, MemoryServer
from tests.support.turns import read_turn
from uaifx import Client, Fallback, Throttle, Toolkit, TurnComplete, agent_tool, tool_call
from uaifx.llm import BaseLanguageModel
from uaifx.testing import ScriptedModel


async def starts(throttle, count, seconds, cancelled=()):
    """When each of `count` requests, made in order through two wrappers, reached the server."""
    server = MemoryServer([seconds, *says("ok")])

    async def one(number):
        with trio.move_on_after(0.5 if number in cancelled else 1000):
            await wrapped[number % 2].generate(server.request(prompt=str(number)))

    async with Client(transport=server) as client, trio.open_nursery() as nursery:
        wrapped = [throttle.wrap(client), throttle.wrap(client)]
        for number in range(count):
            nursery.start_soon(one, number)
            await trio.testing.wait_all_tasks_blocked()
    times = {int(got.body["messages"][0]["content"]): got.time for got in server.received}
    return [times.get(number) for number in range(count)]


@pytest.mark.parametrize(
    ("limits", "seconds", "cancelled", "expected"),
    [
        ({"concurrency": 2}, 3, (), [0, 0, 3, 3, 6]),
        ({"requests": 2, "per": 10}, 3, (), [0, 0, 10, 10, 20]),
        ({"concurrency": 1, "requests": 2, "per": 10}, 3, (), [0, 3, 10, 13, 20]),
        ({"concurrency": 1}, 3, (0,), [0, 0.5, 3.5]),
        ({"requests": 1, "per": 10}, 0, (1, 2), [0, None, None, 10]),
    ],
)
async def test_first_come_first_served(autojump_clock, limits, seconds, cancelled, expected):
    assert await starts(Throttle(**limits), len(expected), seconds, cancelled) == expected


async def test_no_way_of_ending_leaks_a_slot(autojump_clock):
    chance, throttle = random.Random(1), Throttle(concurrency=3, requests=5, per=0.1)
    server = MemoryServer(lambda _: chance.choice([[1, *says("a", "b")], [1, DROP]]))

    async def leave_somehow():
        with trio.move_on_after(chance.randrange(40) / 2):
            if chance.random() < 0.8:
                await read_turn(limited, server.request())
            else:
                async with limited.stream(server.request()):
                    pass

    async with Client(transport=server, retry=None) as client, trio.open_nursery() as nursery:
        limited = throttle.wrap(client)
        for _ in range(100):
            nursery.start_soon(leave_somehow)
    await trio.sleep(1)
    now = trio.current_time()
    assert await starts(throttle, 4, 1) == [now, now, now, now + 1]


async def test_sub_agents_share_one_slot_with_their_parent(autojump_clock):
    def reply(request):
        if request.tools and len(request.messages) == 1:
            return [tool_call(id, "helper", {"prompt": "Go."}) for id in "ab"]
        return "word " * 200

    helper = agent_tool("helper", ask(prompt=None), description="Helps.")
    with trio.fail_after(1):
        limited = Throttle(concurrency=1).wrap(ScriptedModel(reply))
        state, _ = await run_agent(limited, Toolkit.make(helper))
    assert results(state.history) == dict.fromkeys("ab", "word " * 200)


async def test_the_slot_is_free_at_the_last_event(autojump_clock):
    limited = Throttle(concurrency=1).wrap(ScriptedModel("outer", "inner"))
    with trio.fail_after(1):
        async with limited.stream(ask()) as events:
            async for event in events:
                if isinstance(event, TurnComplete):
                    inner = await limited.generate(ask())
    assert inner.text == "inner"


def test_a_throttle_outlives_an_event_loop():
    limited = Throttle(requests=1, per=10).wrap(ScriptedModel(lambda _: "ok"))

    async def waited(start):
        await trio.sleep(start)
        await limited.generate(ask())
        return trio.current_time() - start

    for start in (5000, 0):
        assert trio.run(waited, start, clock=trio.testing.MockClock(autojump_threshold=0)) == 0


@pytest.mark.parametrize(
    "limits", [{}, {"concurrency": 0}, {"requests": 0.5}, {"requests": 1, "per": 0}]
)
def test_limits_that_cannot_work(limits):
    with pytest.raises(ValueError, match="number"):
        Throttle(**limits)


async def test_a_throttle_inside_itself_shares_the_slot(autojump_clock):
    server, throttle = MemoryServer([3, *says("ok")]), Throttle(concurrency=2)
    with trio.fail_after(100):
        async with Client(transport=server) as client, trio.open_nursery() as nursery:
            stacked = throttle.wrap(Fallback(throttle.wrap(throttle.wrap(client))))
            for _ in range(5):
                nursery.start_soon(stacked.generate, server.request())
    assert [got.time for got in server.received] == [0, 0, 3, 3, 6]


async def test_requests_that_share_a_slot_take_turns(autojump_clock):
    class AsksTwiceFirst(BaseLanguageModel):
        @asynccontextmanager
        async def stream(self, request):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(inner.generate, request)
                nursery.start_soon(inner.generate, request)
            async with inner.stream(request) as events:
                yield events

    server, throttle = MemoryServer([3, *says("ok")]), Throttle(concurrency=1)
    with trio.fail_after(100):
        async with Client(transport=server) as client:
            inner = throttle.wrap(client)
            await throttle.wrap(AsksTwiceFirst()).generate(server.request())
    assert [got.time for got in server.received] == [0, 3, 6]
