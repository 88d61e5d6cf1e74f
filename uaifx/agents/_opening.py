"""Where a run starts: from its request, from its journal, or from an attempt that failed."""

import weakref
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from uaifx.effect import Env
from uaifx.effect._effect import Attempts
from uaifx.llm import Message, encode_json
from uaifx.llm._memo import memoized
from uaifx.tools import Answer, RunScope
from uaifx.tools._run._call import Rehearsal

from ._entries import VERSION
from ._journal import JournalWriter
from ._recorder import Recorder
from ._round import Slot, is_pending, lapsed
from ._state import AgentState
from ._transcript import Transcript

_ENTRIES_AT_ONCE = 200
_RESUMPTIONS_PER_RETRY = 1000  # a retry may be around a whole service
_SPENT_UNDER_RETRY: "weakref.WeakKeyDictionary[Attempts, dict[Hashable, SpentAnswers]]" = (
    weakref.WeakKeyDictionary()
)


class StaleAnswer(ValueError):
    """No open question has the answer's id: it was answered, or the conversation has moved on."""


def paired(slots: Sequence[Slot], answers: Iterable[Answer]) -> list[tuple[Slot, Answer]]:
    """Each answer with the call that asked. One that is stored and not yet spent is left out."""
    asked = {question.id: (slot, question) for slot in slots for question in slot.questions}
    pairs = []
    for answer in answers:
        if not isinstance(answer, Answer):
            raise TypeError("An answer comes from a question's approve(), deny() or answer().")
        slot, question = asked.pop(answer.question_id, (None, None))
        if slot is not None and answer in slot.answers:
            continue
        if slot is None or question is None or answer.question_id in _ids(slot.answers):
            raise StaleAnswer(
                f"No open question has the id {answer.question_id!r:.100}. It was answered "
                "already, its call has changed, or the history has moved on."
            )
        pairs.append((slot, question.checked(answer)))
    return pairs


def _ids(answers: Iterable[Answer]) -> list[str]:
    return [answer.question_id for answer in answers]


def from_messages(messages: Sequence[Message], answers: Iterable[Answer]) -> Recorder:
    record = Recorder(AgentState(list(messages)))
    record.state._take_up_pending(record.run_id)
    for slot, answer in paired(record.state._slots, answers):
        record.answer(slot, answer)
    return record


async def from_journal(
    writer: JournalWriter,
    messages: Sequence[Message],
    answers: Sequence[Answer],
    earlier: "Attempt | None",
) -> Recorder:
    """Append the start of a run. If nothing is left to do, give the last run, with its outcome."""
    transcript = Transcript()
    for number, entry in enumerate(writer.entries, 1):
        transcript.read(entry)
        if number % _ENTRIES_AT_ONCE == 0:
            await trio.lowlevel.checkpoint()
    if earlier is not None and not earlier.run_ids.isdisjoint(transcript._run_ids):
        messages = answers = ()
    if not messages:
        paired(transcript.state._slots, answers)
        if transcript._withdrawn or not transcript.state._messages:
            raise ValueError("This journal has nothing to go on with. The request needs a prompt.")
    for entry in transcript.closing():
        transcript.read(entry)
        writer.append(entry, settles=True)
    last = transcript.state
    if not messages and (transcript._decided or last.outcome == "signalled"):
        last.outcome = transcript._decided or last.outcome
        return Recorder(last)
    record = Recorder(last, writer)
    started = encode_json({"run": record.run_id, "version": VERSION})
    transcript.read(started)
    writer.append(started)
    state = record.state = transcript.state
    for slot in state._slots if messages else ():
        if is_pending(slot.result):
            record.result(slot, lapsed(slot))
    for message in messages:
        record.message(message)
    for slot, answer in paired(state._slots, answers):
        record.answer(slot, answer)
    return record


def from_attempt(earlier: "Attempt") -> Recorder:
    """Go on with the history of a run that failed, and the answers that it did not spend."""
    record = Recorder(AgentState(list(earlier.state._messages)))
    record.state._slots = [attrs.evolve(slot) for slot in earlier.state._slots]
    return record


@attrs.frozen
class Attempt:
    number: int
    state: AgentState
    run_ids: frozenset[str]
    """Its own and those of the attempts before it. A journal that has one has their prompt."""


class EarlierAttempts:
    """The runs of one stream that `Effect.retry` must not start over."""

    def __init__(self) -> None:
        self._kept: weakref.WeakKeyDictionary[Attempts, list[Attempt]] = weakref.WeakKeyDictionary()

    def peek(self, env: Env) -> Attempt | None:
        for retry in env.policies(Attempts):
            if (kept := self._kept.get(retry)) and kept[0].number < retry.number:
                return kept[0]
        return None

    def forget(self, env: Env, attempt: Attempt) -> None:
        for retry in env.policies(Attempts):
            kept = self._kept.get(retry, [])
            kept[:] = [one for one in kept if one.state is not attempt.state]

    def keep(self, env: Env, record: Recorder, earlier: Attempt | None) -> None:
        run_ids = frozenset([record.run_id, *(earlier.run_ids if earlier else ())])
        for retry in env.policies(Attempts):
            self._kept.setdefault(retry, []).append(Attempt(retry.number, record.state, run_ids))


class SpentAnswers:
    """What came of the answers to one suspended history, so that each starts its call once.

    It lives as long as the message with the pending results, or as an `Effect.retry` whose
    attempts may each load that message anew. Across processes it takes a journal.
    """

    def __init__(self, _message: Message) -> None:
        self._lock = trio.Lock()
        self._spent_on: dict[Hashable, Slot] = {}

    @staticmethod
    def of(message: Message, answers: Iterable[Answer], env: Env) -> "SpentAnswers":
        spent = memoized([message], (SpentAnswers, *env.policies(Rehearsal)), SpentAnswers)[0]
        # A sub-agent is given its caller's answers, so the depth is part of the key.
        key = (len(env.policies(RunScope)), *_ids(answers))
        for retry in env.policies(Attempts)[:1]:
            known = _SPENT_UNDER_RETRY.setdefault(retry, {})
            spent = known.setdefault(key, spent)
            if len(known) > _RESUMPTIONS_PER_RETRY:
                del known[next(iter(known))]
        return spent

    @asynccontextmanager
    async def spending(self, slots: Sequence[Slot]) -> AsyncIterator[None]:
        """A block in which to run `slots`. A run that holds the same history waits for its end."""
        async with self._lock:
            self.catch_up(slots)
            self._spent_on |= {_key(answer): slot for slot in slots for answer in slot.answers}
            yield

    def catch_up(self, slots: Sequence[Slot]) -> None:
        """Give each call the result that an earlier run got with the same answer."""
        if self._lock.locked() and self._lock.statistics().owner != trio.lowlevel.current_task():
            return
        for slot in slots:
            for answer in (given := slot.answers):
                if (other := self._spent_on.get(_key(answer))) and answer not in other.answers:
                    slot.settle(other.result)
                    still_open = [question.id for question in slot.questions]
                    for unspent in given:
                        if unspent.question_id in still_open and unspent not in other.taken:
                            slot.take(unspent)
                    break


def _key(answer: Answer) -> Hashable:
    return answer.question_id, answer.approved, encode_json(answer.value)
