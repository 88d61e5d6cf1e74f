"""`uaifx serve`: be an MCP server on stdin and stdout."""

import os
from argparse import Namespace

from uaifx._extras import require_extra
from uaifx.client import Client
from uaifx.integrations.mcp import serve_stdio
from uaifx.llm import LanguageModel

from ._errors import CommandError, UsageError, warn
from ._output import Output
from ._services import load_services
from ._signals import Signals, run_until_signal
from ._toolset import load_toolset


def main(args: Namespace, output: Output) -> int:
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
