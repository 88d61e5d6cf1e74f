"""Serves a toolkit over stdio or streamable HTTP."""

import ipaddress
import os
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import trio

from uaifx._extras import require_extra
from uaifx.effect import Env
from uaifx.tools import Toolkit

from ._messages import MAX_MESSAGE_BYTES, Lines, MessageTooLarge
from ._types import McpError

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server

R = TypeVar("R")

AsgiApp: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


async def serve_stdio(
    toolkit: Toolkit[R], env: Env[R], *, name: str = "uaifx", instructions: str | None = None
) -> None:
    """Serve until stdin closes or this is cancelled. Either one cancels the running calls.

    Meanwhile, whatever else writes to stdout goes to stderr, and whatever reads stdin gets nothing.

    A result that is a JSON object is also sent as structured content. Each `ctx.emit` becomes a
    progress notification; emit `McpProgress` to give the numbers. A client reads a failure's
    reason, never an exception.

    Raises:
        McpError: The toolkit has a tool that is not local, or the client sent too long a line.
    """
    server = _server(toolkit, env, name, instructions)
    from mcp.server.stdio import stdio_server

    with (
        open(os.devnull, "rb") as nothing,  # noqa: ASYNC230  # cannot block
        _claimed(0, nothing.fileno()) as stdin,
        _claimed(1, 2) as stdout,
        redirect_stdout(sys.stderr),
    ):
        # The SDK's own files are read and written in threads, which no cancellation can end.
        files: Any = Lines(stdin), _TextWriter(stdout)
        try:
            async with stdio_server(*files) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except ExceptionGroup as group:
            if not isinstance(error := group.exceptions[0], MessageTooLarge):
                raise
            raise McpError(f"The client {error}.") from None


def asgi_app(
    toolkit: Toolkit[R],
    env: Env[R],
    *,
    name: str = "uaifx",
    instructions: str | None = None,
    path: str = "/mcp",
    allowed_hosts: Collection[str] = (),
) -> AsgiApp:
    """A streamable HTTP endpoint, for an ASGI server on Trio or asyncio that sends lifespan events.

    It authenticates nobody, so it answers only this machine, and only under a loopback name.
    `allowed_hosts`, such as `["tools.example.com"]`, opens it to all who can reach those names.
    Other `Host` and `Origin` names are refused, which stops DNS rebinding. Tools are served as by
    `serve_stdio`.
    """
    server = _server(toolkit, env, name, instructions)
    from mcp.server.transport_security import TransportSecuritySettings

    if isinstance(allowed_hosts, str):
        raise McpError("allowed_hosts must be a list of host names.")
    hosts = [form for host in (*_LOOPBACK, *allowed_hosts) for form in (host, f"{host}:*")]
    origins = [f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")]
    app = server.streamable_http_app(
        streamable_http_path=path,
        max_request_body_size=MAX_MESSAGE_BYTES,
        transport_security=TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins),
    )

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        # The Host header stops only browsers; any other program can write what it likes.
        if scope["type"] == "http" and not allowed_hosts and not _is_local(scope.get("client")):
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": b"Only for local clients."})
        else:
            await app(scope, receive, send)

    return guarded


def _server(
    toolkit: Toolkit[R], env: Env[R], name: str, instructions: str | None
) -> "Server[object]":
    require_extra("mcp", "MCP", McpError)
    if others := [f"{key} ({kind})" for key, kind in toolkit.kinds.items() if kind != "local"]:
        raise McpError(f"Only local tools can be served, not {', '.join(others)}.")
    toolkit.requires.check(env)
    from ._handlers import server_for

    return server_for(toolkit, env, name, instructions)


def _is_local(client: tuple[str, int] | None) -> bool:
    if client is None:  # a Unix socket
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(client[0].removeprefix("::ffff:")).is_loopback
    return False


@contextmanager
def _claimed(descriptor: int, replacement: int) -> Iterator[trio.lowlevel.FdStream]:
    """Take a standard stream for the protocol, also from C code and child processes."""
    saved = os.dup(descriptor)
    stream = trio.lowlevel.FdStream(os.dup(saved))
    os.dup2(replacement, descriptor)
    try:
        yield stream
    finally:
        with suppress(OSError):
            sys.stdout.flush()  # what was printed into its buffer belongs to the replacement
        stream.close()
        os.dup2(saved, descriptor)
        os.close(saved)


class _TextWriter:
    def __init__(self, stream: trio.abc.SendStream) -> None:
        self._stream = stream

    async def write(self, text: str) -> None:
        with suppress(trio.BrokenResourceError):  # the client is gone, and stdin ends next
            await self._stream.send_all(text.encode())

    async def flush(self) -> None:
        """Nothing is buffered."""
