"""Bounds the time that checking one value takes, since a check holds the event loop.

A server's schema or a model's text can make a pattern backtrack for years. Python's `re` cannot be
interrupted, so patterns run on `regex`, which can.
"""

import re
import time
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from ._errors import GiveUp, shorten
from ._node import Walk

if TYPE_CHECKING:
    import regex

MAX_SECONDS = 1.0
_MAX_PATTERN_SECONDS = 0.1
_MAX_UNROLLED = 100_000
_MAX_COLLISIONS = 100

_TOKEN = re.compile(
    r"\\u\{(?P<point>[0-9a-fA-F]{1,6})\}|\\.|\[\^\](?![^[]*\])|\[\^?\]?(?:\\.|[^]\\])*+\]"
    r"|\{(?P<least>[0-9]{1,20})(?:,[0-9]*)?\}|.",
    re.DOTALL,
)
_AS_ECMASCRIPT = {"$": r"\Z", "[^]": r"[\s\S]"}


class TooSlow(GiveUp):
    """The value was neither accepted nor found wrong."""


class Effort:
    """What is left of one check's time. It counts CPU, so a busy machine refuses nothing more."""

    __slots__ = ("_deadline",)

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_SECONDS

    @staticmethod
    def of(walk: Walk) -> "Effort":
        effort: Effort = walk.memo.get(Effort) or walk.memo.setdefault(Effort, Effort())
        return effort

    def check(self) -> None:
        if time.thread_time() > self._deadline:
            raise TooSlow("the value is too large to check against its schema; send less at once")

    def matches(self, pattern: str, text: str) -> bool:
        self.check()
        seconds = min(MAX_SECONDS, _MAX_PATTERN_SECONDS + len(text) * 1e-7)
        try:
            return compile_pattern(pattern).search(text, timeout=seconds) is not None
        except (TimeoutError, MemoryError):
            raise TooSlow(
                f"the text {shorten(text, 60)!r} must match {shorten(pattern, 200)}, and no match "
                "was found in the time allowed"
            ) from None


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """A pattern as JSON Schema means it: `$` is the very end. Raises `ValueError` if invalid."""
    import regex

    tokens = [*_TOKEN.finditer(pattern)] if len(pattern) <= _MAX_UNROLLED else None
    if tokens is None or _unrolled_size(tokens) > _MAX_UNROLLED:
        raise ValueError(f"the pattern {shorten(pattern, 60)} is too large")
    spelling = {} if re.match(r"\(\?[a-z]*m", pattern) else _AS_ECMASCRIPT
    try:
        return regex.compile(
            "".join(
                rf"\U{int(token['point'], 16):08x}"
                if token["point"]
                else spelling.get(token[0], token[0])
                for token in tokens
            )
        )
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the pattern {shorten(pattern, 60)} is invalid: {error}") from None


def _unrolled_size(tokens: Iterable[re.Match[str]]) -> int:
    """`regex` copies what `{n}` repeats, so three nested `{1000}` would fill the memory."""
    groups, last = [0], 0
    for token in tokens:
        if token["least"]:
            groups[-1] += last * max(0, int(token["least"]) - 1)
        elif token[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
        if groups[-1] > _MAX_UNROLLED:
            break
    return sum(groups)


class Collisions(dict[int, list[Hashable]]):
    """Numbers can be chosen to share one hash, which makes a set or dict of them quadratic."""

    def count(self, key: Hashable) -> None:
        if key not in (alike := self.setdefault(hash(key), [])):
            alike.append(key)
            if len(alike) > _MAX_COLLISIONS:
                raise TooSlow("too many of the items or keys have the same hash")
