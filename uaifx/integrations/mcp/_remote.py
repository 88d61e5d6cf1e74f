"""Makes local tools of the tools that servers list."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs
import trio

from uaifx.llm import Failure, Json, JsonObject, ToolCall, ToolResult, decode_json, encode_json
from uaifx.tools import LocalTool, Tool, ToolContext, Toolkit, UnsupportedType
from uaifx.tools.schema import codec_from_schema

from ._connection import Connection
from ._content import from_mcp
from ._names import Listed, legal_names
from ._schemas import arguments_schema, mended_schema
from ._types import McpError, SkippedTool, one_line

NeedsApproval: TypeAlias = bool | Callable[[ToolCall], bool] | None

logger = logging.getLogger("uaifx.mcp")


async def toolkit_of(
    connections: Mapping[str, Connection],
    needs_approval: NeedsApproval,
    on_skipped: Callable[[SkippedTool], object],
) -> Toolkit:
    """`connections` are keyed by namespace."""
    tools: dict[Listed, LocalTool] = {}
    for namespace, connection in connections.items():
        for entry in connection.tools:
            await trio.lowlevel.checkpoint()  # checking a schema takes milliseconds
            name = entry.get("name") if isinstance(entry, dict) else None
            try:
                if not name or not isinstance(name, str):
                    raise UnsupportedType("it has no name")
                if (namespace, name) in tools:
                    raise UnsupportedType("it is listed twice")
                tools[namespace, name] = _tool(connection, entry, needs_approval)
            except UnsupportedType as error:
                on_skipped(SkippedTool(f"the {connection.label}", str(name or ""), str(error)))
    names = legal_names(tools.keys())
    return Toolkit.from_iterable(tool.renamed(names[listed]) for listed, tool in tools.items())


def _tool(connection: Connection, entry: JsonObject, needs_approval: NeedsApproval) -> LocalTool:
    name = entry["name"]
    if name in connection.refused:
        raise UnsupportedType("its x-mcp-header annotations are invalid")
    if _member(entry, "execution").get("taskSupport") == "required":
        raise UnsupportedType("it runs only as an MCP task")

    async def call(ctx: ToolContext, arguments: JsonObject) -> ToolResult:
        try:
            answer = await connection.call(name, decode_json(encode_json(arguments)), ctx.emit)
        except McpError as error:
            return Failure("execution_error", str(error))
        result = from_mcp(answer, ctx.tool.max_output_bytes)
        if isinstance(result, Failure):
            return Failure(result.kind, connection.hide(result.reason))
        return result

    hints = _member(entry, "annotations")
    # The one hint that tightens policy. `idempotentHint` would let a retry repeat the call.
    destructive = hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True
    texts = (entry.get("description"), entry.get("title"), hints.get("title"))
    tool = Tool.make(
        "unnamed",
        call,
        parameters=arguments_schema(entry.get("inputSchema")),
        output=_output_shape(connection, entry),
        description=next((text for text in texts if text and isinstance(text, str)), ""),
        needs_approval=destructive if needs_approval is None else needs_approval,
    )
    return attrs.evolve(tool, source=f"the {connection.label}")


def _output_shape(connection: Connection, entry: JsonObject) -> Any:
    if not entry.get("outputSchema"):
        return Any
    try:
        return codec_from_schema(mended_schema(entry["outputSchema"])).schema
    except UnsupportedType as error:
        tool = f"{entry['name']!r} of the {connection.label}"
        logger.warning("%s", one_line(f"The results of {tool} are not checked: {error}"))
        return Any


def _member(entry: JsonObject, key: str) -> JsonObject:
    value: Json = entry.get(key)
    return value if isinstance(value, dict) else {}
