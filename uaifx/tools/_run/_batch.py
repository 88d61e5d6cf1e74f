"""Runs a batch of calls concurrently, and hands their events to the reader."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, final

import attrs
import trio

from uaifx.effect import Emit, Env, Policy, open_plain_nursery
from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from .._handles import NO_HANDLES, Handles
from .._hiding import hiders, hiding, without_secrets
from .._middleware import Installed, Middleware
from .._output import ToolEvent, ToolOutput, ToolProgress, cut_to_fit
from .._policy._permissions import RequireApproval, Wallet
from .._policy._questions import Answer
from .._policy._suspension import Suspension
from .._tool import AnyTool, InteractionTool, LocalTool, SignalTool
from ..schema import SchemaMismatch
from ._call import CallLife, CallObserver, Rehearsal, not_started
from ._gate import Gate, invalid_arguments
from ._invocation import Invocation, Step, unexpected_error

DEFAULT_CONCURRENCY = 16
"""How many calls of one turn run at once."""

_CANNOT_WAIT = Failure(
    "interrupted", "Part of this call has run, and the rest needs an answer that was not given."
)


@final
class RunScope(Policy):
    """Marks the turns of one run, among which `cache` shares results.

    `agent` adds one to its environment. A loop of your own can do the same, with
    `env.with_policy(RunScope())`. Without one, each `Toolkit.run` counts as a run.
    """

    __slots__ = ()


@attrs.define
class Resumption:
    """All openings of a stream with answers share this, so that an answer starts its call once."""

    results: Sequence[ToolResult]
    """As the latest opening left them."""
    turn: trio.Lock = attrs.Factory(trio.Lock)


class Plan(NamedTuple):
    """The arguments of `Toolkit.run`."""

    calls: Sequence[ToolCall]
    concurrency: int = DEFAULT_CONCURRENCY
    intercept: bool = False
    earlier: Sequence[ToolResult] | None = None
    answers: Sequence[Answer] = ()
    keys: Sequence[str] | None = None
    resumption: Resumption | None = None
    handles: Handles = NO_HANDLES
    from_code: bool = False
    """Whether it is the one call of `Toolkit.call`, which is never suspended or cut."""


class Batch:
    """`results` has one result for each call, and is true at every moment."""

    def __init__(self, env: Env[Any], tools: Mapping[str, AnyTool[Any]], plan: Plan) -> None:
        self._tools = tools
        self._plan = plan
        self._outer: Step | None = None
        """The middleware or handler that makes these calls."""
        self._shared: list[Installed] = []
        self._observers: list[CallObserver] = []
        self._default_limit: float | None = None
        self._is_guarded = bool(plan.earlier)
        in_a_run = False
        for policy in env.policies(Policy):
            match policy:
                case RunScope():
                    in_a_run = True
                case Step():
                    self._outer, in_a_run = policy, False
                case Installed():
                    self._shared.append(policy)
                case CallObserver():
                    self._observers.append(policy)
                case Wallet() | RequireApproval():
                    self._is_guarded = True
                case Rehearsal():
                    self._default_limit = math.inf
        self._env = env if in_a_run else env.with_policy(RunScope())
        earlier = plan.resumption.results if plan.resumption else plan.earlier
        self.results: list[ToolResult] = [*(earlier or map(not_started, plan.calls))]

    async def resume(self, emit: Emit[ToolEvent]) -> None:
        shared = self._plan.resumption
        assert shared is not None
        async with shared.turn:
            self.results[:], shared.results = shared.results, self.results
            await self.run(emit)

    async def run(self, emit: Emit[ToolEvent]) -> None:
        due: Sequence[int] = range(len(self.results))
        if self._plan.earlier is not None:
            due = [at for at in due if Suspension.of(self.results[at])]
        with self._outer.timer.busy() if self._outer else nullcontext():
            if len(due) == 1:  # as in most turns; it needs no task of its own
                await emit.buffered(await self._run_call(due[0], emit))
            else:
                await self._run_concurrently(due, emit)

    async def _run_concurrently(self, due: Sequence[int], emit: Emit[ToolEvent]) -> None:
        queue = iter(due)
        errors: list[Exception] = []
        # Waiting for the reader matters only if it holds back a call that has not begun.
        announce = emit if len(due) > self._plan.concurrency else emit.buffered

        async def work() -> None:
            for position in queue:
                try:
                    output = await self._run_call(position, emit)
                except Exception as error:  # an observer's, which several calls may meet at once
                    errors.append(error)
                    nursery.cancel_scope.cancel()
                    return
                await announce(output)

        async with open_plain_nursery() as nursery:
            for _ in due[: self._plan.concurrency]:
                nursery.start_soon(work)
        if errors:
            raise errors[0]

    async def _run_call(self, position: int, emit: Emit[ToolEvent]) -> ToolOutput:
        plan, call = self._plan, self._plan.calls[position]
        tool = self._tools.get(call.name)
        own = tool.middleware if isinstance(tool, LocalTool) else ()
        stack = [*(one.middleware for one in self._shared), *own] if self._shared else own
        key = plan.keys[position] if plan.keys else None
        earlier = Suspension.of(self.results[position]) if plan.earlier else None
        parent = self._outer.life if self._outer else None
        life = CallLife(
            call, key, earlier, self.results, position, parent, self._observers, not plan.from_code
        )
        try:
            if isinstance(tool, LocalTool) and (tool.takes_context or stack):
                send, receive = trio.open_memory_channel[object](tool.emit_buffer)
                async with open_plain_nursery() as nursery:
                    nursery.start_soon(_forward, receive, call, emit)
                    with send:
                        await self._see_through(life, tool, stack, send)
            else:
                await self._see_through(life, tool, stack, None)
        finally:
            life.results = []  # a failure's traceback holds `life`, which must not lead back to it
        if isinstance(result := self.results[position], Failure) and not life.started:
            for one in stack:
                if one.on_refusal is not None:
                    one.on_refusal(hiding(self._env, own), call, result)
        return ToolOutput(result)

    async def _see_through(
        self,
        life: CallLife,
        tool: AnyTool[Any] | None,
        stack: Sequence[Middleware[Any]],
        progress: trio.MemorySendChannel[object] | None,
    ) -> None:
        env, plan, call = self._env, self._plan, life.ref.call
        is_plain = isinstance(tool, LocalTool) and not (progress or tool.needs_approval)
        gate = None if is_plain and not self._is_guarded else Gate(life, env, plan.answers)
        result: ToolResult
        if gate and plan.earlier and (refusal := await gate.reopen()):
            result = refusal
        elif gate and plan.intercept and isinstance(tool, SignalTool | InteractionTool):
            result = await _intercept(env, life, gate, tool)
        else:
            depth = self._outer.depth if self._outer else 0
            result = await Invocation(
                env, self._shared, self._default_limit, self._tools, life, gate, depth, progress
            ).run(call, plan.handles)
        if isinstance(result, Failure):
            result = self._final_failure(life, tool, result)
            result = attrs.evolve(result, call_id=call.id, name=call.name)
        else:
            result = Ok(
                result.value, attachments=result.attachments, call_id=call.id, name=call.name
            )
            if isinstance(tool, LocalTool) and not plan.from_code:
                # Last of all, so that middleware such as `redact` has seen the whole.
                pagers = [one.pager for one in stack if one.pager and one.pager.tool is not tool]
                result = cut_to_fit(result, tool.max_output_bytes, pagers[-1] if pagers else None)
        await life.end(result)

    def _final_failure(self, life: CallLife, tool: AnyTool[Any] | None, result: Failure) -> Failure:
        if result.kind == "pending" and life.handling:  # resuming would run that handler again
            return _CANNOT_WAIT
        if result.kind == "pending" and not life.can_suspend:
            name = life.ref.call.name
            return Failure(
                "denied", f"{name} needs an answer from a person, and there is nobody to ask."
            )
        if result.exception is None:
            return result
        hide = hiders(hiding(self._env, tool.middleware if isinstance(tool, LocalTool) else ()))
        return attrs.evolve(result, exception=without_secrets(result.exception, hide))


async def _intercept(
    env: Env[Any], life: CallLife, gate: Gate, tool: SignalTool | InteractionTool
) -> ToolResult:
    try:
        return await gate.intercept(tool, life.ref.call)
    except Exception as error:  # also from the user's predicate or validator
        if error is life.halted:
            raise
        if isinstance(error, SchemaMismatch):
            return invalid_arguments(life.ref.call, error)
        return unexpected_error(env, tool.name, error)


async def _forward(
    progress: trio.MemoryReceiveChannel[object], call: ToolCall, emit: Emit[ToolEvent]
) -> None:
    with progress:
        async for event in progress:
            await emit(ToolProgress(event, call_id=call.id, name=call.name))
