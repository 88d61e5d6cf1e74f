"""Runs a batch of calls concurrently.

Every call has a true result at every moment: `cancelled` until it starts, `interrupted` while it
runs, then its own. A cancellation therefore has nothing left to record.
"""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import trio

from uaifx.effect import Emit, Env, open_plain_nursery
from uaifx.llm import Failure, ToolCall, ToolResult, answering

from ._events import ToolEvent, ToolOutput
from ._invocation import Invocation
from ._progress import forward
from ._tool import AnyTool, LocalTool

DEFAULT_CONCURRENCY = 16


def not_started(call: ToolCall) -> Failure:
    reason = "The run ended before this call began. It had no effect."
    return Failure("cancelled", reason, call_id=call.id, name=call.name)


def _interrupted(call: ToolCall) -> Failure:
    reason = "The run ended while this call was running. It may have taken effect."
    return Failure("interrupted", reason, call_id=call.id, name=call.name)


class Batch:
    __slots__ = ("_calls", "_concurrency", "_env", "_tools", "results")

    def __init__(
        self,
        env: Env[Any],
        tools: Mapping[str, AnyTool[Any]],
        calls: Sequence[ToolCall],
        concurrency: int,
    ) -> None:
        self._env = env
        self._tools = tools
        self._calls = calls
        self._concurrency = concurrency
        self.results: list[ToolResult] = [not_started(call) for call in calls]

    async def run(self, emit: Emit[ToolEvent]) -> None:
        queue = iter(range(len(self._calls)))

        async def work() -> None:
            for position in queue:
                await self._settle(position, emit)
                await emit(ToolOutput(self.results[position]))

        async with open_plain_nursery() as nursery:
            for _ in range(min(self._concurrency, len(self._calls))):
                nursery.start_soon(work)

    async def _settle(self, position: int, emit: Emit[ToolEvent]) -> None:
        call = self._calls[position]
        tool = self._tools.get(call.name)
        if not isinstance(tool, LocalTool):
            self._record(position, self._refusal(call, tool))
            return
        if not (tool.takes_context or tool.middleware):
            await self._invoke(position, tool, None)
            return
        send, receive = trio.open_memory_channel[object](tool.emit_buffer)
        async with open_plain_nursery() as nursery:
            nursery.start_soon(forward, receive, call, emit)
            with send:
                await self._invoke(position, tool, send)

    async def _invoke(
        self, position: int, tool: LocalTool[Any], progress: trio.MemorySendChannel[object] | None
    ) -> None:
        call = self._calls[position]
        invocation = Invocation(self._env, tool, progress)
        invocation.on_start = lambda: self._record(position, _interrupted(call))
        try:
            self._record(position, await invocation.run(call))
        finally:
            # A failure's traceback holds the invocation, which must not lead back to the result.
            invocation.on_start = None

    def _record(self, position: int, result: ToolResult) -> None:
        call = self._calls[position]
        self.results[position] = answering(call.id, call.name, result)

    def _refusal(self, call: ToolCall, tool: AnyTool[Any] | None) -> Failure:
        if tool is not None:
            return Failure(
                "non_local_tool", f"{call.name} is a {tool.kind} tool; it cannot run here."
            )
        name = call.name[:100]
        similar = difflib.get_close_matches(name, self._tools)
        advice = f" Did you mean {' or '.join(similar)}?" if similar else ""
        return Failure("unknown_tool", f"There is no tool named {name!r}.{advice}")
