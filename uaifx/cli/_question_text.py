"""A question as rows of text that hide nothing."""

import json
import re
import unicodedata

from rich.cells import chop_cells

from uaifx.tools import Question

from ._text import one_line

# Every row of the model's text starts with it, so none can pass for a row of ours.
_GUTTER = "  | "
_NOT_PLAIN = re.compile(r"[^\n -~]")
_BLANK_BUT_PRINTABLE = "\u115f\u1160\u2800\u3164\uffa0\ufffc\U0001d159"
_ESCAPE = re.compile(r"\\.")


def question_rows(question: Question, width: int, *, ascii_only: bool) -> list[str]:
    """The tool and all of its arguments, as JSON, in rows that a terminal need not wrap."""
    wish = "needs approval" if question.kind == "approval" else "asks"
    rows = [f"{one_line(question.call.name)} {wish}:"]
    rows += _quoted(question.call.input, width, ascii_only, indent=2)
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
