"""A server at a streamable HTTP endpoint.

The SDK makes the requests, and resumes streams that were cut, but the bodies are read here. It
would leave its loop over an event stream from the loop's body, and strand the async generators
beneath. So it gets events without data, and each stream ends with an exception from within.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from uaifx.effect import RELEASE_GRACE, open_plain_nursery

from ._lines import MAX_MESSAGE_BYTES, TOO_LARGE
from ._mailbox import Mailbox, encode, is_answer, parse
from ._types import HttpServer

_CONNECT_TIMEOUT = 30.0
_QUOTED_CHARS = 2**14  # far more than is shown, so that no secret is cut before it is hidden
_SSE = "text/event-stream"
_END_OF_EVENT = re.compile(rb"\n\n|\n\r|\r\r")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class HttpTransport:
    trouble = ""  # each request stands alone, so the next one may always succeed

    def __init__(self, server: HttpServer, mailbox: Mailbox) -> None:
        self._server = server
        self._mailbox = mailbox
        self.status = 0
        """Of the latest POST. The SDK's errors leave it out."""

    def clue(self) -> str:
        if self.status in (401, 403):
            return "Check its headers."
        if self.status in (404, 405):
            return "Check its url: it must speak streamable HTTP, not legacy SSE."
        return ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        headers = {name: secret.reveal().strip() for name, secret in self._server.headers.items()}
        client = httpx2.AsyncClient(
            # Uncompressed, so that the limit on a body is one on memory.
            headers={"Accept-Encoding": "identity", **headers},
            # A call takes as long as it takes, and holds a connection meanwhile.
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [self._inspect]},
        )
        sdk = streamable_http_client(
            self._server.url,
            http_client=client,
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        )
        try:
            async with sdk as (answers, outgoing), open_plain_nursery() as nursery:
                with self._mailbox.connected_to(outgoing) as streams:
                    nursery.start_soon(self._forward, answers)
                    yield streams
                nursery.cancel_scope.cancel()
        finally:
            with trio.move_on_after(RELEASE_GRACE, shield=True):
                await client.aclose()

    async def _forward(self, answers: Any) -> None:
        """Those that came as JSON, and the errors that the SDK gives in place of an answer."""
        async for item in answers:
            await self._mailbox.deliver(item)
        self._mailbox.hang_up()

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise httpx2.ReadError("it compresses its answers, though asked not to")
        response.stream = _Body(response, self._mailbox)


class _Body(httpx2.AsyncByteStream):
    """What the SDK reads. It takes an `SSEError` as final, and would resume after any other."""

    def __init__(self, response: httpx2.Response, mailbox: Mailbox) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._request = response.request
        self._is_sse = response.headers.get("content-type", "").lower().startswith(_SSE)
        self._mailbox = mailbox

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._is_sse:
            yield _mended(b"".join([chunk async for chunk in self._chunks()]))
            return
        headers = {"content-type": _SSE}
        body = httpx2.Response(200, headers=headers, content=self._chunks(), request=self._request)
        events = aiter(httpx2.EventSource(body, max_event_size=None))
        try:
            async for event in events:
                if event.event == "message" and event.data:
                    await self._deliver(event.data)
                retry = "" if event.retry is None else f"retry: {event.retry}\n"
                yield f"id: {event.id}\n{retry}\n".encode()
        finally:
            await _unwind(events)

    async def _deliver(self, data: str) -> None:
        if (message := parse(data)) is not None:
            await self._mailbox.deliver(SessionMessage(message))
        if is_answer(message) or (message is None and self._request.method == "POST"):
            # Nobody hears of this if it did answer the request.
            raise httpx2.SSEError(f"it ended with {data[:_QUOTED_CHARS]}")

    async def _chunks(self) -> AsyncIterator[bytes]:
        """Limits the body, or each event. httpx2's own limit strands the generators below it."""
        chunks, size, last_byte = aiter(self._stream), 0, b""
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                await _unwind(chunks)
                raise httpx2.SSEError(f"it {TOO_LARGE}")
            if self._is_sse and _END_OF_EVENT.search(last_byte + chunk):
                size = len(chunk)
            last_byte = chunk[-1:]
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _mended(body: bytes) -> bytes:
    message = parse(body) if _SURROGATE.search(body) else None
    return body if message is None else encode(message)


async def _unwind(items: AsyncIterator[object]) -> None:
    """A cancellation that is raised in the innermost generator ends all those around it."""
    with trio.CancelScope(shield=True) as unwinding, suppress(httpx2.RequestError):
        unwinding.cancel()
        async for _ in items:
            pass
