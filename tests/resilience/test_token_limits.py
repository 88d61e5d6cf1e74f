"""A throttle in front of a server that enforces requests and tokens a minute."""

import math
import random
from collections import deque
from contextlib import asynccontextmanager

import pytest
import trio

from tests.support.chat import DONE, delta, says, usage
from tests.support.runs import ask
from tests.support.servers import HANG, MemoryServer, refusal
from uaifx import Client, Fallback, RateLimitError, Retry, Schedule, Throttle, model
from uaifx.testing import ScriptedModel


class Provider:
    """Counts a request and all its tokens when it arrives, in a sliding minute."""

    def __init__(self, requests, tokens):
        self.limits, self.window, self.held = (requests, tokens), deque(), 0
        self.accepted = self.refused = self.tokens = 0
        self.chance = random.Random(1)

    def __call__(self, body):
        now, input = trio.current_time(), 8 + len(body["messages"][0]["content"]) // 4
        output = min(body.get("max_tokens", math.inf), 1 + int(self.chance.expovariate(1 / 200)))
        while self.window and self.window[0][0] + 60 <= now:
            self.held -= self.window.popleft()[1]
        if len(self.window) >= self.limits[0] or self.held + input + output > self.limits[1]:
            self.refused += 1
            return refusal(429, {}, retry_after=str(math.ceil(self.window[0][0] + 60 - now)))
        self.window.append((now, input + output))
        self.held += input + output
        self.accepted += 1
        self.tokens += input + output
        return [0.3 + output / 80, delta("stop", content="ok") + usage(input, output) + DONE]

    def share_used(self):
        """The last window is counted whole, so that its burst does not flatter the figure."""
        minutes = max(1, math.ceil(self.window[-1][0] / 60))
        return max(self.accepted / self.limits[0], self.tokens / self.limits[1]) / minutes


async def run_batch(provider, throttle, inputs, workers, **options):
    async def work():
        for size in sizes:
            await limited.generate(server.request(prompt="word " * size, **options))

    sizes = iter(random.Random(2).choices(range(20, 400), k=inputs))
    server = MemoryServer(provider)
    async with Client(transport=server) as client, trio.open_nursery() as nursery:
        limited = throttle.wrap(client)
        for _ in range(workers):
            nursery.start_soon(work)


@pytest.mark.parametrize(
    ("inputs", "workers", "requests", "tokens", "options"),
    [
        (5000, 200, 500, 200_000, {}),
        (500, 500, 50, 200_000, {}),
        (500, 500, 500, 50_000, {"max_tokens": 4096}),
    ],
    ids=["5,000 inputs", "requests bind", "a generous max_tokens"],
)
async def test_a_batch_loses_nothing_and_uses_its_limit(
    autojump_clock, inputs, workers, requests, tokens, options
):
    provider = Provider(requests, tokens)
    await run_batch(
        provider, Throttle(requests=requests, tokens=tokens), inputs, workers, **options
    )
    assert provider.accepted == inputs
    assert provider.refused < 0.02 * (inputs + provider.refused)
    assert provider.share_used() >= 0.85


async def test_a_throttle_that_is_set_too_high_still_loses_nothing(autojump_clock):
    provider = Provider(50, 10**6)
    await run_batch(provider, Throttle(requests=100), 300, 300)
    assert provider.accepted == 300


async def times(throttle, *replies, requests=2, **options):
    server = MemoryServer(*replies)
    async with Client(transport=server, retry=Schedule.fixed(1)) as client:
        for _ in range(requests):
            with trio.move_on_after(200):
                await throttle.wrap(client).generate(server.request(**options))
    return [got.time for got in server.received]


async def test_each_of_a_clients_own_retries_counts(autojump_clock):
    replies = refusal(503, {}), refusal(503, {}), says("ok")
    assert await times(Throttle(requests=2), *replies, requests=1) == [0, 1, 60]


@pytest.mark.parametrize(("used", "second"), [(10, 0), (995, 60), (5000, 60)])
async def test_a_reservation_is_settled_by_what_was_used(autojump_clock, used, second):
    reply = [delta("stop", content="ok"), usage(1, used), DONE]
    assert await times(Throttle(tokens=1000), reply, max_tokens=900) == [0, second]


async def test_a_request_over_the_whole_limit_goes_alone(autojump_clock):
    reply = [delta("stop", content="ok"), usage(2000, 1), DONE]
    assert await times(Throttle(tokens=1000), reply, prompt="word " * 2000) == [0, 60]


async def test_a_turn_that_is_cancelled_counts_by_estimate(autojump_clock):
    throttle = Throttle(tokens=1000, per=1000)
    assert await times(throttle, [delta(content="word " * 1000), HANG]) == [0]


async def test_a_refusal_slows_every_request_of_the_throttle(autojump_clock):
    limited = Throttle(concurrency=5).wrap(ScriptedModel(RateLimitError("", retry_after=20), "ok"))
    with pytest.raises(RateLimitError):
        await limited.generate(ask())
    await limited.generate(ask())
    assert trio.current_time() == 20


async def test_attempts_count_once_through_a_wrapper_of_the_users_own(autojump_clock):
    class Own:
        @asynccontextmanager
        async def stream(self, request):
            async with Retry(client, Schedule.fixed(1)).stream(request) as events:
                yield events

    server = MemoryServer(refusal(503, {}), says("ok"))
    async with Client(transport=server, retry=None) as client:
        limited = Throttle(requests=2).wrap(Own())
        for _ in range(2):
            await limited.generate(server.request())
    assert [got.time for got in server.received] == [0, 1, 60]


async def test_a_refusal_does_not_hold_back_the_backup(autojump_clock):
    limited = Throttle(requests=9).wrap(ScriptedModel(RateLimitError("", retry_after=20), "ok"))
    await Fallback(limited, model("vllm:backup")).generate(ask())
    assert trio.current_time() == 0


async def test_a_burst_leaves_time_for_the_one_before_it_to_have_arrived(autojump_clock):
    assert await times(Throttle(requests=10), says("ok"), requests=11) == [*[0] * 10, 61]


@pytest.mark.parametrize(("refusals", "together"), [(0, 5), (1, 1)])
async def test_all_of_max_tokens_is_reserved_once_the_server_seems_to_count_it(
    autojump_clock, refusals, together
):
    answer = [1, *says("ok")]
    server = MemoryServer(*[answer] * 20, *[refusal(429, {})] * refusals, answer)
    request = server.request(max_tokens=6000)
    async with Client(transport=server) as client, trio.open_nursery() as nursery:
        limited = Throttle(tokens=10_000).wrap(client)
        for _ in range(21):
            await limited.generate(request)
        await trio.sleep_until(1000)
        for _ in range(5):
            nursery.start_soon(limited.generate, request)
    assert sum(got.time == 1000 for got in server.received) == together
