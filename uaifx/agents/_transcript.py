"""Folds a journal's entries into a history, open questions and events."""

from collections.abc import Iterable
from typing import Any, final

from uaifx.llm import (
    JsonObject,
    Message,
    StorageError,
    ToolResult,
    Turn,
    TurnComplete,
    Usage,
    decode_json,
    encode_json,
    from_json,
)
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Bill, Tally
from uaifx.tools import Answer, Question, ToolOutput

from ._decisions import is_correction
from ._entries import VERSION, event_from, message_from, result_from, resumption_from, turn_from
from ._events import (
    AnswerReceived,
    Compacted,
    JournalEvent,
    MessageReceived,
    RunEnded,
    RunStarted,
    ToolStarted,
    TurnRejected,
)
from ._round import Slot
from ._state import AgentState, Outcome


@final
class Transcript:
    """What a journal's entries say. Give it all of them from the first, at once or with `read`.

    Raises `StorageError` for an entry that is damaged, or that a newer uaifx wrote.
    """

    def __init__(self, entries: Iterable[bytes] = ()) -> None:
        self.state: AgentState = AgentState([])
        """That of the last run. Its `history` is the one to show while a live run writes."""
        self.running = False
        """Whether the last run has not ended. Its process may be alive or dead."""
        self._run_ids: list[str] = []
        self._decided: Outcome | None = None
        """How the last turn ends the run, unless a message follows it."""
        self._withdrawn = False
        """Whether the last run's prompt was refused, and so left the history."""
        self._total = Tally()
        self._announced: dict[Slot, ToolResult | None] = {}
        """What followers last heard of each call: its result, or None for its start."""
        for entry in entries:
            self.read(entry)

    @property
    def history(self) -> tuple[Message, ...]:
        """The true history if nothing more is written: a call that has begun is `interrupted`."""
        return self.state._history(goes_on=False)

    @property
    def questions(self) -> tuple[Question, ...]:
        """Those that wait for an answer."""
        slots = self.state._slots
        answered = {answer.question_id for slot in slots for answer in slot.answers}
        return tuple(q for slot in slots for q in slot.questions if q.id not in answered)

    @property
    def usage(self) -> Usage:
        """The tokens of all runs."""
        return self._total.usage

    @property
    def cost(self) -> float | None:
        """What all runs cost in US dollars, or None if that is unknown."""
        return self._total.cost

    def closing(self) -> list[bytes]:
        """The entries that end the last run, given that its process is dead.

        They change nothing of what the next run does, and it appends them if nobody else has.
        """
        if not self.running:
            return []
        if self._decided is not None:
            return [encode_json({"ended": self._decided})]
        return [encode_json({"ended": "failed", "error": "crashed", "retryable": True})]

    def read(self, entry: bytes) -> list[JournalEvent]:
        """Take in the next entry, and give its events. They are the same for every reader."""
        try:
            data = decode_json(entry)
            if (version := data.get("version", VERSION)) <= VERSION:
                return self._apply(data)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise StorageError(f"An entry of this journal is damaged: {error!s:.300}") from None
        raise StorageError(
            f"This journal has version {version!r:.20}, and this uaifx reads up to version "
            f"{VERSION}. Upgrade uaifx."
        )

    def _apply(self, entry: JsonObject) -> list[JournalEvent]:
        state = self.state
        match entry:
            case {"turn": _}:
                turn = turn_from(entry, state.turn)
                state._add_turn(turn, self._run_ids[-1])
                self._total.add(bill_of(turn))
                self._decided = from_json(entry.get("outcome"), Outcome | None)
                self._announced = {}
                return [TurnComplete(turn)]
            case {"began": at}:
                slot, resume = state._slots[at], entry.get("resume")
                slot.begin(resume and resumption_from(resume, slot.call))
                return self._announce(slot, None)
            case {"result": result, "at": at}:
                slot = state._slots[at]
                slot.settle(result_from(result, slot.call.id, slot.call.name))
                return self._announce(slot, slot.result)
            case {"waits": at, "resume": resume}:
                state._slots[at].wait(resumption_from(resume, state._slots[at].call))
            case {"answer": answer, "at": at}:
                state._slots[at].take(Answer(*answer))
                state._slots[at].may_start = True
                return [AnswerReceived(Answer(*answer))]
            case {"message": _}:
                return self._add(message_from(entry))
            case {"inner": event}:
                return [event_from(event)]
            case {"used": bill}:
                for tally in (state._tally, self._total):
                    tally.add(from_json(bill, Bill))
            case {"run": str(id)}:
                self._start(id)
                return [RunStarted()]
            case {"ended": outcome}:
                return self._end(from_json(outcome, Outcome), entry)
            case _ if "version" not in entry:
                raise ValueError("its kind is unknown")
        return []

    def _start(self, id: str) -> None:
        slots = self.state._slots
        if not self._run_ids:  # imported calls get keys that no other conversation has
            for slot in slots:
                slot.place = id + slot.place
        self._run_ids.append(id)
        self.state = AgentState(self.state._messages)
        self.state._slots, self.running, self._decided = slots, True, None
        self._withdrawn = False

    def _add(self, message: Message) -> list[JournalEvent]:
        self.state._add(message, self._run_ids[-1] if self._run_ids else "")
        self._decided, self._announced = None, {slot: slot.result for slot in self.state._slots}
        if message.role == "assistant":
            return [TurnComplete(Turn(message, "tool_calls" if message.tool_calls else "stop"))]
        if message.role == "tool":
            return [ToolOutput(result) for result in message.tool_results]
        if message.keeps is not None:
            return [Compacted(message)]
        return [TurnRejected(message) if is_correction(message) else MessageReceived(message)]

    def _announce(self, slot: Slot, result: ToolResult | None) -> list[JournalEvent]:
        if slot in self._announced and self._announced[slot] == result:
            return []
        self._announced[slot] = result
        return [ToolStarted(slot.call.id, slot.call.name) if result is None else ToolOutput(result)]

    def _end(self, outcome: Outcome, entry: dict[str, Any]) -> list[JournalEvent]:
        state = self.state
        state.outcome, self.running = outcome, False
        if count := entry.get("withdraws"):
            del state._messages[-count:]
            self._withdrawn = True
        outputs = [event for slot in state._slots for event in self._announce(slot, slot.result)]
        ended = RunEnded(
            outcome=outcome,
            text=state.text,
            steps=state.steps,
            usage=state.usage,
            questions=self.questions,
            error_kind=entry.get("error"),
            retryable=entry.get("retryable", False),
        )
        return [*outputs, ended]
