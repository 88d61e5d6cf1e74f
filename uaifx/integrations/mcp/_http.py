"""A server at a streamable HTTP endpoint."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

import httpx2
import trio

from uaifx.effect import RELEASE_GRACE

from ._lines import MAX_MESSAGE_BYTES, TOO_LARGE
from ._types import HttpServer
from ._unwinding import open_streams

_CONNECT_TIMEOUT = 30.0
_END_OF_EVENT = re.compile(rb"\n\n|\n\r|\r\r")


class HttpTransport:
    trouble = ""  # each request stands alone, so the next one may always succeed

    def __init__(self, server: HttpServer) -> None:
        self._server = server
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
        try:
            async with open_streams(self._server.url, client) as streams:
                yield streams
        finally:
            with trio.move_on_after(RELEASE_GRACE, shield=True):
                await client.aclose()

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
        events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, events)


class _Bounded(httpx2.AsyncByteStream):
    """Limits a body, or each of its events. httpx2's own limit strands the generators below it."""

    def __init__(self, body: httpx2.AsyncByteStream, events: bool) -> None:
        self._body = body
        self._events = events
        self._size = 0
        self._last_byte = b""

    def __aiter__(self) -> Self:
        self._chunks = aiter(self._body)
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > MAX_MESSAGE_BYTES:
            with trio.CancelScope() as unwinding:
                unwinding.cancel()
                async for _ in self._chunks:
                    pass
            # After any other error, the SDK would ask for the same event again.
            raise (httpx2.SSEError if self._events else httpx2.ReadError)(f"it {TOO_LARGE}")
        if self._events and _END_OF_EVENT.search(self._last_byte + chunk):
            self._size = len(chunk)
        self._last_byte = chunk[-1:]
        return chunk

    async def aclose(self) -> None:
        await self._body.aclose()
