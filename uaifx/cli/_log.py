"""Which log records reach stderr."""

import logging

from uaifx.encoding import visible

from ._output import Output

# The MCP SDK's session logs under the second. Both quote a server as it is, keys included, and
# what failed reaches us as an error anyway.
_SDK_LOGGERS = ("mcp", "client")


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
