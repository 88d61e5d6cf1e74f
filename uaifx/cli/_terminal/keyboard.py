"""Reads the answers to questions from the terminal, and keeps its mode. POSIX only."""

import os
import select
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

import trio

_LINE_BYTES = 4096  # Linux drops what is typed past this


class UnusableLine(Exception):
    """What was typed did not arrive as one whole line of text."""


def is_ours() -> bool:
    """Not if this is a background job, or if a program such as a pager is reading the keys."""
    try:
        return is_foreground() and bool(termios.tcgetattr(0)[3] & termios.ICANON)
    except termios.error:
        return False


def is_foreground() -> bool:
    with suppress(OSError):  # only a controlling terminal has jobs
        return os.tcgetpgrp(0) == os.getpgrp()
    return True


def remember_mode() -> Callable[[], None]:
    """Gives a function that restores it, unless the terminal has hung up or is another job's."""
    try:
        mode = termios.tcgetattr(0)
    except termios.error:
        return lambda: None

    def restore() -> None:
        with suppress(termios.error):
            if is_foreground():
                termios.tcsetattr(0, termios.TCSANOW, mode)

    return restore


def discard_typed() -> None:
    with suppress(termios.error):  # it has hung up, as the next read finds
        termios.tcflush(0, termios.TCIFLUSH)


async def read_line() -> str | None:
    """A line that was ended with Enter, or None at the end of the input."""
    try:
        data = await _read()
        if not data.endswith(b"\n"):
            return None
        if _more_was_typed():
            raise UnusableLine("Give the answer on one line.")
    except (OSError, termios.error):
        return None
    if len(data) >= _LINE_BYTES:
        raise UnusableLine("That is too long for a terminal. Press Ctrl-D, and use --answer.")
    try:
        return data[:-1].decode(encoding := getattr(sys.stdin, "encoding", "utf-8"))
    except UnicodeDecodeError:
        raise UnusableLine(f"That is not {encoding} text.") from None


async def _read() -> bytes:
    while True:
        await trio.lowlevel.wait_readable(0)
        # Ctrl-C may have discarded the line since. The flag is shared with the shell, so briefly.
        was_blocking = os.get_blocking(0)
        os.set_blocking(0, False)
        try:
            with suppress(BlockingIOError):
                return os.read(0, _LINE_BYTES)
        finally:
            os.set_blocking(0, was_blocking)


def _more_was_typed() -> bool:
    """As after a paste of several lines. An unfinished one shows only outside line mode."""
    mode = termios.tcgetattr(0)
    raw = termios.tcgetattr(0)
    raw[3] &= ~termios.ICANON
    raw[6][termios.VMIN], raw[6][termios.VTIME] = 1, 0
    termios.tcsetattr(0, termios.TCSANOW, raw)
    try:
        return bool(select.select([0], [], [], 0)[0])
    finally:
        termios.tcsetattr(0, termios.TCSANOW, mode)
