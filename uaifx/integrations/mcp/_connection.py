"""One server, for the length of a block: its sessions one after another, and its list of tools.

Nothing happens while nobody needs the server. Whoever finds its session spent, or its list of tools
out of date, starts a refresh or joins the one that is running. A request is made again only if it
surely did not arrive.
"""

import itertools
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs
import trio

from uaifx.effect import Schedule

from ._exchange import Elicitation, Exchange
from ._messages import RequestFailed
from ._oauth import LOGIN_TIMEOUT
from ._schemas import ListedTool, listed_tool
from ._servers import HttpServer, Server, ServerSecrets, StdioServer
from ._session import EXIT_GRACE, Session
from ._types import McpError, one_line

T = TypeVar("T")

MAX_PARKED = 1000
HURRIED_EXIT = 0.5
LISTING_LIFETIME = 300.0
"""Not every server can tell of changes, and a notice can be lost."""
LISTING_PATIENCE = 5.0
"""Seconds for which a new listing may hold up those who could go on with the old one."""

_BACKOFF = Schedule.exponential(0.25, max_delay=10).jittered()
_QUOTED_CHARS = 2**14

logger = logging.getLogger("uaifx.mcp")


@attrs.define
class _Refresh:
    began: float
    done: trio.Event = attrs.Factory(trio.Event)
    scope: trio.CancelScope = attrs.Factory(lambda: trio.CancelScope(shield=True))
    failure: RequestFailed | None = None


class Connection:
    def __init__(
        self,
        name: str,
        server: Server,
        nursery: trio.Nursery,
        start_timeout: float,
        call_timeout: float,
    ) -> None:
        self.label = one_line(f"MCP server {name!r}")
        self.server = server
        self.call_timeout = server.call_timeout or call_timeout
        self.secrets = ServerSecrets(server)
        self.tools: list[ListedTool] = []
        """Replaced, never changed, and only when the server lists something else."""
        self.tools_by_name: dict[str, ListedTool] = {}
        self._nursery = nursery
        self.start_timeout = start_timeout
        self._session: Session | None = None
        self._sessions: set[Session] = set()
        self._is_listed = False
        self._refresh: _Refresh | None = None
        self._delays = iter(_BACKOFF)
        self._reopen_at = 0.0
        self._closed = False
        self._parked: dict[str, tuple[Exchange[Any], Elicitation]] = {}

    async def start(self) -> RequestFailed | None:
        """A server that cannot start at first is not tried again."""
        refresh = self._begin_refresh()
        await refresh.done.wait()
        return refresh.failure

    def close(self, *, hurried: bool) -> None:
        self._closed = True
        if self._refresh is not None:
            self._refresh.scope.cancel()
        for session in self._sessions:
            started = self._is_listed or session is not self._session
            session.close((HURRIED_EXIT if hurried else EXIT_GRACE) if started else 0)

    def error(self, failure: RequestFailed, outcome: str = "") -> McpError:
        texts = (
            self.secrets.hide(text[:_QUOTED_CHARS]) for text in (failure.problem, failure.advice)
        )
        problem, advice = (one_line(text, 400) for text in texts)
        return McpError(f"The {self.label} {problem.rstrip('.')}. {outcome} {advice}")

    async def use(self, work: Callable[[Session], Awaitable[T]]) -> T:
        """Do `work`, which makes one request, and again for as long as that surely does not arrive.

        Raises `RequestFailed`.
        """
        give_up = trio.current_time() + self.start_timeout
        delays = itertools.chain([0.0], _BACKOFF)
        while True:
            try:
                result = await work(await self._open_session())
            except RequestFailed as failure:
                again = trio.current_time() + next(delays)
                if failure.arrived or not failure.passing or again > give_up:
                    raise
                await trio.sleep_until(again)
            else:
                self._delays, self._reopen_at = iter(_BACKOFF), 0.0
                return result

    async def update_tools(self) -> None:
        """Bring `tools` up to date, if the server lets that happen soon."""
        for _ in range(2):  # a refresh that was running may have begun before the change
            if self._closed or (self._refresh is None and not self._is_stale()):
                return
            refresh = self._begin_refresh()
            with trio.move_on_at(refresh.began + LISTING_PATIENCE):
                await refresh.done.wait()
            if refresh.failure is not None:
                return

    def park(self, exchange: Exchange[Any], elicitation: Elicitation) -> str:
        """Keep a call open while its run is suspended. Gives the key to get it back with."""
        if len(self._parked) >= MAX_PARKED:
            oldest, _ = self._parked.pop(next(iter(self._parked)))
            oldest.scope.cancel()
        self._parked[key := os.urandom(16).hex()] = exchange, elicitation
        return key

    def unpark(self, key: str) -> tuple[Exchange[Any], Elicitation] | None:
        return self._parked.pop(key, None)

    def _is_open(self) -> bool:
        return self._is_listed and self._session is not None and self._session.spent is None

    def _is_stale(self) -> bool:
        session = self._session
        return not (session and self._is_open() and trio.current_time() < session.tools_expire)

    async def _open_session(self) -> Session:
        if self._is_open():
            await self.update_tools()
        if not (self._closed or self._is_open()):
            refresh = self._begin_refresh()
            await refresh.done.wait()
            if (failure := refresh.failure) is not None:
                # A copy, since all who waited raise it. It was not their request that arrived.
                raise RequestFailed(failure.problem, failure.advice, passing=failure.passing)
        if self._closed or self._session is None:
            raise RequestFailed("is closed")
        return self._session

    def _begin_refresh(self) -> _Refresh:
        if self._refresh is None:
            self._refresh = _Refresh(trio.current_time())
            self._nursery.start_soon(self._run_refresh, self._refresh)
        return self._refresh

    async def _run_refresh(self, refresh: _Refresh) -> None:
        is_first = self._session is None
        try:
            with refresh.scope:
                await (self._relist() if self._is_open() else self._reopen())
        except RequestFailed as failure:
            refresh.failure = failure
            if not is_first:
                logger.warning("%s", self.error(failure))
        finally:
            self._refresh = None
            refresh.done.set()

    async def _reopen(self) -> None:
        if (old := self._session) is not None:
            if self._is_listed and old.spent is not None:
                logger.warning("%s", self.error(old.spent, "It is being opened again."))
            if isinstance(self.server, StdioServer):
                await old.ended.wait()  # it may hold a port or a lock
            await trio.sleep_until(self._reopen_at)
        await trio.lowlevel.checkpoint()
        self._is_listed = False
        session = self._session = Session(self.server, self.secrets)
        self._sessions.add(session)
        self._nursery.start_soon(self._run_session, session)
        may_log_in = isinstance(self.server, HttpServer) and self.server.oauth.open_url
        try:
            with trio.move_on_after(self.start_timeout + (LOGIN_TIMEOUT if may_log_in else 0)):
                await session.opened.wait()
                await self._list_tools(session)
                self._is_listed = True
                return
            silence = f"did not answer within {self.start_timeout:g} s"
            raise RequestFailed(session.junk_problem if session.junk else silence, passing=True)
        except RequestFailed as failure:
            session.close(HURRIED_EXIT if session.opened.is_set() else 0)
            failure.advice = failure.advice or session.transport.clue()
            raise
        finally:
            if old is not None:
                self._reopen_at = trio.current_time() + next(self._delays)

    async def _run_session(self, session: Session) -> None:
        await session.run()
        self._sessions.remove(session)

    async def _relist(self) -> None:
        session = self._session
        assert session is not None
        try:
            with trio.move_on_after(self.start_timeout):
                await self._list_tools(session)
                return
            # A server that does one thing at a time may only be busy with a call.
            if trio.current_time() - session.silent_since >= self.call_timeout:
                session.close(HURRIED_EXIT, "has stopped answering")
            raise RequestFailed(f"did not list its tools within {self.start_timeout:g} s")
        except RequestFailed:
            session.tools_expire = trio.current_time() + _BACKOFF.max_delay
            if session.spent is None:
                raise
        await self._reopen()

    async def _list_tools(self, session: Session) -> None:
        session.tools_expire = trio.current_time() + LISTING_LIFETIME
        tools = []
        for page, entries in await session.pages("tools", "list_tools"):
            accepted = {tool.name for tool in page.tools}
            for entry in entries:
                await trio.lowlevel.checkpoint()
                tools.append(listed_tool(entry, accepted))
        if tools != self.tools:
            self.tools, self.tools_by_name = tools, {tool.name: tool for tool in reversed(tools)}
