"""One HTTP/1.1 connection: h11 on a Trio stream.

It has no async generator and no lock, so a cancellation at any point leaves only a socket to close.
"""

import errno
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult

import attrs
import h11
import trio

from uaifx.effect import open_plain_nursery
from uaifx.llm import IncompleteError, ModelConnectionError, ModelError, ModelTimeoutError

_MAX_HEAD_BYTES = 100 * 2**10
# Socket buffers take a body of this size whether or not the server reads it.
_SMALL_BODY_BYTES = 65536
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, h11.RemoteProtocolError)


class Address(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: SplitResult) -> "Address":
        host = (url.hostname or "").encode("idna").decode()
        return cls(url.scheme, host, url.port or (443 if url.scheme == "https" else 80))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@attrs.frozen
class Proxy:
    address: Address
    headers: dict[str, str] = attrs.field(repr=False)


class NoReply(ModelConnectionError):
    """The connection ended before one byte of a response."""


class Connection:
    __slots__ = ("_address", "_http", "_needs_data", "_socket", "idle_since", "stream")

    def __init__(self, address: Address, tcp: trio.SocketStream, stream: trio.abc.Stream) -> None:
        self._address = address
        self._socket = tcp.socket
        self.stream = stream
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self._needs_data = False
        self.idle_since = 0.0

    @classmethod
    async def open(
        cls,
        address: Address,
        proxy: Proxy | None,
        tls: ssl.SSLContext | None,
        seconds: float,
        tunnel: bool = False,
    ) -> "Connection":
        first = proxy.address if proxy else address
        place = f"{address} through the proxy {first}" if proxy else str(address)
        with trio.move_on_after(seconds):
            try:
                tcp = await trio.open_tcp_stream(first.host, first.port)
                try:
                    stream = await _secured(tcp, first, tls)
                    if proxy and (tunnel or address.scheme == "https"):
                        await cls(first, tcp, stream)._tunnel(address, proxy)
                        stream = await _secured(stream, address, tls)
                except BaseException:
                    tcp.socket.close()
                    raise
                return cls(address, tcp, stream)
            except (OSError, UnicodeError, trio.BrokenResourceError) as error:
                raise connect_failure(place, error) from error
        raise ModelTimeoutError(f"Could not connect to {place} within {seconds:g} s.")

    async def _tunnel(self, to: Address, proxy: Proxy) -> None:
        headers = [("host", str(to)), *proxy.headers.items()]
        head = h11.Request(method="CONNECT", target=str(to), headers=headers)
        if (status := (await self.request(head, b"")).status_code) >= 300:
            message = f"The proxy {proxy.address} refused to connect to {to}."
            failure = ModelConnectionError(message, status=status)
            failure.retryable = status >= 500
            raise failure

    async def request(self, head: h11.Request, body: bytes) -> h11.Response:
        pieces = self._http.send(head), self._http.send(h11.Data(body))
        if len(body) <= _SMALL_BODY_BYTES:
            await self._send(b"".join(pieces))
            return await self._receive_head()
        # A server that refuses a large body answers early, and then hangs up or stops reading.
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._send, *pieces)  # not joined, which would copy the body
            response = await self._receive_head()
            if response.status_code >= 300:
                nursery.cancel_scope.cancel()
        return response

    async def _send(self, *pieces: bytes) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # the reply says why
            for piece in pieces:
                await self.stream.send_all(piece)
            if self._http.our_state is h11.SEND_BODY:
                self._http.send(h11.EndOfMessage())

    async def _receive_head(self) -> h11.Response:
        http, answered = self._http, False
        try:
            while not isinstance(event := http.next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    data = bytes(await self.stream.receive_some())
                    answered = answered or bool(data)
                    http.receive_data(data)
        except _BROKEN as error:
            if answered:
                raise ModelConnectionError(f"{self._address} sent no valid HTTP reply.") from None
            raise NoReply(f"{self._address} closed the connection without a reply.") from error
        return event

    async def read(self) -> bytes:
        """All of the body that one read of the socket gives; empty at its end."""
        http = self._http
        pieces: list[bytes | bytearray] = []
        try:
            while http.their_state in (h11.SEND_BODY, h11.ERROR):
                if self._needs_data:  # kept from the last read, since asking h11 again is dear
                    if pieces:
                        break
                    http.receive_data(bytes(await self.stream.receive_some()))
                    self._needs_data = False
                event = http.next_event()
                if type(event) is h11.Data:
                    pieces.append(event.data)
                self._needs_data = event is h11.NEED_DATA
        except _BROKEN:
            # What came before the fault goes first; h11 raises again on the next read.
            if not pieces:
                raise IncompleteError("The connection dropped before the reply ended.") from None
        return b"".join(pieces)

    def recycle(self) -> bool:
        """Make it ready for another request, if the last exchange ended cleanly."""
        http = self._http
        if (
            http.our_state is h11.DONE
            and http.their_state is h11.DONE
            and not http.trailing_data[0]
        ):
            http.start_next_cycle()
            self.idle_since = trio.current_time()
            return True
        return False

    def hung_up(self) -> bool:
        """An idle socket is readable only if the server has closed it."""
        return self._socket.is_readable()

    def close(self) -> None:
        self._socket.close()


async def _secured(
    stream: trio.abc.Stream, peer: Address, tls: ssl.SSLContext | None
) -> trio.abc.Stream:
    if peer.scheme == "http":
        return stream
    assert tls is not None
    secure = trio.SSLStream(stream, tls, server_hostname=peer.host, https_compatible=True)
    await secure.do_handshake()
    return secure


def connect_failure(place: str, error: BaseException) -> ModelError:
    causes = list(_causes(error))
    if any(getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE) for cause in causes):
        return ModelConnectionError(
            f"Out of file descriptors while connecting to {place}. Raise `ulimit -n`, "
            "or pass Client(max_connections=)."
        )
    reason = str(causes[-1]).rstrip(".") or type(causes[-1]).__name__
    failure = ModelConnectionError(f"Could not connect to {place}: {reason}.")
    failure.retryable = not any(isinstance(c, ssl.SSLCertVerificationError) for c in causes)
    return failure


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        # httpcore keeps a cause only as the argument of its own error.
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
        error = next((one for one in inner if isinstance(one, BaseException)), error.__cause__)
