"""The official client against our server."""

import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

pytest.importorskip("mcp")

import mcp

from tests.integrations.mcp.servers.ours import make_env, toolkit
from tests.integrations.mcp.support import SERVERS, hosted
from tests.support.web import hosting
from uaifx import Env, MissingRequirement, Tool, Toolkit
from uaifx.integrations.mcp import McpError, asgi_app, serve_stdio


@asynccontextmanager
async def served(transport, errlog):
    if transport == "stdio":
        server = mcp.StdioServerParameters(command=sys.executable, args=[str(SERVERS / "ours.py")])
        yield mcp.stdio_client(server, errlog)
    elif transport == "uvicorn":
        app = await trio.to_thread.run_sync(asgi_app, toolkit, make_env())  # not bound to Trio
        async with hosting(app, "asyncio") as http:
            yield str(http.base_url.join("/mcp"))
    else:
        async with hosted(asgi_app(toolkit, make_env())) as url:
            yield url


# The official client, unlike ours, leaves its event streams for Trio to close.
@pytest.mark.filterwarnings("ignore:Async generator '(httpx2|httpcore2)[.]:ResourceWarning")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http", "uvicorn"])
async def test_a_session(transport, mode, tmp_path, caplog):
    with (tmp_path / "stderr").open("w") as errlog:
        async with served(transport, errlog) as server, mcp.Client(server, mode=mode) as client:
            await check_results(client)
            await check_failures(client)
            await check_progress_and_cancellation(client)
    if transport == "stdio":
        assert "straystray" in (tmp_path / "stderr").read_text()
        assert caplog.text == ""  # the client logs each line that it cannot parse


async def check_results(client):
    listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(listed) == list(toolkit)
    assert listed["add"].description == "Add two numbers."
    assert listed["add"].input_schema["required"] == ["a", "b"]
    assert listed["add"].output_schema["required"] == ["total"]
    assert listed["add"].annotations.idempotent_hint

    added = await client.call_tool("add", {"a": 1, "b": 2})
    assert (added.structured_content, added.content[0].text) == ({"total": 3}, '{"total":3}')
    through_middleware = await client.call_tool("add", {"a": 99, "b": 0})
    assert through_middleware.structured_content == {"total": 100}
    _, image, document = (await client.call_tool("files")).content
    assert (image.mime_type, image.data, document.resource.blob) == ("image/png", "cG5n", "cGRm")
    assert (await client.call_tool("noisy")).content[0].text == "quiet"


async def check_failures(client):
    for name, arguments, reason in [
        ("fail", {"openly": True}, "not today"),
        ("fail", {"openly": False}, "internal error"),
        ("add", {"a": 1}, "Invalid arguments"),
        ("forbidden", {}, "No permission"),
        ("risky", {}, "nobody to ask"),
    ]:
        result = await client.call_tool(name, arguments)
        assert result.is_error
        assert reason in result.content[0].text
        assert "hunter2" not in result.model_dump_json()
    with pytest.raises(mcp.MCPError, match="no tool named 'nope'"):
        await client.call_tool("nope")


async def check_progress_and_cancellation(client):
    send, heard = trio.open_memory_channel(3)

    async def hear(*progress):
        send.send_nowait(progress)

    await client.call_tool("count", progress_callback=hear)
    progress = sorted([await heard.receive() for _ in range(3)])
    assert progress == [(1, None, "first"), (2, None, '{"step":2}'), (9, 10, None)]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: client.call_tool("hang", progress_callback=hear))
        await heard.receive()
        nursery.cancel_scope.cancel()
    assert (await client.call_tool("wait_until_cancelled")).content[0].text == "it was"


def test_stdio_can_be_cancelled_while_stdin_is_silent(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, SERVERS / "ours.py", "--until-cancelled"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.wait(60) == 0
        assert server.stdout.read() == b""


async def test_what_cannot_be_served_is_refused_at_once():
    others = Toolkit.make(Tool.signal("done"), Tool.provider("search", provider="openai"))
    with pytest.raises(McpError, match=r"not done \(signal\), search \(provider\)"):
        asgi_app(others, Env.empty())
    with pytest.raises(McpError, match="Only local tools"):
        await serve_stdio(others, Env.empty())
    with pytest.raises(MissingRequirement):
        asgi_app(toolkit, Env.empty())


@pytest.mark.parametrize(
    ("allowed", "peer", "headers", "status"),
    [
        ([], "127.0.0.1", {}, 200),
        ([], "::ffff:127.0.0.1", {"Host": "localhost"}, 200),
        ([], "127.0.0.1", {"Host": "tools.example"}, 421),
        ([], "127.0.0.1", {"Origin": "https://tools.example"}, 403),
        ([], "192.0.2.1", {}, 403),
        (["tools.example"], "192.0.2.1", {"Host": "tools.example:8000"}, 200),
        (["tools.example"], "192.0.2.1", {"Host": "other.example"}, 421),
    ],
)
async def test_who_is_answered(allowed, peer, headers, status):
    app = asgi_app(toolkit, make_env(), allowed_hosts=allowed)

    async def as_if_from_peer(scope, receive, send):
        await app({**scope, "client": (peer, 1)}, receive, send)

    info = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    async with hosted(as_if_from_peer) as url, httpx.AsyncClient(verify=False) as client:
        assert (await client.post(url, json=request, headers=headers)).status_code == status
