"""One attempt at one turn over HTTP: authorize, send, read, release."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import trio

from uaifx.llm import Model, ModelError, ModelTimeoutError, Turn, TurnComplete
from uaifx.llm._metering import Attempt
from uaifx.llm._relay import Relay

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


class Watchdog:
    """Cancels its `scope` once the server has been silent, or has given no output, for too long.

    Moving a deadline costs about as much as decoding a token. So while reads come in quick
    succession the deadline is set a little late, by 1% and at most a second, and left alone.
    """

    __slots__ = (
        "_for_output",
        "_moved_at",
        "_now",
        "_output_at",
        "_slack",
        "_timeouts",
        "_until",
        "scope",
    )

    def __init__(self, timeouts: Timeouts) -> None:
        self.scope = trio.CancelScope()
        self._timeouts = timeouts
        self._now = trio.lowlevel.current_clock().current_time
        self._slack = min(1.0, timeouts.stall / 100)
        self.restart()

    def restart(self) -> None:
        self._moved_at = self._until = -math.inf
        self.heard(output=True)

    def pause(self) -> None:
        self.scope.deadline = math.inf

    def heard(self, *, output: bool) -> None:
        now = self._now()
        if output:
            self._output_at = now
        if now <= self._until:
            return
        silence, no_output = now + self._timeouts.stall, self._output_at + self._timeouts.output
        self._for_output = no_output < silence
        if self._for_output:
            self.scope.deadline = no_output
        else:
            slack = self._slack if now - self._moved_at < self._slack else 0.0
            self.scope.deadline, self._moved_at, self._until = silence + slack, now, now + slack

    def error(self) -> ModelError:
        if self._for_output:
            return without_output(self._timeouts.output)
        return stalled(self._timeouts.stall)


async def exchange(
    http: Http,
    adapter: Adapter,
    prepared: Prepared,
    timeouts: Timeouts,
    relay: Relay,
    meter: Attempt | None,
) -> Turn:
    """A fault is raised after the events that came before it. Once the turn is complete, a
    cancellation no longer takes it."""
    model, watchdog = prepared.request.model, Watchdog(timeouts)
    request = response = turn = None
    try:
        with watchdog.scope:
            request = await adapter.auth.authorize(prepared._http, model)
            response = await http.send(request)
            if not 200 <= response.status < 300:
                watchdog.pause()  # a slow body must not hide the status
                raise await refusal(response)
            watchdog.heard(output=False)
            decoding = TurnDecoding(adapter, prepared)
            return (turn := await _read_turn(response, decoding, watchdog, relay, meter))
        raise without_credentials(timeouts.stall) if request is None else watchdog.error()
    except ModelError as error:
        if response is not None:
            error.request_id = request_id_in(response.headers) or error.request_id
        label_error(error, model, (request or prepared._http).redact)
        raise
    finally:
        if request is None and meter is not None:
            meter.end(sent=False)
        if response is not None:
            await release(response, drain=turn is not None)


async def _read_turn(
    response: HttpResponse,
    decoding: TurnDecoding,
    watchdog: Watchdog,
    relay: Relay,
    meter: Attempt | None,
) -> Turn:
    read = response.read
    while True:
        try:
            decoding.feed(await read())
        finally:
            events = decoding.take()
            if meter is not None:
                for event in events:
                    meter.saw(event)
            last = events.pop() if decoding.complete else None
            behind = events and relay.put(events)
        if last is not None:
            return cast(TurnComplete, last).turn
        if behind:
            watchdog.pause()
            await relay.room()
            watchdog.restart()
        else:
            watchdog.heard(output=bool(events))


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


def without_output(seconds: float) -> ModelError:
    return ModelTimeoutError(f"The server kept us waiting for its answer for {seconds:g} s.")


def without_credentials(seconds: float) -> ModelError:
    return ModelTimeoutError(f"No credentials could be had within {seconds:g} s.")


async def release(response: HttpResponse, *, drain: bool) -> None:
    try:
        if drain and not response.arrived:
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
