"""Reads one run as the plan says, and judges what a reader can see."""

import traceback
from collections.abc import Container, Iterator, Sequence
from typing import Any

import trio

from uaifx.agents import AgentEvent
from uaifx.effect import Env, Events, MissingRequirement, Stream
from uaifx.effect._nursery import leaves
from uaifx.llm import Message, ModelError, ToolCallDelta, ToolResult, TurnReset
from uaifx.tools import ToolContext, ToolOutput, ToolProgress
from uaifx.tools._run._call import Rehearsal

from ._askings import Asking, Askings
from ._calls import CALLS, REASON, RunCalls
from ._history import Findings, count_turns, history_of, judge_history, judge_reruns, results_in
from ._referee import InjectedFailure, Referee
from ._scheduler import Scheduler, is_users

MAX_RUN_AHEAD = 1000
_STALL_SECONDS = 60
_PAUSE_RATE = 0.2


class Reading:
    def __init__(
        self,
        referee: Referee,
        scheduler: Scheduler,
        askings: Askings,
        rehearsal: Rehearsal,
        begun: Container[str],
        within: float,
    ) -> None:
        self._referee = referee
        self._scheduler = scheduler
        self._askings = askings
        self._rehearsal = rehearsal
        self._begun = begun
        self._first_asking = len(askings.all)
        self._before: Sequence[Message] = ()
        self._seen: list[object] = []
        self._hearing: Asking | None = None
        self._raised: InjectedFailure | None = None
        self._reached_end = self._left = False
        self.scope = trio.move_on_after(within)
        self.calls = RunCalls()
        self.announced: list[tuple[int, ToolResult]] = []
        self.events: Events[Any, Any] | None = None
        """None if the run ended before it was open."""
        self.error: Exception | None = None

    def cancel(self) -> None:
        self.scope.cancel(REASON)

    async def read(self, stream: Stream[Any, Any, Any], env: Env[Any]) -> None:
        """Returns however the run ends. Call `judge` next."""
        block = stream.open(self._rehearsal.added_to(env))
        services = env._select(stream.requires).values()
        self.calls.services = [one for one in services if not isinstance(one, int | str | None)]
        token = CALLS.set(self.calls)
        with self.scope:
            try:
                async with block as events:
                    await self._read(events)
            except AssertionError:
                raise  # from the script, or from the test's own code
            except Exception as raised:
                self.error = raised
            finally:
                CALLS.reset(token)

    def judge(self, expected: tuple[type[Exception], ...], logs: Sequence[str] = ()) -> None:
        for promise, problem in self._findings(expected, logs):
            self._referee.report(promise, problem, self.error)

    async def _read(self, events: Events[Any, Any]) -> None:
        self.events, self._before = events, history_of(events.state)
        self.calls.current_turn = lambda: count_turns(history_of(events.state))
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
                    self.cancel()
                    await trio.lowlevel.checkpoint()
            if self._referee.by_chance(_PAUSE_RATE):
                await trio.sleep(0.1)
        self._reached_end = True

    def _findings(self, expected: tuple[type[Exception], ...], logs: Sequence[str]) -> Findings:
        state, error, scope = self.events and self.events.state, self.error, self.scope
        history, askings = history_of(state), self._askings.all[self._first_asking :]
        yield from self._judge_leftovers(askings)
        yield from self._judge_error(error, expected)
        yield from self._judge_ending(state, error, scope)
        yield from judge_history(self._before, history, self.calls.facts, askings, self._begun)
        yield from judge_reruns(self._before, self.calls.facts, history)
        yield from self._judge_announcements(history)
        yield from self._judge_calls(askings)
        if not self._askings.keys:
            return
        told = "".join(traceback.format_exception(error)) if error else ""
        places = {"An error": told, "A log": logs, "An event": self._seen, "The history": history}
        for place, shown in places.items():
            if any(map(repr(shown).__contains__, self._askings.keys)):
                yield 5, f"{place} shows the API key."

    def _judge_leftovers(self, askings: Sequence[Asking]) -> Findings:
        left = [task for task in self._scheduler.tasks if task.context.get(CALLS) is self.calls]
        lenient = self._referee.tools_may_leave_tasks
        excused = left if lenient else []
        for asking in askings:
            if asking.open_responses and asking.run is self.calls and asking.task not in excused:
                yield 1, "A response was left open."
        for task in left:
            if task not in excused:
                yield 1, f"The task {task.name} is still running."
        for generator, task in self.calls.generators:
            frame = generator.ag_frame
            if frame and task not in excused and not (lenient and is_users(frame)):
                yield 1, f"The async generator {generator.__qualname__} was left suspended."

    def _hear(self, event: object, history: Sequence[Message]) -> None:
        self._seen.append(event)
        if isinstance(event, ToolOutput) and history:
            self.announced.append((count_turns(history), result := event.result))
            if result not in results_in(history):
                self._referee.report(2, f"{result} was announced before it was recorded.")
        if isinstance(event, TurnReset):
            self._hearing = None
        elif source := self._askings.source.get(id(event)):
            if self._hearing is not None and _retries(source, self._hearing):
                problem = "A turn failed after its output began, and another took its place"
                self._referee.report(4, f"{problem} with no TurnReset.")
            self._hearing = source

    async def _stall(self, event: object) -> None:
        """Give whoever made `event` endlessly more to say, and see whether they have to wait."""
        call_id = None
        while isinstance(event, ToolProgress):
            call_id, event = event.call_id, event.event
        running = self.calls.running
        limit = MAX_RUN_AHEAD + sum(ctx.tool.emit_buffer for ctx in running)

        def flood(who: str) -> Iterator[int]:
            yield from range(limit)
            self._referee.report(3, f"{who} ran {limit:,} events ahead of a stalled reader.")

        async def repeat(ctx: ToolContext[Any]) -> None:
            for _ in flood(f"The tool {ctx.call.name}"):
                await ctx.emit(event)

        if source := self._askings.source.get(id(event)):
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
        for turn, result in self.announced:
            if result not in recorded and result.call_id in made:
                yield 2, f"{result} was announced, but is not in the history."
            if (turn, result.call_id) in calls:
                yield 2, f"The call {result.call_id} had two results."
            calls.add((turn, result.call_id))

    def _judge_calls(self, askings: Sequence[Asking]) -> Findings:
        whole = [*self._before, *(one.turn.message for one in self._askings.all if one.turn)]
        allowed = {call.id for message in whole for call in message.tool_calls}
        heard = {e.id for one in askings for e in one.events if isinstance(e, ToolCallDelta)}
        for call in self.calls.handled:
            if call.id in heard - allowed:
                yield 4, f"The call {call.id} of {call.name} ran, though its turn never finished."


def _retries(asking: Asking, earlier: Asking) -> bool:
    again = earlier in asking.after_failures and earlier.task is asking.task
    return again and earlier.request.messages == asking.request.messages
