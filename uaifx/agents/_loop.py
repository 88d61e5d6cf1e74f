"""The agent loop: ask the model, run its calls, and ask again.

An `Asker` gets each turn, `_decisions` says what it means, and a `Caller` runs its calls. Each
change to the state goes through a `Recorder`. With a journal, `commit` makes the changes durable
before the reader is told of them.
"""

import functools
import math
from typing import Any, NamedTuple

import attrs
import trio

from uaifx.effect import Emit, Env
from uaifx.effect._nursery import leaves
from uaifx.llm import Message, OverBudgetError, Request, TurnComplete, user
from uaifx.llm._relay import Relay
from uaifx.structured._partial import PartialAnswer
from uaifx.structured._shape import Shape
from uaifx.tools import Toolkit

from ._asking import Asker
from ._calling import Caller, signals_of
from ._decisions import Verdict, any_spent, budgets_of, judge_turn, outcome_of_calls
from ._events import AgentEvent, Compacted, MessageReceived, TurnRejected
from ._recorder import Recorder
from ._state import AgentState

_MAX_MESSAGES_PER_TURN = 100


class Task(NamedTuple):
    """The arguments of `agent` that hold for the whole run."""

    request: Request
    toolkit: Toolkit[Any]
    max_steps: int
    shape: Shape | None
    inbox: trio.MemoryReceiveChannel[Any] | None


@attrs.define(eq=False)
class Loop:
    task: Task
    env: Env[Any]
    record: Recorder
    caller: Caller
    stop: trio.CancelScope
    """The journal cancels it, to end the run with no error."""
    verdict: Verdict = attrs.Factory(Verdict)
    resumed: bool = False

    @property
    def state(self) -> AgentState:
        return self.record.state

    async def produce(self, emit: Emit[AgentEvent]) -> None:
        try:
            await self._run(emit)
        except Exception as error:
            state, faults = self.state, self.record.faults
            state.outcome, state.error, state.output = "failed", error, None
            if isinstance(error, ExceptionGroup) and all(one in faults for one in leaves(error)):
                state.error = faults[0]  # every call met the same fault of the journal
                raise faults[0] from faults[0].__cause__
            raise

    async def _run(self, emit: Emit[AgentEvent]) -> None:
        state, task, budgets = self.state, self.task, budgets_of(self.env)
        on_summary = functools.partial(self._add_summary, emit)
        asker = Asker(
            self.env, task.request, task.toolkit, task.shape, self.record.used, on_summary
        )
        deadline = min((budget.deadline() for budget in budgets), default=math.inf)

        with self.stop, trio.move_on_at(deadline) as time:
            if state.outcome is None and state._slots:
                self.resumed = True
                await self.caller.resume(emit)
                self._judge_calls()
            while state.outcome is None and not (time.cancel_called or any_spent(budgets)):
                await self._step(emit, asker)

        self.record.settle_all()
        if self.stop.cancel_called or self.caller.unannounced:
            await self.record.commit()
        state.outcome = state.outcome or ("cancelled" if self.stop.cancel_called else "over_budget")
        await self.caller.announce(emit, [*self.caller.unannounced])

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

        self.verdict = judge_turn(turn, task.toolkit.kinds, task.shape, self.verdict)
        self.record.turn(turn, self.verdict)
        self.caller.unannounced = dict.fromkeys(state._slots)
        await self.record.commit()
        await emit(TurnComplete(turn))
        if self.verdict.correction is not None:
            await emit(TurnRejected(self.verdict.correction))

        if state.outcome is None:
            await self.caller.run(emit)
            self._judge_calls()
        elif state.outcome == "finished" and self._has_mail():
            await self.caller.announce(emit, state._slots)
            if state.steps < task.max_steps and not any_spent(budgets_of(self.env)):
                state.outcome = state.output = None

    def _judge_calls(self) -> None:
        state, toolkit, slots = self.state, self.task.toolkit, self.state._slots
        calls, results = [slot.call for slot in slots], [slot.result for slot in slots]
        steps_left = self.task.max_steps - state.steps
        state.signals = signals_of(slots, toolkit)
        state.outcome = outcome_of_calls(calls, results, toolkit.kinds, steps_left)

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
