"""Retries and timeouts, on the mock clock."""

import itertools
import time
from email.utils import formatdate

import pytest
import trio

from tests.support.chat import delta, says
from tests.support.servers import DROP, HANG, MemoryServer, Response, refusal
from tests.support.turns import read_turn
from uaifx import Client, Schedule, TextDelta, Timeouts

QUICK = Schedule.fixed(0.1).take(2)


async def attempt(*replies, **options):
    """The waits between the requests, the events and the error."""
    server = MemoryServer(*replies)
    async with Client(transport=server, **options) as client:
        events, error = await read_turn(client, server.request())
    assert server.open == 0
    assert all(received.body == server.received[0].body for received in server.received)
    return [b.time - a.time for a, b in itertools.pairwise(server.received)], events, error


@pytest.mark.parametrize(
    "failure",
    [*(refusal(status, b"") for status in (408, 429, 500, 503, 504, 529)), [], [DROP], [HANG]],
)
async def test_a_transient_failure_is_retried(failure, autojump_clock):
    waits, events, error = await attempt(failure, says("Hello"))
    assert (len(waits), error, events[-1].turn.text) == (1, None, "Hello")


@pytest.mark.parametrize(
    "failure", [*(refusal(status, b"") for status in (400, 401, 402, 404, 413)), [b"data: {\n\n"]]
)
async def test_a_lasting_failure_is_not(failure, autojump_clock):
    waits, _, error = await attempt(failure, says("Hello"))
    assert (waits, error.retryable) == ([], False)


async def test_the_default_backs_off_three_times_with_jitter(autojump_clock):
    first, _, error = await attempt(refusal(503, b""))
    second, _, _ = await attempt(refusal(503, b""))
    assert error.kind == "server"
    assert all(most / 2 <= wait <= most for wait, most in zip(first, [1, 2, 4], strict=True))
    assert first != pytest.approx(second)


async def test_retries_can_be_turned_off(autojump_clock):
    waits, _, error = await attempt(refusal(503, b""), says("Hello"), retry=None)
    assert (waits, error.kind) == ([], "server")


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry_after_ms": "250", "retry_after": "1"}, 0.25),
        ({"retry_after": "2"}, 2),
        *(
            ({"retry_after": odd}, 0.1)
            for odd in ("0", "-1", "nan", "inf", "soon", "Sun, 06 Nov 1994 08:49:37 GMT")
        ),
    ],
)
async def test_retry_after(headers, wait, autojump_clock):
    waits, _, _ = await attempt(refusal(429, b"", **headers), says("Hi"), retry=QUICK)
    assert waits == [pytest.approx(wait)]


async def test_retry_after_as_a_date(autojump_clock):
    date = formatdate(time.time() + 50, usegmt=True)
    [wait], _, _ = await attempt(refusal(429, b"", retry_after=date), says("Hi"))
    assert 30 < wait <= 51


async def test_a_long_retry_after_is_left_to_the_caller(autojump_clock):
    waits, _, error = await attempt(refusal(429, b"", retry_after="3600"), says("Hi"))
    assert (waits, error.retry_after) == ([], 3600)


@pytest.mark.parametrize(
    ("end", "kind"),
    [(DROP, "incomplete"), (HANG, "timeout"), (b"event: error\ndata: overload\n\n", "overloaded")],
)
async def test_nothing_is_retried_after_output(end, kind, autojump_clock):
    waits, events, error = await attempt([delta(content="Hel"), end], says("Hello"))
    assert (waits, events, error.kind) == ([], [TextDelta("Hel")], kind)


async def test_an_event_without_output_does_not_prevent_a_retry(autojump_clock):
    _, events, _ = await attempt([delta(role="assistant", content=""), DROP], says("Hello"))
    assert events[-1].turn.text == "Hello"


async def test_a_model_may_think_for_minutes_again_and_again(autojump_clock):
    _, events, _ = await attempt(
        [590, delta(content="a"), 590, b":\n", 590, *says("b")], retry=None
    )
    assert events[-1].turn.text == "ab"


@pytest.mark.parametrize(("options", "seconds"), [({}, 600), ({"timeouts": Timeouts(stall=5)}, 5)])
async def test_stall(options, seconds, autojump_clock):
    _, _, error = await attempt([HANG], retry=None, **options)
    assert (error.kind, trio.current_time()) == ("timeout", seconds)


async def test_a_stalled_error_body_keeps_its_kind(autojump_clock):
    _, _, error = await attempt(Response([HANG], 401), timeouts=Timeouts(stall=1))
    assert error.kind == "authentication"


async def test_a_slow_reader_is_no_stall(autojump_clock):
    server = MemoryServer(says("a", "b"))
    client = Client(transport=server, timeouts=Timeouts(stall=1))
    async with client, client.stream(server.request()) as events:
        async for _ in events:
            await trio.sleep(10)
    assert trio.current_time() == 40


async def test_the_wait_can_be_cancelled(autojump_clock):
    with trio.move_on_after(5) as scope:
        await attempt(refusal(429, b"", retry_after="30"))
    assert (scope.cancelled_caught, trio.current_time()) == (True, 5)


async def test_a_cancelled_read_loses_nothing(autojump_clock):
    server = MemoryServer([10, *says("a")])
    async with Client(transport=server) as client, client.stream(server.request()) as events:
        with trio.move_on_after(1):
            await anext(events)
        assert await anext(events) == TextDelta("a")


@pytest.mark.parametrize(
    ("status", "advice", "retries"),
    [(409, "", 1), (409, "false", 0), (503, "false", 0), (429, "false", 0), (400, "true", 1)],
)
async def test_the_server_may_say_whether_to_retry(status, advice, retries, autojump_clock):
    waits, _, _ = await attempt(refusal(status, b"", x_should_retry=advice), says("Hi"))
    assert len(waits) == retries
