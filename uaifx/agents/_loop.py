"""The agent loop: ask the model, run its calls, and ask again."""

import math
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Never, TypeAlias

import attrs
import trio
from typing_extensions import TypeVar

from uaifx.effect import Emit, Env, Events, Requirements, Stream, open_producer, service
from uaifx.llm import (
    IncompleteError,
    LanguageModel,
    Message,
    ModelEvent,
    OverBudgetError,
    Request,
    ToolCall,
    ToolResult,
    Turn,
    TurnComplete,
    user,
)
from uaifx.llm._turn import bill_of
from uaifx.tools import (
    DEFAULT_CONCURRENCY,
    Answer,
    Question,
    ToolEvent,
    Toolkit,
    ToolOutput,
    check_answers,
    not_started,
    questions_in,
)

from ._budget import Budget
from ._decisions import (
    any_spent,
    budgets_of,
    is_pending,
    outcome_of_calls,
    outcome_of_turn,
    request_for_step,
    signalled,
    suspended_round,
    turn_within,
)
from ._state import AgentState, Signal

R = TypeVar("R", default=Never)


@attrs.frozen
class MessageReceived:
    """A message from the run's `inbox` has joined the history."""

    message: Message


AgentEvent: TypeAlias = ModelEvent | ToolEvent | MessageReceived

DEFAULT_MAX_STEPS = 25

_NEEDS_MODEL = Requirements([LanguageModel], "agent")
_NO_TOOLS = Toolkit.make()
_MAX_MESSAGES_PER_TURN = 100


def agent(
    request: Request,
    toolkit: Toolkit[R] = _NO_TOOLS,
    *,
    max_steps: int = DEFAULT_MAX_STEPS,
    concurrency: int = DEFAULT_CONCURRENCY,
    answers: Iterable[Answer] = (),
    inbox: "trio.MemoryReceiveChannel[str] | trio.MemoryReceiveChannel[Message] | None" = None,
) -> Stream[AgentEvent, R | LanguageModel, AgentState]:
    """A run of at most `max_steps` model turns, with up to `concurrency` tool calls at once.

    If the request's messages end in pending calls, the run resumes them with `answers`; then
    `max_steps` may be 0. User messages that wait in `inbox` join the history between turns.

    Leaving the block or cancelling it stops the model and the tools, and `state.history` can
    still be sent. A cancelled read loses nothing, so each read may have its own timeout.
    """
    if not isinstance(request, Request):
        raise TypeError("agent takes a Request first, as in agent(Request(model, prompt=...)).")
    if isinstance(inbox, trio.abc.SendChannel):
        raise TypeError("inbox= takes the receiving end of trio.open_memory_channel(...).")
    if not isinstance(toolkit, Toolkit):
        raise TypeError("agent takes a Toolkit, as in agent(request, Toolkit.make(my_tool)).")
    if max_steps is None or concurrency is None:
        raise TypeError("max_steps and concurrency are always limited. Give a number, not None.")
    suspended = suspended_round(request.messages)
    if max_steps < (0 if suspended else 1) or concurrency < 1:
        raise ValueError("max_steps and concurrency must be at least 1.")
    if request.tools and request.tools != toolkit.descriptors():
        raise ValueError("request.tools differs from the toolkit. Leave tools= out of the request.")
    if given := tuple(answers):
        check_answers(suspended[1] if suspended else (), given)

    @asynccontextmanager
    async def open_run(env: Env[Any]) -> AsyncIterator[Events[AgentEvent, AgentState]]:
        state = AgentState(list(request.messages))
        run = _Run(env, request, toolkit, max_steps, concurrency, given, inbox, state)
        try:
            async with open_producer(run.produce, state) as events:
                yield events
        finally:
            state.outcome = state.outcome or "cancelled"

    return Stream(toolkit.requires | _NEEDS_MODEL, open_run)


def open_questions(history: Sequence[Message]) -> tuple[Question, ...]:
    """What a suspended run waits for. Pass the answers to `agent(..., answers=)`."""
    suspended = suspended_round(history)
    return questions_in(suspended[1]) if suspended else ()


@attrs.define(eq=False)
class _Run:
    env: Env[Any]
    request: Request
    toolkit: Toolkit[Any]
    max_steps: int
    concurrency: int
    answers: tuple[Answer, ...]
    inbox: trio.MemoryReceiveChannel[Any] | None
    state: AgentState
    resumed: bool = False
    unannounced: set[str] = attrs.Factory(set)
    """The ids of the calls whose `ToolOutput` the reader is still owed."""

    async def produce(self, emit: Emit[AgentEvent]) -> None:
        state, budgets = self.state, budgets_of(self.env)
        deadline = min((budget.deadline() for budget in budgets), default=math.inf)
        try:
            with trio.move_on_at(deadline) as time:
                if suspended := suspended_round(self.request.messages):
                    await self._resume(emit, *suspended)
                while state.outcome is None and not (time.cancel_called or any_spent(budgets)):
                    await self._step(emit, budgets)
            state.outcome = state.outcome or "over_budget"
            for result in state._results:
                if result.call_id in self.unannounced:
                    await emit(ToolOutput(result))
        except Exception as error:
            state.outcome, state.error = "failed", error
            raise

    async def _resume(
        self, emit: Emit[AgentEvent], calls: Sequence[ToolCall], earlier: Sequence[ToolResult]
    ) -> None:
        self.resumed = True
        self.unannounced = {result.call_id for result in earlier if is_pending(result)}
        await self._run_calls(emit, calls, earlier)

    async def _step(self, emit: Emit[AgentEvent], budgets: Sequence[Budget]) -> None:
        state = self.state
        await self._take_messages(emit)
        try:
            turn = await self._ask_model(emit)
        except OverBudgetError:
            state.outcome = "over_budget"
            return
        # A turn that the reader left half-way is not history, however fast the rest arrived.
        await emit.flush()
        calls = turn.tool_calls
        state._record_turn(turn, [not_started(call) for call in calls])
        self.unannounced = {call.id for call in calls}
        state.outcome = outcome_of_turn(turn)
        await emit(TurnComplete(turn))
        if state.outcome is None:
            await self._run_calls(emit, calls)
        elif state.outcome == "finished" and self._has_mail():
            may_go_on = state.steps < self.max_steps and not any_spent(budgets)
            state.outcome = None if may_go_on else "finished"

    async def _ask_model(self, emit: Emit[AgentEvent]) -> Turn:
        steps = self.state.steps + self.resumed
        request = request_for_step(self.request, self.toolkit, self.env, self.state.history, steps)
        async with service(self.env, LanguageModel).stream(request) as events:
            async for event in events:
                if isinstance(event, TurnComplete):
                    return event.turn
                await emit.buffered(event)
        raise IncompleteError("The model's events ended before its turn did.")

    async def _run_calls(
        self,
        emit: Emit[AgentEvent],
        calls: Sequence[ToolCall],
        earlier: Sequence[ToolResult] | None = None,
    ) -> None:
        state, kinds = self.state, self.toolkit.kinds
        batch = self.toolkit.run(
            calls,
            concurrency=self.concurrency,
            intercept=True,
            earlier=earlier,
            answers=self.answers if earlier else (),
        )
        async with batch.open(self.env) as running:
            state._follow(running.state, replacing_last=earlier is not None)
            async for event in running:
                if turn := turn_within(event):
                    state._tally.add(bill_of(turn))
                if not isinstance(event, ToolOutput):
                    await emit(event)
                    continue
                # Waiting for the reader matters only if it holds back a call that has not begun.
                await emit.buffered(event)
                self.unannounced.discard(event.result.call_id)
                if len(calls) > self.concurrency:
                    await emit.flush()
        await emit.flush()
        state.signals = tuple(
            Signal(call.name, self.toolkit[call.name].decode_args(call.input))
            for call in signalled(calls, running.state, kinds)
        )
        state.outcome = outcome_of_calls(calls, running.state, kinds, self.max_steps - state.steps)

    def _has_mail(self) -> bool:
        if self.inbox is None:
            return False
        queue = self.inbox.statistics()
        return bool(queue.current_buffer_used or queue.tasks_waiting_send)

    async def _take_messages(self, emit: Emit[AgentEvent]) -> None:
        # Bounded, or a busy sender would keep the model from ever being asked.
        for _ in range(_MAX_MESSAGES_PER_TURN):
            if self.inbox is None or not self._has_mail():
                return
            received = self.inbox.receive_nowait()
            message = received if isinstance(received, Message) else user(received)
            if message.role != "user":
                raise TypeError(f"An inbox takes text or user messages, not a {message.role} one.")
            self.state._record(message)
            await emit(MessageReceived(message))
