"""What a server's bytes can cost, in time and in memory."""

import gzip
import itertools
import json
import tracemalloc

import pytest
import trio

from tests.support.chat import call_delta, delta, event, says
from tests.support.servers import HANG, MemoryServer, Response, socket_server
from tests.support.turns import read_turn
from uaifx import Auth, Client, MalformedResponseError, ModelTimeoutError, Timeouts
from uaifx.wire import parse_body

MANY = b"[" + b"{}," * 600_000 + b"{}]"


async def error_of(*steps):
    server = MemoryServer(Response(steps))
    async with Client(transport=server, retry=None) as client:
        return (await read_turn(client, server.request()))[1]


@pytest.mark.parametrize("transport", ["default", "httpx"])
async def test_a_small_gzip_reply_of_empty_objects_is_refused_before_it_is_parsed(transport):
    packed = (
        gzip.compress(b"data: [") + gzip.compress(b"{}," * 2**20) * 20 + gzip.compress(b"]\n\n")
    )
    reply = Response([packed], headers={"content-encoding": "gzip"})
    memory = MemoryServer(reply) if transport == "httpx" else None
    async with socket_server(reply) as server, Client(transport=memory) as client:
        tracemalloc.start()
        _, error = await read_turn(client, server.request())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert isinstance(error, MalformedResponseError)
    assert peak < 40 * 2**20


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda: [b"data: %s\n\n" % MANY], "500,000 values"),
        (lambda: [b'data: ["\\\\",%s]\n\n' % MANY], "500,000 values"),
        (lambda: [b"data: [%s0]\n\n" % (b'"",' * 1_100_000)], "500,000 values"),
        (lambda: [call_delta("a", "f", MANY.decode()), *says()], "500,000 values"),
        (lambda: [call_delta("a", "f", json.dumps(MANY.decode())), *says()], "500,000 values"),
        (lambda: [b"".join(call_delta(str(n), "f", "", n) for n in range(10_001))], "10,000 parts"),
        (lambda: [event({"x": "{" * 450_000})] * 6, "2,000,000 JSON objects"),
        (lambda: [b"\n" * 12_000_001], "values and lines"),
        (lambda: [b": " + b"," * 2**20 + b"\n"] * 13, "values and lines"),
    ],
)
async def test_too_much_of_anything_is_refused(steps, words):
    error = await error_of(*steps())
    assert isinstance(error, MalformedResponseError)
    assert words in error.message


async def test_too_many_events_are_refused(monkeypatch):
    monkeypatch.setattr("uaifx.wire._adapting._decoding.MAX_REPLY_FRAMES", 1000)
    assert "1,000 events" in (await error_of(*[event({}) * 100] * 20)).message


async def test_text_that_looks_like_many_values_is_text():
    assert await error_of(*says('\\"' + MANY.decode())) is None


def test_other_bodies_have_the_same_limit():
    with pytest.raises(MalformedResponseError, match="values"):
        parse_body(MANY)


@pytest.mark.parametrize("keep_alive", [b": ping\n\n", delta(content=""), b" "])
@pytest.mark.parametrize(
    ("timeouts", "seconds"),
    [(Timeouts(), 3600), (Timeouts(output=900), 900), (Timeouts(stall=7200), 7200)],
)
async def test_keep_alives_do_not_hold_a_turn_for_ever(
    autojump_clock, keep_alive, timeouts, seconds
):
    steps = itertools.chain([50, delta(content="a")], itertools.cycle([70, keep_alive]))
    server = MemoryServer(Response(steps))
    async with Client(transport=server, timeouts=timeouts) as client:
        _, error = await read_turn(client, server.request())
    assert (error.kind, trio.current_time()) == ("timeout", 50 + seconds)


async def test_a_stall_after_quick_deltas_is_noticed_at_most_a_second_late(autojump_clock):
    assert (await error_of(*[0.02, delta(content="a")] * 75, HANG)).kind == "timeout"
    assert 601.5 <= trio.current_time() <= 602.5


async def test_a_reader_that_is_far_behind_is_no_stall(autojump_clock):
    server = MemoryServer(says(*"a" * 200))
    client = Client(transport=server, timeouts=Timeouts(stall=1, output=2))
    async with client, client.stream(server.request()) as events:
        async for last in events:  # noqa: B007
            await trio.sleep(10)
    assert last.turn.text == "a" * 200


async def test_a_body_that_trickles_ends_too(autojump_clock):
    server = MemoryServer(Response(itertools.cycle([70, b" "])))
    async with Client(transport=server, retry=None) as client:
        remote = client.remote(server.request().model, Auth.none())
        with pytest.raises(ModelTimeoutError):
            await remote.post("/x", "text/plain", b"1", lambda body: body.read_all())
    assert trio.current_time() == pytest.approx(3600)


async def test_credentials_that_never_come(autojump_clock):
    class Hangs(Auth):
        async def authorize(self, request, model):
            await trio.sleep_forever()

    server = MemoryServer(says("a"))
    async with Client(transport=server, retry=None) as client:
        remote = client.remote(server.request().model, Hangs())
        with pytest.raises(ModelTimeoutError, match="credentials"):
            await remote.post("/x", "text/plain", b"1", lambda body: body.read_all())
    assert (trio.current_time(), server.received) == (600, [])
