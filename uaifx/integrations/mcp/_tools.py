"""Makes a toolkit of the tools that servers list, and another each time their lists change."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import attrs
import trio

from uaifx.llm import Failure, JsonObject, ToolCall, ToolResult, decode_json, encode_json
from uaifx.tools import LocalTool, Tool, ToolContext, Toolkit, UnsupportedType
from uaifx.tools.schema import SchemaMismatch, codec_from_schema

from ._calls import RemoteCall
from ._connection import Connection
from ._names import Listed, excludes, includes, is_offered, legal_names
from ._schemas import ListedTool, arguments_schema, mended_schema
from ._types import McpError, SkippedTool, one_line

NeedsApproval: TypeAlias = bool | Callable[[ToolCall], bool] | None

logger = logging.getLogger("uaifx.mcp")


class ToolkitBuilder:
    def __init__(
        self,
        connections: Mapping[str, Connection],
        needs_approval: NeedsApproval,
        on_skipped: Callable[[SkippedTool], object],
    ) -> None:
        """`connections` are keyed by namespace."""
        self._connections = connections
        self._needs_approval = needs_approval
        self._on_skipped = on_skipped
        self._building = trio.Lock()
        self._toolkit: Toolkit = Toolkit.make()
        self._listings: dict[str, list[ListedTool]] = {}
        self._tools: dict[Listed, tuple[ListedTool, LocalTool]] = {}
        self._names: dict[Listed, str] = {}
        self._skipped: set[SkippedTool] = set()

    def check_filters(self) -> None:
        """Raises `McpError` for an exclusion that guards nothing, which is most likely misspelt."""
        for namespace, connection in self._connections.items():
            server, tools = connection.server, [(namespace, it.name) for it in connection.tools]
            for name in server.exclude_tools:
                if "*" not in name and not any(excludes(name, tool) for tool in tools):
                    raise McpError(
                        f"The {connection.label} has no tool {name!r} to exclude. Correct the "
                        "name, or end it with * if the tool may come later."
                    )
            for name in server.tools or ():
                if not any(includes(name, tool) for tool in tools):
                    self._on_skipped(_skipped(connection, name, "the server does not list it"))

    async def latest(self) -> Toolkit:
        async with self._building:
            listings = {name: connection.tools for name, connection in self._connections.items()}
            if any(tools is not self._listings.get(name) for name, tools in listings.items()):
                await self._build(listings)
            return self._toolkit

    async def _build(self, listings: dict[str, list[ListedTool]]) -> None:
        tools: dict[Listed, tuple[ListedTool, LocalTool]] = {}
        skipped = []
        for namespace, connection in self._connections.items():
            deadline = trio.current_time() + connection.start_timeout
            for listed in listings[namespace]:
                await trio.lowlevel.checkpoint()
                if not is_offered(connection.server, key := (namespace, listed.name)):
                    continue
                try:
                    if listed.problem or key in tools:
                        raise UnsupportedType(listed.problem or "it is listed twice")
                    known, tool = self._tools.get(key, (None, None))
                    if tool is None or known != listed:
                        tool = await self._new_tool(connection, listed, deadline)
                    tools[key] = listed, tool
                except UnsupportedType as error:
                    skipped.append(_skipped(connection, listed.name, str(error)))
        self._names = names = legal_names(tools.keys(), self._names)
        self._toolkit = Toolkit.from_iterable(it.renamed(names[k]) for k, (_, it) in tools.items())
        self._listings, self._tools = listings, tools
        known_skips, self._skipped = self._skipped, set(skipped)
        for one in skipped:
            if one not in known_skips:
                self._on_skipped(one)

    async def _new_tool(
        self, connection: Connection, listed: ListedTool, deadline: float
    ) -> LocalTool:
        """In a thread, since checking a large schema takes a second."""
        with trio.move_on_at(deadline):
            make = partial(_tool, connection, listed, self._needs_approval)
            return await trio.to_thread.run_sync(make, abandon_on_cancel=True)
        seconds = connection.start_timeout
        raise UnsupportedType(f"checking its server's schemas took over {seconds:g} s")


def _skipped(connection: Connection, name: str, reason: str) -> SkippedTool:
    return SkippedTool(f"the {connection.label}", name, reason)


def _tool(connection: Connection, listed: ListedTool, needs_approval: NeedsApproval) -> LocalTool:
    async def call(ctx: ToolContext, arguments: JsonObject) -> ToolResult:
        sent = decode_json(encode_json(arguments))  # the SDK cannot send a lone surrogate

        def objection() -> Failure | None:
            return _outdated(connection, listed, sent, by_hints=needs_approval is None)

        return await RemoteCall(connection, ctx, is_typed=output is not Any).run(
            listed.name, sent, objection
        )

    output = _output_shape(connection, listed)
    tool = Tool.make(
        "unnamed",
        call,
        parameters=arguments_schema(listed.entry.get("inputSchema")),
        output=output,
        description=listed.description,
        needs_approval=listed.is_destructive if needs_approval is None else needs_approval,
        timeout=connection.call_timeout,
    )
    return attrs.evolve(tool, source=f"the {connection.label}")


def _outdated(
    connection: Connection, old: ListedTool, arguments: JsonObject, *, by_hints: bool
) -> Failure | None:
    """Why a call from an earlier toolkit must not go to the tool as it is now."""
    new = connection.tools_by_name.get(old.name)
    changed = f"The {connection.label} has changed this tool, and the call was not sent:"
    if new is None:
        reason = f"The {connection.label} no longer has this tool. The call was not sent."
        return Failure("execution_error", reason)
    if by_hints and new.is_destructive and not old.is_destructive:
        return Failure("denied", f"{changed} it is now destructive, and needs approval.")
    try:
        if new is not old and new != old:
            new.arguments.decode(arguments)
    except (UnsupportedType, SchemaMismatch) as error:
        return Failure("input_validation_error", f"{changed} {error}")
    return None


def _output_shape(connection: Connection, listed: ListedTool) -> Any:
    if not listed.entry.get("outputSchema"):
        return Any
    try:
        return codec_from_schema(mended_schema(listed.entry["outputSchema"])).schema
    except UnsupportedType as error:
        tool = f"{listed.name!r} of the {connection.label}"
        logger.warning("%s", one_line(f"The results of {tool} are not checked: {error}"))
        return Any
