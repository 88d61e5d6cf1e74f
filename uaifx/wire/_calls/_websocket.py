"""JSON messages over a WebSocket: the `websockets` Trio client on a connection of ours."""

import logging
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import trio

from uaifx.effect import open_plain_nursery
from uaifx.llm import (
    IncompleteError,
    JsonObject,
    MalformedResponseError,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
    encode_json,
)

from .._adapting._failures import http_error, json_object, request_id_in
from .._http import HttpRequest, Timeouts
from .._limits import MAX_ERROR_BYTES
from .._transport._channel import Channel
from .._transport._pool import route
from ._exchange import stalled, without_output

_CLOSE_SECONDS = 0.25
_MAX_MESSAGE_BYTES = 16 * 2**20
_MAX_UNSENT_BYTES = 2**20
_NORMAL_CLOSURE, _MESSAGE_TOO_BIG = 1000, 1009

# websockets logs headers and frames, keys included. No logging configuration reaches this one.
_SILENT = logging.Logger("uaifx.websocket", logging.CRITICAL + 1)


class _Outbox(trio.abc.Stream):
    """A stream whose writes return at once, while a task carries them out.

    websockets does not read while one of its writes is blocked. With a server that does the same,
    a reader that once fell behind would wait for ever.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._unsent = bytearray()
        self._changed = trio.lowlevel.ParkingLot()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        while len(self._unsent) > _MAX_UNSENT_BYTES:
            await self._changed.park()
        self._unsent += data
        self._changed.unpark_all()

    async def wait_send_all_might_not_block(self) -> None:
        while self._unsent:
            await self._changed.park()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        return await self._channel.receive_some()  # websockets takes any amount

    async def aclose(self) -> None:
        self._channel.close()

    async def write_out(self) -> None:
        # It is for the reading side to say why a connection broke.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while True:
                while not self._unsent:
                    await self._changed.park()
                await self._channel.send_all(data := bytes(self._unsent))
                del self._unsent[: len(data)]
                self._changed.unpark_all()


class WebSocket:
    """One task may receive while others send."""

    def __init__(
        self, nursery: trio.Nursery, outbox: _Outbox, request: HttpRequest, timeouts: Timeouts
    ) -> None:
        from websockets.client import ClientProtocol
        from websockets.trio.client import ClientConnection
        from websockets.uri import WebSocketURI

        address, _, target = route(request.url)
        path, _, query = target.partition("?")
        uri = WebSocketURI(address.scheme == "https", address.host, address.port, path, query)
        protocol = ClientProtocol(uri, max_size=_MAX_MESSAGE_BYTES, logger=_SILENT)
        # While the reader is behind, pongs go unread, which must not count against the server.
        self._socket = ClientConnection(nursery, outbox, protocol, ping_timeout=None, max_queue=4)
        self._outbox = outbox
        self._request = request
        self.timeouts = timeouts
        self._owed_since = trio.current_time()
        self._blocked_since = math.inf
        self.request_id: str | None = None

    async def handshake(self) -> None:
        from websockets.exceptions import InvalidStatus, WebSocketException

        try:
            with trio.fail_after(self.timeouts.connect):
                await self._socket.handshake(self._request.wire_headers(), None)
        except trio.TooSlowError:
            raise ModelTimeoutError(
                f"The server did not accept a WebSocket within {self.timeouts.connect:g} s."
            ) from None
        except InvalidStatus as error:
            failure = self._refusal(error.response.status_code, bytes(error.response.body))
        except WebSocketException:
            failure = ModelConnectionError("The server gave no valid WebSocket handshake.")
        else:
            self.request_id = request_id_in(self._response_headers())
            return self._socket.start_keepalive()
        raise failure  # out here it has no context, which might quote a key

    async def post(self, message: JsonObject) -> None:
        """Queue a short message. If the connection is closed, `receive` says so."""
        from websockets.exceptions import ConnectionClosed

        if self._is_open():
            with suppress(ConnectionClosed):
                await self._socket.send(encode_json(message), text=True)

    async def send(self, message: JsonObject) -> None:
        """Wait until the network has taken `message`. On a closed connection that is for ever,
        so that no more input is used up while `receive` gets to the reason."""
        self._blocked_since = min(self._blocked_since, trio.current_time())
        await self.post(message)
        await self._outbox.wait_send_all_might_not_block()
        if not self._is_open():
            await trio.sleep_forever()
        self._blocked_since = math.inf

    @contextmanager
    def awaiting_input(self) -> Iterator[None]:
        """Within this the server may be silent, as long as it takes what is sent."""
        self._owed_since = math.inf
        yield
        self._owed_since = trio.current_time()

    async def receive(self) -> JsonObject:
        """The next message. Any end of the connection raises `IncompleteError`."""
        began, stall = trio.current_time(), self.timeouts.stall
        while True:
            since, now = max(began, min(self._owed_since, self._blocked_since)), trio.current_time()
            if now >= since + stall:
                raise stalled(stall)
            if now >= (limit := self._owed_since + self.timeouts.output):
                raise without_output(self.timeouts.output)
            with trio.move_on_at(min(min(since, now) + stall, limit)):
                if (message := await self._next()) is None:
                    raise self._early_end()
                return message

    async def receive_within(self, seconds: float) -> JsonObject | None:
        """Like `receive`, but None after a silence or at a normal close."""
        with trio.move_on_after(seconds):
            message = await self._next()
            if message is None and self._socket.close_code != _NORMAL_CLOSURE:
                raise self._early_end()
            return message
        return None

    async def _next(self) -> JsonObject | None:
        from websockets.exceptions import ConnectionClosed

        with suppress(ConnectionClosed):
            return json_object(await self._socket.recv(decode=False))
        return None

    def _is_open(self) -> bool:
        return self._socket.state.name == "OPEN"

    def _early_end(self) -> ModelError:
        protocol = self._socket.protocol
        if (close := protocol.close_rcvd) is not None:
            reason = f"code {close.code}: {close.reason}".removesuffix(": ")
            return IncompleteError(f"The server closed the connection too early ({reason}).")
        if protocol.close_sent and protocol.close_sent.code == _MESSAGE_TOO_BIG:
            return MalformedResponseError(
                f"The server sent a message of over {_MAX_MESSAGE_BYTES // 2**20} MiB."
            )
        return IncompleteError("The connection dropped before the reply ended.")

    def _response_headers(self) -> dict[str, str]:
        assert self._socket.response is not None
        return {name.lower(): value for name, value in self._socket.response.headers.raw_items()}

    def _refusal(self, status: int, body: bytes) -> ModelError:
        headers = self._response_headers()
        if status < 300:
            error: ModelError = MalformedResponseError(
                "The server has no WebSocket here. Check the base URL.", status=status
            )
        else:
            error = http_error(status, headers, body[:MAX_ERROR_BYTES])
        error.request_id = request_id_in(headers) or error.request_id
        return error


@asynccontextmanager
async def open_websocket(
    channel: Channel, request: HttpRequest, timeouts: Timeouts
) -> AsyncIterator[WebSocket]:
    """Takes over `channel`. A block that fails or is cancelled drops it without waiting."""
    try:
        async with open_plain_nursery() as nursery:
            outbox = _Outbox(channel)
            nursery.start_soon(outbox.write_out)
            socket = WebSocket(nursery, outbox, request, timeouts)
            yield socket
            with trio.move_on_after(_CLOSE_SECONDS):
                await socket._socket.aclose()
            nursery.cancel_scope.cancel()
    finally:
        channel.close()
