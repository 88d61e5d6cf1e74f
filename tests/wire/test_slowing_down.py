"""What a client does when a server that limits its rate refuses a request."""

import pytest
import trio

from tests.support.chat import says
from tests.support.servers import MemoryServer, refusal
from uaifx import Client, RateLimitError, Retry, Schedule


def bucket(rate, burst, latency, **headers):
    """A server's reply: it takes `rate` requests a second, and `burst` of them at once."""
    level, filled_at = burst, 0

    def reply(_body):
        nonlocal level, filled_at
        now = trio.current_time()
        level, filled_at = min(burst, level + rate * (now - filled_at)), now
        if level < 1:
            refused = refusal(429, {}, **headers)
            refused.steps.insert(0, latency)
            return refused
        level -= 1
        return [latency, b"".join(says("ok"))]

    return reply


@pytest.mark.parametrize(
    ("agents", "rate", "latency", "headers", "wrapped"),
    [
        (300, 100, 0.05, {"retry_after": "5"}, False),
        (300, 100, 0, {"retry_after": "5"}, True),
        (100, 2, 0.1, {"retry_after": "1"}, False),
        (100, 5, 0.1, {}, False),
    ],
)
async def test_a_crowd_that_is_refused_together_all_gets_through(
    autojump_clock, agents, rate, latency, headers, wrapped
):
    server = MemoryServer(bucket(rate, 20, latency, **headers))
    client = Client(transport=server, **({"retry": None} if wrapped else {}))
    asker = Retry(client, Schedule.exponential(1).jittered().take(3)) if wrapped else client
    async with client, trio.open_nursery() as nursery:
        for _ in range(agents):
            nursery.start_soon(asker.generate, server.request())
    assert len(server.received) < 3 * agents
    assert trio.current_time() < 30 + 3 * agents / rate


async def test_retries_are_spread_out_after_the_wait_that_was_asked(autojump_clock):
    async def ask():
        server = MemoryServer(refusal(429, {}, retry_after="5"), says("ok"))
        async with Client(transport=server) as client:
            await client.generate(server.request())
        times.append(server.received[1].time)

    times = []
    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(ask)
    assert 5 <= min(times) < max(times) - 0.25


@pytest.mark.parametrize(
    ("other", "options", "held"),
    [
        ({}, {}, True),
        ({"name": "openai-compatible:another"}, {}, False),
        ({"api_key": "another-tenant"}, {}, False),
        ({"headers": {"authorization": "Bearer another"}}, {}, False),
        ({}, {"retry": None}, False),  # whoever turns retries off wants to hear at once
    ],
)
async def test_a_refusal_holds_back_the_requests_under_the_same_limit(
    autojump_clock, other, options, held
):
    server = MemoryServer(refusal(429, {}, retry_after="30"), says("ok"))
    async with Client(transport=server, **options) as client:
        with trio.move_on_after(1), pytest.raises(RateLimitError):
            await client.generate(server.request())
        await client.generate(server.request(**other))
    assert (server.received[1].time >= 30) == held


async def test_those_that_wait_for_a_connection_are_held_back_too(autojump_clock):
    server = MemoryServer(refusal(429, {}, retry_after="30"), says("ok"))
    async with (
        Client(transport=server, max_connections=1) as client,
        trio.open_nursery() as nursery,
    ):
        for _ in range(5):
            nursery.start_soon(client.generate, server.request())
    assert [got.time >= 30 for got in server.received] == [False, *[True] * 5]


@pytest.mark.parametrize("headers", [{"retry_after": "5"}, {}])
async def test_a_server_that_takes_nothing_is_not_queued_for_without_end(autojump_clock, headers):
    async def ask():
        with pytest.raises(RateLimitError):
            await client.generate(server.request())

    server = MemoryServer(refusal(429, {}, **headers))
    async with Client(transport=server) as client, trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(ask)
    assert trio.current_time() < 200


async def test_full_speed_comes_back(autojump_clock):
    server = MemoryServer(refusal(429, {}, retry_after="1"), says("ok"))
    async with Client(transport=server) as client:
        await client.generate(server.request())
        await trio.sleep_until(300)
        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(client.generate, server.request())
    assert trio.current_time() == 300


async def test_a_few_refusals_without_a_wait_slow_nobody_else(autojump_clock):
    def reply(body):
        if (prompt := body["messages"][0]["content"]) in unlucky:
            unlucky.remove(prompt)
            return refusal(429, {})
        return [1, *says("ok")]

    server, unlucky = MemoryServer(reply), set(map(str, range(0, 200, 10)))
    async with Client(transport=server) as client, trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(client.generate, server.request(prompt=str(number)))
            await trio.sleep(0.02)
    assert trio.current_time() < 4 + 1 + 1
