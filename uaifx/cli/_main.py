"""Parses the command line, runs one subcommand, and turns however it ends into an exit status.

The subcommand `name` is declared in `_arguments.py`, and is `main(args, output)` in `_name.py`.
"""

import importlib
import signal
import sys
from collections.abc import Sequence

from uaifx.effect import leaves

from ._arguments import parse
from ._errors import CommandError, Stopped, as_command_error, report
from ._log import hide_logs, show_log
from ._output import Output

_LAST_WORDS_SECONDS = 1.0
_BROKEN_PIPE = 141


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
        status = importlib.import_module(f"._{args.command}", __package__).main(args, output)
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
