"""Parses the command line, runs one subcommand, and turns however it ends into an exit status."""

import importlib
import signal
import sys
from collections.abc import Sequence

from uaifx.effect._nursery import leaves

from ._arguments import parse
from ._errors import CommandError, Stopped, as_command_error
from ._terminal.output import Output
from ._terminal.reporting import hide_logs, report, show_log

_LAST_WORDS_SECONDS = 1.0
_BROKEN_PIPE = 141
# Where in `_commands` each subcommand is. Only the one that runs is imported.
_MODULES = {
    "run": "conversation",
    "chat": "conversation",
    "batch": "batch",
    "show": "show",
    "prepare": "listing",
    "tools": "listing",
    "plugins": "listing",
    "serve": "mcp",
    "generate": "mcp",
    "login": "mcp",
    "transcribe": "speech",
    "speak": "speech",
    "worker": "worker",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and give its exit status. It takes over the process's stdout."""
    words = sys.argv[1:] if argv is None else list(argv)
    try:
        args = parse(words)
    except CommandError as error:
        output = Output()
        report(error, output, as_json="--json" in words)
        return _finish(output, error.status)
    output = Output()
    hide_logs()
    if args.verbose:
        show_log(output)
    try:
        module = importlib.import_module(f"._commands.{_MODULES[args.command]}", __package__)
        status = getattr(module, args.command)(args, output)
    except (Exception, KeyboardInterrupt, SystemExit, BaseExceptionGroup) as raised:
        failure = as_command_error(raised)
        if any(isinstance(leaf, KeyboardInterrupt) for leaf in leaves(raised)):
            failure = Stopped(signal.SIGINT)
        if not (isinstance(failure, Stopped) and output.failure):
            report(failure, output, as_json=args.json, verbose=args.verbose)
        # Whoever sent a signal does not want to wait for a reader that has stopped reading.
        patience = _LAST_WORDS_SECONDS if isinstance(failure, Stopped) else None
        return _finish(output, failure.status, patience)
    return _finish(output, status)


def _finish(output: Output, status: int, patience: float | None = None) -> int:
    try:
        output.wait(patience=patience)
        if isinstance(output.failure, BrokenPipeError):
            return _BROKEN_PIPE
        if output.failure is not None:
            reason = f"Cannot write to stdout: {output.failure.strerror}. Send it somewhere else."
            report(CommandError(reason), output)
            output.wait(patience=patience)
            return 1
    except KeyboardInterrupt:
        return Stopped(signal.SIGINT).status
    return status
