"""Patterns for file paths."""

import os
import re
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import final
from urllib.parse import unquote

import attrs

from uaifx._frozen import frozen

from .._errors import InvalidRule

_MAX_PATH_CHARS = 4096  # no system opens a longer one
_MAX_ALTERNATIVES = 256

_WILDCARD = re.compile(r"[*?\[]")
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MISTAKES = {
    r"\\": "a backslash. Write / between names; this is no regular expression",
    r"\$$|(^|/)\.\+": "the syntax of a regular expression. Write * for any text",
    r"^'.*'$|^\".*\"$": "quotes around it",
    r"(^|/)(\$[A-Z{]|%\w+%)": "a variable. Pass it through os.path.expandvars",
    r"^\w+:/": "a URL scheme or a drive. Write a plain path",
    r"^[!^]|[@+!?*]\(|\|": "a negation or a group. Write {a,b} for a choice, and deny() for not",
    r"[{}]": "braces without a choice in them. Write {a,b}",
    r"\*[^/]*[,; ]\s*\*|[,;] ?[/~]": "several patterns. Write {a,b}, or one rule for each",
    r"^\s|\s$|\0": "white space at one end",
    r"[^/]\*\*|\*\*[^/]": "** inside a name. Write **/*.ext",
    r"[*?\[].*/\.\.(/|$)": ".. after a wildcard, so no resolved path matches it",
}

_Names = tuple[str, ...]


def alternatives(pattern: str) -> list[str]:
    """`a.{b,c}` is `a.b` and `a.c`."""
    done, todo = [], [pattern]
    while todo:
        if choice := _CHOICE.search(text := todo.pop()):
            before, after = text[: choice.start()], text[choice.end() :]
            todo += (before + option.strip() + after for option in choice[1].split(","))
        else:
            done.append(text)
        if len(done) + len(todo) > _MAX_ALTERNATIVES:
            raise InvalidRule(f"{pattern!r} has more than {_MAX_ALTERNATIVES} alternatives.")
    return done


@frozen
class _Alternative:
    start: str
    """Up to the first wildcard, made absolute. Empty if it begins with `**`."""
    rest: _Names
    root: _Names = attrs.Factory(lambda self: _root_of(self.start), takes_self=True)
    """Where `start` led at first. Swapping that folder for a link must not move a grant."""


@final
@frozen(init=False)
class PathGlob:
    """Matches a file path after `..` and symbolic links are resolved.

    `*`, `?` and `[a-z]` match within one name, `**` is any number of names, and `{a,b}` is a
    choice. A final `/` means the folder and all that is in it.

    Where a path can be read in several ways, as with `~`, `$HOME` or `file://`, `allow` needs every
    reading to match and `deny` any. In `deny`, case is ignored, a pattern without a `/` matches at
    any depth, and a folder includes its contents unless `base` is among them.

    Args:
        pattern: A folder in it is resolved now, so replacing that folder with a link does not move
            a grant.
        base: Where relative paths start. It must be where the tool starts them, and defaults to
            the working folder.

    Raises:
        InvalidRule: If the pattern is written in a syntax that would never match.
    """

    pattern: str
    base: str | None
    _exact: tuple[_Alternative, ...] = attrs.field(repr=False)
    _at_any_depth: tuple[_Alternative, ...] = attrs.field(repr=False)

    def __init__(
        self, pattern: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None
    ) -> None:
        folder = None if base is None else os.path.abspath(os.path.expanduser(base))
        text, origin = os.fspath(pattern), folder or os.getcwd()
        if not text:
            raise InvalidRule("PathGlob('') matches nothing. Is its variable set?")
        exact, at_any_depth = [], []
        for known, written in _spelled_out(text, origin):
            names = (*known, *PurePath(written).parts, *["**"] * written.endswith("/"))
            if not written and text.endswith("/") and text != "/":
                names += ("**",)
            wild = (at for at in range(len(known), len(names)) if _WILDCARD.search(names[at]))
            fixed = next(wild, len(names))
            start = os.path.join(origin, os.path.expanduser(PurePath(*names[:fixed])))
            exact.append(_Alternative("" if names[:1] == ("**",) else start, names[fixed:]))
            if "/" not in text.rstrip("/") and names and names[0] not in ("..", "~", "/"):
                below = origin if folder or not names[0].strip("*") else ""
                at_any_depth.append(_Alternative(below, ("**", *names)))
        self.__attrs_init__(text, folder, tuple(exact), tuple(at_any_depth))

    def _verdicts(self, text: str, denying: bool) -> Iterator[bool]:
        if len(text) > _MAX_PATH_CHARS:
            yield denying
            return
        base = self.base or os.getcwd()
        for path in _readings(text, base):
            if (names := _resolved(path)) is None:
                yield denying
            elif not denying:
                yield any(len(names) in _reach(one.root, one.rest, names) for one in self._exact)
            else:  # a link may be what is denied
                for alias in {names, PurePath(os.path.normpath(path)).parts}:
                    yield self._denies(_folded(alias), _folded(_root_of(base)))

    def _denies(self, names: _Names, base: _Names) -> bool:
        return any(
            at == len(names) or names[:at] != base[:at]
            for one in (*self._exact, *self._at_any_depth)
            for root in {one.root, _root_of(one.start), PurePath(one.start).parts}
            for at in _reach(_folded(root), _folded(one.rest), names)
        )


def _spelled_out(pattern: str, origin: str) -> Iterator[tuple[_Names, str]]:
    """The leading names that exist, and so are taken literally, with each choice for the rest."""
    names = PurePath(pattern).parts
    count = 0
    while count < len(names) and "*" not in names[count]:
        if not os.path.lexists(
            os.path.join(origin, os.path.expanduser(PurePath(*names[: count + 1])))
        ):
            break
        count += 1
    rest = "/".join(names[count:]) + "/" * (count < len(names) and pattern.endswith("/"))
    for written in alternatives(rest):
        for mistake, what in _MISTAKES.items():
            if re.search(mistake, written):
                raise InvalidRule(f"PathGlob({pattern!r}) has {what}.")
        yield names[:count], written


def _root_of(start: str) -> _Names:
    return PurePath(os.path.realpath(start)).parts if start else ()


def _readings(text: str, base: str) -> set[str]:
    """A tool may expand its argument, and may tidy `..` away before the system follows any link."""
    spellings = {text, text.strip(), os.path.expandvars(text)}
    if url := re.match(r"(?is)file:(//[^/]*)?(/.*)", text):
        spellings.add(unquote(url[2]).replace("\0", ""))
    spellings |= {tidy for one in spellings for tidy in (str(PurePath(one)), os.path.normpath(one))}
    spellings |= {os.path.expanduser(spelling) for spelling in spellings}
    paths = {os.path.join(base, spelling) for spelling in spellings}
    return paths | {os.path.normpath(path) for path in paths}


def _resolved(path: str) -> _Names | None:
    """None if that cannot be told. A lenient `realpath` would stop following links unnoticed."""
    for _ in range(2):
        try:
            return PurePath(os.path.realpath(path, strict=True)).parts
        except (FileNotFoundError, NotADirectoryError):  # it may be about to be made
            path = os.path.realpath(path)
        except OSError:
            return None
    return PurePath(path).parts


def _folded(names: _Names) -> _Names:
    return tuple(unicodedata.normalize("NFD", name.casefold()) for name in names)


def _reach(root: _Names, wanted: _Names, names: _Names) -> set[int]:
    """Each count of leading `names` that the pattern matches."""
    if names[: len(root)] != root:
        return set()
    reached = {len(root)}
    for piece in wanted:
        if piece == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            # Brackets may be part of a name, as in pages/[id]/.
            globs = piece.replace("[^", "[!"), piece.replace("[", "[[]")
            rest = (at for at in reached if at < len(names))
            reached = {at + 1 for at in rest if any(fnmatchcase(names[at], one) for one in globs)}
        if not reached:
            break
    return reached
