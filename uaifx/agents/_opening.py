"""Where a run starts: from its request, from its journal, or from an attempt that failed."""

from collections.abc import Iterable, Sequence

import attrs
import trio

from uaifx.llm import Message, ToolResult, encode_json, to_json
from uaifx.tools import Answer
from uaifx.tools._policy._suspension import questions_in

from ._entries import VERSION
from ._journal import JournalWriter
from ._once import EarlierRun
from ._recorder import Recorder
from ._round import Slot, is_pending, lapsed
from ._state import AgentState
from ._transcript import Transcript

_ENTRIES_AT_ONCE = 200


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
    earlier: EarlierRun | None,
) -> Recorder:
    """Append the start of a run. If nothing is left to do, give the last run, with its outcome."""
    transcript = Transcript()
    for number, entry in enumerate(writer.entries, 1):
        transcript.read(entry)
        if number % _ENTRIES_AT_ONCE == 0:
            await trio.lowlevel.checkpoint()
    if earlier is not None and not earlier.run_ids.isdisjoint(transcript._run_ids):
        # An earlier attempt stored them. A prompt that it had to withdraw is tried again.
        answers, messages = (
            (),
            messages if transcript._withdrawn and not earlier.state.steps else (),
        )
    results, messages = _news(transcript.state, messages)
    if not messages:
        slots = [attrs.evolve(slot) for slot in transcript.state._slots]
        for position, result in results.items():
            slots[position].settle(result)
        paired(slots, answers)  # so that a stale answer stores nothing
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
    for position, result in results.items():
        record.result(state._slots[position], result)
    for slot in state._slots if messages else ():
        if is_pending(slot.result):
            record.result(slot, lapsed(slot))
    for message in messages:
        record.message(message)
    for slot, answer in paired(state._slots, answers):
        record.answer(slot, answer)
    return record


def _news(
    stored: AgentState, given: Sequence[Message]
) -> tuple[dict[int, ToolResult], Sequence[Message]]:
    """What `given` adds to a journal: results of its last calls, by position, and then messages.

    `given` may be a copy of its history, which is stale or has gone on elsewhere. To store that
    again would open its questions again.
    """
    known, shared = stored._messages, 0
    while shared < min(len(known), len(given)) and _same(known[shared], given[shared]):
        shared += 1
    if shared < len(known) or not any(message.role == "assistant" for message in given):
        while shared and given[shared - 1].role in ("user", "system"):
            shared -= 1  # a person may say the same thing twice
    if not shared or shared == len(given) or given[shared].role != "tool":
        return {}, given[shared:]
    results, is_stale, rest = {}, shared < len(known), given[shared + 1 :]
    for slot, theirs in zip(
        () if is_stale else stored._slots, given[shared].tool_results, strict=False
    ):
        if not _same(theirs, slot.result):
            asks_again = {q.id for q in questions_in([theirs])}.intersection(_ids(slot.taken))
            if slot.due and theirs.call_id == slot.call.id and not asks_again:
                results[slot.position] = theirs
            else:
                is_stale = True
    if is_stale and any(message.role == "assistant" for message in rest):
        raise ValueError(
            "These messages and the journal have different results for the same call. "
            "Send only a new prompt, or give the messages a journal of their own."
        )
    return results, rest


def _same(a: Message | ToolResult, b: Message | ToolResult) -> bool:
    return a == b or encode_json(to_json(a)) == encode_json(to_json(b))


def from_attempt(earlier: EarlierRun) -> Recorder:
    """Go on with the history of a run that failed, and the answers that it did not spend."""
    record = Recorder(AgentState(list(earlier.state._messages)))
    record.state._slots = [attrs.evolve(slot) for slot in earlier.state._slots]
    return record
