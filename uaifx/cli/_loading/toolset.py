"""The tools that `--tools`, `--plugin`, `--shell` and `--mcp` name."""

from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import attrs

from uaifx.integrations.mcp import McpError, Server, connect, read_config
from uaifx.tools import DuplicateToolName, Toolkit

from .._errors import UsageError
from .._terminal.output import Output
from .._terminal.reporting import warn
from .._terminal.signals import Signals, run_until_signal
from .code import load_plugin, load_tools
from .reach import check_out_of_reach


@attrs.frozen
class Toolset:
    """Loaded and checked. No server has been started."""

    own: Toolkit[Any]
    servers: dict[str, Server]

    def __bool__(self) -> bool:
        return bool(self.own or self.servers)

    @asynccontextmanager
    async def open(self, output: Output) -> AsyncIterator[Callable[[], Awaitable[Toolkit[Any]]]]:
        """Gives a function for the newest tools, since a server may change its list."""

        async def own() -> Toolkit[Any]:
            return self.own

        if not self.servers:  # then the extra is not needed
            yield own
            return
        async with connect(self.servers, on_skipped=lambda s: warn(str(s), output)) as connections:
            last, joined = None, self.own

            async def newest() -> Toolkit[Any]:
                nonlocal last, joined
                if (theirs := await connections.toolkit()) is not last:
                    last, joined = theirs, _composed([self.own, theirs])
                return joined

            yield newest

    def listed(self, output: Output) -> Toolkit[Any]:
        """The tools, only to be described: their servers have been stopped again."""

        async def look(_: Signals) -> Toolkit[Any]:
            async with self.open(output) as newest:
                return await newest()

        return run_until_signal(look, output) if self.servers else self.own


def load_toolset(args: Namespace) -> Toolset:
    servers = read_servers(args.mcp)
    check_out_of_reach(args, servers.values())
    kits = [Toolkit.make(tool) for spec in args.tools for tool in load_tools(spec)]
    kits += [load_plugin("tools", name) for name in args.plugin]
    if args.shell is not None:
        from uaifx.tools.shell import bash

        kits.append(bash)
    return Toolset(_composed(kits), servers)


def read_servers(paths: Iterable[str]) -> dict[str, Server]:
    servers: dict[str, Server] = {}
    for path in paths:
        try:
            found = read_config(path)
        except McpError as error:
            raise UsageError(f"--mcp {error}") from None
        if twice := found.keys() & servers.keys():
            raise UsageError(f"Two --mcp files name the server {min(twice)!r}. Rename one.")
        servers |= found
    return servers


def _composed(kits: Iterable[Toolkit[Any]]) -> Toolkit[Any]:
    try:
        return Toolkit.make(*(tool for kit in kits for tool in kit.values()))
    except DuplicateToolName as error:
        raise UsageError(str(error)) from None
