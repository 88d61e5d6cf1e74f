"""An httpx transport that records traffic once, and replays it from then on."""

import math
import os
import re
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Self, cast

import httpx
import trio

from uaifx.effect import Secret
from uaifx.llm import JsonObject
from uaifx.wire._transport._proxy import proxy_for

from ._recording import (
    RECORD_AGAIN,
    Body,
    End,
    Exchange,
    Recording,
    RecordingMismatch,
    Response,
    body_json,
    save,
)
from ._secrets import Secrets, without_credentials

# The rest are dates, counters and account ids, which change with each recording or are private.
_KEPT_HEADER = re.compile(
    r"content-type|retry-after(-ms)?|x-amzn-errortype|.*(request|correlation)-?id"
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Recorder(httpx.AsyncBaseTransport):
    """For `Client(transport=Recorder(path))`. It replays `path`, with no key and no network.

    With `RECORD=true` in the environment, or `record=True`, requests go out through `transport`
    or the network instead. Closing the recorder then replaces `path`, also under cancellation.
    Credentials are removed from it, and so is each of `secrets`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        secrets: Iterable[str | Secret] = (),
        record: bool | None = None,
    ) -> None:
        if record is None:
            record = os.environ.get("RECORD", "").strip().lower() in ("true", "1")
        self.needs_credentials = record
        self._path = Path(path).absolute()
        self._secrets = Secrets([secrets] if isinstance(secrets, str | Secret) else secrets)
        self._recording = None if record else Recording(self._path, self._secrets.from_json)
        self._transport = transport
        self._by_proxy: dict[str | None, httpx.AsyncBaseTransport] = {}
        self._taps: list[_Tap] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if not isinstance(request.stream, httpx.ByteStream):
            await request.aread()
        self._secrets.learn_request(request)
        if self._recording is None:
            self._taps.append(tap := _Tap(request))
            return await tap.send(self._route(request.url))
        await trio.lowlevel.checkpoint()
        exchange = self._recording.take(self._described(request))
        if (response := exchange.response) is None:
            await _end_as(exchange)
            raise httpx.ConnectError("The recording has no response.")
        return httpx.Response(response.status, headers=response.headers, stream=_Replay(exchange))

    async def aclose(self) -> None:
        try:
            if self._taps:  # a test that failed before it sent anything keeps its old recording
                self._save()
        finally:
            for transport in filter(None, [self._transport, *self._by_proxy.values()]):
                await transport.aclose()

    def _route(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if self._transport is not None:
            return self._transport
        if (proxy := proxy_for(str(url))) not in self._by_proxy:
            limits = httpx.Limits(max_connections=None)
            self._by_proxy[proxy] = httpx.AsyncHTTPTransport(proxy=proxy, limits=limits)
        return self._by_proxy[proxy]

    def _save(self) -> None:
        for tap in self._taps:
            if tap.response is not None:
                self._secrets.learn_response(tap.response.headers, tap.content())
        save(self._path, map(self._exchange, self._taps))

    def _exchange(self, tap: "_Tap") -> Exchange:
        response = None
        if (live := tap.response) is not None:
            kept = {name: v for name, v in live.headers.items() if _KEPT_HEADER.fullmatch(name)}
            body = self._secrets.from_body(tap.content(), is_error=live.is_error)
            response = Response(live.status_code, self._secrets.from_json(kept), Body.of(body))
        seconds = math.ceil(tap.seconds) if tap.end == "left" else 0
        return Exchange(self._described(tap.request), response, tap.end, seconds)

    def _described(self, request: httpx.Request) -> JsonObject:
        """What tells requests apart. Headers do not, and are never stored."""
        url, content = without_credentials(request.url), request.content
        if url.host in _LOOPBACK:  # a test's server has another port each time
            url = url.copy_with(port=None)
        if boundary := re.search(r"boundary=([\w-]+)", request.headers.get("content-type", "")):
            content = content.replace(boundary[1].encode(), b"boundary")
        if "base64" in (body := body_json(content)):
            body = body_json(self._secrets.from_body(content))
        described: JsonObject = self._secrets.from_json(
            {"method": request.method, "url": str(url), **body}
        )
        return described


class _Tap(httpx.AsyncByteStream):
    """Passes one response on as it arrives, and keeps a copy."""

    def __init__(self, request: httpx.Request) -> None:
        self.request = request
        self.response: httpx.Response | None = None
        self.end: End = "left"
        self.seconds = 0.0
        self._began = trio.current_time()
        self._is_over = False
        self._raw = bytearray()

    async def send(self, transport: httpx.AsyncBaseTransport) -> httpx.Response:
        try:
            self.response = live = await transport.handle_async_request(self.request)
        except BaseException as error:
            self._ended(error)
            raise
        self._chunks = aiter(cast(httpx.AsyncByteStream, live.stream))
        return httpx.Response(
            live.status_code, headers=live.headers, stream=self, extensions=live.extensions
        )

    def content(self) -> bytes:
        """Uncompressed, or secrets could not be found in it."""
        assert self.response is not None
        return httpx.Response(200, headers=self.response.headers, content=bytes(self._raw)).content

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await anext(self._chunks)
        except BaseException as error:
            self._ended(error)
            raise
        self._raw += chunk
        return chunk

    async def aclose(self) -> None:
        self._ended(None)
        if self.response is not None:
            await self.response.aclose()

    def _ended(self, error: BaseException | None) -> None:
        if self._is_over:
            return  # after a failure, another read would look like a clean end
        self._is_over, self.seconds = True, trio.current_time() - self._began
        if isinstance(error, StopAsyncIteration):
            self.end = "complete"
        elif isinstance(error, Exception):
            self.end = "timeout" if isinstance(error, httpx.TimeoutException) else "dropped"


class _Replay(httpx.AsyncByteStream):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._chunks = iter(exchange.response.body.chunks() if exchange.response else ())

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        await trio.lowlevel.checkpoint()
        if (chunk := next(self._chunks, None)) is not None:
            return chunk
        await _end_as(self._exchange)
        raise StopAsyncIteration


async def _end_as(exchange: Exchange) -> None:
    match exchange.end:
        case "dropped":
            raise httpx.ReadError("The connection failed, as it did when it was recorded.")
        case "timeout":
            raise httpx.ReadTimeout("The server was silent, as it was when it was recorded.")
        case "left":
            await trio.sleep(exchange.seconds + 1)  # time for the test to leave again
            raise RecordingMismatch(
                f"The test reads on where it left the reply when it was recorded. {RECORD_AGAIN}"
            )
