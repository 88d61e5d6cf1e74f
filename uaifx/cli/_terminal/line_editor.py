"""The chat prompt, as a script for a child process: each request is answered with one JSON line.

Readline sees Ctrl-C only in a main thread, and blocks it. The command's own belongs to Trio, where
the background tasks of its layers must go on while the person thinks.
"""

import io
import json
import os
import readline
import signal
import socket
import sys
import termios
from contextlib import suppress
from functools import partial

_TICK_SECONDS = 0.2


class _Resumed(Exception):
    """After Ctrl-Z, the shell has undone readline's mode and written below its line."""


def main() -> None:
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The tick also wakes readline, which otherwise sits on a signal that came between two keys.
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or sys.exit())
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="strict")
    if "libedit" not in (readline.__doc__ or ""):
        readline.parse_and_bind("set enable-bracketed-paste on")  # a paste is one message
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        while channel.recv(1):
            channel.sendall(json.dumps(_edit()).encode() + b"\n")


def _edit() -> str | None:
    typed = ""
    while True:
        readline.set_startup_hook(partial(readline.insert_text, typed))
        typed = ""
        try:
            return _input()
        except _Resumed:
            typed = readline.get_line_buffer()
        except KeyboardInterrupt:
            print(flush=True)
        except UnicodeDecodeError as error:
            print(f"That is not {error.encoding} text, so it was not sent.", flush=True)
        except EOFError:
            print(flush=True)
            return None


def _input() -> str:
    try:
        signal.signal(signal.SIGINT, _on_ctrl_c)
        signal.signal(signal.SIGCONT, _on_continue)
        return input("> ")
    except SystemError as error:
        # After one signal's handler has raised, `input` runs those of the others. If the tick is
        # among them, CPython wraps the exception in this.
        raise error.__cause__ or error from None
    finally:
        _disarm()


def _disarm() -> None:
    """Only one signal may end an `input`, or the second would undo the first."""
    signal.signal(signal.SIGCONT, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _on_ctrl_c(*_: object) -> None:
    _disarm()
    raise KeyboardInterrupt


def _on_continue(*_: object) -> None:
    with suppress(OSError, termios.error):  # it has hung up, or has no jobs
        if termios.tcgetattr(0)[3] & termios.ICANON or os.tcgetpgrp(0) != os.getpgrp():
            _disarm()
            raise _Resumed


if __name__ == "__main__":
    main()
