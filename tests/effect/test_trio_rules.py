import asyncio

import pytest
import trio

from tests.support.chat import says
from tests.support.runs import ask
from tests.support.servers import MemoryServer
from uaifx import Client, Context, Emit, Env, Retry, Schedule, agent, effect, merge, stream
from uaifx.testing import ScriptedModel


@stream
async def numbers(ctx: Context, emit: Emit[int]) -> None:
    for number in range(10):
        await emit.buffered(number)


@effect
async def one(ctx: Context) -> int:
    return 1


@pytest.mark.parametrize("source", [numbers(), numbers().map(int), merge(numbers())])
async def test_a_read_in_a_cancelled_scope_raises_and_takes_nothing(source):
    async with source.open(Env.empty()) as events:
        seen = [await anext(events)]
        with trio.CancelScope() as scope:
            scope.cancel()
            seen.append(await anext(events))
        assert (scope.cancelled_caught, seen) == (True, [0])
        assert [number async for number in events] == [*range(1, 10)]


async def test_so_does_a_read_of_a_turn_that_has_arrived():
    server = MemoryServer([b"".join(says(*"abc"))])
    async with Client(transport=server) as client, client.stream(server.request()) as events:
        await anext(events)
        with trio.CancelScope() as scope:
            scope.cancel()
            await anext(events)
        assert (scope.cancelled_caught, (await anext(events)).text) == (True, "b")


@pytest.mark.parametrize(
    "use",
    [
        lambda: Client().__aenter__(),
        lambda: Client().generate(ask()),
        lambda: one().run(Env.empty()),
        lambda: numbers().open(Env.empty()).__aenter__(),
        lambda: agent(ask()).open(ScriptedModel("Hi").env).__aenter__(),
        lambda: Retry(ScriptedModel("Hi"), Schedule.fixed(1)).generate(ask()),
    ],
)
def test_under_asyncio_the_error_says_what_to_write(use):
    with pytest.raises(RuntimeError, match=r"async with open_guest\(\) as guest"):
        asyncio.run(use())
