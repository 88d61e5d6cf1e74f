"""Servers that crash, stall, restart or forget their session. No call may run twice."""

import json
import os
import signal
from urllib.parse import urlsplit

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.servers.official import make_server
from tests.integrations.mcp.support import (
    before,
    call,
    hosted,
    is_running,
    only_legacy,
    respond,
    scripted,
)
from uaifx import Env
from uaifx.integrations.mcp import HttpServer, open_server


async def stall(toolkit, **arguments):
    """Make the server stop reading. Gives its process id."""
    pids = []
    with trio.CancelScope() as scope:

        async def leave(event):
            pids.append(int(event.progress))
            scope.cancel()

        await toolkit.call(Env.empty(), "stall", arguments, on_progress=leave)
    return pids[0]


async def test_a_call_that_killed_its_server_is_not_sent_again(tmp_path, mock_clock):
    async with open_server(scripted(log=tmp_path / "log")) as toolkit:
        first = await call(toolkit, "pid")
        assert "may have taken effect" in (await call(toolkit, "die")).reason
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(call, toolkit, "echo")
        assert (await call(toolkit, "pid")).value != first.value
    log = (tmp_path / "log").read_text().split()
    assert log == ["start", "pid", "die", "start", "echo", "echo", "echo", "pid"]


@pytest.mark.parametrize("size", [1, 200_000], ids=["in the pipe", "half written"])
async def test_a_call_that_a_killed_server_never_read_is_sent_again(size, tmp_path, mock_clock):
    results = []

    async def echo():
        results.append(await call(toolkit, "echo", text="x" * size))

    async with open_server(scripted(log=tmp_path / "log")) as toolkit:
        pid = await stall(toolkit, last_words='{"jsonrpc": "2.0", "id": 3, "res')
        async with trio.open_nursery() as nursery:
            nursery.start_soon(echo)
            nursery.start_soon(echo)
            await trio.testing.wait_all_tasks_blocked()
            os.kill(pid, signal.SIGKILL)
    assert [len(json.loads(result.value)["text"]) for result in results] == [size, size]
    assert (tmp_path / "log").read_text().split() == ["start", "stall", "start", "echo", "echo"]


async def test_a_server_that_keeps_failing_is_tried_ever_less_often(tmp_path, mock_clock):
    log, broken = tmp_path / "log", tmp_path / "broken"
    async with open_server(scripted(log=log, broken_while=broken), start_timeout=30) as toolkit:
        broken.touch()
        await call(toolkit, "die")
        mock_clock.rate, reasons = 20, []

        async def attempt():
            reasons.append((await call(toolkit, "pid")).reason)

        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(attempt)
        assert all("The call was not sent" in reason for reason in reasons)
        assert 2 <= log.read_text().count("start") < 16
        broken.unlink()
        mock_clock.rate = 0
        mock_clock.jump(10)
        assert is_running(int((await call(toolkit, "pid")).value))


@pytest.mark.parametrize("limit", [None, 5])
async def test_a_call_that_is_never_answered_times_out(limit, tmp_path, mock_clock):
    async def wait(event):
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump((limit or 600) - 1)
        await trio.testing.wait_all_tasks_blocked()
        assert not told.exists()
        mock_clock.jump(1)

    options, told = {"call_timeout": limit} if limit else {}, tmp_path / "told"
    async with open_server(scripted(cancelled=told), **options) as toolkit:
        result = await toolkit.call(Env.empty(), "hang", {}, on_progress=wait)
        assert (result.kind, "may have taken effect" in result.reason) == ("timeout", True)
        await call(toolkit, "pid")
        assert told.exists()


async def test_a_stalled_process_does_not_delay_a_cancellation(mock_clock):
    """The clock stands still, so any wait for the server would never end."""
    with trio.CancelScope() as block:
        async with open_server(scripted(stubborn=True)) as toolkit:
            pid = await stall(toolkit)
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(lambda: call(toolkit, "echo", text="x" * 200_000))
                await trio.testing.wait_all_tasks_blocked()
                nursery.cancel_scope.cancel()
            block.cancel()
            mock_clock.autojump_threshold = 0
            await trio.lowlevel.checkpoint()
    assert not is_running(pid)
    assert trio.current_time() <= 3


async def test_a_server_that_has_stopped_answering_is_replaced(mock_clock):
    async with open_server(scripted(), call_timeout=100) as toolkit:
        pid = await stall(toolkit)
        async with trio.open_nursery() as nursery:
            mock_clock.jump(300)
            nursery.start_soon(call, toolkit, "echo")
            for seconds in (5, 100):
                await trio.testing.wait_all_tasks_blocked()
                mock_clock.jump(seconds)
        mock_clock.rate = 1
        assert int((await call(toolkit, "pid")).value) != pid
    assert not is_running(pid)


def counting_server(calls):
    server = make_server()
    server.add_tool(lambda n: calls.append(n), name="note")
    return server.streamable_http_app()


@pytest.mark.parametrize("legacy", [True, False])
async def test_calls_wait_for_an_http_server_that_restarts(legacy, nursery):
    calls, refused = [], trio.Event()

    async def host(port, stop, task_status):
        app = counting_server(calls)
        async with hosted(before(app, only_legacy) if legacy else app, port) as url:
            task_status.started(url)
            await stop.wait()
        refused.set()

    url = await nursery.start(host, 0, stop := trio.Event())
    async with open_server(HttpServer(url)) as toolkit:
        stop.set()
        await refused.wait()
        async with trio.open_nursery() as callers:
            for n in "abcde":
                callers.start_soon(lambda n=n: call(toolkit, "note", n=n))
            await trio.testing.wait_all_tasks_blocked()
            await nursery.start(host, urlsplit(url).port, stop := trio.Event())
    stop.set()
    assert sorted(calls) == [*"abcde"]


@pytest.mark.parametrize(
    ("status", "body", "sent_again"),
    [
        (404, b"", True),
        (400, b"No valid session ID provided", True),
        (400, b"The browser session has ended", False),
        (502, b"", False),
    ],
)
async def test_only_a_lost_session_shows_that_a_call_did_not_run(status, body, sent_again):
    calls, sessions, lost = [], [], set()

    async def gate(headers, send):
        sessions.append(session := headers.get(b"mcp-session-id"))
        if session in lost:
            await respond(send, status, body)
        return session in lost or await only_legacy(headers, send)

    async with (
        hosted(before(counting_server(calls), gate)) as url,
        open_server(HttpServer(url)) as toolkit,
    ):
        lost.add(sessions[-1])
        result = await call(toolkit, "note", n="a")
    assert calls == (["a"] if sent_again else [])
    assert sent_again or result.reason.endswith(f"HTTP {status}. The call may have taken effect.")


async def test_a_stalled_http_server_does_not_delay_a_cancellation(mock_clock):
    held = []

    async def gate(headers, send):
        if held:
            held.append(headers)
            await trio.sleep_forever()
        return await only_legacy(headers, send)

    mock_clock.rate = 1
    async with hosted(before(counting_server([]), gate)) as url:
        with trio.CancelScope() as block:
            async with open_server(HttpServer(url)) as toolkit:
                held.append(None)
                mock_clock.rate = 0
                for count in (2, 4):  # the second call is not held up by the first one's notice
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(lambda: call(toolkit, "note", n="a"))
                        while len(held) < count:
                            await trio.lowlevel.checkpoint()
                        nursery.cancel_scope.cancel()
                began, mock_clock.autojump_threshold = trio.current_time(), 0
                block.cancel()
                await trio.lowlevel.checkpoint()
        assert trio.current_time() - began <= 0.5
