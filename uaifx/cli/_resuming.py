"""What one process prints of a suspended run, and how the next one reads the answers."""

import functools
import os
import re
import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence

from uaifx.agents import open_questions
from uaifx.encoding import visible
from uaifx.llm import Message, decode_json
from uaifx.tools import Answer, Question

from ._arguments import parse
from ._errors import UsageError
from ._terminal.asking import is_yes_or_no, question_rows

_NOT_REPEATED = ("command", "prompt", "approve", "deny", "answer")
_WIDTH = 80


def read_answers(args: Namespace, history: Sequence[Message]) -> list[Answer]:
    waiting = {question.id: question for question in open_questions(history)}
    answers = []
    for flag in ("approve", "deny", "answer"):
        for word in getattr(args, flag):
            id, _, rest = (word, "", "") if flag == "approve" else word.partition("=")
            if (question := waiting.pop(id, None)) is None:
                raise UsageError(
                    f"--{flag} {id}: no open question has this id. It may have been answered "
                    "already. Leave out the answers to see what is open, or to go on."
                )
            try:
                answers.append(_answer(question, flag, rest))
            except ValueError as error:
                raise UsageError(f"--{flag} {id}: {error}") from None
    return answers


def _answer(question: Question, flag: str, text: str) -> Answer:
    if flag == "deny":
        return question.deny(text or None)
    if flag != (fitting := "approve" if is_yes_or_no(question) else "answer"):
        raise ValueError(f"this {question.kind} does not take it. Use --{fitting} or --deny.")
    if flag == "approve":
        return question.approve()
    try:
        value = decode_json(text)
    except ValueError:
        raise ValueError("""write ID=JSON, with text in quotes, as in ID='"yes"'.""") from None
    return question.answer(value)


def resume_command(args: Namespace, where: Mapping[str, str]) -> list[str]:
    """`uaifx run` with the options of this command, since tools and policy are not saved.

    `where` has the options that name the conversation.
    """
    words, given = [*_program(), "run"], {**vars(args), **where}
    for name, default in _defaults_of_run().items():
        if name in _NOT_REPEATED or (value := given.get(name, default)) == default:
            continue
        if name in ("base_url", "store") and re.search(r"://.*[@?]", value):
            value = f"YOUR_{name.upper()}"  # it may hold a key, and this goes to logs
        elif name == "price":
            value = f"{value.input},{value.output}"
        for one in value if isinstance(value, list) else [value]:
            words += _option("--" + name.replace("_", "-"), one)
    return words


@functools.cache
def _defaults_of_run() -> dict[str, object]:
    return vars(parse(["run", "-"]))


def _option(flag: str, value: object) -> list[str]:
    if value is True:
        return [flag]
    return [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


def describe(questions: Sequence[Question], command: Sequence[str], *, ascii_only: bool) -> str:
    rows = []
    for question in questions:
        is_approval = is_yes_or_no(question)
        yes = ["--approve", question.id] if is_approval else ["--answer", f"{question.id}=JSON"]
        rows += [
            "",
            *question_rows(question, _WIDTH, ascii_only=ascii_only),
            "To allow it:" if is_approval else "To answer it:",
            f"  {shlex.join([*command, *yes])}",
            f"To refuse, use instead of {yes[0]}: {shlex.join(['--deny', question.id])}",
        ]
    return visible("\n".join(rows)) + "\n\n"


def _program() -> list[str]:
    if os.path.basename(started := sys.argv[0]) != "uaifx":
        return [sys.executable, *["-P"] * sys.flags.safe_path, "-m", "uaifx"]
    return ["uaifx" if shutil.which("uaifx") == started else started]
