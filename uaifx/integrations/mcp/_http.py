"""A server at a streamable HTTP endpoint.

The SDK's own transport cannot tell whether a request that failed had arrived, or which call a
server's question belongs to. It also strands async generators, and holds every later message up
while a stalled server leaves a notification unanswered.

Nothing here awaits inside a loop over a body. A cancellation is therefore always raised in the
innermost of httpx2's generators, from where it unwinds them all.
"""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import attrs
import httpx2
import trio
from mcp.client.oauth import OAuthError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from uaifx.effect import Schedule, open_plain_nursery
from uaifx.llm import encode_json
from uaifx.wire._transport._unwinding import unwind_body

from ._messages import (
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Inbox,
    MessageTooLarge,
    Outgoing,
    RequestFailed,
    is_error,
    parse_message,
)
from ._oauth import LOG_IN, authorization_for, has_tokens_to_try, login_failure, new_http_client
from ._servers import HttpServer, ServerSecrets

_CONNECT_TIMEOUT = 30.0
_NOTICE_TIMEOUT = 30.0
_MAX_NOTICES = 1000
_MAX_COOKIES = 100
_MAX_REDIRECTS = 5
_RESUME_ATTEMPTS = 3
_RELISTEN = Schedule.exponential(1, max_delay=60).jittered()
_QUOTED_CHARS = 2**14  # far more than is shown, so that no secret is cut before it is hidden
_LINE_COST = 64  # bytes of memory that each line of an event takes, however short it is
_UNANSWERED = "ended its response without an answer"
_SSE = "text/event-stream"
_SESSION = "mcp-session-id"
_VERSION = "mcp-protocol-version"
_END_OF_EVENT = re.compile(rb"\n\n|\n\r|\r\r")
# The protocol says 404, but the TypeScript SDK and its examples say 400 in these words. A looser
# match could take a tool's own error for them, and run the tool again.
_NO_SESSION = re.compile(
    rb"no valid session id|invalid or missing session id|server not initialized", re.IGNORECASE
)
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# httpx2 does not wrap a TLS error after the handshake, or a header that it cannot send.
_BROKEN = (httpx2.RequestError, httpx2.InvalidURL, OSError, UnicodeError)
_ENDS_A_REQUEST = (*_BROKEN, OAuthError, MessageTooLarge, RequestFailed)


@attrs.define
class _StreamPosition:
    """Where to take up a stream of events that was cut."""

    last_id: str = ""
    delay: float = 1.0

    @property
    def headers(self) -> dict[str, str]:
        return {"last-event-id": self.last_id} if self.last_id else {}


class HttpTransport:
    def __init__(self, server: HttpServer, inbox: Inbox, secrets: ServerSecrets) -> None:
        self.patience = 0.0
        """Seconds in which to tell the server of cancelled calls and of the session's end."""
        self._server = server
        self._inbox = inbox
        self._secrets = secrets
        self._session: dict[str, str] = {}
        """The headers that the handshake has settled."""
        self._notices: set[trio.Event] = set()
        self._initialized: trio.Event | None = None
        self._authorizing = trio.Lock()

    def clue(self) -> str:
        return ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        client = self._client = new_http_client()
        client.headers.update({k: v.reveal().strip() for k, v in self._server.headers.items()})
        # Uncompressed, so that the limit on a body is one on memory.
        client.headers.update(
            {"accept": f"application/json, {_SSE}", "accept-encoding": "identity"}
        )
        client.timeout = httpx2.Timeout(
            None, connect=_CONNECT_TIMEOUT
        )  # the caller limits the rest
        client.follow_redirects, client.max_redirects = True, _MAX_REDIRECTS
        client.event_hooks = {"response": [self._inspect]}
        posts = trio.CancelScope(shield=True)  # they may outlast a cancellation, to tell of it
        try:
            async with open_plain_nursery() as nursery:
                self._tasks: trio.Nursery = await nursery.start(_hold_nursery, posts)
                try:
                    yield
                finally:
                    with trio.move_on_after(self.patience, shield=True):
                        await self._take_leave()
                    posts.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await client.aclose()

    def send(self, outgoing: Outgoing) -> None:
        if outgoing.message.get("method") == "initialize":
            self._session.clear()  # of what the probe for a newer revision left
        elif _VERSION in outgoing.headers:
            self._session[_VERSION] = outgoing.headers[_VERSION]
        if outgoing.is_request:
            self._tasks.start_soon(self._request, outgoing)
        elif len(self._notices) < _MAX_NOTICES:
            self._notices.add(sent := trio.Event())
            self._tasks.start_soon(self._notify, outgoing, sent)
            if outgoing.message.get("method") == "notifications/initialized":
                self._initialized = sent
                self._tasks.start_soon(self._listen, sent)

    def give_up(self, request: Outgoing, notice: Outgoing) -> None:
        # From 2026 on, closing the response says it.
        if request.arrived and self._session.get(_VERSION) not in MODERN_PROTOCOL_VERSIONS:
            self.send(notice)

    async def _take_leave(self) -> None:
        for sent in [*self._notices]:
            await sent.wait()
        if _SESSION in self._session:
            with suppress(*_ENDS_A_REQUEST):
                async with self._open("DELETE", {}):
                    pass

    async def _notify(self, outgoing: Outgoing, sent: trio.Event) -> None:
        with trio.move_on_after(_NOTICE_TIMEOUT), suppress(*_ENDS_A_REQUEST):
            async with self._open("POST", outgoing.headers, outgoing):
                pass
        self._notices.remove(sent)
        sent.set()

    async def _request(self, request: Outgoing) -> None:
        with request.wanted:
            try:
                if self._initialized is not None:
                    await self._initialized.wait()  # or this might overtake it
                await self._post(request)
                failure = RequestFailed(_UNANSWERED, arrived=True, passing=True, responded=True)
            except RequestFailed as refusal:
                failure = refusal
            except OAuthError as error:
                failure = login_failure(error)
            except MessageTooLarge as error:
                failure = RequestFailed(str(error), arrived=True)
            except _BROKEN as error:
                problem = f"cannot be reached: {str(error) or type(error).__name__}"
                unsendable = isinstance(error, httpx2.UnsupportedProtocol)
                arrived = not (unsendable or isinstance(error, _NOT_CONNECTED))
                failure = RequestFailed(problem, arrived=arrived, passing=not unsendable)
            self._inbox.fail(request, failure)

    async def _post(self, request: Outgoing) -> None:
        position = _StreamPosition()
        async with self._open("POST", request.headers, request) as response:
            if not response.is_success:
                raise await self._refusal(response)
            if request.message["method"] == "initialize" and _SESSION in response.headers:
                self._session[_SESSION] = response.headers[_SESSION]
            if not _is_stream(response):
                self._take((await response.aread()).decode("utf-8-sig", "replace"), request)
            else:
                with suppress(*_BROKEN):
                    await self._read_events(response, position, request)
        await self._resume(request, position)

    async def _resume(self, request: Outgoing, position: _StreamPosition) -> None:
        """Ask for the rest of a response that was cut. This never sends the request again."""
        failures = 0
        while not request.settled and position.last_id and failures < _RESUME_ATTEMPTS:
            await trio.sleep(position.delay)
            failures += 1
            with suppress(*_BROKEN, OAuthError):
                async with self._open("GET", position.headers) as response:
                    if response.is_success and _is_stream(response):
                        failures = 0
                        await self._read_events(response, position, request)

    async def _listen(self, initialized: trio.Event) -> None:
        """Hold the stream on which a server of 2025 says what belongs to no request."""
        await initialized.wait()
        position, delays, was_open = _StreamPosition(), iter(_RELISTEN), False
        while _SESSION in self._session:
            with suppress(*_ENDS_A_REQUEST):
                async with self._open("GET", position.headers) as response:
                    if response.is_success and _is_stream(response):
                        if was_open:
                            self._inbox.note_tools_changed()  # perhaps, while nobody listened
                        delays, was_open = iter(_RELISTEN), True
                        await self._read_events(response, position, None)
                    elif response.status_code < 500:
                        if was_open:  # the next listing finds out whether the session has expired
                            self._inbox.note_tools_changed()
                        return
            await trio.sleep(max(position.delay, next(delays)))

    @asynccontextmanager
    async def _open(
        self, method: str, headers: Mapping[str, str], outgoing: Outgoing | None = None
    ) -> AsyncIterator[httpx2.Response]:
        await self._authorize()
        headers, body = {**self._session, **headers}, None
        if outgoing is not None:
            headers["content-type"], body = "application/json", encode_json(outgoing.message)
            outgoing.arrived = True
        url = self._server.url
        async with self._client.stream(method, url, headers=headers, content=body) as response:
            yield response

    async def _authorize(self) -> None:
        """Asked for each request, so that a login takes effect in a program that is running."""
        if self._client.auth is None and has_tokens_to_try(self._server):
            async with self._authorizing:
                open_url = self._server.oauth.open_url
                self._client.auth = self._client.auth or await authorization_for(
                    self._server, in_browser=open_url is not None, open_url=open_url
                )

    async def _inspect(self, response: httpx2.Response) -> None:
        """Sees each response before its body is read, also those that lead to another request."""
        if token := response.request.headers.get("authorization"):
            self._secrets.add_token(token)
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise RequestFailed("compresses its answers, though asked not to", arrived=True)
        if len(self._client.cookies) > _MAX_COOKIES:
            self._client.cookies.clear()
        if response.has_redirect_location:
            _check_redirect(response)
        response.stream, response.encoding = _LimitedBody(response), "utf-8"

    async def _refusal(self, response: httpx2.Response) -> RequestFailed:
        status, message = response.status_code, parse_message(await response.aread())
        error = message["error"] if message and is_error(message) else None
        problem = f"answered with HTTP {status}" + (f": {error['message']}" if error else "")
        lost = status == 404 or (status == 400 and _NO_SESSION.search(response.content[:500]))
        if lost and _SESSION in response.request.headers:
            self._inbox.retire("has lost its session")
            return RequestFailed("has lost its session", passing=True)
        if status in (401, 403):
            return RequestFailed(problem, f"{LOG_IN}, or check its headers.", responded=True)
        advice = "Check its url: it must speak streamable HTTP, not legacy SSE."
        return RequestFailed(
            problem,
            advice if status in (404, 405) and not error else "",
            arrived=True,
            passing=status == 429 or status >= 500,
            responded=True,
            error=error,
        )

    async def _read_events(
        self, response: httpx2.Response, position: _StreamPosition, request: Outgoing | None
    ) -> None:
        async for event in httpx2.EventSource(response, max_event_size=None):
            if event.id.isascii() and event.id.isprintable():
                position.last_id = event.id or position.last_id
            if event.retry is not None:
                position.delay = min(max(event.retry, 10), 60_000) / 1000
            if event.event == "message" and event.data:
                self._take(event.data, request)

    def _take(self, data: str, request: Outgoing | None) -> None:
        try:
            if self._inbox.receive(data, request):
                return
            problem = f"sent an answer that is not MCP: {data[:_QUOTED_CHARS]}"
        except MessageTooLarge as error:
            problem = str(error)
        if request is not None:
            self._inbox.fail(request, RequestFailed(problem, arrived=True, responded=True))


async def _hold_nursery(
    scope: trio.CancelScope, task_status: trio.TaskStatus[trio.Nursery]
) -> None:
    with scope:
        async with open_plain_nursery() as nursery:
            task_status.started(nursery)
            await trio.sleep_forever()


def _is_stream(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(_SSE)


def _check_redirect(response: httpx2.Response) -> None:
    """The headers and the message were meant for one origin."""
    here = response.request.url
    there = here.join(response.headers["location"])
    same_origin = there.netloc == here.netloc and there.scheme in (here.scheme, "https")
    keeps_method = response.status_code in (307, 308) or response.request.method == "GET"
    if not (same_origin and keeps_method):
        place = there.copy_with(userinfo=b"", query=None, fragment=None)
        advice = "If that is the server, use it as the url."
        raise RequestFailed(f"redirects to {place}", advice, arrived=True)


class _LimitedBody(httpx2.AsyncByteStream):
    """Limits a body, or each event of it. httpx2's own limit strands the generators below it."""

    def __init__(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._has_events = response.status_code == 200 and _is_stream(response)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, size, last_byte = aiter(self._stream), 0, b""
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                await unwind_body(chunks)
                raise MessageTooLarge(TOO_LARGE)
            if self._has_events:
                size += _LINE_COST * (chunk.count(b"\n") + chunk.count(b"\r"))
                size = len(chunk) if _END_OF_EVENT.search(last_byte + chunk) else size
            last_byte = chunk[-1:]
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
