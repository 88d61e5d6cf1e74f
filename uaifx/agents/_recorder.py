"""Every change to a run's state goes through here, and so into its journal if it has one.

A change is appended at once, and committed before anyone acts on it: before the reader is told,
and before a call begins. `Transcript` makes the same changes from the entries.
"""

import itertools
import os
from collections.abc import Container, Sequence

import attrs

from uaifx._frozen import frozen
from uaifx.llm import (
    Document,
    Image,
    JsonObject,
    Message,
    ModelError,
    ToolResult,
    Turn,
    TurnComplete,
    encode_json,
    estimate_tokens,
    to_json,
)
from uaifx.llm._usage import Bill
from uaifx.tools import Answer, CallObserver, ToolOutput, ToolProgress, Transition
from uaifx.tools._run._call import interrupted

from ._decisions import Verdict
from ._entries import answer_json, event_json, message_json, result_json, resumption_json, turn_json
from ._events import Compacted, ToolStarted, TurnRejected
from ._journal import JournalWriter
from ._round import Slot
from ._state import AgentState


@attrs.define(eq=False)
class Recorder:
    state: AgentState
    writer: JournalWriter | None = None
    run_id: str = attrs.Factory(lambda: os.urandom(12).hex())
    faults: list[Exception] = attrs.Factory(list)
    """What the journal has raised. Every task that commits meets the same trouble."""

    def message(self, message: Message) -> None:
        self.state._add(message, self.run_id)
        if self.writer:
            self.append(message_json(message))

    def turn(self, turn: Turn, verdict: Verdict) -> None:
        state = self.state
        if self.writer:
            outcome = {"outcome": verdict.outcome} if verdict.outcome else {}
            self.append(turn_json(turn, state.turn) | outcome, settles=True)
        state._add_turn(turn, self.run_id)
        state.outcome, state.output = verdict.outcome, verdict.output
        for position, result in verdict.results.items():
            self.result(state._slots[position], result)
        if verdict.correction is not None:
            self.message(verdict.correction)

    def answer(self, slot: Slot, answer: Answer) -> None:
        slot.take(answer)
        self.append({"answer": answer_json(answer), "at": slot.position})

    def result(self, slot: Slot, result: ToolResult) -> None:
        slot.settle(result)
        if self.writer:
            self.append({"result": result_json(result), "at": slot.position})

    def used(self, bill: Bill) -> None:
        self.state._tally.add(bill)
        if self.writer:
            self.append({"used": to_json(bill)})

    async def progress(self, event: ToolProgress, *, overtaken: bool) -> None:
        """Store what a sub-agent has finished, as the reader gets it: after any redaction.

        Other progress is only shown, unless the call's result has `overtaken` it.
        """
        if self.writer is None:
            return
        inner = event.event
        while isinstance(inner, ToolProgress):
            inner = inner.event
        if isinstance(inner, TurnComplete | ToolOutput | TurnRejected | Compacted):
            self.append({"inner": event_json(event, repr)})
            await self.commit()
        elif not overtaken:
            self.writer.show(event)

    def settle_all(self) -> None:
        for slot in self.state._slots:
            if not slot.settled:
                self.result(slot, slot.result)

    def end(self) -> None:
        state = self.state
        self.settle_all()
        state.outcome = state.outcome or "cancelled"
        entry: JsonObject = {"ended": state.outcome}
        if isinstance(error := state.error, ModelError):
            entry |= {"error": error.kind, "retryable": error.retryable}
            if state.turn is None and (count := _refused(state._messages, error)):
                entry["withdraws"] = count
        elif error is not None:
            entry["error"] = "internal"
        self.append(entry, settles=True)

    def append(self, entry: JsonObject, *, settles: bool = False) -> None:
        if self.writer:
            self.writer.append(encode_json(entry), settles=settles)

    async def commit(self) -> None:
        try:
            if self.writer:
                await self.writer.commit()
        except Exception as error:
            self.faults.append(error)
            raise


def _refused(messages: Sequence[Message], error: ModelError) -> int:
    """How many of the last messages must go, or every later prompt would be refused too."""
    unanswered = itertools.takewhile(lambda message: message.role == "user", reversed(messages))
    prompts = {count: one for count, one in enumerate(unanswered, 1) if one.keeps is None}
    match error.kind:
        case "context_length":
            return max(prompts, key=lambda count: estimate_tokens(prompts[count]), default=0)
        case "content_filter":
            return max(prompts, default=0)
        case "invalid_request" | "unsupported":
            return max((count for count in prompts if _has_file(prompts[count])), default=0)
    return 0


def _has_file(message: Message) -> bool:
    return any(isinstance(part, Image | Document) for part in message.parts)


@frozen(eq=False)
class WriteAhead(CallObserver):
    """Stores each move of a batch's calls, and the start of every call inside them."""

    record: Recorder
    slots: Sequence[Slot]
    delegating: Container[Slot]
    """The loop stores these calls' results itself, after the last of their sub-agents' events."""

    async def on_transition(self, transition: Transition) -> None:
        record, (outermost, *within) = self.record, transition.path
        if within:
            if transition.state == "begun":
                *callers, call = (ref.call for ref in transition.path)
                event: object = ToolStarted(call.id, call.name)
                for caller in reversed(callers):
                    event = ToolProgress(event, call_id=caller.id, name=caller.name)
                record.append({"inner": event_json(event, repr)})
                await record.commit()
            return
        if transition.before in ("suspended", "ended"):  # a stray task has outlived the call
            return
        slot, resumption = self.slots[outermost.position], transition.resumption
        for answer in transition.answers:
            if answer not in slot.taken:
                record.answer(slot, answer)
        resume = {"resume": resumption_json(resumption, slot)} if resumption else {}
        if transition.state in ("suspended", "ended"):
            if slot not in self.delegating:
                record.result(slot, transition.result)  # the loop commits it, with its neighbours
            return
        if transition.result == interrupted(slot.call):
            slot.begin(resumption)
            record.append({"began": slot.position, **resume})
        elif resumption is not None:
            slot.wait(resumption)
            record.append({"waits": slot.position, **resume})
        await record.commit()
