"""The response: its status and headers, and the connection that its body goes out on."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, MutableMapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, final

import trio

from uaifx.effect import Env, Stream, open_plain_nursery
from uaifx.encoding import Show
from uaifx.encoding._front_ends._requests import Refusal
from uaifx.encoding._records import NOTHING_MORE
from uaifx.store import StoredJournal
from uaifx.store._journal import Following

from ._chat import ChatRequest
from ._formats import Format, FrontEndWriter, writer_for
from ._loops import on_this_loop, on_trio
from ._outbox import Outbox
from ._sources import Follower, OwnRun, Recipient

if TYPE_CHECKING:
    import quart

try:  # FastAPI sends a route's value as it is only if that is one of Starlette's responses.
    from starlette.responses import Response
except ImportError:
    Response = type("Response", (), {})  # type: ignore[assignment,misc]

R = TypeVar("R")
S = TypeVar("S")

_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]

_HEADERS = {
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
    "x-content-type-options": "nosniff",
}


class _Stalled(ConnectionAbortedError):
    """Ends a response without another send, which would wait for ever too."""


@final
class RunResponse(Response, Generic[S]):
    """An ASGI response that streams a run, or a journal, to a client.

    ```python
    RunResponse(run, env)  # the run lasts as long as the response
    RunResponse(run, env, journal=journal)  # it goes on in the store if the client leaves
    RunResponse(journal.follow(), env)  # the conversation so far, then what follows
    ```

    Return it from a Starlette or FastAPI route, on a server that runs on Trio or on asyncio.

    Without a journal, a disconnect cancels the run. A request with `Last-Event-ID` gets 204, so
    that a reconnecting `EventSource` does not run it again.

    With a journal, each record has a cursor: its SSE id, or its `cursor` in JSON Lines. A request
    with one in `Last-Event-ID` starts nothing and gets what came after it, or 204 if nothing has
    and no run is writing. The status is 409 if another run is writing, an answer is stale or there
    is nothing to go on with, 400 for a wrong cursor, and 503 if the store fails.

    A `HEAD` request gets 204 and starts nothing.

    Args:
        run: Any stream.
        env: What to open it with.
        journal: The journal that `run` was given. The client gets the journal's events, and
            `map` or `filter` on `run` would not change them, so those raise `ValueError`.
        reply_to: What `read_chat` gave. It sets `journal` and `format`.
        format: Our records as server-sent events (`"sse"`) or JSON Lines (`"jsonl"`), or the
            protocol of a front end (`"ai-sdk"` or `"ag-ui"`).
        show: Send reasoning or tools' results too.
        trusted: Send everything, as `uaifx.encoding.event_json` describes.
        on_end: For a run without a journal. It is called with the state however an opened run
            ends, once the model and the tools have stopped and before the last record goes out.
            It may be async, runs on the server's loop, and is shielded for up to 30 seconds.
        heartbeat: Seconds of silence before an SSE comment or a `heartbeat` line.
        stall_timeout: Seconds to wait for a client that does not read. Then a run without a
            journal is cancelled, and 30 seconds later the client is let go.
        headers: Added to the defaults, which turn off caching and proxy buffering.

    Raises:
        MissingRequirement: `env` lacks a service. It is raised here, inside your route.
    """

    def __init__(
        self,
        run: Stream[object, R, S],
        env: Env[R],
        *,
        journal: StoredJournal | None = None,
        reply_to: ChatRequest | None = None,
        format: Format = "sse",
        show: Show = NOTHING_MORE,
        trusted: bool = False,
        on_end: Callable[[S], object] | None = None,
        heartbeat: float = 15,
        stall_timeout: float = 60,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        writer = FrontEndWriter(reply_to._sent.view) if reply_to else writer_for(format)
        if not (heartbeat > 0 and stall_timeout > 0):
            raise ValueError("heartbeat and stall_timeout must be more than 0 seconds.")
        run.requires.check(env)
        journal = reply_to.journal if reply_to else journal
        self._source: OwnRun[S] | Follower
        if isinstance(run, Following):
            self._source = Follower(run.journal, run.after, waits=run.wait)
        elif reply_to is not None and reply_to._sent.only_follows:
            self._source = Follower(reply_to.journal)
        elif journal is not None:
            if run._is_edited:
                raise ValueError(
                    "The client gets the journal's events, so the run's map or filter would hide "
                    "nothing. Leave it out, and choose what the client sees with show=."
                )
            repeats = reply_to is not None and not (reply_to.messages or reply_to.answers)
            start = functools.partial(journal.store.start, run, env)
            self._source = Follower(journal, start=start, is_retry=repeats)
        else:
            self._source = OwnRun(run, env, on_end)
        if isinstance(run, Following) and not run.wait and isinstance(writer, FrontEndWriter):
            raise ValueError("A front end's response lasts to the run's end. Use chat_messages.")
        if on_end is not None and isinstance(self._source, Follower):
            raise ValueError("A run with a journal outlives its response, so it takes no on_end.")
        self._outbox = Outbox(writer.heartbeat, heartbeat, stall_timeout)
        self._recipient = Recipient(self._outbox, writer, show, trusted)
        self._sent = False
        self.status_code = 200
        self.raw_headers = _encoded({**writer.headers, **_HEADERS}, headers or {})
        self.background = None

    if not TYPE_CHECKING:

        def __class_getitem__(cls, state):  # FastAPI knows a return annotation only by its class
            return cls

    @property
    def state(self) -> S | None:
        """The run's state, during the response and after it.

        None until the run is opened, and always for a run in a store.
        """
        return self._source.state

    @property
    def error(self) -> Exception | None:
        """What the run, `on_end` or the following raised. It is logged too, on `uaifx.asgi`."""
        return self._recipient.error

    def stop(self) -> None:
        """Cancel the run. The client still gets a result, whose outcome is `cancelled`."""
        self._source.stopping.cancel()

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        self._source.adopt_loop()
        receive, send = on_this_loop(receive), on_this_loop(send)
        await on_trio(lambda: self._respond(scope, receive, send))
        if self.background is not None:
            await self.background()

    def for_quart(self) -> "quart.Response":
        """Return this from a Quart view on quart-trio, which cannot return an ASGI app.

        It lifts Quart's time limit for this response. Quart sends the status before a journal
        can be asked, so a refusal comes as an `error` record. quart-trio 0.12 leaves an HTTP/1.0
        connection open after any response, so have a proxy speak HTTP/1.1.
        """
        import quart
        from werkzeug.datastructures import Headers

        headers = Headers([(name.decode(), value.decode()) for name, value in self.raw_headers])
        response = quart.Response(b"", 204, headers)
        del response.headers["content-length"]
        response.timeout = None
        last_event_id = _last_event_id(quart.request.scope)
        if quart.request.method != "HEAD" and self._source.rejoin(last_event_id):
            response.status_code = 200
            # Quart enters its body with `async with`, so no generator has to hold a nursery.
            response.response = self._open_body()  # type: ignore[assignment]
        return response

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

        status, headers, last = 204, self.raw_headers, b""
        try:
            if scope["method"] != "HEAD" and self._source.rejoin(_last_event_id(scope)):
                status = self.status_code if await self._source.prepare(self._recipient) else 204
        except Refusal as refusal:
            status, last = refusal.status, str(refusal).encode()
            plain = (b"content-type", b"text/plain; charset=utf-8")
            headers = [plain if one[0] == b"content-type" else one for one in headers]
        with suppress(_Stalled), trio.CancelScope() as connected:
            if status == 204 or last:
                connected.relative_deadline = self._outbox.patience
                await deliver("start", status=status, headers=headers)
            else:
                async with self._open_body() as chunks, open_plain_nursery() as nursery:
                    nursery.start_soon(watch)
                    await deliver("start", status=status, headers=headers)
                    async for chunk in chunks:
                        await deliver("body", body=chunk, more_body=True)
                    # The end of a response is reported as a disconnect, which must not cut it off.
                    nursery.cancel_scope.cancel()
            connected.relative_deadline = self._outbox.patience
            await deliver("body", body=last, more_body=False)

    @asynccontextmanager
    async def _open_body(self) -> AsyncIterator[Outbox]:
        if self._sent:
            raise RuntimeError("A RunResponse is sent once. Make one for each request.")
        self._sent = True
        # A task of its own, so that the run can end and be saved while a send is stuck.
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._source.produce, self._recipient)
            with self._outbox.sending:
                yield self._outbox
            nursery.cancel_scope.cancel()
        if self._outbox.sending.cancelled_caught:
            raise _Stalled("The client stopped reading.")


def _encoded(ours: Mapping[str, str], added: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    headers = {**ours, **{name.lower(): value for name, value in added.items()}}
    for name, value in headers.items():
        if not (name + value).isprintable():
            raise ValueError(f"The header {name!r} holds a control character.")
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def _last_event_id(scope: Mapping[str, Any]) -> str | None:
    found = (value for name, value in scope["headers"] if name == b"last-event-id")
    return next(found, b"").decode("latin-1") or None
