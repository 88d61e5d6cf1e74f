"""Reads what the person types or pipes in, without blocking Trio."""

import codecs
import importlib.util
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TextIO, TypeAlias, cast

import trio

from .._errors import UsageError
from .output import Output
from .signals import ignoring_ctrl_c

if os.name == "posix":
    from . import keyboard

_PASTE_MARKERS_OFF = "\x1b[?2004l"
MAX_PROMPT_CHARS = 16_000_000

ReadLine: TypeAlias = Callable[[], Awaitable[str | None]]
"""Gives the next message, or None at the end of the input."""


def read_prompt(argument: str, command: str) -> str:
    prompt = argument
    if argument == "-":
        with _open_stdin() as stdin:
            prompt = _checked(stdin.read).removesuffix("\n")
    if not prompt.strip():
        raise UsageError(
            f"The prompt is empty. Give it in quotes, or pipe it to `uaifx {command} -`."
        )
    return prompt


@asynccontextmanager
async def open_lines(output: Output) -> AsyncIterator[ReadLine]:
    if os.isatty(0) and output.stderr.isatty() and importlib.util.find_spec("readline"):
        async with _open_editor(output) as edit:
            yield edit
        return
    stdin = _open_stdin()  # never closed: that would wait for an abandoned read

    async def read_line() -> str | None:
        if os.isatty(0):
            output.stderr.write("> ")
        line = await trio.to_thread.run_sync(_checked, stdin.readline, abandon_on_cancel=True)
        return line.removesuffix("\n") if line else None

    yield read_line


def _open_stdin() -> TextIO:
    encoding = codecs.lookup(getattr(sys.stdin, "encoding", "utf-8")).name
    return open(0, encoding="utf-8-sig" if encoding == "utf-8" else encoding, closefd=False)


def _checked(read: Callable[[int], str]) -> str:
    try:
        text = read(MAX_PROMPT_CHARS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(
            f"The input is not {error.encoding} text. Convert it, for example with iconv."
        ) from None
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
