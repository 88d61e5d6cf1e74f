"""Patterns for file paths."""

import os
import re
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath

import attrs

_MAX_PATH_CHARS = 4096  # no system opens a longer one

_Names = tuple[str, ...]


@attrs.frozen(init=False)
class PathGlob:
    """Matches a path after `..` and symbolic links are resolved.

    `*` stays within one name, and `**` is any number of names, including none. Relative paths
    start at `base`, which must be where the tool starts them; it defaults to the working folder.
    """

    pattern: str
    base: str | None
    _start: str = attrs.field(repr=False)
    """The pattern up to its first wildcard, made absolute. Empty if it begins with `**`."""
    _root: _Names = attrs.field(repr=False)
    """Where `_start` led at first. Swapping that folder for a link must not move a grant."""
    _rest: _Names = attrs.field(repr=False)

    def __init__(
        self, pattern: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None
    ) -> None:
        folder = None if base is None else os.path.abspath(os.path.expanduser(base))
        names = PurePath(pattern).parts
        fixed = next((at for at, name in enumerate(names) if "*" in name), len(names))
        if ".." in names[fixed:]:
            raise ValueError(f"{pattern} has .. after a wildcard, so no resolved path matches it.")
        start = os.path.join(folder or os.getcwd(), os.path.expanduser(PurePath(*names[:fixed])))
        start = "" if names[:1] == ("**",) else start
        self.__attrs_init__(os.fspath(pattern), folder, start, _root_of(start), names[fixed:])

    def _verdicts(self, text: str, denying: bool) -> Iterator[bool]:
        if len(text) > _MAX_PATH_CHARS:
            yield denying
            return
        for path in _readings(text, self.base or os.getcwd()):
            if (names := _resolved(path)) is None:
                yield denying
            elif not denying:
                yield _match(self._root, self._rest, names)
            else:  # the file system may ignore case, and a link may be what is denied
                for root in (self._root, _root_of(self._start), PurePath(self._start).parts):
                    for alias in (names, PurePath(os.path.normpath(path)).parts):
                        yield _match(_folded(root), _folded(self._rest), _folded(alias))


def _root_of(start: str) -> _Names:
    return PurePath(os.path.realpath(start)).parts if start else ()


def _readings(text: str, base: str) -> set[str]:
    """A tool may expand `~`, and may tidy `..` away before the system follows any link."""
    spellings = {text, str(PurePath(text)), os.path.normpath(text)}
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


def _match(root: _Names, wanted: _Names, names: _Names) -> bool:
    if names[: len(root)] != root:
        return False
    reached = {len(root)}
    for piece in wanted:
        if piece == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            glob = re.sub(r"[\[?]", r"[\g<0>]", piece)  # only * is special in a path
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], glob)}
        if not reached:
            return False
    return len(names) in reached
