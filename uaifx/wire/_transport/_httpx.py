"""Sends through an httpx transport: the user's own, or one for a SOCKS proxy."""

import ssl
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Self, cast

import httpx
import trio

from uaifx.effect import RELEASE_GRACE, Secret
from uaifx.llm import IncompleteError, InvalidRequestError, ModelTimeoutError, UnsupportedError

from .._http import HttpRequest, HttpResponse, Timeouts
from ._compression import decompressing
from ._connection import connect_failure
from ._proxy import BAD_PROXY
from ._unwinding import unwind_body


class HttpxTransport:
    def __init__(
        self, transport: httpx.AsyncBaseTransport, timeouts: Timeouts, route: str = ""
    ) -> None:
        self._transport = transport
        self._route = route
        self._timeouts = httpx.Timeout(None, connect=timeouts.connect).as_dict()

    async def send(self, request: HttpRequest) -> HttpResponse:
        try:
            native = httpx.Request(
                "POST",
                request.url,
                headers=request.wire_headers(),
                content=request.body,
                extensions={
                    "timeout": self._timeouts,
                    "trace": _HandshakeGuard().trace,
                    # For a transport that records, since a header's name may not give them away.
                    "uaifx.secrets": [v for v in request.headers.values() if isinstance(v, Secret)],
                },
            )
        except (httpx.InvalidURL, UnicodeError):
            raise InvalidRequestError("The base URL must look like https://host/v1.") from None
        native.stream = _Upload(request.body)
        place = native.url.netloc.decode() + self._route
        await trio.lowlevel.checkpoint()  # a mock transport may have none
        try:
            response = await self._transport.handle_async_request(native)
        except httpx.TimeoutException:
            raise ModelTimeoutError(f"No answer in time from {place}.") from None
        except (httpx.TransportError, OSError) as error:
            raise connect_failure(place, error) from None
        response.request = native
        return _Response(response)

    async def aclose(self) -> None:
        with trio.move_on_after(RELEASE_GRACE, shield=True):
            await self._transport.aclose()


class _Upload(httpx.ByteStream):
    """httpx's own body is an async generator, which a cancellation during the upload strands."""

    def __aiter__(self) -> Self:
        self._pieces = iter(self)
        return self

    async def __anext__(self) -> bytes:
        if (piece := next(self._pieces, None)) is None:
            raise StopAsyncIteration
        return piece


class _HandshakeGuard:
    """httpcore leaves its socket open if it is cancelled during the TLS handshake."""

    _tcp: Any = None

    async def trace(self, step: str, facts: dict[str, Any]) -> None:
        if step.endswith("connect_tcp.complete"):
            self._tcp = facts["return_value"]
        elif step.endswith("start_tls.failed") and self._tcp is not None:
            with trio.move_on_after(RELEASE_GRACE, shield=True):
                await self._tcp.aclose()


class _Response:
    arrived = False

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        # httpx would inflate a read of any size at once. A mock's content is inflated already.
        raw = not response.is_stream_consumed
        body = response.aiter_raw() if raw else response.aiter_bytes()
        self._body = cast(AsyncGenerator[bytes, None], body)
        encoding = self.headers.get("content-encoding", "") if raw else ""
        self.read = decompressing(self._read, encoding)

    async def _read(self) -> bytes:
        await trio.lowlevel.checkpoint()  # a mock may have none
        try:
            return await anext(self._body, b"")
        except httpx.TimeoutException:
            raise ModelTimeoutError("The server went silent in the middle of its reply.") from None
        except (httpx.RequestError, OSError):
            raise IncompleteError("The connection dropped before the reply ended.") from None

    async def aclose(self) -> None:
        await unwind_body(self._body)
        with trio.move_on_after(RELEASE_GRACE, shield=True):
            await self._body.aclose()
            await self._response.aclose()


def through_socks(url: str, tls: ssl.SSLContext, timeouts: Timeouts) -> HttpxTransport:
    # With a limit, requests that are cancelled while they wait leak httpcore's slots.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=100)
    try:
        transport = httpx.AsyncHTTPTransport(verify=tls, proxy=url, limits=limits)
    except (ImportError, ValueError, httpx.InvalidURL):
        raise UnsupportedError(BAD_PROXY) from None
    return HttpxTransport(transport, timeouts, " through the proxy")
