"""Stdout and stderr, written in order by one thread, so a stalled reader never blocks Trio."""

import io
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import trio

_BACKLOG_BYTES = 64 * 2**10


class Sink(io.TextIOBase):
    """One of the two streams. Any thread may write to it, and that never blocks."""

    encoding = "utf-8"

    def __init__(self, fd: int, encoding: str, send: Callable[[int, bytes], None]) -> None:
        self.encoding = encoding
        self._fd = fd
        self._send = send

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def write(self, text: str) -> int:
        self._send(self._fd, text.encode(self.encoding, "backslashreplace"))
        return len(text)


class Output:
    """Owns the real stdout. Whatever else prints there, such as a tool, goes to stderr."""

    def __init__(self) -> None:
        self.failure: OSError | None = None
        """Why stdout takes no more."""
        self.on_failure: Callable[[], None] = lambda: None
        """Called in the writing thread."""
        self._queue: deque[tuple[int, bytes]] = deque()
        self._unwritten = 0
        self._writing: int | None = None
        self._changed = threading.Condition()
        self._held: list[tuple[int, bytes]] | None = None
        self._held_bytes = 0
        self._released = trio.Event()

        # If a standard stream was closed, the next file to be opened would take its place.
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(spare)
        self.stdout = Sink(os.dup(1), getattr(sys.stdout, "encoding", "utf-8"), self._send)
        self.stderr = Sink(2, getattr(sys.stderr, "encoding", "utf-8"), self._send)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        threading.Thread(target=self._write_forever, name="uaifx output", daemon=True).start()

    async def drain(self, backlog: int = _BACKLOG_BYTES) -> None:
        """Wait until at most `backlog` bytes are unwritten. Cancelling it loses nothing."""
        while self._held_bytes > backlog:
            await self._released.wait()
        await self.written(backlog)

    async def written(self, backlog: int = 0) -> None:
        """As `drain`, but not counting what `reserved` holds back."""
        if self._unwritten > backlog:
            await trio.to_thread.run_sync(self.wait, backlog, abandon_on_cancel=True)

    def wait(self, backlog: int = 0, patience: float | None = None) -> None:
        """After `patience` seconds it gives up on a stalled reader, but not on a late thread."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._unwritten <= backlog, patience):
                if self._writing is not None and not _has_room(self._writing):
                    return

    @contextmanager
    def reserved(self) -> Iterator[Sink]:
        """Only the sink that this gives reaches the terminal. The rest follows after the block."""
        held = self._held = []
        self._released = trio.Event()
        try:
            with redirect_stdout(self.stderr), redirect_stderr(self.stderr):
                yield Sink(2, self.stderr.encoding, self._enqueue)
        finally:
            with self._changed:
                self._held, self._held_bytes = None, 0
                for fd, data in held:
                    self._enqueue(fd, data)
            self._released.set()

    def _send(self, fd: int, data: bytes) -> None:
        with self._changed:
            if self._held is not None and os.isatty(fd):
                self._held.append((fd, data))
                self._held_bytes += len(data)
            else:
                self._enqueue(fd, data)

    def _enqueue(self, fd: int, data: bytes) -> None:
        with self._changed:
            self._queue.append((fd, data))
            self._unwritten += len(data)
            self._changed.notify_all()

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                fd, data = self._queue.popleft()
                self._writing, pieces = fd, [data]
                while self._queue and self._queue[0][0] == fd:
                    pieces.append(self._queue.popleft()[1])
            data = b"".join(pieces)
            try:
                _write_all(fd, data)
            except OSError as error:
                if fd == self.stdout.fileno() and self.failure is None:
                    self.failure = error
                    self.on_failure()
            with self._changed:
                self._writing = None
                self._unwritten -= len(data)
                self._changed.notify_all()


def _has_room(fd: int) -> bool:
    return os.name == "posix" and bool(select.select([], [fd], [], 0)[1])


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # another program left the shared descriptor non-blocking
            select.select([], [fd], [])
