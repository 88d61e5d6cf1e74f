"""Calls to a provider that are not model turns, under the same rules as those that are."""

import functools
import typing
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import attrs
import trio

from uaifx._frozen import frozen
from uaifx.effect import open_plain_nursery
from uaifx.llm import Model, ModelError, Request, UnsupportedError

from .._adapting._adapter import COMMON_HEADERS
from .._adapting._auth import Auth
from .._adapting._endpoint import join_url
from .._adapting._failures import parse_body, request_id_in, unexpected
from .._http import Http, HttpRequest, HttpResponse, Timeouts
from .._limits import MAX_ERROR_BYTES, MAX_REPLY_BYTES, check_reply_size
from .._retrying import Retrier
from .._transport._pool import Pool
from ._exchange import label_error, refusal, release, stalled, without_credentials, without_output
from ._in_flight import InFlight
from ._websocket import WebSocket, open_websocket

T = typing.TypeVar("T")


class Body:
    """The body of a successful response."""

    def __init__(self, response: HttpResponse, timeouts: Timeouts) -> None:
        self.media_type = response.headers.get("content-type", "").split(";")[0].strip().lower()
        self._response = response
        self._timeouts = timeouts
        self._patience = timeouts.output

    async def read(self) -> bytes:
        """The next bytes; empty at a clean end.

        We cannot tell output from padding here, so `Timeouts.output` limits all reads together.
        """
        stall, began = self._timeouts.stall, trio.current_time()
        with trio.move_on_after(min(stall, self._patience)):
            data = await self._response.read()
            self._patience = max(0, self._patience - (trio.current_time() - began))
            return data
        raise stalled(stall) if stall <= self._patience else without_output(self._timeouts.output)

    async def read_all(self) -> bytes:
        check_reply_size(len(data := await self._read_past(MAX_REPLY_BYTES)))
        return data

    async def unexpected(self, wanted: str) -> ModelError:
        """The error for a body of the wrong type, which may well say what went wrong."""
        return unexpected(parse_body(await self._read_past(MAX_ERROR_BYTES)), wanted)

    async def _read_past(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) <= limit and (data := await self.read()):
            body += data
        return bytes(body)


class Dialogue(typing.Protocol):
    """One side of a WebSocket protocol."""

    async def begin(self, socket: WebSocket) -> None:
        """Set the session up. It is retried, so it must not touch the caller's input."""
        ...

    async def talk(self, socket: WebSocket) -> None:
        """Send the caller's input. Its errors are the caller's own, and pass unchanged."""
        ...

    async def listen(self, socket: WebSocket) -> None:
        """Runs beside `talk`, and ends the session by returning."""
        ...


@frozen
class Remote:
    """One model's server, reached with a client's connections, timeouts and retries.

    Its calls do not count toward `max_connections`: a turn that held the last slot would wait for
    ever for its own text to be spoken.
    """

    model: Model
    _auth: Auth = attrs.field(repr=False)
    _http: Callable[[], Http] = attrs.field(repr=False)
    timeouts: Timeouts = attrs.field(repr=False)
    _retrier: Retrier = attrs.field(repr=False)
    _in_flight: InFlight = attrs.field(repr=False)

    async def post(
        self,
        path: str,
        content_type: str,
        content: bytes,
        read: Callable[[Body], Awaitable[T]],
        too_late: Callable[[], bool] = lambda: False,
    ) -> T:
        """What `read` makes of the reply. Transient failures are retried until `too_late()`."""

        async def attempt() -> T:
            headers = COMMON_HEADERS | {"content-type": content_type}
            request = await self._authorized(path, content, headers)
            with self._labelled(request):
                response = await self._send(request)
            try:
                with self._labelled(request, request_id_in(response.headers)):
                    if not 200 <= response.status < 300:
                        raise await refusal(response)
                    result = await read(Body(response, self.timeouts))
            except BaseException:
                await response.aclose()
                raise
            await release(response, drain=True)
            return result

        return await self._retrying(attempt, too_late)

    def websocket(self, path: str) -> Callable[[Dialogue], Awaitable[None]]:
        """A function that holds a dialogue at `path`. It raises now if none can be held."""
        if not isinstance(pool := self._http(), Pool):
            raise UnsupportedError("A Client with its own transport= cannot open a WebSocket.")
        return functools.partial(self._converse, pool, path)

    async def _converse(self, pool: Pool, path: str, dialogue: Dialogue) -> None:
        talking = False

        async def talk(socket: WebSocket) -> None:
            with socket.awaiting_input():
                await dialogue.talk(socket)

        async def attempt() -> None:
            nonlocal talking
            request = await self._authorized(
                path, b"", {"user-agent": COMMON_HEADERS["user-agent"]}
            )
            with self._labelled(request):
                channel = await pool.connect(request.url)
            async with open_websocket(channel, request, self.timeouts) as socket:
                with self._labelled(request):
                    await socket.handshake()
                    await dialogue.begin(socket)
                talking = True
                async with open_plain_nursery() as nursery:
                    nursery.start_soon(talk, socket)
                    with self._labelled(request, socket.request_id):
                        await dialogue.listen(socket)
                    nursery.cancel_scope.cancel()

        await self._retrying(attempt, lambda: talking)

    async def _retrying(
        self, attempt: Callable[[], Awaitable[T]], too_late: Callable[[], bool]
    ) -> T:
        with self._in_flight.scope():
            return await self._retrier.run(Request(self.model), attempt, too_late)

    async def _authorized(self, path: str, body: bytes, headers: dict[str, str]) -> HttpRequest:
        request = HttpRequest(join_url(self.model.base_url, path), headers, body)
        with self._labelled(request):
            with trio.move_on_after(self.timeouts.stall):
                return await self._auth.authorize(request, self.model)
            raise without_credentials(self.timeouts.stall)

    async def _send(self, request: HttpRequest) -> HttpResponse:
        with trio.move_on_after(self.timeouts.stall):
            return await self._http().send(request)
        raise stalled(self.timeouts.stall)

    @contextmanager
    def _labelled(self, request: HttpRequest, request_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            error.request_id = request_id or error.request_id
            label_error(error, self.model, request.redact)
            raise
