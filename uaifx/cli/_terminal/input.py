"""Reads what the person types or pipes in, without blocking Trio."""

import codecs
import glob
import importlib.util
import io
import json
import os
import select
import socket
import stat
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeAlias, cast

import trio

from .._errors import CommandError, UsageError
from .output import Output
from .reporting import warn
from .signals import ignoring_ctrl_c

if os.name == "posix":
    from . import keyboard

_PASTE_MARKERS_OFF = "\x1b[?2004l"
MAX_PROMPT_CHARS = 16_000_000
_SILENCE_SECONDS = 3
_PIPE_SECONDS = 3600

ReadLine: TypeAlias = Callable[[], Awaitable[str | None]]
"""Gives the next message, or None at the end of the input."""


def read_prompt(argument: str, output: Output) -> str:
    """The argument and then what is piped in. With `-`, only the latter."""
    if argument == "-":
        prompt = read_stdin()
    elif argument.strip() and _has_input(output) and (piped := read_stdin()).strip():
        prompt = f"{argument}\n\n{piped}"
    else:
        prompt = argument
    if not prompt.strip():
        raise UsageError("The prompt is empty. Give it in quotes, or pipe it in and write `-`.")
    return prompt


def read_stdin() -> str:
    data, deadline = bytearray(), time.monotonic() + _PIPE_SECONDS
    while len(data) <= 4 * MAX_PROMPT_CHARS:
        if not (os.isatty(0) or _is_readable(deadline - time.monotonic())):
            raise UsageError(
                f"The piped input did not end within {_PIPE_SECONDS // 60} minutes. "
                "Save it to a file first, or add < /dev/null if there is none."
            )
        if not (chunk := os.read(0, 2**16)):
            break
        data += chunk
    return _checked(io.TextIOWrapper(io.BytesIO(data), _encoding()).read).removesuffix("\n")


def check_nothing_came_late() -> None:
    """After the answer to a prompt, which must not pass for one that had the input."""
    if os.name == "posix" and not os.isatty(0) and _is_readable(0.001) and os.read(0, 1):
        raise CommandError(
            "Input arrived on stdin after the prompt was sent, so the model did not see it. "
            "Pipe in the whole prompt and write `-`, which waits."
        )


def _has_input(output: Output) -> bool:
    """Services and CI jobs often leave stdin open, with nobody who means to write to it."""
    if os.isatty(0):
        return False
    if _is_readable(_SILENCE_SECONDS):
        return True
    if _is_in_a_pipeline():
        warn("Waiting for the piped input.", output)
        return True
    warn("Stdin is open but silent, so it is not read. Add < /dev/null to save the wait.", output)
    return False


def _is_readable(seconds: float) -> bool:
    return os.name != "posix" or (seconds > 0 and bool(select.select([0], [], [], seconds)[0]))


def _is_in_a_pipeline() -> bool:
    """Whether stdin is a pipe from a program beside this one, not from one that started it."""
    if not stat.S_ISFIFO(os.fstat(0).st_mode):
        return False
    if sys.platform != "linux":  # there is no telling, and to wait drops nothing
        return True
    pipe, ancestors, pid = os.readlink("/proc/self/fd/0"), set(), os.getppid()
    with suppress(OSError):
        while pid:
            ancestors.add(pid)
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    for link in glob.iglob("/proc/[0-9]*/fd/1"):
        with suppress(OSError):
            if os.readlink(link) == pipe and int(link.split("/")[2]) not in ancestors:
                return True
    return False


@asynccontextmanager
async def open_lines(output: Output) -> AsyncIterator[ReadLine]:
    if os.isatty(0) and output.stderr.isatty() and importlib.util.find_spec("readline"):
        async with _open_editor(output) as edit:
            yield edit
        return
    # Never closed: that would wait for an abandoned read.
    stdin = open(0, encoding=_encoding(), closefd=False)  # noqa: ASYNC230, SIM115

    async def read_line() -> str | None:
        if os.isatty(0):
            output.stderr.write("> ")
        line = await trio.to_thread.run_sync(_checked, stdin.readline, abandon_on_cancel=True)
        return line.removesuffix("\n") if line else None

    yield read_line


def _encoding() -> str:
    encoding = codecs.lookup(getattr(sys.stdin, "encoding", "utf-8")).name
    return "utf-8-sig" if encoding == "utf-8" else encoding


def _checked(read: Callable[[int], str]) -> str:
    try:
        text = read(MAX_PROMPT_CHARS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(
            f"The input is not {error.encoding} text. Convert it, for example with iconv."
        ) from None
    if "\0" in text:
        raise UsageError("The input is binary or UTF-16. Convert it, for example with iconv.")
    if len(text) > MAX_PROMPT_CHARS:
        raise UsageError(f"The prompt is over {MAX_PROMPT_CHARS:,} characters. Shorten it.")
    return text


@asynccontextmanager
async def _open_editor(output: Output) -> AsyncIterator[ReadLine]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        script = Path(__file__).with_name("line_editor.py")
        with ignoring_ctrl_c():  # it inherits this, or an early one would end it as it starts
            process = await trio.lowlevel.open_process(
                [sys.executable, "-P", script, str(theirs.fileno())],
                stdout=2,  # where readline draws
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        theirs.close()
        channel = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        restore_mode = None  # set while the editor has the terminal

        async def edit() -> str | None:
            nonlocal restore_mode
            reply, restore_mode = bytearray(), keyboard.remember_mode()
            with suppress(trio.BrokenResourceError):
                await channel.send_all(b"\n")
                async for data in channel:
                    reply += data
                    if reply.endswith(b"\n"):
                        restore_mode = None
                        return cast(str | None, json.loads(reply))
            return None

        try:
            yield edit
        finally:
            # It is not asked to clean up: it may be starved, or stop on trying after Ctrl-Z.
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
            if restore_mode is not None:
                restore_mode()
                has_markers = keyboard.is_foreground() and os.environ.get("TERM") != "dumb"
                output.stderr.write(f"{_PASTE_MARKERS_OFF}\n" if has_markers else "\n")
