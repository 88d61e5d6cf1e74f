"""HTTP that the official server never speaks, and the way that requests take."""

import gzip
import json

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.support import before, call, hosted
from uaifx.integrations.mcp import HttpServer, McpError, open_server

JSON, SSE = (b"content-type", b"application/json"), (b"content-type", b"text/event-stream")
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "scripted", "version": "1"},
}


def message(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def answer(id, text):
    return message(id=id, result={"content": [{"type": "text", "text": text}]})


def app_of(on_call, on_resume=None):
    """`on_call(id)` and `on_resume(last event's id)` give a body and its headers."""

    async def app(scope, receive, send):
        async def respond(status, body=b"", *headers):
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})

        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
            return
        data, part = b"", {"more_body": True}
        while part.get("more_body"):
            data += (part := await receive()).get("body", b"")
        match json.loads(data or "null"):
            case None:
                await respond(200, *on_resume(dict(scope["headers"])[b"last-event-id"]))
            case {"method": "initialize", "id": id}:
                await respond(200, message(id=id, result=HELLO), JSON)
            case {"method": "tools/list", "id": id}:
                await respond(200, message(id=id, result={"tools": [{"name": "it"}]}), JSON)
            case {"method": "tools/call", "id": id}:
                await respond(200, *on_call(id))
            case request:
                await respond(400 if "id" in request else 202)

    return app


async def result_of(*handlers):
    async with hosted(app_of(*handlers)) as url, open_server(HttpServer(url)) as toolkit:
        with trio.fail_after(60):
            return await call(toolkit, "it")


@pytest.mark.parametrize(("form", "kind"), [(b"%s", JSON), (b"data: %s\r\n\r\n", SSE)])
async def test_a_string_that_was_cut_within_a_surrogate_pair(form, kind):
    assert (await result_of(lambda id: (form % answer(id, "a\ud83d"), kind))).value == "a\ufffd"


async def test_a_cut_stream_is_resumed_and_an_answered_one_is_not():
    calls, resumed = [], []

    def start(id):
        calls.append(id)
        return b"id: first\nretry: 0\ndata:\n\n: alive\n\ndata: {", SSE

    def resume(last):
        resumed.append(last)
        return b"id: second\ndata: %s\n\n" % answer(calls[0], "late"), SSE

    assert (await result_of(start, resume)).value == "late"
    assert (len(calls), resumed) == (1, [b"first"])


@pytest.mark.parametrize(
    "data", [b"busy", message(id=None, error={"code": -32000, "message": "busy"})]
)
async def test_an_event_in_place_of_the_answer_fails_the_call(data, caplog):
    assert "busy" in (await result_of(lambda id: (b"data: %s\n\n" % data, SSE))).reason
    assert not caplog.records


async def test_a_compressed_body_would_escape_the_limit():
    packed = (b"content-encoding", b"gzip")
    failure = await result_of(lambda id: (gzip.compress(answer(id, "a")), JSON, packed))
    assert "compresses its answers" in failure.reason


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (b"[%s{}]" % (b"{}," * 300_000), JSON, "more than 500,000 values"),
        (b"data: [%s{}]\n\n" % (b"{}," * 300_000), SSE, "more than 500,000 values"),
        (b"[" * 100_000, JSON, "not MCP"),
        (b"data:\n" * 1_100_000, SSE, "more than 64 MiB"),
        (b"", SSE, "ended its response without an answer"),
    ],
    ids=["values", "values in an event", "nesting", "lines", "nothing"],
)
async def test_a_costly_or_empty_body_is_refused(body, kind, message):
    assert message in (await result_of(lambda id: (body, kind))).reason


async def test_keep_alives_do_not_keep_a_call_waiting(mock_clock):
    async def chatter(headers, send):
        if opened:
            await send({"type": "http.response.start", "status": 200, "headers": [SSE]})
            while True:
                await send({"type": "http.response.body", "body": b":\n\n", "more_body": True})
                await trio.testing.wait_all_tasks_blocked()
                mock_clock.jump(30)

    opened = False
    async with (
        hosted(before(app_of(None), chatter)) as url,
        open_server(HttpServer(url)) as toolkit,
    ):
        opened = True
        assert (await call(toolkit, "it")).kind == "timeout"
        mock_clock.rate = 1


async def test_only_a_redirect_within_the_origin_is_followed():
    def redirecting(location):
        async def app(scope, receive, send):
            if scope.get("path") != "/mcp":
                return await app_of(lambda id: (answer(id, "here"), JSON))(scope, receive, send)
            headers = [(b"location", location.encode())]
            await send({"type": "http.response.start", "status": 307, "headers": headers})
            return await send({"type": "http.response.body"})

        return app

    async with hosted(redirecting("/mcp/")) as url:
        async with open_server(HttpServer(url)) as toolkit:
            assert (await call(toolkit, "it")).value == "here"
        async with hosted(redirecting(url)) as other:
            with pytest.raises(McpError, match=f"redirects to {url}"):
                async with open_server(HttpServer(other, {"X-Key": "secret"})):
                    pass


async def test_the_proxy_rule_is_that_of_providers(monkeypatch):
    proxied = []

    async def note(headers, send):
        proxied.append(headers[b"host"])

    async with hosted(before(app_of(None), note)) as proxy, hosted(app_of(None)) as url:
        monkeypatch.setenv("HTTP_PROXY", proxy.removesuffix("/mcp"))
        monkeypatch.setenv("no_proxy", "")
        async with open_server(HttpServer(url, {"Authorization": "Bearer key"})):
            assert not proxied
        async with open_server(HttpServer("http://wiki.invalid/mcp")) as toolkit:
            assert ([*toolkit], set(proxied)) == (["it"], {b"wiki.invalid"})
        monkeypatch.setenv("HTTP_PROXY", "gopher://ann:hunter2@127.0.0.1:1")
        with pytest.raises(McpError, match="the environment's proxy is unusable"):
            async with open_server(HttpServer("http://wiki.invalid/mcp")):
                pass


async def test_a_key_in_the_url_is_not_logged(caplog):
    caplog.set_level("DEBUG")
    async with hosted(app_of(None)) as url, open_server(HttpServer(f"{url}/hunter2?key=hunter3")):
        assert "HTTP Request: POST http://127.0.0.1" in caplog.text
    assert "hunter" not in caplog.text
