"""Puts a run's questions to the person at the terminal, one at a time."""

import json
import os
import re
import unicodedata
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from rich.cells import chop_cells

from uaifx.effect import Env, open_plain_nursery
from uaifx.llm import Json, decode_json
from uaifx.tools import Approver, Asked, Question, ToolValidationError

from .._text import one_line
from .output import Output, Sink
from .screen import Screen

if os.name == "posix":
    from . import keyboard

# A key that was pressed before the question could be seen may still be on its way.
_SETTLE_SECONDS = 0.25
_NO = re.compile(r"no?(?:[\s,.:;]+(?P<reason>.*))?", re.IGNORECASE)
# Every row of the model's text starts with it, so none can pass for a row of ours.
_GUTTER = "  | "
_NOT_PLAIN = re.compile(r"[^\n -~]")
_BLANK_BUT_PRINTABLE = "\u115f\u1160\u2800\u3164\uffa0\ufffc\U0001d159"
_ESCAPE = re.compile(r"\\.")


def can_ask(output: Output) -> bool:
    return os.name == "posix" and os.isatty(0) and output.stderr.isatty()


@asynccontextmanager
async def asking(env: Env[Any], screen: Screen) -> AsyncIterator[Env[Any]]:
    """Runs in the environment that this gives ask at the terminal. Without one they suspend."""
    if not can_ask(screen.output):
        yield env
        return
    send, questions = trio.open_memory_channel[Asked](0)
    async with open_plain_nursery() as nursery:
        nursery.start_soon(_ask_each, questions, screen)
        try:
            yield env.with_policy(Approver(send))
        finally:
            nursery.cancel_scope.cancel()


async def _ask_each(questions: trio.MemoryReceiveChannel[Asked], screen: Screen) -> None:
    with questions:  # once it is closed, the remaining questions suspend the run
        async for asked in questions:
            if not (keyboard.is_ours() and await _ask(asked, screen)):
                asked.defer()
                return


async def _ask(asked: Asked, screen: Screen) -> bool:
    """Gives False at the end of the input."""
    with screen.reserved() as terminal:
        prompt = _Prompt(asked, screen, terminal)
        async with open_plain_nursery() as nursery:

            async def until_closed() -> None:
                await asked.closed.wait()
                nursery.cancel_scope.cancel()

            nursery.start_soon(until_closed)
            try:
                await prompt.ask()
            except EOFError:
                nursery.cancel_scope.cancel()
                return False
            return True
        keyboard.discard_typed()
        terminal.write("The call has ended, so it needs no answer.\n")
    return True


class _Prompt:
    def __init__(self, asked: Asked, screen: Screen, terminal: Sink) -> None:
        self._asked = asked
        self._question = asked.question
        self._screen = screen
        self._terminal = terminal

    async def ask(self) -> None:
        await self._show()
        is_approval = is_yes_or_no(self._question)
        while not self._asked.closed.is_set():
            await (self._take_verdict() if is_approval else self._take_answer())

    async def _show(self) -> None:
        """A screenful at a time, so that no part of it scrolls by unseen."""
        width, height = os.get_terminal_size(self._terminal.fileno())
        rows = question_rows(self._question, width or 80, ascii_only=not self._screen.is_unicode)
        page = max((height or 24) - 2, 1)
        for start in range(0, len(rows), page):
            if start and self._refuses(
                await self._input(f"{len(rows) - start} more rows. Enter: go on, n: refuse. ")
            ):
                return
            self._terminal.write("".join(f"{row}\n" for row in rows[start : start + page]))
        await self._screen.output.written()
        await trio.sleep(_SETTLE_SECONDS)

    async def _take_verdict(self) -> None:
        line = await self._input(f"Allow {one_line(self._question.call.name)}? [y/n] ")
        if line.strip().lower() in ("y", "yes"):
            self._asked.reply(self._question.approve())
        elif not self._refuses(line):
            self._terminal.write("Type y to allow it, or n and perhaps a reason.\n")

    async def _take_answer(self) -> None:
        if not (line := await self._input("Answer: ")).strip():
            return
        readings: list[Json] = [line]
        if (self._question.answer_schema or {}).get("type") != "string":
            with suppress(ValueError):
                readings.insert(0, decode_json(line))
        errors = []
        for value in readings:
            try:
                self._asked.reply(self._question.answer(value))
                return
            except ToolValidationError as error:
                errors.append(str(error))
        if not self._refuses(line):
            self._terminal.write(f"{one_line(errors[0])}\nType an answer, or n to refuse.\n")

    def _refuses(self, line: str) -> bool:
        if no := _NO.fullmatch(line.strip()):
            self._asked.reply(self._question.deny(no["reason"] or None))
        return bool(no)

    async def _input(self, prompt: str) -> str:
        while True:
            await self._screen.output.written()
            keyboard.discard_typed()
            self._terminal.write(prompt)
            line = None
            try:
                line = await keyboard.read_line()
            except keyboard.UnusableLine as error:
                self._terminal.write(f"\n{error}")
                continue
            finally:
                if line is None:
                    self._terminal.write("\n")
            if line is None:
                raise EOFError
            return line


def is_yes_or_no(question: Question) -> bool:
    """An MCP server may ask only whether to go on, or to visit a URL."""
    return question.kind == "approval" or question.answer_schema is None


def question_rows(question: Question, width: int, *, ascii_only: bool) -> list[str]:
    """The tool and all of its arguments, as JSON, in rows that a terminal need not wrap."""
    wish = "needs approval" if question.kind == "approval" else "asks"
    rows = [f"{one_line(question.call.name)} {wish}:"]
    rows += _quoted(question.call.input, width, ascii_only, indent=2)
    if question.defaults:
        rows += ["Its server will assume:", *_quoted(question.defaults, width, ascii_only)]
    if question.answer_schema:
        rows += ["The answer must fit:", *_quoted(question.answer_schema, width, ascii_only)]
    return rows


def _quoted(value: object, width: int, ascii_only: bool, indent: int | None = None) -> list[str]:
    text = _NOT_PLAIN.sub(_legible, json.dumps(value, ensure_ascii=ascii_only, indent=indent))
    # A script is read line by line. The `\n` stays, which tells this break from a wrap.
    text = _ESCAPE.sub(lambda found: "\\n\n" if found[0] == "\\n" else found[0], text)
    room = max(width - len(_GUTTER) - 1, 2)
    return [_GUTTER + row for line in text.split("\n") for row in chop_cells(line, room)]


def _legible(found: re.Match[str]) -> str:
    """Escape a character that has no cell of its own, or leaves its cell empty."""
    char = found[0]
    is_mark = unicodedata.category(char) in ("Mn", "Me")
    if char.isprintable() and not is_mark and char not in _BLANK_BUT_PRINTABLE:
        return char
    return json.dumps(char)[1:-1]
