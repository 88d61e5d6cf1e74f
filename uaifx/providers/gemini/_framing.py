"""Gemini reports a failure in mid-stream as bare JSON, which is no event."""

import re
from collections.abc import Iterator

from uaifx.wire import Frame, ServerSentEvents

_BARE_ERROR = re.compile(rb'\n(\{\s*"error".*)', re.DOTALL)
_TAIL_BYTES = 8192


class EventsThenError:
    """Server-sent events, and then the error document that the body may end in."""

    __slots__ = ("_events", "_tail")

    def __init__(self) -> None:
        self._events = ServerSentEvents()
        self._tail = b""

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        return self._events.feed(data)

    def close(self) -> Iterator[Frame]:
        yield from self._events.close()
        if error := _BARE_ERROR.search(self._tail):
            yield "error", error[1]
