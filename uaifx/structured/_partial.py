"""Reads JSON that is still arriving, by closing whatever is open."""

import io
import re

from uaifx.llm import Json, ModelEvent, TextDelta, ToolCallDelta, TurnReset, decode_json
from uaifx.llm._json import MAX_DEPTH

_GROWTH_PER_PARSE = 256
_CLOSERS = {"{": "}", "[": "]"}
_FIRST = re.compile(r"[{\[]")
_OUTSIDE_STRINGS = re.compile(r'[{}\[\],:"]')
# Whole characters only: the first half of a surrogate pair waits for the second.
_STRING_BODY = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4})*+'
)


class PartialAnswer:
    """The typed answer in one turn's deltas: the arguments of the tool `name`, or else the text."""

    def __init__(self, name: str, boxed: bool) -> None:
        self._name = name
        self._boxed = boxed
        self._part: tuple[type, int] | None = None
        self._json = PartialJson()

    def take(self, event: ModelEvent) -> None:
        if isinstance(event, TurnReset):
            self._part, self._json = None, PartialJson()
        elif isinstance(event, ToolCallDelta) and event.name == self._name:
            self._feed((ToolCallDelta, event.index), event.arguments)
        elif isinstance(event, TextDelta) and not (self._part and self._part[0] is ToolCallDelta):
            self._feed((TextDelta, event.index), event.text)

    def value(self) -> Json:
        value = self._json.value
        return value.get("value") if self._boxed and isinstance(value, dict) else value

    def _feed(self, part: tuple[type, int], piece: str) -> None:
        if part != self._part:
            self._part, self._json = part, PartialJson()
        self._json.feed(piece)


class PartialJson:
    """The first object or array in a growing text.

    A string shows as far as it has come. A key waits for its value, and a number for its end,
    so what shows is never taken back. Each character is scanned once, when asked. The text is
    parsed again only once it has grown by a share of its length or has ended, so reading at
    every delta takes linear time.
    """

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._scanned = io.StringIO(newline="")
        self._text = ""
        """What is being scanned, which follows `_scanned`. `_at` is a place in it."""
        self._at = 0
        self._closers = ""
        self._wants_key = self._in_string = self._ended = False
        self._whole = (0, "")
        """How much of all the text can be parsed, and what closes it."""
        self._parsed = 0
        self._value: Json = None

    def feed(self, piece: str) -> None:
        self._unread.append(piece)

    @property
    def value(self) -> Json:
        """None until the JSON has begun, or if it is not JSON."""
        self._scan()
        length, closers = self._whole
        if length - self._parsed > (0 if self._ended else length // _GROWTH_PER_PARSE):
            self._parsed = length
            try:
                self._value = decode_json(self._scanned.getvalue()[:length] + closers)
            except ValueError:
                self._value = None
        return self._value

    def _scan(self) -> None:
        if self._ended:
            return
        self._text += "".join(self._unread)
        self._unread.clear()
        if not self._scanned.tell():
            first = _FIRST.search(self._text)
            self._text = self._text[first.start() :] if first else ""
        while not self._ended and self._advance():
            pass
        self._scanned.write(self._text[: self._at])
        self._text, self._at = self._text[self._at :], 0
        # What is left is half an escape. If it is longer, it is none, and nothing more will show.
        self._ended |= len(self._text) > len(r"\ud83d\ude00")

    def _advance(self) -> bool:
        """Scan one string or mark. False if that needs more text."""
        if self._in_string:
            body = _STRING_BODY.match(self._text, self._at)
            assert body is not None
            self._at = body.end()
            if not self._wants_key:
                self._whole = (self._scanned.tell() + self._at, '"' + self._closers)
            self._in_string = not self._text.startswith('"', self._at)
            self._at += not self._in_string
            return not self._in_string
        if (found := _OUTSIDE_STRINGS.search(self._text, self._at)) is None:
            self._at = len(self._text)
            return False
        mark, self._at = found[0], found.end()
        if mark == '"':
            self._in_string = True
        elif mark == ":":
            self._wants_key = False
        else:
            if mark != ",":
                opened = _CLOSERS.get(mark)
                self._closers = opened + self._closers if opened else self._closers[1:]
            self._wants_key = self._closers.startswith("}")
            self._whole = (self._scanned.tell() + self._at - (mark == ","), self._closers)
            self._ended = not 0 < len(self._closers) <= MAX_DEPTH
        return True
