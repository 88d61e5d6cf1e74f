"""Keeps the two ends of an output, however long it is."""

import re
from collections.abc import Awaitable, Callable
from typing import Generic, Literal, TypeAlias, cast

import attrs
import trio
from trio.abc import ReceiveStream, SendStream
from typing_extensions import TypeVar

from ._declaration import ToolRuntimeError

A = TypeVar("A", covariant=True)
E = TypeVar("E", covariant=True, default=Exception)

COLLECT_LIMIT = 2**20

_WORD_END = re.compile(rb"[\s\"']")
_LONGEST_WORD = 2048

Sink: TypeAlias = SendStream | Callable[[bytes], Awaitable[object]]
"""A stream, or a function such as an async file's `write`."""


@attrs.frozen
class Captured:
    """One output. `omitted` of its `size` bytes were dropped between `head` and `tail`.

    Its `outcome` is `complete` if it ended in order, with a result or a declared error, and `cut`
    if bytes were dropped. It is `failed` if the sink raised, the handler called `abort`, or the
    call failed in another way while it was open. A sink that fails does not stop the command,
    unless it fails as a broken pipe.
    """

    head: bytes = b""
    tail: bytes = b""
    size: int = 0
    omitted: int = 0
    error: Exception | None = attrs.field(default=None, eq=False)
    """Why the output or its sink failed."""

    @property
    def outcome(self) -> Literal["complete", "cut", "failed"]:
        return "failed" if self.error is not None else "cut" if self.omitted else "complete"

    @property
    def data(self) -> bytes:
        """The whole output. Raises `ValueError` if it is not whole; `head` and `tail` never do."""
        if self.error is not None or len(self.head) < self.size:
            why = self.error or f"only {len(self.head + self.tail)} of {self.size} bytes were kept"
            raise ValueError(f"The output is not whole: {why}") from self.error
        return self.head

    @property
    def text(self) -> str:
        """What was kept, as UTF-8, with a note where it was cut or failed."""
        cut = f"\n[... {self.omitted} of {self.size} bytes left out ...]\n" if self.omitted else ""
        failed = "" if self.error is None else f"\n[... incomplete: {self.error}]"
        return (
            self.head.decode(errors="replace") + cut + self.tail.decode(errors="replace") + failed
        )


@attrs.frozen
class Collected(Generic[A, E]):
    """A finished call: its result or `failure`, and how each output fared."""

    _value: A | None
    failure: ToolRuntimeError[E] | None
    stdout: Captured
    stderr: Captured

    @property
    def result(self) -> A:
        """Raises `failure`, if there is one."""
        if self.failure is not None:
            raise self.failure
        return cast(A, self._value)


class Capture(SendStream):
    """Takes any number of bytes without waiting, and keeps `limit` of them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._closed = False
        self.error: Exception | None = None

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.wait_send_all_might_not_block()
        self.keep(data)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError("This stream was closed.")

    async def aclose(self) -> None:
        self._closed = True
        await trio.lowlevel.checkpoint()

    def abort(self, reason: str) -> None:
        if not self._closed:
            self._closed, self.error = True, trio.BrokenResourceError(reason)

    def keep(self, data: bytes | bytearray | memoryview) -> None:
        view, tail_size = memoryview(data).cast("B"), self._limit // 2
        room = self._limit - tail_size - len(self._head)
        self._size += len(view)
        self._head += view[:room]
        self._tail += view[max(room, len(view) - tail_size) :]
        del self._tail[: max(0, len(self._tail) - tail_size)]

    def captured(self, limit: int | None = None) -> Captured:
        limit = self._limit if limit is None else min(limit, self._limit)
        kept = bytes(self._head + self._tail)
        if self._size <= limit:
            return Captured(kept, b"", self._size, 0, self.error)
        head, tail = kept[: limit - limit // 2], kept[len(kept) - limit // 2 :]
        return Captured(head, tail, self._size, self._size - limit, self.error)


def at_word_ends(captured: Captured) -> Captured:
    """Without the words that a cut has split. Redaction would not know half of a secret."""
    if not captured.omitted:
        return captured
    head, tail = _without_first_word(captured.head[::-1])[::-1], _without_first_word(captured.tail)
    omitted = captured.size - len(head) - len(tail)
    return attrs.evolve(captured, head=head, tail=tail, omitted=omitted)


def _without_first_word(data: bytes) -> bytes:
    end = _WORD_END.search(data, 0, _LONGEST_WORD)
    return data if end is None else data[end.start() :]


async def drain(stream: ReceiveStream, sink: Sink | None, limit: int) -> Captured:
    """Read `stream` to its end. Failures of either side become the outcome."""
    capture = Capture(limit if sink is None else 0)
    write = sink.send_all if isinstance(sink, SendStream) else sink
    try:
        async for chunk in stream:
            capture.keep(chunk)
            if write is not None and capture.error is None:
                try:
                    await write(bytes(chunk))
                except (trio.BrokenResourceError, BrokenPipeError):
                    await stream.aclose()  # nobody listens any more, which the command must hear
                    raise
                except Exception as error:
                    capture.error = error
    except (trio.BrokenResourceError, trio.ClosedResourceError, BrokenPipeError) as error:
        capture.error = capture.error or error
    return capture.captured() if sink is None else attrs.evolve(capture.captured(), omitted=0)
