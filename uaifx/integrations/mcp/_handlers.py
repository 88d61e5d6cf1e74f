"""Answers MCP's requests from a toolkit."""

import math
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from uaifx.effect import Env
from uaifx.integrations.asgi._loops import on_this_loop, on_trio
from uaifx.llm import Failure
from uaifx.tools import LocalTool, Toolkit
from uaifx.tools.schema import SchemaMismatch, codec_for

from ._content import as_text, to_mcp
from ._schemas import mended_schema
from ._types import McpProgress

_ANY_VALUE = codec_for(Any)


def server_for(
    toolkit: Toolkit[Any], env: Env[Any], name: str, instructions: str | None
) -> Server[Any]:
    tools = [_listed(tool) for tool in toolkit.values() if isinstance(tool, LocalTool)]

    async def list_tools(ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments, report = params.arguments or {}, on_this_loop(_ProgressSender(ctx).send)
        result = await on_trio(
            lambda: toolkit.call(env, params.name, arguments, on_progress=report)
        )
        if isinstance(result, Failure) and params.name not in toolkit:
            raise MCPError(types.INVALID_PARAMS, result.reason)
        return to_mcp(result)

    return Server(
        name,
        version=version("uaifx"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _listed(tool: LocalTool[Any]) -> types.Tool:
    output = tool.output.schema
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=mended_schema(tool.descriptor.parameters),
        output_schema=mended_schema(output) if output.get("type") == "object" else None,
        annotations=types.ToolAnnotations(idempotent_hint=True) if tool.idempotent else None,
    )


class _ProgressSender:
    """MCP's progress is a number that must grow, so events that carry none are counted."""

    def __init__(self, ctx: ServerRequestContext[Any]) -> None:
        self._session = ctx.session
        self._latest: float | None = None

    async def send(self, event: object) -> None:
        if not isinstance(event, McpProgress):
            event = McpProgress((self._latest or 0) + 1, message=_message(event))
        floor = -math.inf if self._latest is None else math.nextafter(self._latest, math.inf)
        self._latest = max(floor, event.progress)
        message = None if event.message is None else as_text(event.message)
        await self._session.report_progress(self._latest, event.total, message)


def _message(event: object) -> str | None:
    try:
        return as_text(_ANY_VALUE.encode(event))
    except SchemaMismatch:
        return None  # its repr was never meant for another process
