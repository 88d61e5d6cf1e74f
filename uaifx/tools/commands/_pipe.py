"""A bounded, in-memory byte pipe whose reader can tell an end from a break."""

import operator

import attrs
import trio

PIPE_BYTES = 64 * 2**10


@attrs.define(eq=False)
class _Shared:
    buffer: bytearray = attrs.Factory(bytearray)
    changed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    writing: bool = True
    reading: bool = True
    broken: str | None = None


class _OneAtATime:
    _busy = False

    def __enter__(self) -> None:
        if self._busy:
            raise trio.BusyResourceError("Another task is using this stream.")
        self._busy = True

    def __exit__(self, *_: object) -> None:
        self._busy = False


def pipe() -> "tuple[PipeWriter, PipeReader]":
    """Two connected streams. The writer waits while 64 KiB are unread."""
    shared = _Shared()
    return PipeWriter(shared), PipeReader(shared)


class PipeWriter(trio.abc.SendStream):
    """Writing raises `trio.BrokenResourceError` once the reader has closed."""

    def __init__(self, shared: _Shared) -> None:
        self._shared = shared
        self._turn = _OneAtATime()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """A checkpoint. If it is cancelled, part of `data` may have been sent."""
        with self._turn, memoryview(data).cast("B") as view:
            sent = 0
            while True:
                await self._wait_for_room()
                room = PIPE_BYTES - len(self._shared.buffer)
                self._shared.buffer += view[sent : sent + room]
                self._shared.changed.unpark_all()
                if (sent := sent + room) >= len(view):
                    return

    async def wait_send_all_might_not_block(self) -> None:
        with self._turn:
            await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        shared = self._shared
        await trio.lowlevel.checkpoint()
        while shared.writing and len(shared.buffer) >= PIPE_BYTES:
            await shared.changed.park()
        if not shared.writing:
            raise trio.ClosedResourceError("This stream was closed.")
        if not shared.reading:
            raise trio.BrokenResourceError("The reader has closed the stream.")

    def abort(self, reason: str) -> None:
        """End the stream as failed: after what was written, reading raises. Once ended, a no-op."""
        if self._shared.writing:
            self._shared.broken = reason
            self.close()

    def close(self) -> None:
        self._shared.writing = False
        self._shared.changed.unpark_all()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()


class PipeReader(trio.abc.ReceiveStream):
    """Reading raises `trio.BrokenResourceError` where the writer aborted."""

    def __init__(self, shared: _Shared) -> None:
        self._shared = shared
        self._turn = _OneAtATime()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """A checkpoint. If it is cancelled, nothing was taken."""
        if max_bytes is not None and operator.index(max_bytes) < 1:
            raise ValueError(f"max_bytes must be at least 1, not {max_bytes}.")
        shared = self._shared
        with self._turn:
            await trio.lowlevel.checkpoint()
            while shared.reading and shared.writing and not shared.buffer:
                await shared.changed.park()
        if not shared.reading:
            raise trio.ClosedResourceError("This stream was closed.")
        if not shared.buffer and shared.broken is not None:
            raise trio.BrokenResourceError(shared.broken)
        chunk = bytes(shared.buffer[:max_bytes])
        del shared.buffer[: len(chunk)]
        shared.changed.unpark_all()
        return chunk

    async def aclose(self) -> None:
        self._shared.reading = False
        self._shared.buffer.clear()
        self._shared.changed.unpark_all()
        await trio.lowlevel.checkpoint()


def holding(data: bytes) -> PipeReader:
    """A stream that gives `data` and ends."""
    return PipeReader(_Shared(bytearray(data), writing=False))
