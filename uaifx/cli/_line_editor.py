"""The chat prompt, as a script for a child process: each request is answered with one JSON line.

Readline sees Ctrl-C only in a main thread, and blocks it. The command's own belongs to Trio, where
the background tasks of its layers must go on while the person thinks.
"""

import json
import os
import readline
import signal
import socket
import sys

_TICK_SECONDS = 0.2


def main() -> None:
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # The tick also wakes readline, which otherwise sits on a signal that came between two keys.
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or sys.exit())
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    if "libedit" not in (readline.__doc__ or ""):
        readline.parse_and_bind("set enable-bracketed-paste on")  # a paste is one message
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        while channel.recv(1) and (line := _edit()) is not None:
            channel.sendall(json.dumps(line).encode() + b"\n")


def _edit() -> str | None:
    while True:
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                return input("> ")
            except SystemError as error:
                # After one signal's handler has raised, `input` runs those of the others. If the
                # tick is among them, CPython wraps the exception in this.
                raise error.__cause__ or error from None
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except KeyboardInterrupt:
            print(flush=True)
        except (EOFError, SystemExit):
            print(flush=True)
            return None


if __name__ == "__main__":
    main()
