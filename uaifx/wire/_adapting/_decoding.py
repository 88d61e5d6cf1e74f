"""Turns the bytes of one successful HTTP response into events. No I/O."""

import re
from collections.abc import Iterable

from uaifx.llm import IncompleteError, MalformedResponseError, ModelError, ModelEvent
from uaifx.llm._json import MAX_DEPTH, nests_too_deeply

from .._limits import (
    MAX_DOCUMENT_VALUES,
    MAX_ERROR_BYTES,
    MAX_REPLY_FRAMES,
    MAX_REPLY_MARKS,
    MAX_REPLY_OBJECTS,
    check_reply_size,
    check_values,
)
from ._adapter import Adapter
from ._failures import parse_body, provider_error
from ._framing import Frame
from ._prepared import Prepared

# Parts of an event end up in history, which must stay possible to encode and save.
_MAX_EVENT_DEPTH = 2 * MAX_DEPTH

_NOT_MARKS = bytes(set(range(256)) - set(b"{[,\r\n"))
_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*[<{[]")
_WRONG_SHAPE = (TypeError, LookupError, ValueError, AttributeError, OverflowError, RecursionError)


class TurnDecoding:
    """After `feed` raises, `take` still gives the events that came before the fault."""

    __slots__ = (
        "_decoder",
        "_frames",
        "_framing",
        "_marks",
        "_objects",
        "_patches",
        "_readers",
        "_run",
        "_size",
        "_unframed",
        "complete",
    )

    def __init__(self, adapter: Adapter, prepared: Prepared) -> None:
        request = prepared.request
        self._framing = adapter.framing()
        self._decoder = adapter.protocol.decoder(request)
        self._run = prepared._patches
        self._patches = self._run.active("stream", request)
        self._readers = [(one, one.apply(request)) for one in self._run.active("reply", request)]
        self._size = self._marks = self._frames = self._objects = 0
        self._unframed: bytearray | None = bytearray()
        self.complete = False

    def feed(self, data: bytes) -> None:
        """Take the next bytes of the body, or none for its clean end."""
        if not data:
            return self._end()
        self._size += len(data)
        # A short reply cannot do harm, so nearly all are spared the counting.
        if self._size > MAX_REPLY_FRAMES:
            self._check_totals(data)
        if self._unframed is not None:
            self._unframed += data[: MAX_ERROR_BYTES - len(self._unframed)]
        return self._process(self._framing.feed(data), last=False)

    def take(self) -> list[ModelEvent]:
        written = self._decoder.turn.events
        events = written.copy()
        written.clear()
        for patch, read in self._readers:
            if events and (changed := read(events)) is not events:
                self._run.trace[patch.id] = patch.reason
                events = changed
        return events

    def _check_totals(self, data: bytes) -> None:
        check_reply_size(self._size)
        self._marks += len(data.translate(None, _NOT_MARKS))
        if self._marks > MAX_REPLY_MARKS:
            raise MalformedResponseError(
                f"The reply has over {MAX_REPLY_MARKS:,} values and lines."
            )
        if self._objects > MAX_REPLY_OBJECTS:
            raise MalformedResponseError(f"The reply has over {MAX_REPLY_OBJECTS:,} JSON objects.")
        if self._frames > MAX_REPLY_FRAMES:
            raise MalformedResponseError(f"The reply has over {MAX_REPLY_FRAMES:,} events.")

    def _process(self, frames: Iterable[Frame], *, last: bool) -> None:
        decoder = self._decoder
        for frame in frames:
            self._unframed = None
            self._frames += 1
            if len(frame[1]) > MAX_DOCUMENT_VALUES:
                check_values(frame[1])
            try:
                if not self._patches and decoder.shortcut(frame):
                    continue
                chunk = decoder.decode(frame)
            except _WRONG_SHAPE as error:
                if last:
                    raise IncompleteError("The reply ended in the middle of an event.") from None
                raise _malformed(frame) from error
            # Counting brackets bounds the depth, and is far cheaper than finding it.
            brackets = frame[1].count(b"{") + frame[1].count(b"[")
            self._objects += brackets
            if brackets > _MAX_EVENT_DEPTH and nests_too_deeply(chunk, _MAX_EVENT_DEPTH):
                raise MalformedResponseError("The server sent an event that nests too deeply.")
            if self._patches:
                chunk = self._run.on_json(self._patches, chunk)
            try:
                if chunk is not None:
                    decoder.process(chunk)
            except _WRONG_SHAPE as error:
                raise _malformed(frame) from error
            if decoder.done:
                return self._finish()
        return None

    def _end(self) -> None:
        self._process(self._framing.close(), last=True)
        if self._unframed and _DOCUMENT.match(self._unframed):
            raise _not_a_stream(bytes(self._unframed))
        if not self.complete:
            self._finish()

    def _finish(self) -> None:
        try:
            if (ending := self._decoder.finish()) is None:
                raise IncompleteError("The reply ended before the model had finished.")
            self._decoder.turn.complete(*ending)
        except _WRONG_SHAPE as error:
            raise MalformedResponseError("The end of the reply breaks the protocol.") from error
        self.complete = True


def _malformed(frame: Frame) -> ModelError:
    shown = frame[1][:MAX_ERROR_BYTES].decode(errors="replace")
    return MalformedResponseError(f"The server sent a malformed event: {shown}")


def _not_a_stream(body: bytes) -> ModelError:
    parsed = parse_body(body)
    if isinstance(parsed, dict) and (parsed.get("error") or parsed.get("object") == "error"):
        return provider_error(parsed)
    return MalformedResponseError(
        f"The server sent a document, not an event stream. Check the base URL. It says: {parsed}"
    )
