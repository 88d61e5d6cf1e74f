"""Converse answers a request that is not streamed with one JSON document."""

from collections.abc import Iterator

from uaifx.wire import Frame, check_frame_size
from uaifx.wire.aws import AwsEventStream

WHOLE_REPLY = "converseResponse"


class EventsOrDocument:
    """No event begins with `{`, since its first byte is the highest of its length."""

    __slots__ = ("_document", "_events")

    def __init__(self) -> None:
        self._events: AwsEventStream | None = None
        self._document = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        if self._events is None and not (self._document or data.startswith(b"{")):
            self._events = AwsEventStream()
        if self._events is not None:
            return self._events.feed(data)
        self._document += data
        check_frame_size(len(self._document))
        return iter(())

    def close(self) -> Iterator[Frame]:
        if self._document:
            yield WHOLE_REPLY, bytes(self._document)
