"""The quick way through a run of deltas that all extend one part, which is most of any reply."""

from typing import Generic, TypeVar

import msgspec

from uaifx.llm import Request
from uaifx.wire import Decoder, Frame

from ._records import RecordCount

Run = TypeVar("Run")

_NOT_DATA = frozenset(["error", "ping", "keepalive"])


class DeltaDecoder(Decoder, Generic[Run]):
    """After `process` has placed a delta, the like of it is decoded as a type and written at once.

    The type admits only events with which `process` would do nothing else. Any other goes the
    long way, and ends the run. So do all events in a subclass, whose overrides must see them.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._records = RecordCount()
        self._run: Run | None = None
        self._takes_shortcuts = "_extend" in vars(type(self))

    def shortcut(self, frame: Frame) -> bool:
        if (run := self._run) is None:
            return False
        try:
            if frame[0] not in _NOT_DATA and self._takes_shortcuts and self._extend(run, frame[1]):
                return True
        except (msgspec.DecodeError, ValueError):
            pass
        self._run = None
        return False

    def _extend(self, run: Run, data: bytes) -> bool:
        """Write the delta in `data`, if it is one that continues `run`."""
        raise NotImplementedError
