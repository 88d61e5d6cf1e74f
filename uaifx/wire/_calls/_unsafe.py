"""One attempt at one turn, through an adapter whose streaming is the user's own code."""

import traceback

import trio

from uaifx.llm import (
    IncompleteError,
    MalformedResponseError,
    ModelError,
    ModelEvent,
    Turn,
    TurnComplete,
    TurnReset,
)
from uaifx.llm._metering import Attempt
from uaifx.llm._relay import Relay

from .._adapting._adapter import UnsafeAdapter
from .._adapting._prepared import Prepared
from .._http import Timeouts
from ._exchange import Watchdog, label_error


async def call_unsafe(
    adapter: UnsafeAdapter,
    prepared: Prepared,
    timeouts: Timeouts,
    relay: Relay,
    meter: Attempt | None,
) -> Turn:
    watchdog = Watchdog(timeouts)
    turn: Turn | None = None

    async def send(event: ModelEvent) -> None:
        nonlocal turn
        if not isinstance(event, ModelEvent) or isinstance(event, TurnReset):
            raise TypeError(f"An adapter cannot send a {type(event).__name__}.")
        if turn is not None:
            raise MalformedResponseError("The adapter sent an event after TurnComplete.")
        watchdog.pause()
        try:
            await trio.lowlevel.checkpoint()
            await relay.room()
        finally:
            watchdog.restart()
        if meter is not None:
            meter.saw(event)
        if isinstance(event, TurnComplete):
            turn = event.turn  # held until the function returns, since it may yet fail
        else:
            relay.put([event])

    try:
        with watchdog.scope:
            await adapter.auth.authorize(prepared._http, prepared.request.model)
            await adapter.stream(prepared.request, send)
            if turn is None:
                raise IncompleteError("The reply ended before the model had finished.")
            return turn
        raise watchdog.error()
    except Exception as error:
        if (cleaned := _without_key(error, prepared)) is error:
            raise
    raise cleaned  # out here it has no context


def _without_key(error: Exception, prepared: Prepared) -> Exception:
    """`error`, unless it or a cause of it would show the key. Other libraries quote keys."""
    hide, model = prepared._hide, prepared.request.model
    if isinstance(error, ModelError):
        label_error(error, model, hide)
    shown = "".join([repr(error), *traceback.format_exception(error)])
    if hide(shown) == shown:
        return error
    if not isinstance(error, ModelError):
        return label_error(ModelError(f"{type(error).__name__}: {error}"), model, hide)
    error.__cause__ = error.__context__ = None
    error.__notes__ = [hide(note) for note in getattr(error, "__notes__", ())]
    return error
