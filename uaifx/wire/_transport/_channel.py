"""A TCP connection, with TLS on it once, twice (through an HTTPS proxy) or not at all.

A paced stream wakes us for every token, so a read does as little as it can: one wait, one `recv`,
and OpenSSL's work on that buffer. `trio.SSLStream` takes two locks and a second trip through the
scheduler for the same. It needs them because it can go on after a cancelled write; we close the
connection instead.
"""

import socket
import ssl
from collections import deque

import trio
from trio.lowlevel import wait_readable, wait_writable

_READ_BYTES = 2**16
_RECORD_BYTES = 2**14  # the most that one TLS record holds
_ENCRYPT_BYTES = 2**16  # OpenSSL's buffer never shrinks, so a large body goes in slices


class _Tls:
    """OpenSSL between two buffers. No I/O."""

    __slots__ = ("ended", "incoming", "outgoing", "session")

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)
        self.ended = False

    def encrypt(self, data: bytes | memoryview) -> bytes:
        if data:
            self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        incoming, pieces = self.incoming, []
        incoming.write(data)
        try:
            while incoming.pending:
                if not (piece := self.session.read(_RECORD_BYTES)):
                    self.ended = True
                    break
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        return b"".join(pieces)


class Channel:
    """One task may read while another writes. A fault is a `trio.BrokenResourceError`."""

    __slots__ = ("_closed", "_ended", "_flushing", "_queued", "_socket", "_tls", "_unsent")

    def __init__(self, tcp: trio.SocketStream) -> None:
        old = tcp.socket
        self._socket = socket.socket(old.family, old.type, old.proto, old.detach())
        self._socket.setblocking(False)
        self._tls: list[_Tls] = []  # nearest to the socket first
        self._queued: deque[memoryview] = deque()
        self._unsent: bytes | memoryview = b""  # encrypted already
        self._closed = self._ended = self._flushing = False

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """`context` checks the certificate, and that it is for `host`. Raises `ssl.SSLError`."""
        tls = _Tls(context, host)
        while True:
            try:
                tls.session.do_handshake()
            except ssl.SSLWantReadError:
                await self.send_all(tls.outgoing.read())
                if data := await self.receive_some():
                    tls.incoming.write(data)
                else:
                    tls.incoming.write_eof()
            else:
                await self.send_all(tls.outgoing.read())
                return self._tls.append(tls)

    async def receive_some(self) -> bytes:
        """What has arrived; empty at the end."""
        while not (self._ended or self._closed):
            await wait_readable(self._socket)
            try:
                data = self._socket.recv(_READ_BYTES)
                self._ended = not data
                for tls in self._tls:
                    data = tls.decrypt(data)
                    self._ended |= tls.ended
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error
            if data:
                return data
            if not (self._ended or self._flushing) and any(t.outgoing.pending for t in self._tls):
                await self.send_all(b"")  # the server renews the session, and waits for our part
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError
        return b""

    async def send_all(self, data: bytes) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self.send_nowait(data):
            await self.flush()

    def send_nowait(self, *pieces: bytes) -> bool:
        """Queue `pieces`, and send what the socket takes now. False means: call `flush`."""
        self._queued.extend(map(memoryview, pieces))
        try:
            while self._unsent or self._queued:
                unsent = self._unsent = self._unsent or self._next_to_send()
                self._unsent = memoryview(unsent)[self._socket.send(unsent) :] or b""
        except BlockingIOError:
            return False
        except OSError as error:
            raise trio.BrokenResourceError from error
        return True

    async def flush(self) -> None:
        self._flushing = True  # it stays so after a cancellation, since the rest must not be sent
        while not self.send_nowait():
            await wait_writable(self._socket)
        self._flushing = False

    def _next_to_send(self) -> bytes | memoryview:
        data: bytes | memoryview = (piece := self._queued.popleft())
        if self._tls and len(piece) > _ENCRYPT_BYTES:
            data = piece[:_ENCRYPT_BYTES]
            self._queued.appendleft(piece[_ENCRYPT_BYTES:])
        for tls in reversed(self._tls):
            data = tls.encrypt(data)
        return data

    def is_reusable(self) -> bool:
        return not (self._ended or self._closed or self._unsent or self._queued)

    def is_quiet(self) -> bool:
        """Whether nothing has come. On an idle connection, only a goodbye does."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
