"""Warnings, failures and log records, as they reach stderr."""

import logging
import traceback

from uaifx.encoding import visible

from .._errors import CommandError
from .._text import one_line, versioned_line
from .output import Output

# The MCP SDK's session logs under the second. Both quote a server as it is, keys included, and
# what failed reaches us as an error anyway.
_SDK_LOGGERS = ("mcp", "client")


def warn(message: str, output: Output) -> None:
    output.stderr.write(f"uaifx: {one_line(message)}\n")


def report(
    error: CommandError, output: Output, *, as_json: bool = False, verbose: bool = False
) -> None:
    if verbose and error.__cause__ is not None:
        output.stderr.write(visible("".join(traceback.format_exception(error.__cause__))))
    warn(str(error), output)
    if as_json and error.in_json:
        line = {"type": "error", "kind": error.kind, "message": str(error), "outcome": "failed"}
        output.stdout.write(versioned_line(line | error.details))


def hide_logs() -> None:
    for name in ("uaifx", *_SDK_LOGGERS):
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())


def show_log(output: Output) -> None:
    """Show the library's own log, which has the tracebacks of failed tools."""
    logging.getLogger("uaifx").addHandler(_Handler(output))


class _Handler(logging.Handler):
    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self._output.stderr.write(visible(self.format(record)) + "\n")
