"""One HTTP/1.1 connection. llhttp, through httptools, parses the replies.

It has no async generator and no lock, so a cancellation at any point leaves only a socket to close.
"""

import errno
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult

import attrs
import httptools
import trio

from uaifx._frozen import frozen
from uaifx.effect import open_plain_nursery
from uaifx.llm import IncompleteError, ModelConnectionError, ModelError, ModelTimeoutError

from ._channel import Channel

_MAX_HEAD_BYTES = 100 * 2**10
_JOINED_BODY_BYTES = 2**16  # a larger body is not copied to go in one write with its head
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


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


@frozen
class Proxy:
    address: Address
    headers: dict[str, str] = attrs.field(repr=False)


class NoReply(ModelConnectionError):
    """The connection ended before one byte of a response."""


class ResponseParser:
    """Takes the bytes of one response. The `on_` methods are llhttp's callbacks. No I/O."""

    __slots__ = (
        "_framing_bytes",
        "_parser",
        "broken",
        "complete",
        "headers",
        "keep_alive",
        "on_body",
        "pieces",
        "status",
    )

    def __init__(self) -> None:
        self.status = 0
        """0 until the head has come."""
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.complete = self.broken = self.keep_alive = False
        self.on_body = self.pieces.append
        self._framing_bytes = 0
        self._parser = httptools.HttpResponseParser(self)
        # Harmless habits of small servers. They are dangerous only to whoever passes a message on.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        if not data:
            # A body that states no length ends with its connection.
            chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
            self.complete = bool(self.status) and not (chunked or "content-length" in self.headers)
            self.broken, self.keep_alive = not self.complete, False
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.broken, self.keep_alive = not self.complete, False
        # Headers, interim responses, chunk extensions and trailers could each go on for ever.
        self._framing_bytes = 0 if self.pieces else self._framing_bytes + len(data)
        if self._framing_bytes > _MAX_HEAD_BYTES:
            self.broken = True

    def close(self) -> None:
        with suppress(AttributeError):
            del self._parser  # it refers back to us, and a cycle would wait for the collector

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a response that nobody asked for")
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)


class Connection:
    """Carries one request at a time."""

    __slots__ = ("_address", "channel", "response")

    response: ResponseParser
    """To the latest request."""

    def __init__(self, address: Address, channel: Channel) -> None:
        self._address = address
        self.channel = channel

    @classmethod
    async def open(
        cls,
        address: Address,
        proxy: Proxy | None,
        tls: ssl.SSLContext | None,
        seconds: float,
        tunnel: bool = False,
    ) -> "Connection":
        """`seconds` covers the name's lookup, TCP, the proxy's answer and TLS."""
        first = proxy.address if proxy else address
        place = f"{address} through the proxy {first}" if proxy else str(address)
        with trio.move_on_after(seconds):
            try:
                channel = Channel(await trio.open_tcp_stream(first.host, first.port))
                try:
                    await _secure(channel, first, tls)
                    if proxy and (tunnel or address.scheme == "https"):
                        await cls(first, channel)._tunnel(address, proxy)
                        await _secure(channel, address, tls)
                except BaseException:
                    channel.close()
                    raise
                return cls(address, channel)
            except (OSError, UnicodeError, trio.BrokenResourceError) as error:
                raise connect_failure(place, error) from error
        raise ModelTimeoutError(f"Could not connect to {place} within {seconds:g} s.")

    async def _tunnel(self, to: Address, proxy: Proxy) -> None:
        await self.request(f"CONNECT {to}", {"host": str(to), **proxy.headers}, b"")
        self.response.close()
        if (status := self.response.status) >= 300:
            message = f"The proxy {proxy.address} refused to connect to {to}."
            failure = ModelConnectionError(message, status=status)
            failure.retryable = status >= 500
            raise failure

    async def request(self, line: str, headers: Mapping[str, str], body: bytes) -> None:
        """Send, and wait for the head of the `response`. The headers must have been checked."""
        await trio.lowlevel.checkpoint_if_cancelled()
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{line} HTTP/1.1\r\n{fields}\r\n".encode("ascii")
        pieces = (head, body) if len(body) > _JOINED_BODY_BYTES else (head + body,)
        self.response, blocked = ResponseParser(), False
        with suppress(*_BROKEN):  # the reply says why
            blocked = not self.channel.send_nowait(*pieces)
        if not blocked:
            return await self._receive_head()
        # A server that refuses a large body answers early, and then hangs up or stops reading.
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._send_rest)
            await self._receive_head()
            if self.response.status >= 300:
                nursery.cancel_scope.cancel()
        return None

    async def _send_rest(self) -> None:
        with suppress(*_BROKEN):
            await self.channel.flush()

    async def _receive_head(self) -> None:
        response, answered = self.response, False
        with suppress(*_BROKEN):
            while not (response.status or response.broken):
                data = await self.channel.receive_some()
                answered = answered or bool(data)
                response.feed(data)
        if not answered:
            raise NoReply(f"{self._address} closed the connection without a reply.")
        if not response.status:
            raise ModelConnectionError(f"{self._address} sent no valid HTTP reply.")

    async def read(self) -> bytes:
        """All of the body that one read of the socket gives; empty at its end."""
        response = self.response
        pieces = response.pieces
        while not (pieces or response.complete):  # what came before a fault goes first
            if response.broken:
                raise IncompleteError("The connection dropped before the reply ended.")
            try:
                response.feed(await self.channel.receive_some())
            except _BROKEN:
                response.broken = True
        data = b"".join(pieces)
        pieces.clear()
        return data


async def _secure(channel: Channel, peer: Address, tls: ssl.SSLContext | None) -> None:
    if peer.scheme == "https":
        assert tls is not None
        await channel.start_tls(tls, peer.host)


def lacks_descriptors(error: BaseException) -> bool:
    numbers = (getattr(cause, "errno", None) for cause in _causes(error))
    return any(number in (errno.EMFILE, errno.ENFILE) for number in numbers)


def connect_failure(place: str, error: BaseException) -> ModelError:
    causes = list(_causes(error))
    if lacks_descriptors(error):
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
