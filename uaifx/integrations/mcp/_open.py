"""Imports servers as a toolkit, for the length of a block."""

import importlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypedDict, Unpack

import trio

from uaifx._extras import require_extra
from uaifx.effect import open_plain_nursery
from uaifx.llm import ToolCall
from uaifx.tools import Toolkit

from ._types import McpError, Server, SkippedTool, short_name

START_TIMEOUT = 60.0

logger = logging.getLogger("uaifx.mcp")


class OpenOptions(TypedDict, total=False):
    start_timeout: float
    """Seconds in which a server must start and list its tools."""
    needs_approval: bool | Callable[[ToolCall], bool]
    """For every tool. By default, those that their server calls destructive need approval."""
    on_skipped: Callable[[SkippedTool], object]
    """Is told of each tool that cannot be used. By default a warning is logged."""


def open_server(
    server: Server, *, namespace: str = "", **options: Unpack[OpenOptions]
) -> AbstractAsyncContextManager[Toolkit, None]:
    """A server's tools: `async with open_server(server) as toolkit`. See `open_servers`.

    Unlike `toolkit.namespace`, `namespace` shortens the names that would get too long.
    """
    return open_servers({namespace: server}, **options)


def open_servers(
    servers: Mapping[str, Server], **options: Unpack[OpenOptions]
) -> AbstractAsyncContextManager[Toolkit, None]:
    """Start `servers` concurrently, and give their tools as one toolkit of `name__tool`.

    If one cannot start, the others are stopped and `McpError` is raised. A server that fails later
    fails its calls, not the block. Cancelling a call cancels it on the server. However the block
    ends, the servers are stopped and waited for, which a stubborn one can delay by a few seconds.
    """
    require_extra("mcp", "MCP", McpError)
    return _open(dict(servers), options)  # type: ignore[return-value]  # never suppresses


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def _open(servers: dict[str, Server], options: OpenOptions) -> AsyncIterator[Toolkit]:
    # Loading the SDK takes a second, in which the program's other tasks should go on.
    await trio.to_thread.run_sync(importlib.import_module, "._remote", __package__)
    from ._connection import Connection
    from ._remote import toolkit_of

    connections = {name: Connection(name or short_name(one), one) for name, one in servers.items()}
    start_timeout = options.get("start_timeout", START_TIMEOUT)
    starting = trio.CancelScope()
    async with open_plain_nursery() as nursery:
        try:
            for connection in connections.values():
                nursery.start_soon(connection.run, start_timeout, starting.cancel)
            with starting:
                for connection in connections.values():
                    await connection.started.wait()
            for connection in connections.values():
                if connection.failure is not None:
                    raise connection.failure
            on_skipped = options.get("on_skipped", _warn)
            yield await toolkit_of(connections, options.get("needs_approval"), on_skipped)
        finally:
            for connection in connections.values():
                connection.close()


def _warn(skipped: SkippedTool) -> None:
    logger.warning("%s", skipped)
