"""Patterns for a call's arguments.

A value may have several readings: the items of a list, or `~` with and without its expansion. An
allow rule needs all of them to match and a deny rule any, so doubt always ends in a denial.
"""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import TypeAlias

import attrs

from uaifx.llm import Json


@attrs.frozen
class Glob:
    """Matches text as `fnmatch` does. For file paths use `PathGlob`, which resolves them."""

    pattern: str

    def _verdicts(self, text: str, denying: bool) -> Iterator[bool]:
        yield fnmatchcase(text, self.pattern)


@attrs.frozen(init=False)
class PathGlob:
    """Matches a path after `..` and symbolic links are resolved.

    `*` stays within one name, and `**` is any number of names, including none. Relative paths
    start at `base`, which must be where the tool starts them; it defaults to the working folder.
    """

    pattern: str
    base: str | None

    def __init__(
        self, pattern: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None
    ) -> None:
        self.__attrs_init__(os.fspath(pattern), None if base is None else os.path.abspath(base))

    def _verdicts(self, text: str, denying: bool) -> Iterator[bool]:
        wanted = self._resolved_pattern()
        # Some tools tidy `..` away before the system follows any link.
        for reading in {text, os.path.expanduser(text), os.path.normpath(text)}:
            path = os.path.join(self.base or os.getcwd(), reading)
            names = PurePath(os.path.realpath(path)).parts
            yield _names_match(wanted, names)
            if denying:  # the file system may ignore case, and a link may be what is denied
                for alias in (names, PurePath(os.path.abspath(path)).parts):
                    yield _names_match(_folded(wanted), _folded(alias))

    def _resolved_pattern(self) -> tuple[str, ...]:
        names = PurePath(os.path.expanduser(self.pattern)).parts
        if names[:1] == ("**",):
            return names
        fixed = next((at for at, name in enumerate(names) if "*" in name), len(names))
        start = os.path.realpath(os.path.join(self.base or os.getcwd(), *names[:fixed]))
        return (*PurePath(start).parts, *names[fixed:])


Pattern: TypeAlias = Glob | PathGlob | Callable[[Json], bool] | str | int | float | bool | None
"""A plain value matches only itself. A function is given the whole JSON value."""


def checked(name: str, pattern: Pattern) -> Pattern:
    if isinstance(pattern, str) and "*" in pattern:
        raise ValueError(
            f"{name}={pattern!r} would match only that very text. Write PathGlob(...) for a file "
            "path, or Glob(...) for other text."
        )
    if not (isinstance(pattern, Glob | PathGlob | str | int | float | None) or callable(pattern)):
        raise TypeError(f"{name}= takes a Glob, a PathGlob, a function or a plain value.")
    return pattern


def matches(pattern: Pattern, arguments: Json, path: list[str], *, denying: bool) -> bool:
    """Whether the argument at `path` matches. One that is absent matches nothing."""
    verdicts = _verdicts(pattern, arguments, path, denying)
    return any(verdicts) if denying else all(verdicts)


def _verdicts(pattern: Pattern, value: Json, path: list[str], denying: bool) -> Iterator[bool]:
    if callable(pattern) and not path:
        yield bool(pattern(value))
    elif isinstance(value, list):
        if not value:  # tools often read "none given" as "everything"
            yield False
        for item in value:
            yield from _verdicts(pattern, item, path, denying)
    elif path:
        if isinstance(value, dict) and path[0] in value:
            yield from _verdicts(pattern, value[path[0]], path[1:], denying)
        else:
            yield False
    elif not isinstance(pattern, Glob | PathGlob):
        yield value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
    elif isinstance(value, str) and "\0" not in value and not _too_long(pattern, value):
        yield from pattern._verdicts(value, denying)
    else:
        yield denying and value is not None


def _too_long(pattern: Glob | PathGlob, text: str) -> bool:
    return isinstance(pattern, PathGlob) and len(text) > 4096  # no system opens such a path


def _folded(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.casefold() for name in names)


def _names_match(wanted: tuple[str, ...], names: tuple[str, ...]) -> bool:
    reached = {0}
    for piece in wanted:
        if piece == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            glob = re.sub(r"[\[?]", r"[\g<0>]", piece)  # only * is special in a path
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], glob)}
        if not reached:
            return False
    return len(names) in reached
