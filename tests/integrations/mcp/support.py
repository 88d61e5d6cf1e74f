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
from uaifx.integrations.mcp import StdioServer

SERVERS = Path(__file__).parent / "servers"


def scripted(env=None, **settings):
    arguments = ["-S", SERVERS / "scripted.py", json.dumps(settings)]
    return StdioServer(sys.executable, arguments, env or {})


async def call(toolkit, tool, /, **arguments):
    return await toolkit.call(Env.empty(), tool, arguments)


def is_running(pid):
    """A killed orphan stays a zombie until init gets to it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


@asynccontextmanager
async def hosted(app):
    """The URL of `app` on Hypercorn's Trio worker."""
    hypercorn = pytest.importorskip("hypercorn")
    from hypercorn.trio import serve

    config = hypercorn.Config()
    listener = socket.create_server(("127.0.0.1", 0))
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
