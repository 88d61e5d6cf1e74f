"""Patterns for a call's arguments.

A value may have several readings: the items of a list, or `~` with and without its expansion. An
allow rule needs all of them to match and a deny rule any, so doubt always ends in a denial.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, final

import attrs

from uaifx._frozen import frozen
from uaifx.llm import Json

from .._errors import InvalidRule
from .._names import words
from ._paths import PathGlob, alternatives

_PATH_WORDS = {"path", "file", "filename", "filepath", "dir", "directory", "folder", "cwd"}


@final
@frozen
class Glob:
    """Matches text as `fnmatch` does, with case, and with `{a,b}` for a choice.

    For file paths use `PathGlob`, which resolves them.
    """

    pattern: str = attrs.field(validator=attrs.validators.instance_of(str))
    _choices: frozenset[str] = attrs.field(init=False, repr=False)

    @_choices.default
    def _spelled_out(self) -> frozenset[str]:
        if re.fullmatch(r"\^.+|\.\*.+(\.\*|\$)", self.pattern):
            raise InvalidRule(
                f"Glob({self.pattern!r}) is a regular expression. Write * for any text."
            )
        return frozenset([self.pattern, *alternatives(self.pattern)])

    def _verdicts(self, text: str, denying: bool) -> Iterator[bool]:
        yield any(fnmatchcase(text, choice) for choice in self._choices)
        if not denying and "/" in self.pattern and ".." not in self.pattern:
            yield ".." not in text.split("/")  # which would lead out of what was allowed


Pattern: TypeAlias = Glob | PathGlob | Callable[[Json], bool] | str | int | float | bool | None
"""A plain value matches only itself. A function is given the whole JSON value."""


def checked(name: str, pattern: Pattern) -> Pattern:
    if isinstance(pattern, str) and "*" in pattern:
        raise InvalidRule(
            f"{name}={pattern!r} would match only that very text. Write PathGlob(...) for a file "
            "path, or Glob(...) for other text."
        )
    is_value = isinstance(pattern, Glob | PathGlob | str | int | float | None)
    if not (is_value or is_predicate(pattern)):
        raise TypeError(f"{name}= takes a Glob, a PathGlob, a sync function or a plain value.")
    return pattern


def names_a_path(argument: str) -> bool:
    return words(argument)[-1].removesuffix("s") in _PATH_WORDS


def as_path(name: str, pattern: Pattern) -> PathGlob | None:
    """Text in a deny rule as a path, if it seems to be one: `./.env` must not slip past `.env`."""
    text = pattern.pattern if isinstance(pattern, Glob) else pattern
    if not (isinstance(text, str) and (names_a_path(name) or text.startswith(("/", "~/", "./")))):
        return None
    try:
        return PathGlob("*" + text if text.startswith("*/") else text)
    except InvalidRule:
        return None


def is_predicate(function: object) -> bool:
    """Calling a class or an async function gives something true, whatever it is asked."""
    return callable(function) and not (
        isinstance(function, type)
        or any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    )


def holds(predicate: Callable[[Any], object], subject: object) -> bool:
    verdict = predicate(subject)
    if inspect.isawaitable(verdict) or isinstance(verdict, Iterator):  # either is always true
        if inspect.iscoroutine(verdict):
            verdict.close()
        raise TypeError(f"{predicate!r} must give True or False, not a {type(verdict).__name__}.")
    return bool(verdict)


def matches(pattern: Pattern, arguments: Json, key: str, *, denying: bool) -> bool:
    """Whether the argument `key`, such as `a.b`, matches. One that is absent matches nothing."""
    verdicts = _verdicts(pattern, arguments, key.split("."), denying)
    return any(verdicts) if denying else all(verdicts)


def _verdicts(pattern: Pattern, value: Json, path: list[str], denying: bool) -> Iterator[bool]:
    if callable(pattern) and not path:
        yield holds(pattern, value)
    elif isinstance(value, list):
        if not value:  # tools often read "none given" as "everything"
            yield False
        for item in value:
            yield from _verdicts(pattern, item, path, denying)
    elif path:
        # A field's own name may have dots in it.
        splits = [(".".join(path[:at]), path[at:]) for at in range(1, len(path) + 1)]
        found = [split for split in splits if isinstance(value, dict) and split[0] in value]
        if not found:
            yield False
        for name, rest in found:
            yield from _verdicts(pattern, value[name], rest, denying)
    elif not isinstance(pattern, Glob | PathGlob):
        yield value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
    elif isinstance(value, str) and "\0" not in value:
        yield from pattern._verdicts(value, denying)
    else:
        yield denying and value is not None
