"""The bounded buffer between a run and a client that may read slowly, or not at all."""

import math
from typing import Self

import trio

_BUFFER_BYTES = 64 * 2**10
_LINGER_SECONDS = 30
"""How much longer than its run a stalled client is kept, in case it comes for the last record."""


class Outbox:
    """Frames on their way to the client. A read takes all that wait, so a burst is one write."""

    def __init__(self, heartbeat: bytes, interval: float, stall_timeout: float) -> None:
        self.patience = stall_timeout + _LINGER_SECONDS
        """The seconds that any one send may take."""
        self.sending = trio.CancelScope(relative_deadline=self.patience)
        """For the reader's loop. It is cancelled if one send takes too long."""
        self._heartbeat = heartbeat
        self._interval = interval
        self.stall_timeout = stall_timeout
        self._buffer = bytearray()
        self._closed = False
        self._for_frames = trio.lowlevel.ParkingLot()
        self._for_room = trio.lowlevel.ParkingLot()

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= _BUFFER_BYTES

    def put(self, frame: bytes) -> None:
        if frame and not self._buffer:
            self._for_frames.unpark_all()
        self._buffer += frame

    def close(self) -> None:
        self._closed = True
        self._for_frames.unpark_all()

    async def wait_for_room(self, seconds: float = math.inf) -> bool:
        if self.is_full:
            with trio.move_on_after(seconds):
                await self._for_room.park()
        return not self.is_full

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        self.sending.deadline = math.inf
        if self._buffer or self._closed:
            await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_after(self._interval):
                await self._for_frames.park()
        if self._closed and not self._buffer:
            raise StopAsyncIteration
        chunk = bytes(self._buffer) or self._heartbeat
        self._buffer.clear()
        self._for_room.unpark_all()
        self.sending.relative_deadline = self.patience
        return chunk
