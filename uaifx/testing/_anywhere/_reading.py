"""Reads one run as the plan says, and judges what a reader can see."""

import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import trio

from uaifx.agents import AgentEvent
from uaifx.effect import Events, MissingRequirement
from uaifx.effect._nursery import leaves
from uaifx.llm import Message, ModelError, ToolCallDelta, ToolResult, TurnReset
from uaifx.tools import ToolContext, ToolOutput, ToolProgress

from ._calls import CallWatch, InjectedFailure
from ._history import Findings, count_turns, history_of, judge_history, judge_reruns, results_in
from ._model import Asking, TrialModel
from ._plan import Referee
from ._tasks import REASON

MAX_RUN_AHEAD = 1000
_STALL_SECONDS = 60
_PAUSE_RATE = 0.2


class Reading:
    def __init__(self, referee: Referee, model: TrialModel, calls: CallWatch) -> None:
        self._referee = referee
        self._model = model
        self._calls = calls
        self._first_asking = len(model.askings)
        self._before: Sequence[Message] = ()
        self._seen: list[object] = []
        self._announced: list[tuple[int, ToolResult]] = []
        self._hearing: Asking | None = None
        self._raised: InjectedFailure | None = None
        self._reached_end = self._left = False
        self.events: Events[Any, Any] | None = None

    async def read(self, events: Events[Any, Any], scope: trio.CancelScope) -> None:
        self.events, self._before = events, history_of(events.state)
        self._calls.current_turn = lambda: count_turns(history_of(events.state))
        async for event in events:
            self._hear(event, history_of(events.state))
            match self._referee.due("event"):
                case "stop":
                    self._left = True
                    return
                case "raise":
                    self._raised = InjectedFailure("The check made the reader fail.")
                    raise self._raised
                case "stall":
                    await self._stall(event)
                    scope.cancel(REASON)
                    await trio.lowlevel.checkpoint()
            if self._referee.by_chance(_PAUSE_RATE):
                await trio.sleep(0.1)
        self._reached_end = True

    def judge(
        self,
        error: Exception | None,
        scope: trio.CancelScope,
        expected: tuple[type[Exception], ...],
        logs: Sequence[str],
    ) -> Findings:
        state = self.events and self.events.state
        history, askings = history_of(state), self._model.askings[self._first_asking :]
        if self._model.server.open_responses:
            yield 1, "A response was left open."
        yield from self._judge_error(error, expected)
        yield from self._judge_ending(state, error, scope)
        yield from judge_history(self._before, history, self._calls.facts, askings)
        yield from judge_reruns(self._before, self._calls.facts, history)
        yield from self._judge_announcements(history)
        yield from self._judge_calls(askings)
        told = "".join(traceback.format_exception(error)) if error else ""
        places = {"An error": told, "A log": logs, "An event": self._seen, "The history": history}
        for place, shown in places.items():
            if any(map(repr(shown).__contains__, self._model.keys)):
                yield 5, f"{place} shows the API key."

    def _hear(self, event: object, history: Sequence[Message]) -> None:
        self._seen.append(event)
        if isinstance(event, ToolOutput) and history:
            self._announced.append((count_turns(history), result := event.result))
            if result not in results_in(history):
                self._referee.report(2, f"{result} was announced before it was recorded.")
        if isinstance(event, TurnReset):
            self._hearing = None
        elif source := self._model.source.get(id(event)):
            if self._hearing is not None and _retries(source, self._hearing):
                problem = "A turn failed after its output began, and another took its place"
                self._referee.report(4, f"{problem} with no TurnReset.")
            self._hearing = source

    async def _stall(self, event: object) -> None:
        """Give whoever made `event` endlessly more to say, and see whether they have to wait."""
        call_id = None
        while isinstance(event, ToolProgress):
            call_id, event = event.call_id, event.event
        running = self._calls.running
        limit = MAX_RUN_AHEAD + sum(ctx.tool.emit_buffer for ctx in running)

        def flood(who: str) -> Iterator[int]:
            yield from range(limit)
            self._referee.report(3, f"{who} ran {limit:,} events ahead of a stalled reader.")

        async def repeat(ctx: ToolContext[Any]) -> None:
            for _ in flood(f"The tool {ctx.call.name}"):
                await ctx.emit(event)

        if source := self._model.source.get(id(event)):
            source.flood = flood("The model")
        elif not isinstance(event, AgentEvent):
            for ctx in [ctx for ctx in running if ctx.call.id == call_id][-1:]:
                ctx.nursery.start_soon(repeat, ctx)  # so that it ends with the call
        await trio.sleep(_STALL_SECONDS)

    def _judge_error(
        self, error: Exception | None, expected: tuple[type[Exception], ...]
    ) -> Findings:
        failures = [*leaves(error)] if error else []
        if isinstance(error, ExceptionGroup) and len(failures) == 1:
            yield 5, f"A single {type(failures[0]).__name__} left in an exception group."
        if self._raised is not None and self._raised not in failures:
            yield 5, f"The reader's own exception left the block as {error!r}."
        for failure in failures:
            if isinstance(failure, MissingRequirement):
                yield 6, f"A service was found missing only after the run had begun: {failure}"
            elif not isinstance(failure, (ModelError, InjectedFailure, *expected)):
                yield 5, f"The run raised {failure!r}, which is no ModelError and not in raises=."

    def _judge_ending(
        self, state: object, error: Exception | None, scope: trio.CancelScope
    ) -> Findings:
        outcome = getattr(state, "outcome", "unknown")
        if error is not None or scope.cancelled_caught or self._left:
            return
        if scope.cancel_called and (not self._reached_end or outcome in (None, "cancelled")):
            yield 5, "The run was cancelled, but its block ended without trio.Cancelled."
        if not self._reached_end:
            return
        if outcome in (None, "failed"):
            yield 4, f"The events ended without an error, but the outcome is {outcome!r}."
        if outcome == "finished" and self._hearing is not None and self._hearing.failed:
            yield 4, "The last turn failed, but the outcome is 'finished'."

    def _judge_announcements(self, history: Sequence[Message]) -> Findings:
        recorded, calls = results_in(history), set()
        # A loop may compact its history, and drop a call together with its result.
        made = {call.id for message in history for call in message.tool_calls}
        for turn, result in self._announced:
            if result not in recorded and result.call_id in made:
                yield 2, f"{result} was announced, but is not in the history."
            if (turn, result.call_id) in calls:
                yield 2, f"The call {result.call_id} had two results."
            calls.add((turn, result.call_id))

    def _judge_calls(self, askings: Sequence[Asking]) -> Findings:
        whole = [*self._before, *(one.turn.message for one in self._model.askings if one.turn)]
        allowed = {call.id for message in whole for call in message.tool_calls}
        heard = {e.id for one in askings for e in one.events if isinstance(e, ToolCallDelta)}
        for call in self._calls.handled:
            if call.id in heard - allowed:
                yield 4, f"The call {call.id} of {call.name} ran, though its turn never finished."


def _retries(asking: Asking, earlier: Asking) -> bool:
    return earlier in asking.after_failures and earlier.request.messages == asking.request.messages
