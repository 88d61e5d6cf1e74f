"""Servers for the tests, and shorthand."""

import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from uaifx import Env
from uaifx.effect import open_plain_nursery
from uaifx.integrations.mcp import HttpServer, StdioServer

SERVERS = Path(__file__).parent / "servers"


def scripted(env=None, **settings):
    arguments = ["-S", SERVERS / "scripted.py", json.dumps(settings, default=str)]
    return StdioServer(sys.executable, arguments, env or {})


def listing(*tools, **settings):
    return scripted(pages=[[{"name": t} if isinstance(t, str) else t for t in tools]], **settings)


async def call(toolkit, tool, /, **arguments):
    return await toolkit.call(Env.empty(), tool, arguments)


def is_running(pid):
    """A killed orphan stays a zombie until init gets to it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@asynccontextmanager
async def hosted(app, port=0):
    """The URL of `app` on Hypercorn's Trio worker."""
    hypercorn = pytest.importorskip("hypercorn")
    from hypercorn.trio import serve

    config = hypercorn.Config()
    listener = socket.create_server(("127.0.0.1", port))
    port = listener.getsockname()[1]
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{listener.detach()}"], None, 0
    stop = trio.Event()

    async def run(task_status):
        with trio.CancelScope(shield=True):
            await serve(app, config, shutdown_trigger=stop.wait, task_status=task_status)

    async with open_plain_nursery() as nursery:
        await nursery.start(run)
        try:
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            stop.set()


async def respond(send, status, body=b"", content_type=b"application/json"):
    headers = [(b"content-type", content_type)]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def before(app, intercept):
    """`intercept` may answer a request in place of `app`."""

    async def wrapped(scope, receive, send):
        if scope["type"] != "http" or not await intercept(dict(scope["headers"]), send):
            await app(scope, receive, send)

    return wrapped


async def only_legacy(headers, send):
    if refused := headers.get(b"mcp-method") == b"server/discover":
        await respond(send, 400)
    return refused


@asynccontextmanager
async def official(transport):
    from tests.integrations.mcp.servers.official import make_server

    if transport == "stdio":
        yield StdioServer(sys.executable, [SERVERS / "official.py"])
        return
    app = make_server().streamable_http_app()
    async with hosted(before(app, only_legacy) if transport == "legacy http" else app) as url:
        yield HttpServer(url)


def mypy_errors(cache, *files):
    """What `mypy --strict` says of `files`."""
    options = ["--strict", "--no-error-summary", "--follow-imports=silent", f"--cache-dir={cache}"]
    command = [sys.executable, "-m", "mypy", *options, *files]
    ran = subprocess.run(command, cwd=SERVERS.parents[3], capture_output=True, text=True)
    return (ran.stdout + ran.stderr).splitlines()


def load(source):
    module = {"__name__": "generated"}
    exec(compile(source.encode(), "generated.py", "exec"), module)
    return module
