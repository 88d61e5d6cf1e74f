"""What can go wrong, and how to say it briefly enough for a model to act on."""

import math
from collections.abc import Collection, Sequence
from itertools import islice
from typing import TypeAlias

from uaifx.llm import encode_json
from uaifx.llm._json import MAX_DEPTH

MAX_PROBLEMS = 5

Steps: TypeAlias = tuple[str | int, ...]
Problem: TypeAlias = tuple[Steps, str]


class SchemaMismatch(ValueError):
    """A value does not fit its schema. The message gives the path of each wrong field."""


class UnsupportedType(TypeError):
    """A type, signature or raw schema cannot describe JSON values."""


class Misfit(Exception):
    """Problems on their way up to the root, with paths relative to the value at hand."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems


class WrongKind(Misfit):
    """The value as a whole is of another kind, so a union has nothing to learn from it."""

    def __init__(self, expected: str, value: object) -> None:
        self.expected = expected
        self.problems = (((), f"expected {expected}, got {show(value)}"),)


class WrongTag(Misfit):
    """A field that is a fixed choice has another value, so another member of a union was meant."""


class GiveUp(Exception):
    """Ends the whole walk, since trying the other members of a union would take as long again."""


class TooDeep(GiveUp):
    def __str__(self) -> str:
        return f"the value is nested more than {MAX_DEPTH} levels deep, or contains itself"


def misfit(message: str) -> Misfit:
    return Misfit(((), message))


def note(problems: list[Problem], step: str | int, error: Misfit) -> None:
    """Add a child's problems to its parent's, and give up once there are enough to report."""
    problems.extend(((step, *steps), message) for steps, message in error.problems)
    if len(problems) > MAX_PROBLEMS:
        raise Misfit(*problems[: MAX_PROBLEMS + 1])


def report(problems: Sequence[Problem]) -> SchemaMismatch:
    lines = [
        f"{_path(steps)}: {shorten(message, 400)}" if steps else shorten(message, 400)
        for steps, message in problems[:MAX_PROBLEMS]
    ]
    if len(problems) > MAX_PROBLEMS:
        lines.append("and more")
    return SchemaMismatch("; ".join(lines).encode(errors="replace").decode())


def unsupported(where: str, reason: str) -> UnsupportedType:
    return UnsupportedType(f"{where}: {reason}" if where else reason)


def show(value: object) -> str:
    """A few characters that stand for `value`, however large it is."""
    if value is None or type(value) is bool:
        return encode_json(value).decode()
    if type(value) is str:
        return encode_json(shorten(value, 60)).decode()
    if type(value) is int:
        return str(value) if value.bit_length() < 200 else "a very large integer"
    if type(value) is float:
        return repr(value) if math.isfinite(value) else f"{value}, which JSON cannot hold"
    if type(value) is list:
        return "an array"
    if type(value) is dict:
        return "an object"
    return f"a Python {shorten(type(value).__name__, 60)}"


def listing(values: Collection[object]) -> str:
    shown = ", ".join(show(value) for value in islice(values, 20))
    return shorten(shown if len(values) <= 20 else f"{shown}, ...", 250)


def one_of(values: Collection[object]) -> str:
    return listing(values) if len(values) == 1 else f"one of {listing(values)}"


def unknown_field(known: Collection[str]) -> str:
    return f"unknown field (known: {listing(known)})" if known else "unknown field (none is taken)"


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _path(steps: Steps) -> str:
    path = "".join(
        f".{shorten(step, 60)}"
        if isinstance(step, str) and step.isidentifier()
        else f"[{show(step)}]"
        for step in steps
    ).removeprefix(".")
    return path if len(path) <= 160 else f"{path[:60]}...{path[-97:]}"
