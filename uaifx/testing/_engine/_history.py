"""Holds a run's history against what really happened."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from uaifx.llm import Failure, Message, StorageError, ToolResult, dump_history, load_history

from ._askings import Asking
from ._calls import Facts

Findings: TypeAlias = Iterator[tuple[int, str]]
"""Each is the number of a promise, and how it was broken."""


def history_of(state: object) -> tuple[Message, ...]:
    """Empty for a stream that keeps none."""
    return tuple(getattr(state, "history", ()))


def count_turns(history: Sequence[Message]) -> int:
    return sum(message.role == "assistant" for message in history)


def results_in(history: Sequence[Message]) -> list[ToolResult]:
    return [result for message in history for result in message.tool_results]


def judge_history(
    before: Sequence[Message],
    history: Sequence[Message],
    facts: Mapping[tuple[int, str], Facts],
    askings: Sequence[Asking],
    begun: Container[str],
) -> Findings:
    """`begun` has the calls of all runs. Of two that resume one call, only one runs it."""
    finished = [asking.turn.message for asking in askings if asking.turn]
    halves = [asking.message.text for asking in askings if not asking.turn]
    for at, message in enumerate(history):
        if at < len(before) and message == before[at]:
            continue
        made_up = message.role == "assistant" and message not in (*finished, *before)
        if made_up and message.text and any(half.startswith(message.text) for half in halves):
            yield 2, f"The unfinished turn {message.text!r} is in the history."
        if message.tool_calls or message.role == "tool":
            yield from _judge_pairing(history, at - (message.role == "tool"))
        earlier = before[at].tool_results if at < len(before) else ()
        for result in message.tool_results:
            known = facts.get((count_turns(history[:at]), result.call_id), Facts())
            was_resumed = any(one.call_id == result.call_id for one in earlier)
            ran_elsewhere = was_resumed and result.call_id in begun and not known.began
            if result not in earlier and not ran_elsewhere:
                yield from _judge_result(result, known)
    try:
        if load_history(dump_history(history)) != tuple(history):
            yield 2, "The history changes when it is saved and loaded."
    except StorageError as error:
        yield 2, f"The history cannot be saved: {error}"


def judge_reruns(
    before: Sequence[Message], facts: Mapping[tuple[int, str], Facts], history: Sequence[Message]
) -> Findings:
    """A run that resumes may change only the results of its last turn that were not final."""
    for result in results_in(before[-1:]):
        known = facts.get((count_turns(before), result.call_id), Facts())
        if _kind(result) == "pending":
            if known.began and result in results_in(history) and "pending" not in known.failures:
                yield 2, f"The call {result.call_id} ran, but its result is still pending."
        elif known.began and _kind(result) not in ("interrupted", "cancelled"):
            yield 2, f"The call {result.call_id} had its result, and ran again."


def _judge_pairing(history: Sequence[Message], at: int) -> Findings:
    calls = [call.id for call in history[at].tool_calls] if at >= 0 else []
    answered = []
    for message in history[at + 1 :]:
        if message.role != "tool":
            break
        answered += [result.call_id for result in message.tool_results]
    if history[at].role != "tool" and sorted(calls) != sorted(answered):
        yield 2, f"The calls {calls} have results for {answered}."


def _judge_result(result: ToolResult, facts: Facts) -> Findings:
    kind, name = _kind(result), f"The call {result.call_id} of {result.name}"
    if kind in facts.failures:
        return
    if kind in ("cancelled", "pending") and facts.began:
        yield 2, f"{name} began, but its result is {kind!r}."
    if facts.has_middleware:  # which may take effect by itself, or replace the result
        return
    if kind == "interrupted" and (facts.returned or not facts.began):
        truth = "finished" if facts.returned else "never began"
        yield 2, f"{name} {truth}, but its result is 'interrupted'."
    if kind == "ok" and facts.began and not facts.returned:
        yield 4, f"{name} did not finish, but its result is {result}."


def _kind(result: ToolResult) -> str:
    return result.kind if isinstance(result, Failure) else "ok"
