"""Reads what open-weight models and their servers get wrong, where it has one plain reading.

Anything else is left as it came, so that the model can be told what to correct. Text never
becomes a call.
"""

import functools
import re
from collections.abc import Callable
from typing import TypeAlias

import attrs

from uaifx.llm import (
    JsonObject,
    Message,
    ModelEvent,
    Part,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolDescriptor,
    TurnComplete,
    decode_json,
)
from uaifx.llm._json import nests_too_deeply
from uaifx.wire import Patch
from uaifx.wire._limits import has_too_many_values

Reader: TypeAlias = Callable[[list[ModelEvent]], list[ModelEvent]]

_CLOSED_MODELS = re.compile(r"gpt-\d|^o\d|claude|gemini", re.IGNORECASE)
# A template may have opened the thought already, and then the model only closes it.
_THINK_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "</think>": "",
}
_CALLED_AS = re.compile(
    r"\s*(?:(?:functions|default_api)[.:])?([\w-]+)(?::\d+|\(\)|<\|.*)?\s*", re.S
)
_OPENINGS = re.compile(r"\s*(?:```(?:json)?\s*)?(?:\{\}\s*(?=\{))*", re.IGNORECASE)
_ENDINGS = ("```", "</tool_call>", "<|call|>", "<|im_end|>", "<|eot_id|>", "<|tool_call_end|>")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MAX_QUOTES = 20_000
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}


def is_open_model(request: Request) -> bool:
    """Whether anyone may be serving it, and not only its maker."""
    return _CLOSED_MODELS.search(request.model.id) is None


def with_final_parts(events: list[ModelEvent], change: Callable[[Part], Part]) -> list[ModelEvent]:
    """`events` with `change` applied to the finished parts; the same list if none changes."""
    if type(last := events[-1]) is not TurnComplete:  # which comes with the calls' `PartComplete`
        return events
    before = last.turn.message.parts
    changed = {id(part): new for part in before if (new := change(part)) is not part}
    if not changed:
        return events
    parts = [changed.get(id(part), part) for part in before]
    return [
        PartComplete(changed.get(id(event.part), event.part), event.index)
        if isinstance(event, PartComplete)
        else event
        for event in events[:-1]
    ] + [_with_parts(last, parts)]


def _with_parts(event: TurnComplete, parts: list[Part]) -> TurnComplete:
    return TurnComplete(attrs.evolve(event.turn, message=Message("assistant", parts)))


class _ThinkSplitter:
    """Turns a thought in tags at the start of the answer into a part of its own.

    The first text is held back only while it may still become an opening tag. If it does, the
    thought takes that text's index, and the answer and all later parts move up by one.
    """

    def __init__(self, request: Request) -> None:
        self._model = request.model
        self._held: list[ModelEvent] = []
        self._index = -1
        self._start = ""
        """Of the text, without white space before it."""
        self._is_plain = False
        self._opening: str | None = None
        self._closing = ""
        """The tag that is awaited; empty once the answer has begun."""
        self._tail = ""
        """What may be the start of that tag."""
        self._is_fresh = True
        """Whether the thought or the answer has had only white space so far."""
        self._split: dict[int, list[Part]] = {}

    def __call__(self, events: list[ModelEvent]) -> list[ModelEvent]:
        if self._is_plain:
            return events
        read: list[ModelEvent] = []
        for event in events:
            if self._is_plain:
                read.append(event)
            elif type(event) is ToolCallDelta and self._opening is None and not self._held:
                self._index = max(self._index, event.index)
                read.append(event)
            elif self._opening is None:
                read += self._await_tag(event)
            else:
                read += self._sort(event)
        return events if read == events else read

    def _await_tag(self, event: ModelEvent) -> list[ModelEvent]:
        index = getattr(event, "index", -1)
        if type(event) is not TextDelta and not self._held:
            self._index = max(self._index, index)
            return [event]
        is_next = index == self._index if self._held else index > self._index
        self._held.append(event)
        if type(event) is TextDelta and is_next:
            self._index, self._start = index, (self._start + event.text).lstrip()
            for opening, closing in _THINK_TAGS.items():
                if self._start.startswith(opening):
                    self._opening, self._closing = opening, closing
                    return self._text(self._start.removeprefix(opening))
            if any(opening.startswith(self._start) for opening in _THINK_TAGS):
                return []
        self._is_plain = True
        return self._held

    def _sort(self, event: ModelEvent) -> list[ModelEvent]:
        if isinstance(event, TurnComplete):
            parts = event.turn.message.parts
            return [_with_parts(event, [n for p in parts for n in self._split.get(id(p), [p])])]
        if isinstance(event, TextDelta) and event.index == self._index:
            return self._text(event.text)
        if isinstance(event, PartComplete) and event.index == self._index:
            return self._complete(event.part)
        if (index := getattr(event, "index", -1)) > self._index:
            return [attrs.evolve(event, index=index + 1)]  # type: ignore[arg-type]  # it has one
        return [event]

    def _text(self, text: str) -> list[ModelEvent]:
        if not (closing := self._closing):
            return self._delta(TextDelta, text, self._index + 1)
        thought, closed, answer = (self._tail + text).partition(closing)
        sizes = () if closed else range(len(closing) - 1, 0, -1)
        self._tail = next((closing[:n] for n in sizes if thought.endswith(closing[:n])), "")
        events = self._delta(ReasoningDelta, thought.removesuffix(self._tail), self._index)
        if closed:
            self._closing, self._is_fresh = "", True
            events += self._text(answer)
        return events

    def _delta(
        self, kind: type[TextDelta | ReasoningDelta], text: str, index: int
    ) -> list[ModelEvent]:
        if not (text := text.lstrip() if self._is_fresh else text):
            return []
        self._is_fresh = False
        return [kind(text, index)]

    def _complete(self, part: Part) -> list[ModelEvent]:
        assert isinstance(part, Text)
        assert self._opening is not None
        thought, answer = "", part.text.lstrip().removeprefix(self._opening)
        if closing := _THINK_TAGS[self._opening]:
            thought, _, answer = answer.partition(closing)
        parts: dict[int, Part] = {}
        if thought := thought.lstrip():
            parts[self._index] = Reasoning(thought, origin=self._model.origin())
        if answer := answer.lstrip():
            cut = len(part.text) - len(answer)
            citations = [
                attrs.evolve(one, start=max(one.start - cut, 0), end=max(one.end - cut, 0))
                if one.start is not None and one.end is not None
                else one
                for one in part.citations
            ]
            parts[self._index + 1] = attrs.evolve(part, text=answer, citations=citations)
        self._split[id(part)] = [*parts.values()]
        rest = self._delta(ReasoningDelta, self._tail, self._index)
        return [*rest, *(PartComplete(new, index) for index, new in parts.items())]


def _arguments_in(text: str) -> JsonObject | None:
    """The object that `text` holds once its wrapping is off and its line breaks are escaped."""
    if text.count('"') > _MAX_QUOTES or has_too_many_values(text):
        return None
    text = text[opening.end() :].rstrip() if (opening := _OPENINGS.match(text)) else text
    for ending in _ENDINGS:
        text = text.removesuffix(ending).rstrip()
    first, second = text[: len(text) // 2].strip(), text[len(text) // 2 :].strip()
    if first == second:  # sent in pieces, and then again whole
        text = first
    try:
        value = decode_json(_STRING.sub(lambda string: string[0].translate(_ESCAPES), text))
    except ValueError:
        return None
    return value if isinstance(value, dict) and not nests_too_deeply(value) else None


def _mended_call(part: Part, offered: dict[str, ToolDescriptor]) -> Part:
    if not isinstance(part, ToolCall):
        return part
    name, input = part.name, part.input
    if (tool := offered.get(name)) is None and (bare := _CALLED_AS.fullmatch(name)):
        tool = offered.get(bare[1])
    if tool is None:
        return part
    if isinstance(input, str) and (arguments := _arguments_in(input)) is not None:
        input = arguments
    if isinstance(input, dict) and len(input) == 2 and input.get("name") == tool.name:
        # The whole call, where its arguments should be.
        inner = input.get("arguments", input.get("parameters"))
        if isinstance(inner, dict) and input.keys().isdisjoint(
            tool.parameters.get("properties", ())
        ):
            input = inner
    if (tool.name, input) == (part.name, part.input):
        return part
    return attrs.evolve(part, name=tool.name, input=input)


def _mend_calls(request: Request) -> Reader:
    offered = {tool.name: tool for tool in request.tools if not tool.provider}
    mend = functools.partial(_mended_call, offered=offered)
    return lambda events: with_final_parts(events, mend)


SLOPPY_REPLIES = (
    Patch.reply(
        "think-tags",
        reason="A server without a reasoning parser leaves the model's thinking in its text.",
        apply=_ThinkSplitter,
        when=is_open_model,
    ),
    Patch.reply(
        "sloppy-calls",
        reason="A server may leave the model's own wrapping on a call's name or arguments.",
        apply=_mend_calls,
        when=lambda request: bool(request.tools) and is_open_model(request),
    ),
)
