"""What a decoder writes a turn into. It makes the neutral events, so no provider has to."""

import re
from collections.abc import Hashable
from typing import TypeVar

from uaifx.llm import (
    Citation,
    Finish,
    JsonObject,
    MalformedResponseError,
    Message,
    ModelEvent,
    Origin,
    Part,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Turn,
    TurnComplete,
    Usage,
    decode_json,
)
from uaifx.llm._json import MAX_DEPTH, nests_too_deeply

from .._limits import MAX_REPLY_BYTES, MAX_TURN_PARTS, check_values

D = TypeVar("D", bound="Draft")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Draft:
    """A part that is still arriving. What is put in `data` becomes its `origin.data`."""

    __slots__ = ("_events", "_half", "_index", "_pieces", "_turn", "data")

    def __init__(self, turn: "TurnWriter", index: int) -> None:
        self._turn = turn
        self._events = turn.events
        self._index = index
        self._pieces: list[str] = []
        self._half = ""
        self.data: JsonObject = {}

    @property
    def written(self) -> str:
        text = "".join(self._pieces)
        if len(self._pieces) > 1:
            self._pieces = [text]
        # A server can make a decoder look at a long part again for each of many small events.
        self._turn._reread += len(text)
        if self._turn._reread > MAX_REPLY_BYTES:
            raise MalformedResponseError("The reply goes back over its own text too often.")
        return text

    def write(self, piece: str) -> None:
        """Add to the text, and emit a delta. Half of a surrogate pair waits for the other."""
        if type(piece) is not str:
            raise TypeError(f"expected text, got {type(piece).__name__}")
        if self._half or (not piece.isascii() and _SURROGATE.search(piece)):
            piece = self._whole_characters(self._half + piece)
        if piece:
            self._pieces.append(piece)
            self._events.append(self._delta(piece))

    def replace(self, whole: str) -> None:
        """Make `whole` the text. If it continues what was written, the rest becomes a delta."""
        written, self._half = self.written, ""
        if not whole.startswith(written):
            self._pieces, written = [_mended(whole)], whole
        self.write(whole[len(written) :])

    def _whole_characters(self, text: str) -> str:
        self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        return _mended(text.removesuffix(self._half))

    def _origin(self) -> Origin | None:
        return self._turn.model.origin(self.data) if self.data else None

    def _delta(self, piece: str) -> ModelEvent:
        raise NotImplementedError

    def _part(self, finish: Finish) -> Part | None:
        raise NotImplementedError


class TextDraft(Draft):
    """Becomes a `Text`, with the `citations` that were added to it."""

    __slots__ = ("citations",)

    def __init__(self, turn: "TurnWriter", index: int) -> None:
        super().__init__(turn, index)
        self.citations: list[Citation] = []

    def _delta(self, piece: str) -> ModelEvent:
        return TextDelta(piece, self._index)

    def _part(self, finish: Finish) -> Part | None:
        if not (self._pieces or self.data or self.citations):
            return None
        citations = tuple(dict.fromkeys(self.citations))
        return Text(self.written, citations=citations, origin=self._origin())


class ReasoningDraft(Draft):
    """Becomes a `Reasoning`, which always records its producer."""

    __slots__ = ()

    def _delta(self, piece: str) -> ModelEvent:
        return ReasoningDelta(piece, self._index)

    def _part(self, finish: Finish) -> Part | None:
        if not (self._pieces or self.data):
            return None
        return Reasoning(self.written, origin=self._turn.model.origin(self.data))


class CallDraft(Draft):
    """`write` takes the pieces of the arguments' JSON text."""

    __slots__ = ("id", "name")

    def __init__(self, turn: "TurnWriter", index: int) -> None:
        super().__init__(turn, index)
        self.id = self.name = ""

    def _delta(self, piece: str) -> ModelEvent:
        return ToolCallDelta(self.id, self.name, piece, self._index)

    def _part(self, finish: Finish) -> Part | None:
        text = self.written
        arguments = _parse_arguments(text)
        was_cut = finish not in ("stop", "tool_calls", "pause")
        if was_cut and (isinstance(arguments, str) or not text.strip()):
            return None
        return ToolCall(self.id, self.name, arguments, origin=self._origin())


def _mended(text: str) -> str:
    """With surrogate pairs joined, and U+FFFD for a lone half, which could not even be printed."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _parse_arguments(text: str) -> JsonObject | str:
    check_values(text)
    try:
        value = decode_json(text) if text.strip() else None
        if isinstance(value, str):  # encoded twice
            check_values(value)
            value = decode_json(value)
    except ValueError:
        return text
    if value is None:
        return {}
    too_deep = len(text) > 2 * MAX_DEPTH and nests_too_deeply(value)
    return value if isinstance(value, dict) and not too_deep else text


class TurnWriter:
    """Parts stand in the order in which they were opened. A `key` is whatever names a part on
    the wire; the same key gives the same draft."""

    __slots__ = (
        "_by_key",
        "_call_ids",
        "_parts",
        "_position",
        "_reread",
        "cache_write_1h_tokens",
        "events",
        "model",
    )

    def __init__(self, request: Request) -> None:
        self.model = request.model
        self.cache_write_1h_tokens = 0
        self.events: list[ModelEvent] = []
        self._position = len(request.messages)
        self._parts: list[Draft | Part] = []
        self._by_key: dict[tuple[type, Hashable], Draft] = {}
        self._reread = 0
        self._call_ids: set[str] = set()

    def text(self, key: Hashable = None) -> TextDraft:
        return self._draft(TextDraft, key)

    def reasoning(self, key: Hashable = None) -> ReasoningDraft:
        return self._draft(ReasoningDraft, key)

    def call(self, id: str | None, name: str | None) -> CallDraft:
        """Open a new call. A missing or repeated id is replaced, since results are tied to it."""
        draft = CallDraft(self, len(self._parts))
        self._append(draft)
        draft.name = str(name or "")
        draft.id = str(id or "")
        while not draft.id or draft.id in self._call_ids:
            draft.id = f"{draft.id or 'call'}_{self._position}_{draft._index}"
        self._call_ids.add(draft.id)
        self.events.append(draft._delta(""))
        return draft

    def add(self, part: Part) -> None:
        """Add a part that arrived whole."""
        self.events.append(PartComplete(part, len(self._parts)))
        self._append(part)

    def complete(self, finish: Finish, usage: Usage) -> None:
        """End the turn. If the model was cut short, its unfinished calls are left out."""
        parts = []
        for index, entry in enumerate(self._parts):
            if not isinstance(entry, Draft):
                parts.append(entry)
                continue
            if entry._half:
                entry.replace(entry.written + "\ufffd")
            if (part := entry._part(finish)) is not None:
                parts.append(part)
                self.events.append(PartComplete(part, index))
        message = Message("assistant", parts)
        if finish in ("stop", "tool_calls"):
            # Servers say either for either, so the content decides.
            finish = "tool_calls" if message.tool_calls else "stop"
        turn = Turn(
            message,
            finish,
            usage,
            model=str(self.model),
            price=self.model.price,
            cache_write_1h_tokens=self.cache_write_1h_tokens,
        )
        self.events.append(TurnComplete(turn))
        self._parts, self._by_key = [], {}

    def _append(self, part: Draft | Part) -> None:
        if len(self._parts) == MAX_TURN_PARTS:
            raise MalformedResponseError(f"The reply has over {MAX_TURN_PARTS:,} parts.")
        self._parts.append(part)

    def _draft(self, kind: type[D], key: Hashable) -> D:
        draft = self._by_key.get((kind, key))
        if draft is None:
            draft = self._by_key[kind, key] = kind(self, len(self._parts))
            self._append(draft)
        return draft  # type: ignore[return-value]  # the key holds the kind
