"""The default transport: a stack of idle connections for each address.

Taking and returning a connection is O(1) and never waits, however many agents are running.
"""

import functools
import ssl
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import h11
import trio

from uaifx.llm import UnsupportedError

from .._http import Http, HttpRequest, HttpResponse, Timeouts
from ._compression import decompressing
from ._connection import Address, Connection, NoReply, Proxy
from ._proxy import http_proxy, proxy_url

if TYPE_CHECKING:
    import httpx

_IDLE_SECONDS = 30.0


class Pool:
    def __init__(
        self, timeouts: Timeouts, ssl_context: ssl.SSLContext | None, limited: bool
    ) -> None:
        self._limited = limited
        self._timeouts = timeouts
        self._tls = ssl_context
        self._tls_lock = trio.Lock()
        self._idle: dict[Address, deque[Connection]] = {}
        self._proxies: dict[Address, Proxy | Http | None] = {}
        self._closed = False

    async def send(self, request: HttpRequest) -> HttpResponse:
        address, host, target = route(request.url)
        if not isinstance(proxy := await self._way_to(address), Proxy | None):
            return await proxy.send(request)
        headers = dict(request.wire_headers(), **{"content-length": str(len(request.body))})
        if proxy and address.scheme == "http":  # forwarded; only TLS goes through a tunnel
            target, headers = f"http://{host}{target}", headers | proxy.headers
        head = h11.Request(
            method="POST", target=target, headers=[*({"host": host} | headers).items()]
        )
        if (reused := self._take_idle(address)) is not None:
            try:
                return await self._ask(address, reused, head, request.body)
            except NoReply:
                pass  # the server closed it just as we took it
        tls = await self._tls_for(address, proxy)
        if self._limited and (other := next(filter(None, self._idle.values()), None)):
            other.popleft().close()  # so the pool grows only while every connection is in use
        fresh = await Connection.open(address, proxy, tls, self._timeouts.connect)
        return await self._ask(address, fresh, head, request.body)

    async def connect(self, url: str) -> Connection:
        """A connection for a WebSocket. It is the caller's to close."""
        address, _, _ = route(url)
        if not isinstance(proxy := await self._way_to(address), Proxy | None):
            raise UnsupportedError("A WebSocket can go through an HTTP proxy, but not SOCKS.")
        tls = await self._tls_for(address, proxy)
        return await Connection.open(address, proxy, tls, self._timeouts.connect, tunnel=True)

    async def aclose(self) -> None:
        self._closed = True
        for stack in self._idle.values():
            while stack:
                stack.pop().close()
        for proxy in [*self._proxies.values()]:
            if not isinstance(proxy, Proxy | None):
                await proxy.aclose()

    async def _ask(
        self, address: Address, connection: Connection, head: h11.Request, body: bytes
    ) -> HttpResponse:
        try:
            return _Response(await connection.request(head, body), self, address, connection)
        except BaseException:
            connection.close()
            raise

    def _take_idle(self, address: Address) -> Connection | None:
        expired = trio.current_time() - _IDLE_SECONDS
        for any_stack in self._idle.values():
            while any_stack and any_stack[0].idle_since < expired:
                any_stack.popleft().close()
        stack = self._idle.get(address)
        while stack:
            connection = stack.pop()
            if not connection.hung_up():
                return connection
            connection.close()
        return None

    def _give_back(self, address: Address, connection: Connection) -> None:
        if not self._closed and connection.recycle():
            self._idle.setdefault(address, deque()).append(connection)
        else:
            connection.close()

    async def _way_to(self, address: Address) -> Proxy | Http | None:
        if address not in self._proxies:
            # Another task may get there first while this one loads the certificates.
            self._proxies.setdefault(address, await self._proxy_for(address))
        return self._proxies[address]

    async def _tls_for(self, address: Address, proxy: Proxy | None) -> ssl.SSLContext | None:
        secure = address.scheme == "https" or (proxy and proxy.address.scheme == "https")
        return await self._tls_context() if secure else None

    async def _tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            async with self._tls_lock:
                if self._tls is None:
                    self._tls = await trio.to_thread.run_sync(_default_tls)
        return self._tls

    async def _proxy_for(self, address: Address) -> Proxy | Http | None:
        if (url := proxy_url(address)) is None:
            return None
        if not url.startswith("socks"):
            return http_proxy(url)
        from ._httpx import through_socks

        return through_socks(url, await self._tls_context(), self._timeouts)


class _Response:
    __slots__ = ("_address", "_connection", "_pool", "headers", "read", "status")

    def __init__(
        self, head: h11.Response, pool: Pool, address: Address, connection: Connection
    ) -> None:
        self.status = head.status_code
        self.headers: Mapping[str, str] = {k.decode(): v.decode("latin-1") for k, v in head.headers}
        self.read = decompressing(connection.read, self.headers.get("content-encoding", ""))
        self._pool = pool
        self._address = address
        self._connection = connection

    async def aclose(self) -> None:
        self._pool._give_back(self._address, self._connection)


def _default_tls() -> ssl.SSLContext:
    import httpx

    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise UnsupportedError(
            f"Could not load the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error}"
        ) from None


def route(url: str) -> tuple[Address, str, str]:
    parts = urlsplit(url)
    target = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
    return *_address(parts.scheme, parts.netloc), quote(target, safe="%/:?&=@!$'()*+,;~")


@functools.lru_cache(maxsize=256)
def _address(scheme: str, netloc: str) -> tuple[Address, str]:
    address = Address.of(urlsplit(f"{scheme}://{netloc}"))
    return address, netloc if netloc.isascii() else str(address)


def open_http(
    transport: "httpx.AsyncBaseTransport | None",
    timeouts: Timeouts,
    ssl_context: ssl.SSLContext | None,
    limited: bool = False,
) -> Http:
    if transport is None:
        return Pool(timeouts, ssl_context, limited)
    from ._httpx import HttpxTransport

    return HttpxTransport(transport, timeouts)
