"""`uaifx serve` and `uaifx generate`: be an MCP server, or write a typed client for some."""

import os
from argparse import Namespace
from pathlib import Path

from uaifx._extras import require_extra
from uaifx.client import Client
from uaifx.integrations.mcp import generate_client, serve_stdio
from uaifx.llm import LanguageModel
from uaifx.tools import Toolkit

from .._errors import CommandError, UsageError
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
    try:
        Path(args.output).write_text(source, "utf-8")
    except OSError as error:
        raise UsageError(
            f"Cannot write {args.output}: {error.strerror}. Name another file with -o."
        ) from None
    return 0
