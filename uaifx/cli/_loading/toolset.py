"""The tools that `--tools`, `--plugin`, `--shell` and `--mcp` name."""

from argparse import Namespace
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import attrs

from uaifx.integrations.mcp import McpError, Server, open_servers, read_config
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
    async def open(self, output: Output) -> AsyncIterator[Toolkit[Any]]:
        if not self.servers:  # then the extra is not needed
            yield self.own
            return
        async with open_servers(self.servers, on_skipped=lambda s: warn(str(s), output)) as theirs:
            yield _composed([self.own, theirs])

    def listed(self, output: Output) -> Toolkit[Any]:
        """The tools, only to be described: their servers have been stopped again."""

        async def look(_: Signals) -> Toolkit[Any]:
            async with self.open(output) as toolkit:
                return toolkit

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
