"""The agent loop: ask the model, run its calls, and ask again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Never, TypeAlias

from typing_extensions import TypeVar

from uaifx.effect import Emit, Env, Events, Requirements, Stream, open_producer, service
from uaifx.llm import (
    Failure,
    Finish,
    ForceTool,
    IncompleteError,
    LanguageModel,
    ModelEvent,
    Ok,
    Request,
    ToolCall,
    ToolResult,
    Turn,
    TurnComplete,
    answering,
)
from uaifx.tools import (
    DEFAULT_CONCURRENCY,
    InteractionTool,
    SignalTool,
    ToolEvent,
    Toolkit,
    ToolOutput,
    ToolProgress,
    ToolValidationError,
    not_started,
)

from ._state import AgentState, Outcome, Round, Signal

R = TypeVar("R", default=Never)

AgentEvent: TypeAlias = ModelEvent | ToolEvent

DEFAULT_MAX_STEPS = 25

_NEEDS_MODEL = Requirements([LanguageModel], "agent")
_NO_TOOLS = Toolkit.make()
_CUT_SHORT: dict[Finish, Outcome] = {
    "length": "truncated",
    "other": "truncated",
    "content_filter": "filtered",
}


def agent(
    request: Request,
    toolkit: Toolkit[R] = _NO_TOOLS,
    *,
    max_steps: int = DEFAULT_MAX_STEPS,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Stream[AgentEvent, R | LanguageModel, AgentState]:
    """A run of at most `max_steps` model turns, with up to `concurrency` tool calls at once.

    Leaving the block or cancelling it stops the model and the tools, and `state.history` can
    still be sent. A cancelled read loses nothing, so each read may have its own timeout.
    """
    if not isinstance(toolkit, Toolkit):
        raise TypeError("agent takes a Toolkit, as in agent(request, Toolkit.make(my_tool)).")
    if max_steps < 1 or concurrency < 1:
        raise ValueError("max_steps and concurrency must be at least 1.")
    if request.tools and request.tools != toolkit.descriptors():
        raise ValueError("request.tools differs from the toolkit. Leave tools= out of the request.")
    request = request.evolve(tools=toolkit)

    @asynccontextmanager
    async def open_run(env: Env[Any]) -> AsyncIterator[Events[AgentEvent, AgentState]]:
        run = _Run(env, request, toolkit, max_steps, concurrency)
        try:
            async with open_producer(run.produce, run.state) as events:
                yield events
        finally:
            run.state.outcome = run.state.outcome or "cancelled"

    return Stream(toolkit.requires | _NEEDS_MODEL, open_run)


class _Run:
    def __init__(
        self,
        env: Env[Any],
        request: Request,
        toolkit: Toolkit[Any],
        max_steps: int,
        concurrency: int,
    ) -> None:
        self._env = env
        self._request = request
        self._toolkit = toolkit
        self._max_steps = max_steps
        self._concurrency = concurrency
        self.state = AgentState(list(request.messages))

    async def produce(self, emit: Emit[AgentEvent]) -> None:
        state = self.state
        try:
            while state.outcome is None:
                turn = await self._ask_model(emit)
                round = self._begin_round(turn)
                state._record_turn(turn, round)
                goes_on = round is not None or turn.finish == "pause"
                state.outcome = _CUT_SHORT.get(turn.finish, None if goes_on else "finished")
                await emit(TurnComplete(turn))
                if round is not None:
                    await self._run_calls(round, emit)
                state.outcome = state.outcome or self._reason_to_stop(round)
        except Exception as error:
            state.outcome, state.error = "failed", error
            raise

    async def _ask_model(self, emit: Emit[AgentEvent]) -> Turn:
        async with service(self._env, LanguageModel).stream(self._next_request()) as events:
            async for event in events:
                if isinstance(event, TurnComplete):
                    break
                await emit.buffered(event)
            else:
                raise IncompleteError("The model's events ended before its turn did.")
        # A turn that the reader left half-way is not history, however fast the rest arrived.
        await emit.flush()
        return event.turn

    def _next_request(self) -> Request:
        choice = self._request.tool_choice
        if self.state.steps and (choice == "required" or isinstance(choice, ForceTool)):
            # Forcing a call on every turn would never let the run end, unless a signal can.
            can_signal = any(tool.kind == "signal" for tool in self._toolkit.values())
            choice = choice if choice == "required" and can_signal else None
        return self._request.evolve(messages=self.state.history, tool_choice=choice)

    def _begin_round(self, turn: Turn) -> Round | None:
        if not (calls := turn.tool_calls):
            return None
        given: dict[int, ToolResult] = {}
        for position, call in enumerate(calls):
            if turn.finish in _CUT_SHORT:
                given[position] = not_started(call)
            elif (result := self._intercept(call)) is not None:
                given[position] = answering(call.id, call.name, result)
        waiting = [not_started(call) for at, call in enumerate(calls) if at not in given]
        return Round(calls, given, waiting)

    def _intercept(self, call: ToolCall) -> ToolResult | None:
        tool = self._toolkit.get(call.name)
        if not isinstance(tool, (SignalTool, InteractionTool)):
            return None
        try:
            value = tool.decode_args(call.input)
        except ToolValidationError as error:
            return Failure("input_validation_error", str(error))
        if isinstance(tool, InteractionTool):
            return Failure("pending", "Nobody has answered this yet.")
        self.state.signals += (Signal(call.name, value),)
        return Ok("Received.")

    async def _run_calls(self, round: Round, emit: Emit[AgentEvent]) -> None:
        for result in round.given.values():
            await emit(ToolOutput(result))
        calls = [call for at, call in enumerate(round.calls) if at not in round.given]
        async with self._toolkit.run(calls, concurrency=self._concurrency).open(
            self._env
        ) as running:
            round.from_toolkit = running.state
            async for event in running:
                inner: object = event
                while isinstance(inner, ToolProgress):
                    inner = inner.event
                if isinstance(inner, TurnComplete):  # of a sub-agent
                    self.state.usage += inner.turn.usage
                await emit(event)

    def _reason_to_stop(self, round: Round | None) -> Outcome | None:
        given = round.given.values() if round else ()
        if any(isinstance(result, Failure) and result.kind == "pending" for result in given):
            return "suspended"
        if self.state.signals:
            return "signalled"
        return "step_limit" if self.state.steps >= self._max_steps else None
