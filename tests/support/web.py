"""Hypercorn's Trio worker and uvicorn on loopback, and readers for what it streams."""

import functools
import json
import os
import re
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import hypercorn.trio
import trio
import uvicorn

_LAST_RECORD = re.compile(rb'{"type":"(result|error)".*\n')
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the CA bundle is slow


@asynccontextmanager
async def visiting(serve, *args):
    """Start `serve`, which reports its URLs as Hypercorn does, and give a client for it."""
    async with trio.open_nursery() as nursery:
        [url] = await nursery.start(serve, *args)
        with trio.fail_after(60):
            async with httpx.AsyncClient(base_url=url, verify=_NO_TLS, timeout=None) as http:
                yield http
        nursery.cancel_scope.cancel()


async def _uvicorn(app, loop, task_status):
    server = uvicorn.Server(uvicorn.Config(app, loop=loop, ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, server.run, [listener])
            try:
                await until(lambda: server.started)
                task_status.started([f"http://127.0.0.1:{listener.getsockname()[1]}"])
                await trio.sleep_forever()
            finally:
                server.should_exit = True


def hosting(app, server="hypercorn"):
    """`server` may also be `asyncio` or `uvloop`, for uvicorn on that loop in a thread."""
    if server != "hypercorn":
        return visiting(_uvicorn, app, server)
    config = hypercorn.Config.from_mapping(bind="127.0.0.1:0", errorlog=None)
    return visiting(hypercorn.trio.serve, app, config)


def records(text):
    """Those of a body in either format."""
    lines = (line.removeprefix("data: ") for line in text.splitlines())
    return [json.loads(line) for line in lines if line.startswith("{")]


@asynccontextmanager
async def listening(http, path, marker, method="POST", **options):
    """Send a request and read until `marker` has come. Leaving the block hangs up.

    It gives a function that reads the rest. httpx would strand generators on leaving early.
    """
    request = http.build_request(method, path, **options)
    head = [f"{method} {path} HTTP/1.0", *map(": ".join, request.headers.items()), "", ""]
    body = bytearray()

    async def read():
        data = await stream.receive_some()
        assert data, body
        body.extend(data)

    async def rest():
        while not _LAST_RECORD.search(body[-2000:]):
            await read()
        return records(body.decode())

    async with await trio.open_tcp_stream(request.url.host, request.url.port) as stream:
        await stream.send_all("\r\n".join(head).encode() + request.content)
        while marker not in body:
            await read()
        yield rest


async def until(condition):
    with trio.fail_after(10):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


@asynccontextmanager
async def front_end(package):
    """Node with a real client as `client`. It gives a function that runs JavaScript there."""
    assert os.environ.get("UAIFX_FRONT_ENDS"), "Name the npm prefix in UAIFX_FRONT_ENDS."
    driver = Path(__file__).parents[1] / "real" / "front_ends" / "driver.mjs"
    command = [os.environ.get("UAIFX_NODE", "node"), driver, package]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    async def run(code):
        await node.stdin.send_all(json.dumps(code).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            line += (data := await node.stdout.receive_some())
            assert data, "Node has ended."
        reply = json.loads(line)
        assert "error" not in reply, reply["error"]
        return reply.get("value")

    async with trio.open_nursery() as nursery:
        node = await nursery.start(functools.partial(trio.run_process, command, **pipes))
        async with node.stdin, node.stdout:
            yield run
