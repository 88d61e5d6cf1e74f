"""Importing a server that is built on the official package."""

import gc
import socket

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.servers.official import PNG, make_server
from tests.integrations.mcp.support import before, call, hosted, official, respond
from uaifx import Env, Image
from uaifx.integrations.mcp import HttpServer, McpError, McpProgress, open_server

KEY = "sk-very-secret-key"


@pytest.mark.parametrize("transport", ["stdio", "http", "legacy http"])
async def test_a_session(transport):
    async with official(transport) as server, open_server(server) as toolkit:
        assert toolkit["weather_now"].description == "The weather."
        weather = await call(toolkit, "weather_now", city="Oslo")
        assert (weather.value, weather.attachments) == ({"city": "Oslo", "degrees": 7.5}, ())
        assert (await call(toolkit, "weather_now")).kind == "input_validation_error"

        refusal = await call(toolkit, "refuse")
        assert refusal.kind == "execution_error"
        assert "not today" in refusal.reason

        picture = await call(toolkit, "picture", size=2**21)
        assert picture.attachments == (Image(PNG + bytes(2**21), "image/png"),)
        assert picture.value == "Resource note://1:\na note"

        heard = []

        async def hear(event):
            heard.append(event)

        counted = await toolkit.call(Env.empty(), "count", {"to": 20}, on_progress=hear)
        assert (counted.value, counted.attachments) == ({"result": "counted"}, ())
        assert heard == [McpProgress(n, 20, f"step {n}") for n in range(1, 21)]

        with trio.CancelScope() as scope:

            async def cancel(event):
                scope.cancel()

            await toolkit.call(Env.empty(), "hang", {}, on_progress=cancel)
        assert (await call(toolkit, "wait_until_cancelled")).value == {"result": "it was"}
    assert "is closed. The call was not sent" in (await call(toolkit, "refuse")).reason


async def test_headers_are_sent_and_stay_secret():
    async def guard(headers, send):
        if refused := (key := headers[b"authorization"]) != f"Bearer {KEY}".encode():
            error = b'{"code": -32000, "message": "Unknown key %s"}' % key.split()[1]
            await respond(send, 401, b'{"jsonrpc": "2.0", "id": null, "error": %s}' % error)
        return refused

    async with hosted(before(make_server().streamable_http_app(), guard)) as url:
        async with open_server(HttpServer(url, {"Authorization": f"Bearer {KEY}"})) as toolkit:
            assert "count" in toolkit
        wrong = HttpServer(f"{url}?key={KEY}", {"Authorization": f"Bearer {KEY}-old"})
        with pytest.raises(McpError, match="HTTP 401: Unknown key <redacted>") as raised:
            async with open_server(wrong):
                pass
    assert KEY not in repr(wrong) + repr(raised.value)
    assert (raised.value.__cause__, raised.value.__context__) == (None, None)
    with pytest.raises(McpError, match=r"^The header Authorization must be one line of ASCII\.$"):
        HttpServer(url, {"Authorization": f"{KEY}\nX: y"})


@pytest.mark.parametrize(
    ("status", "size", "message"),
    [
        (405, 0, "not legacy SSE"),
        (200, 9, "an answer that is not MCP"),
        (200, 2**26 + 1, "more than 64 MiB"),
    ],
)
async def test_an_endpoint_that_is_not_mcp(status, size, message):
    async def answer(headers, send):
        await respond(send, status, bytes(size))
        return True

    async with hosted(before(make_server().streamable_http_app(), answer)) as url:
        with pytest.raises(McpError, match=message):
            async with open_server(HttpServer(url)):
                pass


async def test_an_event_past_the_limit_fails_only_its_call(monkeypatch):
    monkeypatch.setattr("uaifx.integrations.mcp._http.MAX_MESSAGE_BYTES", 2**18)
    async with official("legacy http") as server, open_server(server) as toolkit:
        assert "more than" in (await call(toolkit, "picture", size=2**19)).reason
        assert (await call(toolkit, "count", to=2)).value == {"result": "counted"}


async def test_a_port_where_nobody_listens():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(McpError, match="cannot be reached"):
            async with open_server(HttpServer(f"http://127.0.0.1:{held.getsockname()[1]}/mcp")):
                pass


@pytest.mark.parametrize("transport", ["http", "legacy http"])
async def test_an_http_server_that_goes_away_fails_its_calls(transport, nursery, mock_clock):
    mock_clock.rate = 1
    leave, gone = trio.Event(), trio.Event()

    async def host(task_status):
        async with official(transport) as server:
            task_status.started(server)
            await leave.wait()
        gone.set()

    async def stop_it(event):
        leave.set()

    async with open_server(await nursery.start(host)) as toolkit:
        cut = await toolkit.call(Env.empty(), "hang", {}, on_progress=stop_it)
        assert "may have taken effect" in cut.reason
        await gone.wait()
        mock_clock.rate = 200
        down = await call(toolkit, "refuse")
        assert "cannot be reached" in down.reason
        assert down.reason.endswith("The call was not sent.")


@pytest.mark.parametrize("transport", ["http", "legacy http"])
async def test_cancelling_the_block_cancels_the_call_on_the_server(transport):
    async with official(transport) as server:
        with trio.CancelScope() as scope:

            async def cancel(event):
                scope.cancel()

            async with open_server(server) as toolkit:
                await toolkit.call(Env.empty(), "hang", {}, on_progress=cancel)
        assert scope.cancelled_caught
        async with open_server(server) as toolkit:
            assert (await call(toolkit, "wait_until_cancelled")).value == {"result": "it was"}


@pytest.mark.parametrize("transport", ["http", "legacy http"])
async def test_leaving_amid_events_strands_no_generator(transport, caplog):
    """Trio warns of each one that it has to finalize, and warnings are errors here."""
    async with official(transport) as server:
        for ticks in range(4):
            async with open_server(server) as toolkit, trio.open_nursery() as nursery:

                async def leave(event, ticks=ticks, scope=nursery.cancel_scope):
                    if event.progress > ticks:
                        scope.cancel()

                await toolkit.call(Env.empty(), "count", {"to": 50}, on_progress=leave)
            assert nursery.cancel_scope.cancelled_caught
    gc.collect()
    assert not [record for record in caplog.records if record.name.startswith("mcp.client")]
