"""The agent loop: ask the model, run its calls, and ask again.

What a turn means is decided in `_decisions`, and each change to the state goes through a
`Recorder`. With a journal, `commit` makes the changes durable before the reader is told of them.
"""

import functools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import attrs
import trio

from uaifx.effect import Emit, Env
from uaifx.effect._nursery import leaves
from uaifx.llm import (
    LanguageModel,
    Message,
    OverBudgetError,
    Request,
    ToolResult,
    TurnComplete,
    user,
)
from uaifx.llm._relay import Relay
from uaifx.structured._partial import PartialAnswer
from uaifx.structured._shape import Shape
from uaifx.tools import Approver, Toolkit, ToolOutput
from uaifx.tools._run._call import not_started

from ._asking import Asker
from ._decisions import (
    Verdict,
    any_spent,
    budgets_of,
    judge_turn,
    outcome_of_calls,
    signalled,
)
from ._events import AgentEvent, AnswerReceived, Compacted, MessageReceived, TurnRejected
from ._opening import SpentAnswers
from ._recorder import Recorder, WriteAhead
from ._round import Slot, blank_resumption
from ._state import AgentState, Signal

_MAX_MESSAGES_PER_TURN = 100


@attrs.frozen
class Task:
    """The arguments of `agent` that hold for the whole run."""

    request: Request
    toolkit: Toolkit[Any]
    max_steps: int
    concurrency: int
    shape: Shape | None
    inbox: trio.MemoryReceiveChannel[Any] | None


@attrs.define(eq=False)
class Loop:
    task: Task
    env: Env[Any]
    tools_env: Env[Any]
    record: Recorder
    stop: trio.CancelScope
    """The journal cancels it, to end the run with no error."""
    spent_answers: SpentAnswers | None
    unannounced: dict[Slot, None]
    """The calls whose `ToolOutput` the reader is still owed, in order."""
    verdict: Verdict = attrs.Factory(Verdict)
    resumed: bool = False

    @property
    def state(self) -> AgentState:
        return self.record.state

    async def produce(self, emit: Emit[AgentEvent]) -> None:
        state, task, budgets = self.state, self.task, budgets_of(self.env)
        on_summary = functools.partial(self._add_summary, emit)
        asker = Asker(
            self.env, task.request, task.toolkit, task.shape, self.record.used, on_summary
        )
        deadline = min((budget.deadline() for budget in budgets), default=math.inf)
        try:
            with self.stop, trio.move_on_at(deadline) as time:
                if state.outcome is None and state._slots:
                    await self._resume(emit)
                while state.outcome is None and not (time.cancel_called or any_spent(budgets)):
                    await self._step(emit, asker)
            self.record.settle_all()
            if self.stop.cancel_called or self.unannounced:
                await self.record.commit()
            stopped = self.stop.cancel_called
            state.outcome = state.outcome or ("cancelled" if stopped else "over_budget")
            await self._announce(emit, [*self.unannounced])
        except Exception as error:
            state.outcome, state.error, state.output = "failed", error, None
            faults = self.record.faults
            if isinstance(error, ExceptionGroup) and all(one in faults for one in leaves(error)):
                state.error = faults[0]
                raise faults[0] from faults[0].__cause__
            raise

    async def _resume(self, emit: Emit[AgentEvent]) -> None:
        slots, self.resumed = self.state._slots, True
        for slot in slots:
            if not (slot.settled or slot.due):  # it was running when its process died
                self.record.result(slot, slot.result)
            waits = slot.questions and not slot.answers and not self.env.policies(Approver)
            slot.may_start = slot.due and not waits
        for answer in [answer for slot in slots for answer in slot.answers]:
            await emit(AnswerReceived(answer))
        async with self.spent_answers.spending(slots) if self.spent_answers else nullcontext():
            await self._run_calls(emit)

    async def _step(self, emit: Emit[AgentEvent], asker: Asker) -> None:
        state, task = self.state, self.task
        if state.steps >= task.max_steps:
            state.outcome = "step_limit"
            return
        await self._take_messages(emit)
        try:
            steps = state.steps + self.resumed
            turn = await asker.next_turn(self._relay(emit), state.history, steps, self.verdict)
        except OverBudgetError:
            state.outcome = "over_budget"
            return
        # A turn that the reader left half-way is not history, however fast the rest arrived.
        await emit.flush()
        verdict = self.verdict = judge_turn(turn, task.toolkit.kinds, task.shape, self.verdict)
        self.record.turn(turn, verdict)
        self.unannounced = dict.fromkeys(state._slots)
        await self.record.commit()
        await emit(TurnComplete(turn))
        if verdict.correction is not None:
            await emit(TurnRejected(verdict.correction))
        if state.outcome is None:
            await self._run_calls(emit)
        elif state.outcome == "finished" and self._has_mail():
            await self._announce(emit, state._slots)
            if state.steps < task.max_steps and not any_spent(budgets_of(self.env)):
                state.outcome = state.output = None

    async def _add_summary(self, emit: Emit[AgentEvent], summary: Message) -> None:
        self.record.message(summary)
        await self.record.commit()
        await emit(Compacted(summary))

    def _relay(self, emit: Emit[AgentEvent]) -> Relay:
        relay = Relay(emit)
        if self.record.writer is not None:
            relay.watchers.append(self.record.writer.show)
        if (shape := self.task.shape) is not None:
            partial = PartialAnswer(shape.name, shape.boxed)
            relay.watchers.append(partial.take)
            self.state._partial = partial.value
        return relay

    async def _run_calls(self, emit: Emit[AgentEvent]) -> None:
        state, slots = self.state, self.state._slots
        await self._announce(emit, [slot for slot in slots if not slot.due])
        if due := [slot for slot in slots if slot.due]:
            await self._run_batch(emit, due)
        await emit.flush()
        calls, results = [slot.call for slot in slots], [slot.result for slot in slots]
        state.signals = signals_of(slots, self.task.toolkit)
        steps_left = self.task.max_steps - state.steps
        state.outcome = outcome_of_calls(calls, results, self.task.toolkit.kinds, steps_left)

    async def _run_batch(self, emit: Emit[AgentEvent], slots: Sequence[Slot]) -> None:
        record, env, concurrency = self.record, self.tools_env, self.task.concurrency
        resumes = any(slot.resumption for slot in slots)
        fresh = blank_resumption if resumes else not_started
        untouched: list[ToolResult] = [slot.resumption or fresh(slot.call) for slot in slots]
        before = [slot.result for slot in slots]
        positions: dict[str, list[int]] = {}
        for at, slot in enumerate(slots):
            positions.setdefault(slot.call.id, []).append(at)
        batch = self.task.toolkit.run(
            [slot.call for slot in slots],
            concurrency=concurrency,
            intercept=True,
            earlier=untouched if resumes else None,
            answers=[answer for slot in slots for answer in slot.answers],
            keys=[slot.key for slot in slots],
        )
        recorded_here = set(slots)
        if record.writer is not None:
            recorded_here = {slot for slot in slots if self._may_delegate(slot)}
            env = env.with_policy(WriteAhead(record, slots, recorded_here))
        results: Sequence[ToolResult] = untouched
        try:
            async with batch.open(env) as running:
                results = running.state
                async for event in running:
                    if not isinstance(event, ToolOutput):
                        emitter = slots[positions[event.call_id][0]]
                        await record.progress(event, overtaken=emitter.settled)
                        await emit(event)
                        continue
                    ended = positions[event.result.call_id]
                    ended.remove(at := next(at for at in ended if results[at] is event.result))
                    if slots[at] in recorded_here:
                        record.result(slots[at], event.result)
                    await record.commit()
                    # Wait for the reader only if that holds back a call that has not begun.
                    await emit.buffered(event)
                    self.unannounced.pop(slots[at], None)
                    if len(slots) > concurrency:
                        await emit.flush()
        finally:
            for at in (at for cut_off in positions.values() for at in cut_off):
                # An attempt that did nothing says nothing of the one before it.
                result = before[at] if results[at] == untouched[at] else results[at]
                if not slots[at].settled or result != slots[at].result:
                    record.result(slots[at], result)

    def _may_delegate(self, slot: Slot) -> bool:
        tool = self.task.toolkit.get(slot.call.name)
        return tool is not None and LanguageModel in tool.requires

    async def _announce(self, emit: Emit[AgentEvent], slots: Sequence[Slot]) -> None:
        for slot in slots:
            if slot in self.unannounced:
                del self.unannounced[slot]
                await emit(ToolOutput(slot.result))

    def _has_mail(self) -> bool:
        if self.task.inbox is None:
            return False
        queue = self.task.inbox.statistics()
        return bool(queue.current_buffer_used or queue.tasks_waiting_send)

    async def _take_messages(self, emit: Emit[AgentEvent]) -> None:
        # Bounded, or a busy sender would keep the model from ever being asked.
        for _ in range(_MAX_MESSAGES_PER_TURN):
            if self.task.inbox is None or not self._has_mail():
                return
            received = self.task.inbox.receive_nowait()
            message = received if isinstance(received, Message) else user(received)
            if message.role != "user":
                raise TypeError(f"An inbox takes text or user messages, not a {message.role} one.")
            self.record.message(message)
            await self.record.commit()
            await emit(MessageReceived(message))


def signals_of(slots: Sequence[Slot], toolkit: Toolkit[Any]) -> tuple[Signal, ...]:
    calls = signalled([s.call for s in slots], [s.result for s in slots], toolkit.kinds)
    return tuple(Signal(call.name, toolkit[call.name].decode_args(call.input)) for call in calls)
