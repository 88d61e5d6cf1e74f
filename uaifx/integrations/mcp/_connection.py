"""One server, from its start to its end.

The SDK's client lives in a task of its own, so that nothing a server does can cancel or fail the
user's block. That task is shielded: calls that are cancelled with the block still reach the server.
"""

import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import attrs
import mcp
import trio
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from uaifx.effect import RELEASE_GRACE, open_plain_nursery
from uaifx.llm import Json, JsonObject, encode_json

from ._http import HttpTransport
from ._lines import MAX_MESSAGE_BYTES
from ._mailbox import Mailbox
from ._stdio import StdioTransport
from ._types import McpError, McpProgress, Server, StdioServer, one_line, without_secrets

MAX_PAGES = 1000
MAX_TOOLS = 10_000
PROGRESS_BUFFER = 256
JUNK_GRACE = 30.0
"""Seconds that a request may stay unanswered after a line that may have held its answer."""

logger = logging.getLogger("uaifx.mcp")


class Connection:
    def __init__(self, name: str, server: Server) -> None:
        self.label = one_line(f"MCP server {name!r}")
        self.tools: list[Json] = []
        """As the server listed them."""
        self.refused: set[str] = set()
        """The names of tools that the SDK will not call."""
        self.started = trio.Event()
        self.failure: McpError | None = None
        self._server = server
        mailbox = Mailbox(self._take_notification, self._take_listing)
        self._transport = (
            StdioTransport(server, mailbox, self._on_junk)
            if isinstance(server, StdioServer)
            else HttpTransport(server, mailbox)
        )
        self._client: mcp.Client | None = None
        self._life = trio.CancelScope(shield=True)
        self._closing = trio.Event()
        self._calls: dict[str, _Call] = {}
        self._tokens = itertools.count()
        self._page: list[Json] = []
        self._modern = False
        self._junk = ""

    async def run(self, start_timeout: float, on_failure: Callable[[], None]) -> None:
        """Hold the server until `close`. A failure to start is kept in `failure`."""
        problem = f"did not answer within {start_timeout:g} s"
        self._life.relative_deadline = start_timeout
        try:
            with self._life:
                async with self._new_client() as client:
                    await self._list_tools(client)
                    if not self._life.cancel_called:
                        self._life.deadline = math.inf
                        self._client = client
                        self.started.set()
                    await self._closing.wait()
            if self._junk:
                problem = self._junk_problem()
        except Exception as error:
            problem = self._problem(error)
        finally:
            self._client = None
            for call in self._calls.values():
                call.scope.cancel()
        if self._closing.is_set():
            return
        failure = McpError(self.hide(f"The {self.label} {problem}. {self._transport.clue()}"))
        if self.started.is_set():
            logger.warning("%s", failure)
        else:
            self.failure = failure
            on_failure()

    def close(self) -> None:
        self._closing.set()
        self._life.relative_deadline = RELEASE_GRACE if self.started.is_set() else 0

    def hide(self, text: str) -> str:
        return without_secrets(text, self._server)

    async def call(
        self, name: str, arguments: JsonObject, emit: Callable[[McpProgress], Awaitable[None]]
    ) -> types.CallToolResult:
        """Raises `McpError`. If it is cancelled, the server is told."""
        if (client := self._client) is None or self._closing.is_set():
            raise McpError(f"The {self.label} is closed. The call was not sent.")
        if trouble := self._transport.trouble:
            raise McpError(f"The {self.label} {trouble}. The call was not sent.")
        async with open_plain_nursery() as nursery:
            with self._new_call() as call:
                nursery.start_soon(call.forward_progress, emit)
                try:
                    with call.scope:
                        meta: Any = {"progress_token": call.token}
                        return await client.call_tool(name, arguments, meta=meta)
                    problem = self._junk_problem() if self._client else "was closed"
                except Exception as error:
                    problem = self._problem(error)
                    if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                        raise McpError(self.hide(f"The {self.label} {problem}.")) from None
        raise McpError(self.hide(f"The {self.label} {problem}. The call may have taken effect."))

    def _new_client(self) -> mcp.Client:
        return mcp.Client(
            self._transport.open(),
            client_info=types.Implementation(name="uaifx", version=version("uaifx")),
            validate_tool_results=False,  # the executor does
            cache=None,
        )

    @contextmanager
    def _new_call(self) -> Iterator["_Call"]:
        send, receive = trio.open_memory_channel[McpProgress](PROGRESS_BUFFER)
        call = _Call(f"uaifx-{next(self._tokens)}", send, receive)
        self._calls[call.token] = call
        try:
            with call.send:
                yield call
        finally:
            del self._calls[call.token]

    async def _list_tools(self, client: mcp.Client) -> None:
        self._modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        seen: set[str] = set()
        cursor, size = None, 0
        while True:
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                    return
                raise
            self.tools += self._page
            self.refused |= _names(self._page) - {tool.name for tool in page.tools}
            size += len(encode_json([self._page, page.next_cursor]))
            if len(self.tools) > MAX_TOOLS or size > MAX_MESSAGE_BYTES:
                limits = f"{MAX_TOOLS} tools or {MAX_MESSAGE_BYTES >> 20} MiB"
                raise McpError(f"lists more than {limits}")
            if not (cursor := page.next_cursor):
                return
            if cursor in seen or len(seen) >= MAX_PAGES:
                raise McpError("pages its list of tools without end")
            seen.add(cursor)

    def _take_listing(self, result: JsonObject) -> JsonObject:
        """Keep a page as it came. The SDK would refuse all of it for one malformed tool."""
        if not isinstance(result.get("tools"), list):
            return result
        self._page = result["tools"]
        named = filter(_name, self._page)
        return result | {"tools": [_stand_in(tool, self._modern) for tool in named]}

    def _take_notification(self, message: types.JSONRPCNotification) -> None:
        match message.method, message.params:
            case "notifications/progress", {"progressToken": str(token)} if token in self._calls:
                with suppress(ValueError):  # malformed
                    told = types.ProgressNotificationParams.model_validate(message.params)
                    self._calls[token].note(McpProgress(told.progress, told.total, told.message))

    def _on_junk(self, line: str) -> None:
        """Many servers print a banner or a log line, so only a damaged message fails at once."""
        self._junk = one_line(self.hide(line), 200)
        logger.debug("The %s wrote to its stdout: %s", self.label, self._junk)
        if "jsonrpc" not in line:
            return
        damaged = line.startswith("{") and '"jsonrpc"' in line
        if damaged and not self.started.is_set():
            self._life.cancel()
        deadline = trio.current_time() + (0 if damaged else JUNK_GRACE)
        for call in self._calls.values():
            call.scope.deadline = min(call.scope.deadline, deadline)

    def _junk_problem(self) -> str:
        return f"gave no answer, but wrote text that is not MCP to its stdout: {self._junk}"

    def _problem(self, error: BaseException) -> str:
        """The rest of a sentence about the server."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        transport = self._transport
        if isinstance(error, McpError):
            return str(error)
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__ or error
            return transport.trouble or f"cannot be reached: {str(cause) or type(cause).__name__}"
        detail = one_line(self.hide(str(error)), 600).rstrip(".")
        if not isinstance(error, MCPError):
            return f"sent an answer that cannot be used: {detail}"
        if isinstance(transport, HttpTransport) and transport.status >= 400:
            return f"answered with HTTP {transport.status}: {detail}"
        return f"answered with error {error.code}: {detail}"


@attrs.frozen
class _Call:
    token: str
    send: trio.MemorySendChannel[McpProgress]
    receive: trio.MemoryReceiveChannel[McpProgress]
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    def note(self, progress: McpProgress) -> None:
        self.scope.deadline = math.inf  # whatever junk there was, it was not this call's answer
        # All calls share one stream, so waiting for this reader would stall the others.
        if self.send.statistics().current_buffer_used == PROGRESS_BUFFER:
            self.receive.receive_nowait()
        self.send.send_nowait(progress)

    async def forward_progress(self, emit: Callable[[McpProgress], Awaitable[None]]) -> None:
        async for progress in self.receive:
            await emit(progress)


def _name(tool: Json) -> str:
    return tool["name"] if isinstance(tool, dict) and isinstance(tool.get("name"), str) else ""


def _names(tools: list[Json]) -> set[str]:
    return set(filter(None, map(_name, tools)))


def _stand_in(tool: JsonObject, modern: bool) -> JsonObject:
    """All that the SDK needs of a tool: its name, and which arguments to repeat as headers."""
    schema = tool.get("inputSchema")
    fields = schema.get("properties") if modern and isinstance(schema, dict) else None
    properties = fields if isinstance(fields, dict) else {}
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": properties}}
