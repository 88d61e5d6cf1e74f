"""Streams a run as an HTTP response, from any ASGI server."""

import functools
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, MutableMapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

import attrs
import trio

from uaifx.effect import Env, Events, Stream, open_plain_nursery
from uaifx.encoding import (
    Show,
    error_json,
    event_json,
    json_line,
    result_json,
    sse_frame,
    start_json,
)
from uaifx.encoding._records import NOTHING_MORE
from uaifx.llm import JsonObject

from ._outbox import Outbox

if TYPE_CHECKING:
    import quart

try:  # FastAPI sends a route's value as it is only if that is one of Starlette's responses.
    from starlette.responses import Response
except ImportError:
    Response = object  # type: ignore[assignment,misc]

R = TypeVar("R")
S = TypeVar("S")

_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]

logger = logging.getLogger("uaifx.asgi")

_ON_END_SECONDS = 30
_START = start_json()
_HEADERS = {
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
    "x-content-type-options": "nosniff",
}


@attrs.frozen
class _Format:
    media_type: str
    frame: Callable[[JsonObject], bytes]
    start: bytes
    heartbeat: bytes


_FORMATS = {
    # The id comes back as Last-Event-ID, which tells a reconnection from a new request.
    "sse": _Format("text/event-stream", sse_frame, b"id: 1\n" + sse_frame(_START), b":\n\n"),
    "jsonl": _Format(
        "application/x-ndjson", json_line, json_line(_START), json_line({"type": "heartbeat"})
    ),
}


class _Stalled(ConnectionAbortedError):
    """Ends a response without another send, which would wait for ever too."""


class RunResponse(Response, Generic[S]):
    """An ASGI response that opens `run` with `env` and sends its events, then a result or error.

    A disconnect cancels the run, and so does a client that reads nothing for `stall_timeout`
    seconds. However an opened run ends, `on_end` (sync or async) is then called with its state,
    before the last record goes out. It is shielded from cancellation, for up to 30 seconds.
    """

    def __init__(
        self,
        run: Stream[object, R, S],
        env: Env[R],
        *,
        format: Literal["sse", "jsonl"] = "sse",
        on_end: Callable[[S], object] | None = None,
        heartbeat: float = 15,
        stall_timeout: float = 60,
        headers: Mapping[str, str] | None = None,
        show: Show = NOTHING_MORE,
        trusted: bool = False,
    ) -> None:
        if format not in _FORMATS:
            raise ValueError(f"format is sse or jsonl, not {format!r}.")
        if not (heartbeat > 0 and stall_timeout > 0):
            raise ValueError("heartbeat and stall_timeout must be more than 0 seconds.")
        run.requires.check(env)  # now, while the handler can still fail with a status
        self._open = functools.partial(run.open, env)
        self._format = _FORMATS[format]
        self._on_end = on_end
        self._trusted = trusted
        self._show = show
        self.status_code = 200
        self.raw_headers = _encoded({"content-type": self._format.media_type, **_HEADERS}, headers)
        self.background = None
        self._outbox = Outbox(self._format.heartbeat, heartbeat, stall_timeout)
        self._scope = trio.CancelScope()
        self._events: Events[object, S] | None = None
        self._sent = False
        self.error: Exception | None = None
        """What the run or `on_end` raised. It is logged too, on `uaifx.asgi`."""

    if not TYPE_CHECKING:

        def __class_getitem__(cls, state):  # FastAPI knows a return annotation only by its class
            return cls

    @property
    def state(self) -> S | None:
        """The run's state, during the response and after it. None until the run is opened."""
        return None if self._events is None else self._events.state

    def stop(self) -> None:
        """Cancel the run. The client still gets a result, whose outcome is `cancelled`."""
        self._scope.cancel()

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if trio.lowlevel.in_trio_task():
            await self._respond(scope, receive, send)
        else:
            from uaifx.integrations.asyncio._crossing import from_asyncio, run_in_trio

            self._call_on_end = from_asyncio(self._call_on_end)  # type: ignore[method-assign]
            await run_in_trio(
                lambda: self._respond(scope, from_asyncio(receive), from_asyncio(send))
            )
        if self.background is not None:
            await self.background()

    async def _respond(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        async def deliver(type: str, **fields: object) -> None:
            try:
                await send({"type": f"http.response.{type}", **fields})
            except OSError:  # how a server of ASGI 2.4 or later may report a disconnect
                connected.cancel()
                await trio.lowlevel.checkpoint()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            connected.cancel()

        headers = self.raw_headers
        with suppress(_Stalled), trio.CancelScope() as connected:
            if _wants_no_run(scope):
                await deliver("start", status=204, headers=headers)
            else:
                async with self._open_body() as chunks, open_plain_nursery() as nursery:
                    nursery.start_soon(watch)
                    await deliver("start", status=self.status_code, headers=headers)
                    async for chunk in chunks:
                        await deliver("body", body=chunk, more_body=True)
                    # The end of a response is reported as a disconnect, which must not cut it off.
                    nursery.cancel_scope.cancel()
            connected.relative_deadline = self._outbox.patience
            await deliver("body", body=b"", more_body=False)

    def for_quart(self) -> "quart.Response":
        """Return this from a Quart view, which cannot return an ASGI app."""
        import quart
        from werkzeug.datastructures import Headers

        headers = [(name.decode(), value.decode()) for name, value in self.raw_headers]
        response = quart.Response(b"", 204, Headers(headers))
        del response.headers["content-length"]
        response.timeout = None  # Quart would cut the run off after a minute
        if not _wants_no_run(quart.request.scope):
            response.status_code = 200
            # Quart enters its body with `async with`, so no generator has to hold a nursery.
            response.response = self._open_body()  # type: ignore[assignment]
        return response

    @asynccontextmanager
    async def _open_body(self) -> AsyncIterator[Outbox]:
        if self._sent:
            raise RuntimeError("A RunResponse is sent once. Make one for each request.")
        self._sent = True
        self._outbox.put(self._format.start)
        # A task of its own, so that the run can end and be saved while a send is stuck.
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._produce)
            with self._outbox.sending:
                yield self._outbox
            nursery.cancel_scope.cancel()
        if self._outbox.sending.cancelled_caught:
            raise _Stalled("The client stopped reading.")

    async def _produce(self) -> None:
        try:
            await self._forward_events()
        except Exception as error:
            self._fail("The run failed", error)
        finally:
            await self._hand_over_state()
        if self.error is not None:
            last = error_json(self.error, self.state, trusted=self._trusted)
        else:
            last = result_json(self.state, show=self._show, trusted=self._trusted)
            last.setdefault("outcome", "cancelled" if self._scope.cancelled_caught else "ended")
        self._outbox.put(self._format.frame(last))
        self._outbox.close()

    async def _forward_events(self) -> None:
        outbox, frame, trusted = self._outbox, self._format.frame, self._trusted
        with self._scope:
            async with self._open() as events:
                self._events = events
                async for event in events:
                    record = event_json(event, show=self._show, trusted=trusted)
                    if record["type"] != "withheld":
                        outbox.put(frame(record))
                    if outbox.is_full and not await outbox.wait_for_room():
                        self.stop()
                        await trio.lowlevel.checkpoint()

    async def _hand_over_state(self) -> None:
        if self._on_end is None or self._events is None:
            return
        try:
            with trio.fail_after(_ON_END_SECONDS, shield=True):
                await self._call_on_end(self._on_end, self._events.state)
        except Exception as error:
            self._fail("on_end failed", error)

    async def _call_on_end(self, on_end: Callable[[S], object], state: S) -> None:
        if inspect.isawaitable(saving := on_end(state)):
            await saving

    def _fail(self, what: str, error: Exception) -> None:
        logger.error(what, exc_info=error)
        self.error = self.error or error


def _encoded(ours: Mapping[str, str], added: Mapping[str, str] | None) -> list[tuple[bytes, bytes]]:
    headers = {**ours, **{name.lower(): value for name, value in (added or {}).items()}}
    for name, value in headers.items():
        if not (name + value).isprintable():
            raise ValueError(f"The header {name!r} holds a control character.")
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def _wants_no_run(scope: Mapping[str, Any]) -> bool:
    """An `EventSource` asks again whenever its stream ends, until the answer is 204."""
    reconnects = any(name == b"last-event-id" for name, _ in scope["headers"])
    return reconnects or scope["method"] == "HEAD"
