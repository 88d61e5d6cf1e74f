"""Opens servers for the length of a block, and logs in to them. This module needs no extra."""

import importlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, final

import trio

from uaifx._extras import require_extra
from uaifx.effect import open_plain_nursery
from uaifx.effect._nursery import require_trio
from uaifx.llm import Document, Image, Message, Text, ToolCall
from uaifx.tools import Toolkit

from ._messages import RequestFailed
from ._servers import HttpServer, Server, ServerSecrets, short_name
from ._types import McpError, Prompt, Resource, SkippedTool

if TYPE_CHECKING:
    from ._connection import Connection
    from ._session import Session
    from ._tools import ToolkitBuilder

T = TypeVar("T")

START_TIMEOUT = 60.0
CALL_TIMEOUT = 600.0

logger = logging.getLogger("uaifx.mcp")


class OpenOptions(TypedDict, total=False):
    start_timeout: float
    call_timeout: float
    needs_approval: bool | Callable[[ToolCall], bool]
    on_skipped: Callable[[SkippedTool], object]


@final
class Connections:
    """Servers that are open. `connect` makes it, and any number of tasks may share it.

    A method that takes `server` wants its key in the mapping that `connect` got. It raises
    `McpError` if that server refuses, cannot be reached, or does not answer within its
    `call_timeout`. Cancelling it cancels the request on the server.
    """

    def __init__(self, connections: "dict[str, Connection]", builder: "ToolkitBuilder") -> None:
        self._connections = connections
        self._builder = builder

    async def toolkit(self) -> Toolkit:
        """The servers' tools as they are now. Call it before each run.

        It is the same object for as long as nothing changes. A tool keeps its name while it is
        listed. A server that is down, or slow to answer, keeps the tools that it listed last.
        """
        async with open_plain_nursery() as nursery:
            for connection in self._connections.values():
                nursery.start_soon(connection.update_tools)
        return await self._builder.latest()

    async def resources(self, server: str) -> tuple[Resource, ...]:
        """What `server` offers to read, and then its templates. One that has none gives `()`."""

        async def work(session: "Session") -> tuple[Resource, ...]:
            fixed = await session.pages("resources", "list_resources")
            templates = await session.pages("resourceTemplates", "list_resource_templates")
            return (
                *(
                    Resource(one.uri, one.name, one.description or "", one.mime_type)
                    for page, _ in fixed
                    for one in page.resources
                ),
                *(
                    Resource(one.uri_template, one.name, one.description or "", one.mime_type, True)
                    for page, _ in templates
                    for one in page.resource_templates
                ),
            )

        return await self._read(server, work)

    async def read_resource(self, server: str, uri: str) -> tuple[Text | Image | Document, ...]:
        """The contents of a resource, as parts for a message: `user("Sum this up.", *parts)`."""
        from ._content import resource_part

        async def work(session: "Session") -> tuple[Text | Image | Document, ...]:
            exchange = session.start(lambda client, meta: client.read_resource(uri, meta=meta))
            return tuple(map(resource_part, (await exchange.result()).contents))

        return await self._read(server, work)

    async def prompts(self, server: str) -> tuple[Prompt, ...]:
        """The prompts of `server`. One that has none gives `()`."""

        async def work(session: "Session") -> tuple[Prompt, ...]:
            return tuple(
                Prompt(
                    prompt.name,
                    prompt.description or "",
                    {one.name: one.description or "" for one in prompt.arguments or ()},
                    tuple(one.name for one in prompt.arguments or () if one.required),
                )
                for page, _ in await session.pages("prompts", "list_prompts")
                for prompt in page.prompts
            )

        return await self._read(server, work)

    async def read_prompt(
        self, server: str, name: str, arguments: Mapping[str, str] | None = None
    ) -> tuple[Message, ...]:
        """The messages of a prompt, for `Request(model, messages=...)`."""
        from ._content import message_of

        given = dict(arguments or {})
        if not all(isinstance(value, str) for value in given.values()):
            raise TypeError("The arguments of an MCP prompt are strings.")

        async def work(session: "Session") -> tuple[Message, ...]:
            exchange = session.start(lambda client, meta: client.get_prompt(name, given, meta=meta))
            return tuple(map(message_of, (await exchange.result()).messages))

        return await self._read(server, work)

    async def _read(self, server: str, work: "Callable[[Session], Awaitable[T]]") -> T:
        require_trio()
        if (connection := self._connections.get(server)) is None:
            raise McpError(f"There is no server {server!r} among {[*self._connections]}.")
        failure = RequestFailed(f"did not answer within {connection.call_timeout:g} s")
        with trio.move_on_after(connection.call_timeout):
            try:
                return await connection.use(work)
            except RequestFailed as error:
                failure = error
            except ValueError:
                failure = RequestFailed("sent a damaged file")
        raise connection.error(failure)  # out here, since the failure's own text may hold a secret


def connect(
    servers: Mapping[str, Server], **options: Unpack[OpenOptions]
) -> AbstractAsyncContextManager[Connections, None]:
    """Start `servers` concurrently, and keep them open for the length of a block.

    ```python
    async with connect(read_config("mcp.json")) as connections:
        state = await agent(request, await connections.toolkit()).drain().run(env)
    ```

    A tool is named `key__tool`. Characters that providers refuse become `_`. A name that is then
    over 64 characters, or clashes, is shortened and ends in a hash of the original.

    A server that fails after it has started fails its calls, never the block, and is opened again
    when it is next needed. However the block ends, the servers are stopped and waited for.

    Args:
        servers: Each server, under the key that starts its tools' names. The key may be empty.
        **options: Any of these:

            - `start_timeout`: the seconds in which a server must start and list its tools. A call
              waits about as long for a server that is down.
            - `call_timeout`: the seconds in which a call must end. Waiting for a person's answer
              does not count.
            - `needs_approval`: a bool, or a predicate on the call, for every tool. By default,
              the tools that their server calls destructive need approval.
            - `on_skipped`: gets a `SkippedTool` for each tool that cannot be used. By default a
              warning is logged.

    Raises:
        McpError: A server cannot start. The others have been stopped.
    """
    require_extra("mcp", "MCP", McpError)
    if unknown := options.keys() - OpenOptions.__optional_keys__:
        raise TypeError(f"There is no option {min(unknown)!r}.")
    return _connect(dict(servers), options)  # type: ignore[return-value]  # never suppresses


def open_servers(
    servers: Mapping[str, Server], **options: Unpack[OpenOptions]
) -> AbstractAsyncContextManager[Toolkit, None]:
    """`connect`, for a program that wants only the tools that the servers have at the start.

    ```python
    async with open_servers({"files": StdioServer("mcp-server-filesystem", ["."])}) as toolkit:
        ...
    ```
    """
    return _first_toolkit(connect(servers, **options))  # type: ignore[return-value]  # as above


def open_server(
    server: Server, *, namespace: str = "", **options: Unpack[OpenOptions]
) -> AbstractAsyncContextManager[Toolkit, None]:
    """`open_servers` for one server: `async with open_server(server) as toolkit`.

    Unlike `toolkit.namespace`, `namespace` shortens the names that would get too long.
    """
    return open_servers({namespace: server}, **options)


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def _first_toolkit(
    opening: AbstractAsyncContextManager[Connections, None],
) -> AsyncIterator[Toolkit]:
    async with opening as connections:
        yield await connections.toolkit()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def _connect(servers: dict[str, Server], options: OpenOptions) -> AsyncIterator[Connections]:
    await _load("._tools")
    from ._connection import Connection
    from ._tools import ToolkitBuilder

    limits = options.get("start_timeout", START_TIMEOUT), options.get("call_timeout", CALL_TIMEOUT)
    async with open_plain_nursery() as nursery:
        connections = {
            name: Connection(name or short_name(server), server, nursery, *limits)
            for name, server in servers.items()
        }
        hurried = True
        try:
            await _start_all([*connections.values()])
            builder = ToolkitBuilder(
                connections, options.get("needs_approval"), options.get("on_skipped", _warn)
            )
            builder.check_filters()
            await builder.latest()
            yield Connections(connections, builder)
            hurried = False
        finally:
            for connection in connections.values():
                connection.close(hurried=hurried)


async def _start_all(connections: "list[Connection]") -> None:
    errors = []

    async def start(connection: "Connection") -> None:
        if failure := await connection.start():
            errors.append(connection.error(failure))
            nursery.cancel_scope.cancel()

    async with open_plain_nursery() as nursery:
        for connection in connections:
            nursery.start_soon(start, connection)
    if errors:
        raise errors[0]


def _warn(skipped: SkippedTool) -> None:
    logger.warning("%s", skipped)


async def login(
    server: HttpServer, *, open_url: Callable[[str], Awaitable[object]] | None = None
) -> None:
    """Log in to `server` with OAuth, in this machine's browser, and store the tokens.

    From then on they are used, and refreshed, whenever this `url` is opened for the same
    `OAuth.user`, also by programs that are running already.

    Args:
        server: Its `oauth` settings say who logs in, and where the tokens go.
        open_url: Shows the person the page at a URL. By default it is `server.oauth.open_url`, or
            else the URL is printed to stderr and the system's browser is opened.

    Raises:
        McpError: The server has no OAuth, or the person refused or took over five minutes.
    """
    await _with_login(server, open_url, lambda authorization: authorization.authorize())


async def logout(server: HttpServer) -> None:
    """Delete what `login` stored, and revoke it if the server can. Raises `McpError`."""
    await _with_login(server, None, lambda authorization: authorization.delete_tokens())


async def _with_login(
    server: HttpServer,
    open_url: Callable[[str], Awaitable[object]] | None,
    act: Callable[[Any], Awaitable[object]],
) -> None:
    require_extra("mcp", "MCP", McpError)
    label = f"The MCP server {short_name(server)!r}"
    if not isinstance(server, HttpServer):
        raise McpError(f"{label} is a program, which has no login. Give it its keys in env.")
    await _load("._oauth")
    from mcp.client.oauth import OAuthError

    from ._oauth import authorization_for, login_failure

    try:
        open_url = open_url or server.oauth.open_url
        await act(await authorization_for(server, in_browser=True, open_url=open_url))
        return
    except OAuthError as error:
        failure = login_failure(error)
    raise McpError(ServerSecrets(server).hide(f"{label} {failure.problem}. {failure.advice}"))


async def _load(module: str) -> None:
    """Loading the SDK takes a second, in which the program's other tasks should go on."""
    require_trio()
    await trio.to_thread.run_sync(importlib.import_module, module, __package__)
