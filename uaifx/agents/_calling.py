"""Runs the calls of a turn, and records each result before the reader is told of it."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import attrs

from uaifx.effect import Emit, Env
from uaifx.llm import LanguageModel, ToolResult
from uaifx.tools import Approver, Toolkit, ToolOutput
from uaifx.tools._run._call import not_started

from ._decisions import signalled
from ._events import AgentEvent, AnswerReceived
from ._once import SpentAnswers
from ._recorder import Recorder, WriteAhead
from ._round import Slot, blank_resumption
from ._state import Signal


@attrs.define(eq=False)
class Caller:
    toolkit: Toolkit[Any]
    env: Env[Any]
    concurrency: int
    record: Recorder
    spent_answers: SpentAnswers | None
    unannounced: dict[Slot, None]
    """The calls whose `ToolOutput` the reader is still owed, in order."""

    async def resume(self, emit: Emit[AgentEvent]) -> None:
        """Go on with the calls that an earlier run left."""
        slots = self.record.state._slots
        for slot in slots:
            if not (slot.settled or slot.due):  # it was running when its process died
                self.record.result(slot, slot.result)
            waits = slot.questions and not slot.answers and not self.env.policies(Approver)
            slot.may_start = slot.due and not waits
        for answer in [answer for slot in slots for answer in slot.answers]:
            await emit(AnswerReceived(answer))
        async with self.spent_answers.spending(slots) if self.spent_answers else nullcontext():
            await self.run(emit)

    async def run(self, emit: Emit[AgentEvent]) -> None:
        """Run the last turn's calls that are due. However it ends, each has a true result."""
        slots = self.record.state._slots
        await self.announce(emit, [slot for slot in slots if not slot.due])
        if due := [slot for slot in slots if slot.due]:
            await self._run_batch(emit, due)
        await emit.flush()

    async def announce(self, emit: Emit[AgentEvent], slots: Sequence[Slot]) -> None:
        for slot in slots:
            if slot in self.unannounced:
                del self.unannounced[slot]
                await emit(ToolOutput(slot.result))

    async def _run_batch(self, emit: Emit[AgentEvent], slots: Sequence[Slot]) -> None:
        record, env = self.record, self.env
        resumes = any(slot.resumption for slot in slots)
        fresh = blank_resumption if resumes else not_started
        untouched: list[ToolResult] = [slot.resumption or fresh(slot.call) for slot in slots]
        before = [slot.result for slot in slots]
        batch = self.toolkit.run(
            [slot.call for slot in slots],
            concurrency=self.concurrency,
            intercept=True,
            earlier=untouched if resumes else None,
            answers=[answer for slot in slots for answer in slot.answers],
            keys=[slot.key for slot in slots],
        )
        recorded_here = set(slots)
        if record.writer is not None:
            recorded_here = {slot for slot in slots if self._may_delegate(slot)}
            env = env.with_policy(WriteAhead(record, slots, recorded_here))
        # The calls that have not ended. A model may give one id to several.
        positions: dict[str, list[int]] = {}
        for at, slot in enumerate(slots):
            positions.setdefault(slot.call.id, []).append(at)

        results: Sequence[ToolResult] = untouched
        try:
            async with batch.open(env) as running:
                results = running.state
                async for event in running:
                    if not isinstance(event, ToolOutput):
                        ended = all(slots[at].settled for at in positions[event.call_id])
                        await record.progress(event, overtaken=ended)
                        await emit(event)
                        continue
                    namesakes = positions[event.result.call_id]
                    namesakes.remove(at := next(n for n in namesakes if results[n] is event.result))
                    if slots[at] in recorded_here:
                        record.result(slots[at], event.result)
                    await record.commit()
                    # Wait for the reader only if that holds back a call that has not begun.
                    await emit.buffered(event)
                    self.unannounced.pop(slots[at], None)
                    if len(slots) > self.concurrency:
                        await emit.flush()
        finally:
            for at in (at for cut_off in positions.values() for at in cut_off):
                # An attempt that did nothing says nothing of the one before it.
                result = before[at] if results[at] == untouched[at] else results[at]
                if not slots[at].settled or result != slots[at].result:
                    record.result(slots[at], result)

    def _may_delegate(self, slot: Slot) -> bool:
        tool = self.toolkit.get(slot.call.name)
        return tool is not None and LanguageModel in tool.requires


def signals_of(slots: Sequence[Slot], toolkit: Toolkit[Any]) -> tuple[Signal, ...]:
    calls = signalled([s.call for s in slots], [s.result for s in slots], toolkit.kinds)
    return tuple(Signal(call.name, toolkit[call.name].decode_args(call.input)) for call in calls)
