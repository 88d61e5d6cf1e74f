"""`uaifx serve`, `uaifx generate` and `uaifx login`: be an MCP server, or work with others."""

import os
from argparse import Namespace
from pathlib import Path

from uaifx._extras import require_extra
from uaifx.client import Client
from uaifx.integrations import mcp
from uaifx.integrations.mcp import HttpServer, generate_client, serve_stdio
from uaifx.llm import LanguageModel
from uaifx.tools import Toolkit

from .._errors import CommandError, UsageError, writing
from .._loading.services import load_services
from .._loading.toolset import Toolset, load_toolset, read_servers
from .._terminal.output import Output
from .._terminal.reporting import warn
from .._terminal.signals import Signals, run_until_signal


def serve(args: Namespace, output: Output) -> int:
    require_extra("mcp", "MCP", CommandError)
    if not (toolkit := load_toolset(args).own):
        raise UsageError("Name the tools to serve, as in `--tools uaifx.cli.demo:toolkit`.")
    services = load_services(args, toolkit.requires, [LanguageModel])

    async def serve(_: Signals) -> int:
        async with Client() as client, services.open(client.env) as env:
            if os.isatty(0):
                warn("Waiting for an MCP client on stdin. Ctrl-C leaves.", output)
            # Only for so long: what layers print as they open and close is not for the client.
            os.dup2(output.stdout.fileno(), 1)
            try:
                await serve_stdio(toolkit, env, name=args.name)
            finally:
                os.dup2(2, 1)
        return 0

    return run_until_signal(serve, output)


def generate(args: Namespace, output: Output) -> int:
    if not (servers := read_servers(args.mcp)):
        raise UsageError("--mcp names no enabled server. Add one to the file.")
    toolkit = Toolset(Toolkit.make(), servers).listed(output)
    source = generate_client(toolkit, class_name=args.class_name)
    if args.output is None:
        output.stdout.encoding = "utf-8"  # as Python reads source, whatever the locale
        output.stdout.write(source)
        return 0
    with writing(args.output, UsageError):
        Path(args.output).write_text(source, "utf-8")
    return 0


def login(args: Namespace, output: Output) -> int:
    servers = {
        name: server
        for name, server in read_servers(args.mcp).items()
        if isinstance(server, HttpServer)
    }
    if not servers:
        raise UsageError("--mcp names no server with a url, and a program has no login.")
    name = min(servers) if args.server is None and len(servers) == 1 else args.server
    if name not in servers:
        raise UsageError(f"Name one of the servers that have a url: {', '.join(servers)}.")
    run_until_signal(lambda _: (mcp.logout if args.logout else mcp.login)(servers[name]), output)
    warn(f"Logged {'out of' if args.logout else 'in to'} {name}.", output)
    return 0
