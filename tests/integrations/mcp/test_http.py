"""Bodies that the official server never sends."""

import gzip
import json

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.support import call, hosted
from uaifx.integrations.mcp import HttpServer, open_server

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
