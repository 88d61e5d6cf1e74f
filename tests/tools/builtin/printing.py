"""A command that writes what a test tells it to."""

from tests.tools.support import ENV
from uaifx import ToolContext
from uaifx.tools.commands import Stdio, client, command, definition


class Printing:
    @command(stdout=True, stderr=True, idempotent=True, output_limit=40)
    def run(self) -> None:
        """Prints."""


PRINTER = definition("printer", Printing)


def printer(script):
    @Printing.run.handler
    async def run(ctx: ToolContext, io: Stdio) -> None:
        await script(io)

    return PRINTER.implement(run)


def writing(*chunks):
    async def script(io):
        for chunk in chunks:
            await io.stdout.send_all(chunk)
            await io.stderr.send_all(chunk)

    return printer(script)


def started(kit):
    return client(PRINTER, kit).using(ENV).run()
