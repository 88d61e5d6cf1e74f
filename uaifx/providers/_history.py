"""Repairs that give every call one result, in the right place, under an id that is accepted."""

import functools
import hashlib
import itertools
import re
import string
from collections import deque
from collections.abc import Callable, Hashable, Iterator

import attrs

from uaifx.llm import (
    CacheHint,
    Failure,
    Json,
    Message,
    Ok,
    Part,
    Request,
    ToolCall,
    ToolResult,
    user,
)
from uaifx.llm._memo import memoized, quick_key
from uaifx.llm._messages import answering
from uaifx.wire import Patch, When, encoded_once
from uaifx.wire._adapting._folding import folded

from ._content import result_text
from ._repairs import latest_variant

_NO_RESULT = Failure("interrupted", "No result was recorded. The call may have taken effect.")
_ID_CHARACTERS = string.ascii_letters + string.digits

Links = str
"""The ids and names of some calls, as one value that is quick to compare."""


_Owed = tuple[Links | None, ...]


def _links(message: Message) -> tuple[Links | None, Links | None]:
    """The results that a message gives, and those that it asks for."""
    if message.role == "tool":
        return repr([(result.call_id, result.name) for result in message.tool_results]), None
    calls = [(call.id, call.name) for call in message.tool_calls]
    return None, repr(calls) if calls else None


def _is_paired(messages: tuple[Message, ...]) -> bool:
    return folded(messages, _is_paired, _still_owed) == (None,)


def _still_owed(before: _Owed | None, messages: tuple[Message, ...]) -> _Owed:
    """The results that the last message asks for, in a tuple; an empty one after a mismatch."""
    owed = (None,) if before is None else before
    for given, asked in memoized(messages, _links, _links):
        if owed != (given,):
            return ()
        owed = (asked,)
    return owed


@attrs.define
class _Round:
    """A message, and what answers its calls."""

    message: Message
    results: dict[int, ToolResult] = attrs.Factory(dict)
    hints: list[Part] = attrs.Factory(list)
    stored: Message | None = None
    """The tool message that followed. If it was right it is kept, and with it its encoding."""

    def messages(self) -> Iterator[Message]:
        yield self.message
        if calls := self.message.tool_calls:
            results = [
                answering(call.id, call.name, self.results.get(position, _NO_RESULT))
                for position, call in enumerate(calls)
            ]
            answer = Message("tool", [*results, *self.hints[-1:]])
            yield self.stored if self.stored is not None and self.stored == answer else answer


def _pair(request: Request) -> Request:
    if _is_paired(request.messages):
        return request
    rounds: list[_Round] = []
    waiting: dict[str, deque[tuple[_Round, int]]] = {}
    for message in request.messages:
        if message.role != "tool":
            rounds.append(asking := _Round(message))
            # A result answers the latest turn that used its id.
            waiting.update({call.id: deque() for call in message.tool_calls})
            for position, call in enumerate(message.tool_calls):
                waiting[call.id].append((asking, position))
            continue
        if rounds:
            rounds[-1].stored = message
        for part in message.parts:
            if isinstance(part, CacheHint):
                if rounds:
                    rounds[-1].hints.append(part)
            elif isinstance(part, (Ok, Failure)) and waiting.get(part.call_id):
                answered, position = waiting[part.call_id].popleft()
                answered.results[position] = part
            elif isinstance(part, (Ok, Failure)):
                text = f"Result of an earlier call to {part.name or 'a tool'}: {result_text(part)}"
                rounds.append(_Round(user(text, *getattr(part, "attachments", ()))))
    return request.evolve(messages=[message for one in rounds for message in one.messages()])


PAIR_RESULTS = Patch.prompt(
    "pair-results",
    reason="Every call needs exactly one result, directly after it, and every result a call.",
    apply=_pair,
)
"""Puts one result after each call, with `interrupted` where none was recorded. A result without a
call becomes the user's text."""


def call_ids(name: str, pattern: str, *, length: int = 24, when: When = None) -> Patch:
    """Replace ids that are repeated or do not match `pattern`, by `length` letters and digits.

    Runs after `PAIR_RESULTS`. A new id depends only on what came before it, so caches survive.
    """
    legal = re.compile(pattern)

    def legal_ids(message: Message) -> tuple[str, ...]:
        # An illegal id is listed twice, so that one test finds both faults.
        ids = tuple(call.id for call in message.tool_calls)
        return ids if all(map(legal.fullmatch, ids)) else ids + ids

    def tally(
        before: tuple[set[str], int] | None, rest: tuple[Message, ...]
    ) -> tuple[set[str], int]:
        distinct, count = before or (set(), 0)
        ids = [*itertools.chain.from_iterable(memoized(rest, legal_ids, legal_ids))]
        distinct.update(ids)
        return distinct, count + len(ids)

    def apply(request: Request) -> Request:
        distinct, count = folded(request.messages, tally, tally)
        if len(distinct) == count:
            return request
        uses: dict[str, int] = {}
        fresh: list[str] = []
        messages = []
        for message in request.messages:
            if message.role == "assistant":
                fresh = [choose(call.id, uses) for call in message.tool_calls]
            messages.append(_renamed(message, pattern, tuple(fresh)) if fresh else message)
        return request.evolve(messages=messages)

    def choose(original: str, uses: dict[str, int]) -> str:
        chosen = original
        while chosen in uses or not legal.fullmatch(chosen):
            uses[original] = uses.get(original, 0) + 1
            chosen = _derived_id(f"{uses[original]}:{original}", length)
        uses[chosen] = 0
        return chosen

    return Patch.prompt(
        name, reason=f"Call ids must be unique and match {pattern}.", apply=apply, when=when
    )


def _renamed(message: Message, key: str, ids: tuple[str, ...]) -> Message:
    def rename(message: Message) -> Message:
        remaining = iter(ids)
        return Message(message.role, [_with_id(part, remaining) for part in message.parts])

    if message.role not in ("assistant", "tool"):
        return message
    return latest_variant(message, key, ids, rename)


def _with_id(part: Part, ids: Iterator[str]) -> Part:
    if isinstance(part, ToolCall):
        return attrs.evolve(part, id=next(ids))
    return answering(next(ids), part.name, part) if isinstance(part, (Ok, Failure)) else part


@functools.lru_cache(maxsize=8192)
def _derived_id(seed: str, length: int) -> str:
    digest = hashlib.shake_128(seed.encode(errors="surrogatepass")).digest(length)
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest)


def encoded_with_answers(
    messages: tuple[Message, ...], key: Hashable, lower: Callable[..., list[Json]], field: str
) -> list[Json]:
    """As `encoded_once`, where a result repeats a `field` of its call's `origin.data`.

    For results whose calls have any, `lower` gets their values as `of_calls`.
    """

    def values_in(message: Message) -> tuple[Json, ...]:
        values = tuple(call.origin and call.origin.data.get(field) for call in message.tool_calls)
        return values if any(values) else ()

    found = memoized(messages, quick_key(encoded_with_answers, field), values_in)
    lowered: list[Json] = []
    start = 0
    for position in itertools.compress(itertools.count(1), found):
        values = found[position - 1]
        lowered += encoded_once(messages[start:position], key, lower)
        answer = messages[position : position + 1]
        lowered += encoded_once(
            answer, (key, repr(values)), functools.partial(lower, of_calls=values)
        )
        start = position + 1
    return lowered + encoded_once(messages[start:], key, lower)
