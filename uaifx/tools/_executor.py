"""Runs a batch of calls concurrently.

Every call has a true result at every moment: `cancelled` (or still `pending`) until it starts,
`interrupted` while it runs, then its own. A cancellation therefore has nothing left to record.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import trio

from uaifx.effect import Emit, Env, open_plain_nursery
from uaifx.llm import Failure, ToolCall, ToolResult, answering

from ._events import ToolEvent, ToolOutput
from ._gate import Gate
from ._handles import NO_HANDLES, Handles
from ._hiding import hiders, hiding, without_secrets
from ._invocation import Invocation, internal_error
from ._middleware import Middleware
from ._policy import ToolPolicy
from ._progress import forward
from ._questions import Answer
from ._suspension import Suspension
from ._tool import AnyTool, InteractionTool, LocalTool, SignalTool

DEFAULT_CONCURRENCY = 16


def not_started(call: ToolCall) -> Failure:
    """The result of a call that never began."""
    reason = "The run ended before this call began. It had no effect."
    return Failure("cancelled", reason, call_id=call.id, name=call.name)


def interrupted(call: ToolCall) -> Failure:
    """The result of a call that was stopped while it ran."""
    reason = "The run ended while this call was running. It may have taken effect."
    return Failure("interrupted", reason, call_id=call.id, name=call.name)


@attrs.frozen
class Plan:
    """The arguments of `Toolkit.run`."""

    tools: Mapping[str, AnyTool[Any]]
    calls: Sequence[ToolCall]
    concurrency: int = DEFAULT_CONCURRENCY
    intercept: bool = False
    earlier: Sequence[ToolResult] | None = None
    answers: Sequence[Answer] = ()
    handles: Handles = NO_HANDLES
    can_suspend: bool = True


class Batch:
    __slots__ = ("_env", "_plan", "_policy", "results")

    def __init__(self, env: Env[Any], plan: Plan) -> None:
        self._env = env
        self._plan = plan
        self._policy = ToolPolicy(env)
        self.results: list[ToolResult] = [*(plan.earlier or map(not_started, plan.calls))]

    async def run(self, emit: Emit[ToolEvent]) -> None:
        resuming = self._plan.earlier is not None
        due = [
            at for at, result in enumerate(self.results) if not resuming or Suspension.of(result)
        ]
        queue = iter(due)

        async def work() -> None:
            for position in queue:
                await self._settle(position, emit)
                await emit(ToolOutput(self.results[position]))

        async with open_plain_nursery() as nursery:
            for _ in due[: self._plan.concurrency]:
                nursery.start_soon(work)

    async def _settle(self, position: int, emit: Emit[ToolEvent]) -> None:
        plan, call = self._plan, self._plan.calls[position]
        tool = plan.tools.get(call.name)
        earlier = Suspension.of(self.results[position])
        gate = Gate(self._policy, earlier, plan.answers)
        if earlier is not None and (refusal := await gate.reopen()):
            self._record(position, gate.remembered(refusal))
        elif plan.intercept and isinstance(tool, SignalTool | InteractionTool):
            try:
                self._record(position, gate.remembered(await gate.intercept(tool, call)))
            except Exception as error:  # from the user's predicate or validator
                self._record(position, internal_error(self._env, call.name, error))
        elif isinstance(tool, LocalTool) and (
            tool.takes_context or tool.middleware or self._policy.middleware
        ):
            send, receive = trio.open_memory_channel[object](tool.emit_buffer)
            async with open_plain_nursery() as nursery:
                nursery.start_soon(forward, receive, call, emit)
                with send:
                    await self._invoke(position, gate, send)
        else:
            await self._invoke(position, gate, None)
        if not gate.passed and isinstance(result := self.results[position], Failure):
            own = self._own_middleware(call)
            for layer in (*(one.middleware for one in self._policy.middleware), *own):
                if layer.on_refusal is not None:
                    layer.on_refusal(hiding(self._env, own), call, result)

    def _own_middleware(self, call: ToolCall) -> Sequence[Middleware[Any]]:
        tool = self._plan.tools.get(call.name)
        return tool.middleware if isinstance(tool, LocalTool) else ()

    async def _invoke(
        self, position: int, gate: Gate, progress: trio.MemorySendChannel[object] | None
    ) -> None:
        plan, call, before = self._plan, self._plan.calls[position], self.results[position]

        def report(running: bool) -> None:
            self.results[position] = interrupted(call) if running else before

        invocation = Invocation(self._env, self._policy, plan.tools, gate, progress)
        gate.report = report
        try:
            self._record(position, gate.remembered(await invocation.run(call, plan.handles)))
        finally:
            # A failure's traceback holds the gate, which must not lead back to the result.
            gate.report = None

    def _record(self, position: int, result: ToolResult) -> None:
        call = self._plan.calls[position]
        if not self._plan.can_suspend and Suspension.of(result):
            reason = f"{call.name} needs an answer from a person, and there is nobody to ask."
            result = Failure("denied", reason)
        if isinstance(result, Failure) and result.exception is not None:
            hide = hiders(hiding(self._env, self._own_middleware(call)))
            result = attrs.evolve(result, exception=without_secrets(result.exception, hide))
        self.results[position] = answering(call.id, call.name, result)
