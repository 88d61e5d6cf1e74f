"""The default transport, which keeps connections open for the next request.

Theory of operation. A connection is always in one of three states:

    in use  It belongs to one response, and the pool does not know of it. So a cancellation has
            nothing to undo here: whoever holds the connection closes it.
    idle    Its response ended cleanly. It lies on its pool's stack for that address, and in one
            list, oldest first, of the idle connections of all pools in this Trio run.
    closed  After any other end of a response, and when an idle connection has been so for 30 s,
            is the oldest of too many, is found readable, or its descriptor is needed.

A request takes the newest idle connection, so that after a burst the rest can expire, or else opens
one. Taking and returning are O(1) and never wait, however many agents are running. The server may
close an idle connection just as we take it; if no byte of a reply came, the request goes out again
on a new one.
"""

import functools
import os
import ssl
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import quote, urlsplit

import trio

from uaifx.llm import ModelConnectionError, UnsupportedError

from .._http import Http, HttpRequest, HttpResponse, Timeouts
from ._channel import Channel
from ._compression import decompressing
from ._connection import Address, Connection, NoReply, Proxy, lacks_descriptors
from ._proxy import http_proxy, proxy_url

if TYPE_CHECKING:
    import httpx

_IDLE_SECONDS = 30.0
_MAX_IDLE = 4096

_Stack: TypeAlias = dict[Connection, None]


class _IdleConnections:
    """Those of all pools, since descriptors are limited for the process and not for a client."""

    def __init__(self) -> None:
        self._oldest_first: OrderedDict[Connection, tuple[_Stack, float]] = OrderedDict()
        self._expiring: tuple[trio.CancelScope, trio.Event] | None = None

    def add(self, stack: _Stack, connection: Connection) -> None:
        stack[connection] = None
        self._oldest_first[connection] = stack, trio.current_time() + _IDLE_SECONDS
        self.keep_only(_idle_limit())
        if self._expiring is None:
            # A client has no nursery: its block may be entered and left in different tasks.
            self._expiring = trio.CancelScope(), trio.Event()
            trio.lowlevel.spawn_system_task(self._close_as_they_expire, *self._expiring)

    def take(self, stack: _Stack) -> Connection | None:
        while stack:
            connection, _ = stack.popitem()
            _, expiry = self._oldest_first.pop(connection)
            if trio.current_time() < expiry and connection.channel.is_quiet():
                return connection
            connection.channel.close()
        return None

    def close(self, connection: Connection) -> None:
        stack, _ = self._oldest_first.pop(connection)
        del stack[connection]
        connection.channel.close()

    def keep_only(self, count: int) -> None:
        while len(self._oldest_first) > count:
            self.close(next(iter(self._oldest_first)))

    async def stop_if_empty(self) -> None:
        if self._expiring is not None and not self._oldest_first:
            (scope, stopped), self._expiring = self._expiring, None
            scope.cancel()
            with trio.CancelScope(shield=True):
                await stopped.wait()

    async def _close_as_they_expire(self, scope: trio.CancelScope, stopped: trio.Event) -> None:
        try:
            with scope:
                while self._oldest_first and not scope.cancel_called:
                    connection, (_, expiry) = next(iter(self._oldest_first.items()))
                    if trio.current_time() < expiry:
                        await trio.sleep_until(expiry)
                    else:
                        self.close(connection)
        finally:
            if self._expiring == (scope, stopped):
                self._expiring = None
            stopped.set()


_idle_of_run = trio.lowlevel.RunVar[_IdleConnections | None]("idle_connections", default=None)


def _idle_limit() -> int:
    """At most a quarter of the descriptors, so that the program can still open files."""
    if sys.platform == "win32" or (descriptors := os.sysconf("SC_OPEN_MAX")) < 0:
        return _MAX_IDLE
    return min(_MAX_IDLE, descriptors // 4)


class Pool:
    """If it is `limited`, it grows only while every connection is in use."""

    def __init__(
        self, timeouts: Timeouts, ssl_context: ssl.SSLContext | None, limited: bool
    ) -> None:
        self._limited = limited
        self._timeouts = timeouts
        self._tls = ssl_context
        self._tls_lock = trio.Lock()
        self._stacks: defaultdict[Address, _Stack] = defaultdict(dict)
        self._proxies: dict[Address, Proxy | Http | None] = {}
        self._closed = False
        self._idle = _idle_of_run.get() or _IdleConnections()
        _idle_of_run.set(self._idle)

    async def send(self, request: HttpRequest) -> HttpResponse:
        address, host, target = route(request.url)
        if not isinstance(proxy := await self._way_to(address), Proxy | None):
            return await proxy.send(request)
        headers = {"host": host, **dict(request.wire_headers())}
        headers["content-length"] = str(len(request.body))
        if proxy and address.scheme == "http":  # forwarded; only TLS goes through a tunnel
            target, headers = f"http://{host}{target}", headers | proxy.headers
        if (reused := self._idle.take(self._stacks[address])) is not None:
            try:
                return await self._ask(address, reused, target, headers, request.body)
            except NoReply:
                pass  # the server closed it just as we took it
        if self._limited and (other := next(filter(None, self._stacks.values()), None)):
            self._idle.close(next(iter(other)))
        fresh = await self._open(address, proxy)
        return await self._ask(address, fresh, target, headers, request.body)

    async def connect(self, url: str) -> Channel:
        """A connection for a WebSocket. It is the caller's to close."""
        address, _, _ = route(url)
        if not isinstance(proxy := await self._way_to(address), Proxy | None):
            raise UnsupportedError("A WebSocket can go through an HTTP proxy, but not SOCKS.")
        return (await self._open(address, proxy, tunnel=True)).channel

    async def aclose(self) -> None:
        self._closed = True
        for stack in self._stacks.values():
            for connection in [*stack]:
                self._idle.close(connection)
        await self._idle.stop_if_empty()
        for proxy in [*self._proxies.values()]:
            if not isinstance(proxy, Proxy | None):
                await proxy.aclose()

    async def _open(
        self, address: Address, proxy: Proxy | None, tunnel: bool = False
    ) -> Connection:
        secure = address.scheme == "https" or (proxy and proxy.address.scheme == "https")
        tls = await self._tls_context() if secure else None
        try:
            return await Connection.open(address, proxy, tls, self._timeouts.connect, tunnel)
        except ModelConnectionError as error:
            if not lacks_descriptors(error):
                raise
        self._idle.keep_only(0)
        return await Connection.open(address, proxy, tls, self._timeouts.connect, tunnel)

    async def _ask(
        self,
        address: Address,
        connection: Connection,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
    ) -> HttpResponse:
        try:
            await connection.request(f"POST {target}", headers, body)
        except BaseException:
            connection.channel.close()
            raise
        return _Response(self, address, connection)

    def _give_back(self, address: Address, connection: Connection) -> None:
        response = connection.response
        response.close()
        ended_cleanly = response.complete and response.keep_alive
        if ended_cleanly and connection.channel.is_reusable() and not self._closed:
            self._idle.add(self._stacks[address], connection)
        else:
            connection.channel.close()

    async def _way_to(self, address: Address) -> Proxy | Http | None:
        if address not in self._proxies:
            # Another task may get there first while this one loads the certificates.
            self._proxies.setdefault(address, await self._proxy_for(address))
        return self._proxies[address]

    async def _tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            async with self._tls_lock:
                if self._tls is None:
                    self._tls = await trio.to_thread.run_sync(_default_tls, abandon_on_cancel=True)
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

    def __init__(self, pool: Pool, address: Address, connection: Connection) -> None:
        self.status = connection.response.status
        self.headers: Mapping[str, str] = connection.response.headers
        self.read = decompressing(connection.read, self.headers.get("content-encoding", ""))
        self._pool = pool
        self._address = address
        self._connection = connection

    @property
    def arrived(self) -> bool:
        return self._connection.response.complete

    async def aclose(self) -> None:
        self._pool._give_back(self._address, self._connection)


def _default_tls() -> ssl.SSLContext:
    import certifi

    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    try:
        if folder and not file:
            return ssl.create_default_context(capath=folder)
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError as error:
        raise UnsupportedError(
            f"Could not load the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error}"
        ) from None


@functools.lru_cache(maxsize=256)
def route(url: str) -> tuple[Address, str, str]:
    """Where to connect, the `host` header, and the target of the request line."""
    parts = urlsplit(url)
    address = Address.of(parts)
    target = f"{parts.path or '/'}?{parts.query}".removesuffix("?")
    host = parts.netloc if parts.netloc.isascii() else str(address)
    return address, host, quote(target, safe="%/:?&=@!$'()*+,;~")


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
