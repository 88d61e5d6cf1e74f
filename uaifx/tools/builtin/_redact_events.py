"""Hides secrets in progress events, also where one is spread over several of them.

The texts at the same place in successive events of one source are read as one text. An event that
ends in what may be the start of a secret is held back until the next one settles it. So events
keep their order and, unless they hold a secret, their content.
"""

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeAlias

import attrs

from uaifx.llm import (
    Document,
    Image,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    TurnComplete,
)

from .._hiding import without_secrets
from .._output import ToolOutput, ToolProgress
from ._masking import MIN_TELLING_CHARS, Mask

_MAX_HELD_EVENTS = 4096
_MAX_PLACES = 64
_DELTAS = (TextDelta, ReasoningDelta, ToolCallDelta)
_WHOLE = (PartComplete, TurnComplete, ToolOutput)

_Place: TypeAlias = tuple[Hashable, ...]


def masked(mask: Mask, event: Any) -> Any:
    """A masked copy of `event`, or `event` itself if it holds no secret."""
    return _rewritten(event, (), lambda _, text: mask.apply(text), mask)


def masked_file(mask: Mask, file: Image | Document) -> Image | Document:
    data = file.data
    if data is not None:
        errors = "surrogateescape" if str(file.media_type).lower().startswith("text/") else "strict"
        with suppress(UnicodeDecodeError):  # binary, which a replacement would only damage
            data = mask.apply(data.decode("utf-8", errors)).encode("utf-8", errors)
    url, name = (text and mask.apply(text) for text in (file.url, file.name))
    return file if (new := attrs.evolve(file, data=data, url=url, name=name)) == file else new


class EventFilter:
    """The events of one call."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._sources: dict[tuple[str, ...], _Source] = {}
        """By the ids of the nested calls that an event comes through."""

    def feed(self, event: object) -> list[object]:
        calls: tuple[str, ...] = ()
        inner = event
        while isinstance(inner, ToolProgress):
            calls, inner = (*calls, inner.call_id), inner.event
        ended = self._finish((*calls, inner.result.call_id)) if type(inner) is ToolOutput else []
        if calls not in self._sources:
            self._sources[calls] = _Source(self._mask)
        return ended + self._sources[calls].feed(event, inner)

    def finish(self) -> list[object]:
        return self._finish(())

    def _finish(self, calls: tuple[str, ...]) -> list[object]:
        ended = [key for key in self._sources if key[: len(calls)] == calls]
        return [event for key in ended for event in self._sources.pop(key).release(every=True)]


@attrs.define
class _Text:
    """The end of what one place has said. The part before `given` is kept as context."""

    is_delta: bool
    text: str = ""
    given: int = 0
    ends_masked: bool = False

    def give(self, length: int, spans: list[tuple[int, int]], replacement: str) -> str:
        pieces: list[str] = []
        end = self.given + length
        for start, stop in spans:
            if start < end and stop > self.given:
                if start >= self.given or not self.ends_masked:
                    pieces += self.text[self.given : start], replacement
                self.given, self.ends_masked = min(stop, end), True
        if self.given < end:
            pieces.append(self.text[self.given : end])
            self.given, self.ends_masked = end, False
        return "".join(pieces)


class _Source:
    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held: deque[tuple[object, object, dict[_Place, str]]] = deque()
        self._texts: dict[_Place, _Text] = {}
        self._open: dict[_Place, int] = {}
        """Where a text's last part begins, if that may be the start of a secret."""

    def feed(self, event: object, inner: object) -> list[object]:
        pieces: dict[_Place, str] = {}
        if not isinstance(inner, _WHOLE):
            _rewritten(inner, _root(inner), pieces.setdefault, self._mask)
        goes_on = self._open.keys() <= pieces.keys() and len(self._held) < _MAX_HELD_EVENTS
        released = [] if goes_on else self.release(every=True)
        self._held.append((event, inner, pieces))
        self._open = {}
        for place, piece in pieces.items():
            said = self._texts.setdefault(place, _Text(isinstance(inner, _DELTAS)))
            said.text += piece
            if (at := self._mask.open_at(said.text, eager=said.is_delta)) < len(said.text):
                self._open[place] = at
        return released + self.release()

    def release(self, every: bool = False) -> list[object]:
        spans: dict[_Place, list[tuple[int, int]]] = {}

        def give(place: _Place, piece: str) -> str:
            said = self._texts[place]
            if place not in spans:
                spans[place] = self._mask.spans(said.text)
                at = self._mask.unfinished_at(said.text) if every else len(said.text)
                if len(said.text) - at >= MIN_TELLING_CHARS:  # the rest may come later
                    spans[place] = sorted([*spans[place], (at, len(said.text))])
            return said.give(len(piece), spans[place], self._mask.replacement)

        released = []
        while self._held and (every or self._is_settled(self._held[0][2])):
            event, inner, pieces = self._held.popleft()
            if pieces:
                event = _rewrapped(event, _rewritten(inner, _root(inner), give, self._mask))
            released.append(masked(self._mask, event))
        if every:
            self._open = {}
        if not self._held:
            self._forget(spans)
        return released

    def _is_settled(self, pieces: dict[_Place, str]) -> bool:
        ends = ((self._texts[place].given + len(pieces[place]), place) for place in pieces)
        return all(end <= self._open.get(place, end) for end, place in ends)

    def _forget(self, recent: dict[_Place, Any]) -> None:
        if len(self._texts) > _MAX_PLACES:
            self._texts = {place: self._texts[place] for place in recent}
        for said in map(self._texts.__getitem__, recent):
            said.text = said.text[-self._mask.reach :]
            said.given = len(said.text)


def _root(event: object) -> _Place:
    return (event.index,) if isinstance(event, _DELTAS) else ()


def _rewrapped(event: object, inner: object) -> object:
    if not isinstance(event, ToolProgress):
        return inner
    return attrs.evolve(event, event=_rewrapped(event.event, inner))


def _rewritten(value: Any, place: _Place, change: Callable[[_Place, str], str], mask: Mask) -> Any:
    """A copy with `change` applied to each text inside, or `value` itself if it changes none."""
    if isinstance(value, str):
        return value if (text := change(place, value)) == value else text
    if type(value) is bytes:
        text = change(place, old := value.decode(errors="surrogateescape"))
        return value if text == old else text.encode(errors="surrogateescape")
    if isinstance(value, Image | Document):
        return masked_file(mask, value)
    if isinstance(value, Exception):
        return without_secrets(value, [mask.in_message])
    if isinstance(value, list | tuple):
        items = [_rewritten(item, (*place, at), change, mask) for at, item in enumerate(value)]
        if all(map(operator.is_, items, value)):
            return value
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(items)
    if isinstance(value, dict):
        new = {masked(mask, k): _rewritten(v, (*place, k), change, mask) for k, v in value.items()}
        is_same = new.keys() == value.keys() and all(new[key] is value[key] for key in new)
        return value if is_same else new
    changed = value
    for name in _field_names(type(value)):
        before = getattr(value, name, None)
        if (field := _rewritten(before, (*place, type(value), name), change, mask)) is not before:
            changed = copy.copy(value) if changed is value else changed
            object.__setattr__(changed, name, field)  # it may be frozen
    return changed


def _field_names(cls: type) -> list[str]:
    if attrs.has(cls):
        return [field.name for field in attrs.fields(cls)]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return [*getattr(cls, "model_fields", ())]  # Pydantic's
