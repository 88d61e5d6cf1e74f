"""Bounds the time that checking one value takes, since a check holds the event loop.

A server's schema or a model's text can make a pattern backtrack for years. Python's `re` cannot be
interrupted, so patterns run on `regex`, which can.
"""

import re
import time
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import chain, repeat
from typing import TYPE_CHECKING

from uaifx.llm import Json, JsonObject, encode_json

from ._errors import GiveUp, shorten
from ._node import Walk

if TYPE_CHECKING:
    import regex

MAX_SECONDS = 1.0
_MAX_PATTERN_SECONDS = 0.1
_MAX_PATTERN_CHARS = 100_000
_MAX_UNROLLED = 20_000
_MAX_COLLISIONS = 100
_MAX_REVISITS = 20_000

_TOKEN = re.compile(
    r"\\u\{(?P<point>[0-9a-fA-F]{1,6})\}|\\.|\[\^\](?![^[]*\])|\[\^?\]?(?:\\.|[^]\\])*+\]"
    r"|\{(?P<least>[0-9]+)(?:,[0-9]*)?\}|.",
    re.DOTALL,
)
# Comments, spaces and nested classes, in which a bracket may not be what it seems to `_TOKEN`.
_HIDES_STRUCTURE = re.compile(r"\(\?(?:#|[\w-]{0,20}[xV])|\[:\^?[\w &./=:-]{0,100}:\]")
_COUNT = re.compile(r"\+|\{([0-9]*)(#?)")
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


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """A pattern as JSON Schema means it: `$` is the very end. Raises `ValueError` if invalid."""
    import regex

    tokens = [*_TOKEN.finditer(pattern)] if len(pattern) <= _MAX_PATTERN_CHARS else None
    if tokens is None or _unrolls_too_far(pattern, tokens):
        raise ValueError(f"the pattern {shorten(pattern, 60)} is too large")
    spelling = {} if re.match(r"\(\?[a-z]*m", pattern) else _AS_ECMASCRIPT
    try:
        return regex.compile(
            "".join(
                rf"\U{int(token['point'], 16):08x}"
                if token["point"]
                else spelling.get(token[0], token[0])
                for token in tokens
            ),
            cache_pattern=False,
        )
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the pattern {shorten(pattern, 60)} is invalid: {error}") from None


def _unrolls_too_far(pattern: str, tokens: Iterable[re.Match[str]]) -> bool:
    """`regex` copies what `{n}` and `+` repeat, so three nested `{1000}` would fill the memory."""
    if _HIDES_STRUCTURE.search(pattern):
        return _may_unroll_too_far(pattern)
    groups, last, limit = [0], 0, len(pattern) + _MAX_UNROLLED
    for token in tokens:
        if token["least"] or token[0] == "+":
            copies = last * int(token["least"] or 1)
            groups[-1], last = groups[-1] + copies, last + copies
        elif token[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1 + len(token[0]) // 16
            groups[-1] += last
        if groups[-1] > limit:
            break
    return sum(groups) > limit


def _may_unroll_too_far(pattern: str) -> bool:
    """As if each repetition held all the others."""
    size = len(pattern)
    for least, comment in _COUNT.findall("".join(pattern.split())):
        size *= int(least or 1) + 1
        if comment or size > 100 * _MAX_UNROLLED:
            return True
    return False


class Collisions(dict[int, list[Hashable]]):
    """Numbers can be chosen to share one hash, which makes a set or dict of them quadratic."""

    def count(self, key: Hashable) -> None:
        if key not in (alike := self.setdefault(hash(key), [])):
            alike.append(key)
            if len(alike) > _MAX_COLLISIONS:
                raise TooSlow("too many of the items or keys have the same hash")


def has_branches(schema: Json) -> bool:
    """Whether a union of Pydantic's may try more than one member on the same array or object."""
    if isinstance(schema, dict):
        members = schema.get("anyOf")
        if type(members) is list and sum(_may_hold_more(one) for one in members) > 1:
            return True
        schema = [*schema.values()]
    return isinstance(schema, list) and any(map(has_branches, schema))


def _may_hold_more(schema: Json) -> bool:
    return type(schema) is dict and schema.get("type", "array") in ("array", "object")


def check_branching(root: JsonObject, value: Json) -> None:
    """Pydantic tries each member of a union in full, which is exponential where they recurse.

    It cannot be interrupted, so this counts beforehand what it would visit.
    """
    known: dict[tuple[int, int], int] = {}

    def visits(schema: Json, value: Json) -> int:
        if type(schema) is not dict or not isinstance(value, dict | list):
            return 1
        if (key := (id(schema), id(value))) not in known:
            known[key] = 1
            known[key] = max(1, count(schema, value))
        return known[key]

    def count(schema: JsonObject, value: JsonObject | list[Json]) -> int:
        if "$ref" in schema:
            return visits(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), value)
        if "anyOf" in schema:
            return sum(visits(member, value) for member in schema["anyOf"])
        if "oneOf" in schema:  # a discriminator picks one
            return max(visits(member, value) for member in schema["oneOf"])
        if isinstance(value, list):
            items = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
            return sum(map(visits, items, value))
        fields, other = schema.get("properties", {}), schema.get("additionalProperties")
        return sum(visits(fields.get(name, other), item) for name, item in value.items())

    if visits(root, value) > _MAX_REVISITS + 20 * len(known) + len(encode_json(value)):
        raise TooSlow(
            "the value is nested too deeply to check against a union with no discriminator"
        )
