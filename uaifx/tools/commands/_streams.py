"""Byte streams as the handles of a call."""

import copy
from collections.abc import Callable
from types import TracebackType
from typing import Self

import attrs
import trio
from trio.abc import ReceiveStream, SendStream

from .._handles import Handle, HandleConsumed
from ._pipe import PIPE_BYTES, PipeWriter


class _StreamHandle(Handle):
    broke = False
    """Whether the other end has failed or left."""
    _given_away = False

    def moved(self) -> Self:
        self._check_owned()
        fresh = copy.copy(self)
        self.consumed = self._given_away = True
        return fresh

    def _check_owned(self) -> None:
        if self._given_away:
            raise HandleConsumed("This stream was forwarded, so it is no longer ours to use.")


class Input(_StreamHandle, ReceiveStream):
    """A stream to read. It is consumed when it is read or reaches a handler."""

    def __init__(self, stream: ReceiveStream) -> None:
        self._stream = stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        self._check_owned()
        self.consumed = True
        try:
            size = PIPE_BYTES if max_bytes is None else max_bytes
            with self.busy():
                return bytes(await self._stream.receive_some(size))
        except trio.BrokenResourceError:
            self.broke = True
            raise

    async def aclose(self) -> None:
        """Once the stream was forwarded, closing it is up to its new owner."""
        if self._given_away:
            await trio.lowlevel.checkpoint()
        else:
            self.consumed = True
            await self._stream.aclose()

    def wrap(self, wrapper: Callable[[ReceiveStream], ReceiveStream]) -> "Input":
        """The handle to forward in place of this one, which `wrapper` takes over."""
        return Input(wrapper(self.moved()))

    def map(self, change: Callable[[bytes], bytes]) -> "Input":
        """`wrap` for a function of each chunk. Chunks may split anywhere."""
        return self.wrap(lambda stream: _MappedInput(stream, change))


class Output(_StreamHandle, SendStream):
    """A stream to write. It is consumed when it is written or ended, so until then a retry is fine.

    A handler need not close it: it ends with the call.
    """

    def __init__(self, stream: SendStream, on_abort: Callable[[str], None] | None = None) -> None:
        self._stream = stream
        self._on_abort = stream.abort if isinstance(stream, Output | PipeWriter) else on_abort
        self._lender: Output | None = None

    def delivered(self) -> Self:
        lent = copy.copy(self)
        lent._lender = self
        return lent

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if not data:
            return await trio.lowlevel.checkpoint()
        self._claim()
        try:
            with self.busy():
                await self._stream.send_all(data)
        except trio.BrokenResourceError:
            self.broke = True
            raise

    async def wait_send_all_might_not_block(self) -> None:
        self._check_owned()
        await self._stream.wait_send_all_might_not_block()

    def abort(self, reason: str) -> None:
        """End this output as failed. The call's result and its other output are not affected."""
        self._claim()
        if self._on_abort is None:
            raise trio.BrokenResourceError(reason)  # the reader cannot be told, so the call fails
        self._on_abort(reason)

    async def aclose(self) -> None:
        if self._given_away:
            await trio.lowlevel.checkpoint()
        else:
            self._claim()
            await self._stream.aclose()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:  # otherwise the reader would take a part for the whole
            await self.aclose()

    def wrap(self, wrapper: Callable[[SendStream], SendStream]) -> "Output":
        """The handle to forward in place of this one. `wrapper` writes to the stream it is given.

        If it holds bytes back, flush it once `next` has returned.
        """
        self._check_owned()
        return Output(wrapper(self), self.abort)

    def map(self, change: Callable[[bytes], bytes]) -> "Output":
        """`wrap` for a function of each chunk. Chunks may split anywhere."""
        return self.wrap(lambda stream: _MappedOutput(stream, change))

    def _claim(self) -> None:
        self._check_owned()
        if not self.consumed and self._lender is not None:
            if self._lender.consumed:
                raise HandleConsumed("Another attempt at this call has written to the stream.")
            self._lender._claim()
        self.consumed = True


@attrs.frozen
class Stdio:
    """A handler's streams. Using one that its command does not declare raises `TypeError`."""

    stdin: Input
    stdout: Output
    stderr: Output


@attrs.frozen
class Undeclared(trio.abc.Stream):
    name: str

    def _refusal(self) -> TypeError:
        return TypeError(f"To use {self.name}, declare it: @command({self.name}=True).")

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        raise self._refusal()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        raise self._refusal()

    async def wait_send_all_might_not_block(self) -> None:
        raise self._refusal()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


@attrs.frozen
class _MappedInput(ReceiveStream):
    stream: ReceiveStream
    change: Callable[[bytes], bytes]
    ready: bytearray = attrs.Factory(bytearray)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        # An empty chunk would mean the end, so one that `change` empties is skipped.
        while not self.ready and (chunk := await self.stream.receive_some(max_bytes)):
            self.ready.extend(self.change(bytes(chunk)))
        taken = bytes(self.ready[:max_bytes])
        del self.ready[: len(taken)]
        return taken

    async def aclose(self) -> None:
        await self.stream.aclose()


@attrs.frozen
class _MappedOutput(SendStream):
    stream: SendStream
    change: Callable[[bytes], bytes]

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.stream.send_all(self.change(bytes(data)))

    async def wait_send_all_might_not_block(self) -> None:
        await self.stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self.stream.aclose()
