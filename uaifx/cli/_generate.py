"""`uaifx generate`: write a typed client for the tools of MCP servers."""

from argparse import Namespace
from pathlib import Path

from uaifx.integrations.mcp import generate_client
from uaifx.tools import Toolkit

from ._errors import UsageError
from ._output import Output
from ._toolset import Toolset, read_servers


def main(args: Namespace, output: Output) -> int:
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
