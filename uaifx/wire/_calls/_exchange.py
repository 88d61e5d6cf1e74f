"""One attempt at one turn: send, read, release."""

import math
from collections.abc import Callable
from contextlib import suppress

import trio

from uaifx.llm import IncompleteError, Model, ModelError, ModelEvent, ModelTimeoutError

from .._adapting._adapter import Adapter
from .._adapting._decoding import TurnDecoding
from .._adapting._failures import http_error, request_id_in
from .._adapting._prepared import Prepared
from .._http import Http, HttpResponse, Timeouts
from .._limits import MAX_ERROR_BYTES

_MAX_MESSAGE_CHARS = 1000
_ERROR_BODY_SECONDS = 10.0
# The end of the body follows the last event closely; without it the connection is not reusable.
_DRAIN_SECONDS = 0.05


class Exchange:
    __slots__ = (
        "_adapter",
        "_error",
        "_has_slot",
        "_http",
        "_prepared",
        "_reply",
        "_request",
        "_response",
        "_slots",
        "_stall",
        "_waiting",
    )

    def __init__(
        self,
        http: Http,
        adapter: Adapter,
        prepared: Prepared,
        timeouts: Timeouts,
        slots: trio.Semaphore | None,
    ) -> None:
        self._slots = slots
        self._has_slot = False
        self._http = http
        self._adapter = adapter
        self._prepared = prepared
        self._stall = timeouts.stall
        self._request = prepared._http
        self._reply = TurnDecoding(adapter, prepared)
        self._response: HttpResponse | None = None
        self._error: ModelError | None = None
        self._waiting: trio.CancelScope | None = None

    async def receive(self) -> list[ModelEvent]:
        """The next events; none after `TurnComplete`. A fault is raised after those before it."""
        reply = self._reply
        while not reply.complete:
            if self._error is not None:
                await self.aclose()
                raise self._error
            if self._slots is not None and not self._has_slot:
                await self._slots.acquire()  # waiting here is no silence of the server's
                self._has_slot = True
                continue
            try:
                self._waiting = silence = trio.move_on_after(self._stall)
                with silence:
                    if (response := self._response) is None:
                        self._response = await self._send()
                        continue
                    if not 200 <= response.status < 300:
                        silence.deadline = math.inf  # a slow body must not hide the status
                        raise await refusal(response)
                    data = await response.read()
                if silence.cancelled_caught:
                    raise stalled(self._stall)
                reply.feed(data)
            except ModelError as error:
                self._error = self._labelled(error)
            finally:
                self._waiting = None
            if reply.complete or self._error is not None:
                await self.aclose()  # the reader may need a connection before it leaves the block
            if events := reply.take():
                return events
        return []

    async def abort(self) -> None:
        self._error = IncompleteError("The turn was aborted.")
        if self._waiting is None:
            await self.aclose()
        else:
            self._waiting.cancel()  # the reader has the connection, and releases it

    async def aclose(self) -> None:
        """Release the connection. It does not raise `Cancelled`, so a finished turn is kept."""
        response, self._response = self._response, None
        try:
            if response is not None:
                await release(response, drain=self._reply.complete)
        finally:
            if self._slots is not None and self._has_slot:
                self._has_slot = False
                self._slots.release()

    async def _send(self) -> HttpResponse:
        model = self._prepared.request.model
        self._request = await self._adapter.auth.authorize(self._prepared._http, model)
        return await self._http.send(self._request)

    def _labelled(self, error: ModelError) -> ModelError:
        if self._response is not None:
            error.request_id = request_id_in(self._response.headers) or error.request_id
        return label_error(error, self._prepared.request.model, self._request.redact)


def label_error(error: ModelError, model: Model, redact: Callable[[str], str]) -> ModelError:
    """Make `error` fit to show: with its provider, short, and without credentials."""
    message = redact(error.message)
    if len(message) > _MAX_MESSAGE_CHARS:
        message = message[:_MAX_MESSAGE_CHARS] + "..."
    error.args = (message,)
    error.provider = model.provider
    error.request_id = error.request_id and redact(error.request_id)
    return error


def stalled(seconds: float) -> ModelError:
    return ModelTimeoutError(f"The server sent nothing for {seconds:g} s.")


async def release(response: HttpResponse, *, drain: bool) -> None:
    try:
        if drain:
            with trio.move_on_after(_DRAIN_SECONDS, shield=True), suppress(ModelError):
                await _read_up_to(response, bytearray())
    finally:
        await response.aclose()


async def refusal(response: HttpResponse) -> ModelError:
    body = bytearray()
    with trio.move_on_after(_ERROR_BODY_SECONDS), suppress(ModelError):
        await _read_up_to(response, body)
    return http_error(response.status, response.headers, bytes(body[:MAX_ERROR_BYTES]))


async def _read_up_to(response: HttpResponse, body: bytearray) -> None:
    while len(body) < MAX_ERROR_BYTES and (data := await response.read()):
        body += data
