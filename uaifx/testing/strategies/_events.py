"""What a model says, whole or as it arrives."""

import itertools
import typing
from collections.abc import Iterable
from typing import Any

from hypothesis import strategies as st

from uaifx.llm import (
    ErrorKind,
    Finish,
    ModelEvent,
    Part,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Turn,
    TurnComplete,
    TurnReset,
    Usage,
    assistant,
    encode_json,
)
from uaifx.tools import Toolkit

from ._arguments import valid_arguments

_WORDS = st.text(min_size=1, max_size=12)
_COUNTS = st.none() | st.integers(0, 10_000)
_INPUTS = st.dictionaries(_WORDS, st.none() | st.integers() | _WORDS, max_size=2)
_RESETS = st.builds(TurnReset, st.sampled_from(typing.get_args(ErrorKind)), _WORDS)


def turns(toolkit: Toolkit[Any] | None = None) -> st.SearchStrategy[Turn]:
    """Turns of reasoning, text and calls, to use as replies. Some are truncated or filtered.

    With a `toolkit`, the calls are valid ones of its tools.
    """
    wanted = st.tuples(st.sampled_from(["read", "write"]), _INPUTS)
    if toolkit is not None:
        own = [tool for tool in toolkit.values() if tool.kind != "provider"]
        wanted = st.one_of([st.tuples(st.just(tool.name), valid_arguments(tool)) for tool in own])

    @st.composite
    def turn(draw: st.DrawFn) -> Turn:
        parts: list[Part] = [*draw(st.lists(st.builds(Reasoning, _WORDS), max_size=1))]
        parts += draw(st.lists(st.builds(Text, _WORDS), max_size=1))
        calls = draw(st.lists(wanted, max_size=0 if wanted.is_empty else 3))
        parts += [ToolCall(f"call_{n}", *call) for n, call in enumerate(calls)]
        usual: Finish = "tool_calls" if calls else "stop"
        finishes: list[Finish] = [usual, usual, usual, "length", "content_filter"]
        usage = Usage(draw(_COUNTS), draw(_COUNTS))
        return Turn(assistant(*parts), draw(st.sampled_from(finishes)), usage)

    return turn()


def event_streams(
    of: st.SearchStrategy[Turn] | None = None, *, resets: bool = False
) -> st.SearchStrategy[list[ModelEvent]]:
    """The events of one turn `of` these, ending in `TurnComplete`.

    Deltas split anywhere, and those of different calls interleave. With `resets`, attempts that
    end in a `TurnReset` may come first.
    """
    whole = (turns() if of is None else of).flatmap(_events_of)
    if not resets:
        return whole

    @st.composite
    def restarted(draw: st.DrawFn) -> list[ModelEvent]:
        events: list[ModelEvent] = []
        for attempt in draw(st.lists(whole, max_size=2)):
            events += [*attempt[: draw(st.integers(0, len(attempt) - 1))], draw(_RESETS)]
        return events + draw(whole)

    return restarted()


@st.composite
def _events_of(draw: st.DrawFn, turn: Turn) -> list[ModelEvent]:
    def pieces(text: str) -> Iterable[str]:
        cuts = draw(st.sets(st.integers(0, len(text)), max_size=3)) | {0, len(text)}
        return (text[start:end] for start, end in itertools.pairwise(sorted(cuts)))

    events: list[ModelEvent] = []
    calls: list[list[ModelEvent]] = []
    for index, part in enumerate(turn.message.parts):
        if isinstance(part, ToolCall):
            text = part.input if isinstance(part.input, str) else encode_json(part.input).decode()
            deltas = [ToolCallDelta(part.id, part.name, piece, index) for piece in pieces(text)]
            calls.append([*deltas, PartComplete(part, index)])
            continue
        if isinstance(part, Text | Reasoning):
            delta = TextDelta if isinstance(part, Text) else ReasoningDelta
            events += [delta(piece, index) for piece in pieces(part.text)]
        events.append(PartComplete(part, index))
    while calls := [call for call in calls if call]:
        events.append(calls[draw(st.integers(0, len(calls) - 1))].pop(0))
    return [*events, TurnComplete(turn)]
