"""What holds for every WebSocket protocol."""

import itertools
import json
import logging
import ssl
import traceback

import pytest
import trio
import trustme

from tests.speech.protocols import Scribe, StreamInput, Voxtral, read_to_end, websocket_server
from tests.speech.support import KEY, Source, collect, until
from tests.support.servers import MemoryServer
from tests.wire.test_sockets import Loopback, raw_server
from uaifx import (
    AuthenticationError,
    IncompleteError,
    InvalidRequestError,
    MalformedResponseError,
    ModelConnectionError,
    ModelTimeoutError,
    OverloadedError,
    RateLimitError,
    Timeouts,
    UnsupportedError,
)

# The clock stands still, so that no timeout on either side runs out on a busy machine.
pytestmark = pytest.mark.usefixtures("mock_clock")


@pytest.fixture(params=[Voxtral, Scribe, StreamInput])
def protocol(request):
    return request.param()


def midway(protocol, then, **options):
    """A server that gets as far as the middle of a sentence."""

    async def script(peer):
        await protocol.greet(peer)
        await peer.receive()
        await peer.send(protocol.progress("Hel"))
        await then(peer)

    return websocket_server(protocol, script, **options)


def whole(protocol, **options):
    async def finish(peer):
        await read_to_end(protocol, peer)
        await peer.send(protocol.last())

    return midway(protocol, finish, **options)


async def failure_of(protocol, then, kind):
    """The error that ends a stream whose input is still open."""
    events = []
    async with midway(protocol, then) as server, protocol.service(server.url) as stream:
        with pytest.raises(kind) as caught:
            await collect(stream(protocol.source(trio.Event())), events)
        await until(lambda: server.open == 0)
    assert isinstance(events[0], protocol.first_event)
    assert len(server.requests) == 1, "it was retried"
    assert caught.value.provider == protocol.provider
    return caught.value


async def test_a_drop(protocol):
    await failure_of(protocol, lambda peer: peer.drop(), IncompleteError)


@pytest.mark.parametrize("code", [1000, 1008])
async def test_an_early_close(protocol, code):
    error = await failure_of(protocol, lambda peer: peer.close(code, f"Go {KEY}"), IncompleteError)
    assert f"code {code}: Go <redacted>" in str(error)


async def test_a_last_message_before_the_input_ends(protocol):
    await failure_of(protocol, lambda peer: peer.send(protocol.last()), IncompleteError)


async def test_a_close_in_place_of_the_last_message(protocol):
    async with (
        midway(protocol, lambda peer: read_to_end(protocol, peer)) as server,
        protocol.service(server.url) as stream,
    ):
        with pytest.raises(IncompleteError):
            await collect(stream(protocol.source()))


async def test_an_error_event_shows_no_key_and_nor_do_debug_logs(protocol, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "websockets.client")
    caplog.set_level(logging.DEBUG, "uaifx.websocket")
    error = await failure_of(protocol, lambda p: p.send(protocol.error(KEY)), OverloadedError)
    assert error.message.endswith("<redacted>")
    assert KEY not in caplog.text + "".join(traceback.format_exception(error))


@pytest.mark.parametrize("message", ["<html>", "[]", "x" * (16 * 2**20 + 1)], ids=len)
async def test_a_message_that_breaks_the_protocol(protocol, message):
    await failure_of(protocol, lambda peer: peer.send(message), MalformedResponseError)


@pytest.mark.parametrize(
    ("status", "kind", "attempts"),
    [
        (401, AuthenticationError, 1),
        (429, RateLimitError, 3),
        (307, InvalidRequestError, 1),
        (200, MalformedResponseError, 1),
    ],
)
async def test_a_refused_handshake(protocol, status, kind, attempts):
    refusals = [(status, json.dumps({"detail": f"Not for {KEY}"}))] * 3
    source = protocol.source()
    async with whole(protocol, refusals=refusals) as server, protocol.service(server.url) as stream:
        with pytest.raises(kind) as caught:
            await collect(stream(source))
    assert (caught.value.status, len(server.requests), source.taken) == (status, attempts, 0)
    assert KEY not in "".join(traceback.format_exception(caught.value))


async def test_a_handshake_is_retried_with_the_input_intact(protocol):
    async with (
        whole(protocol, refusals=[(503, "Busy")]) as server,
        protocol.service(server.url) as stream,
    ):
        assert await collect(stream(protocol.source())) == await collect(stream(protocol.source()))
    assert [r.headers[protocol.credential].split()[-1] for r in server.requests] == [KEY] * 3


async def test_nothing_is_retried_once_input_was_taken(protocol):
    async def script(peer):
        await protocol.greet(peer)
        await peer.receive()
        await peer.drop()

    async with websocket_server(protocol, script) as server, protocol.service(server.url) as stream:
        with pytest.raises(IncompleteError):
            await collect(stream(protocol.source()))
    assert len(server.requests) == 1


async def test_a_failure_of_the_input_leaves_as_itself(protocol):
    failure = RateLimitError("The model is busy.", provider="gemini")
    async with whole(protocol) as server, protocol.service(server.url) as stream:
        with pytest.raises(RateLimitError) as caught:
            await collect(stream(protocol.source(failure)))
    assert (caught.value, failure.provider, len(server.requests)) == (failure, "gemini", 1)


async def test_a_slow_reader_slows_both_ends_and_then_catches_up(protocol):
    """The server reads only between its writes, so both directions fill up."""
    count, padding = 300, {"padding": "x" * 50_000}

    async def flood(peer):
        for number in range(count):
            await peer.send(protocol.progress(f" {number}") | padding)
        await peer.drain()

    source = Source(itertools.repeat(protocol.item))
    async with midway(protocol, flood) as server, protocol.service(server.url) as stream:
        async with stream(source) as events:
            await anext(events)
            await trio.testing.wait_all_tasks_blocked(0.1)
            assert server.sent < count
            for _ in range(count):
                await anext(events)
        await until(lambda: server.open == 0)


@pytest.mark.parametrize("how", ["cancel", "break", "raise"])
async def test_leaving_in_mid_sentence(protocol, how):
    async def listen():
        with trio.CancelScope() as scope:
            async with stream(protocol.source(trio.Event())) as events:
                async for _ in events:
                    if how == "raise":
                        raise KeyError(how)
                    if how == "break":
                        break
                    scope.cancel()
        assert scope.cancelled_caught == (how == "cancel")

    async with whole(protocol) as server, protocol.service(server.url) as stream:
        if how == "raise":
            with pytest.raises(KeyError):
                await listen()
        else:
            await listen()
        await until(lambda: server.open == 0)
        assert await collect(stream(protocol.source()))


class CancelAtStep(trio.abc.Instrument):
    """Counts the steps of every task, since a stream's work is done by several."""

    def __init__(self, scope, steps):
        self.scope, self.steps = scope, steps

    def before_task_step(self, task):
        self.steps -= 1
        if self.steps < 0:
            self.scope.cancel()


async def test_cancelling_at_any_step_leaves_nothing(protocol):
    async with whole(protocol) as server, protocol.service(server.url) as stream:
        expected = await collect(stream(protocol.source()))
        for steps in itertools.count(0, 2):
            with trio.CancelScope() as scope:
                trio.lowlevel.add_instrument(instrument := CancelAtStep(scope, steps))
                assert await collect(stream(protocol.source())) == expected
            trio.lowlevel.remove_instrument(instrument)
            await until(lambda: server.open == 0)
            if not scope.cancelled_caught:
                break
    assert steps > 20


async def test_silence_is_a_stall_only_once_the_input_has_ended(protocol, mock_clock):
    ending = trio.Event()
    async with (
        midway(protocol, lambda peer: peer.drain()) as server,
        protocol.service(server.url, timeouts=Timeouts(stall=5)) as stream,
        stream(protocol.source(ending)) as events,
    ):
        await anext(events)
        for _ in range(2):
            await trio.testing.wait_all_tasks_blocked(0.01)
            mock_clock.jump(6)
        await trio.testing.wait_all_tasks_blocked(0.01)
        ending.set()
        await until(lambda: protocol.is_end(server.received[-1]))
        await trio.testing.wait_all_tasks_blocked(0.01)
        mock_clock.jump(6)
        with pytest.raises(ModelTimeoutError, match="nothing for 5 s"):
            [event async for event in events]


@pytest.mark.parametrize("greets", [True, False])
async def test_endless_messages_that_say_nothing_are_a_timeout(protocol, mock_clock, greets):
    async def script(peer):
        if greets:
            await protocol.greet(peer)
            await read_to_end(protocol, peer)
        while True:
            await peer.send({"type": "ping"})
            await trio.testing.wait_all_tasks_blocked(0.001)
            mock_clock.jump(4)

    async with (
        websocket_server(protocol, script) as server,
        protocol.service(server.url, timeouts=Timeouts(stall=20, output=60), retry=None) as stream,
    ):
        with pytest.raises(ModelTimeoutError, match="60 s"):
            await collect(stream(protocol.source()))


async def test_a_server_that_never_answers_the_handshake(protocol, mock_clock):
    async def listen_only(stream):
        await stream.receive_some()
        mock_clock.jump(11)
        await trio.sleep_forever()

    async with raw_server(listen_only) as url, protocol.service(url, retry=None) as stream:
        with pytest.raises(ModelTimeoutError, match="within 10 s"):
            await collect(stream(protocol.source()))


@pytest.mark.parametrize("secure", [False, True])
async def test_the_proxy_and_certificates_are_the_clients(protocol, monkeypatch, secure):
    async def tunnel(near):
        async def copy(source, sink):
            async for data in source:
                await sink.send_all(data)
            await sink.send_eof()

        heads.append(await near.receive_some())
        await near.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        async with (
            await trio.open_tcp_stream("127.0.0.1", server.port) as far,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(quietly, copy, near, far)
            nursery.start_soon(quietly, copy, far, near)

    async def quietly(function, *args):
        try:
            await function(*args)
        except trio.BrokenResourceError:
            return

    authority, heads = trustme.CA(), []
    authority.issue_cert("speech.test").configure_cert(
        tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    trio.socket.set_custom_hostname_resolver(Loopback())
    async with whole(protocol, tls=tls if secure else None) as server, raw_server(tunnel) as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("ALL_PROXY", proxy)
        url = server.url.replace("127.0.0.1", "speech.test")
        async with protocol.service(url, ssl_context=trusting) as stream:
            assert await collect(stream(protocol.source()))
        if secure:
            wary = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            async with protocol.service(url, ssl_context=wary) as stream:
                with pytest.raises(ModelConnectionError, match="certificate"):
                    await collect(stream(protocol.source()))
    assert heads[0].startswith(b"CONNECT speech.test:")
    assert KEY.encode() not in heads[0]


async def test_a_transport_is_not_bypassed(protocol):
    async with protocol.service(MemoryServer.url, transport=MemoryServer()) as stream:
        with pytest.raises(UnsupportedError, match="transport="):
            stream(protocol.source())


async def test_a_missing_key(protocol):
    async with whole(protocol) as server, protocol.service(server.url, api_key=None) as stream:
        with pytest.raises(AuthenticationError, match=f"{protocol.provider.upper()}_API_KEY"):
            await collect(stream(protocol.source()))
    assert server.requests == []
