"""Hides secrets in a text, whole or as it arrives in pieces."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from uaifx.effect import Secret

MAX_MATCH_CHARS = 8192
"""How far a pattern may reach in a stream."""

MIN_TELLING_CHARS = 8
_MIN_OPEN_CHARS = 3  # one or two letters would hold back every other status message
_LITERAL_START = re.compile(r"(?:\\b)?((?:[\w =:/-](?![?*{]))*)")
_SPANS_WORDS = re.compile(r"\s|\\[sWDntr]|\[\^|(?<!\\)\.")
_CUT = re.compile(r"(\n\[\.\.\. \d+ of \d+ bytes left out \.\.\.\]\n)")  # in a command's output


class Mask:
    """What to hide. Everything is matched on the original text, and overlaps are joined."""

    def __init__(self, secrets: Iterable[str | Secret | re.Pattern[str]], replacement: str) -> None:
        self.replacement = replacement
        self.patterns: list[re.Pattern[str]] = []
        self._literals: set[str] = set()
        for secret in secrets:
            if isinstance(secret, re.Pattern) and isinstance(secret.pattern, str):
                self.patterns.append(secret)
            else:
                self._literals |= _spellings(secret)
        self._lookahead = MAX_MATCH_CHARS if self.patterns else 0
        self._openings = [*map(_opening, self.patterns)]
        self.reach = max([self._lookahead, *map(len, self._literals)])
        """How long a match can be."""
        self.patterns += (re.compile(re.escape(literal)) for literal in self._literals)
        if not self.patterns:
            raise ValueError("redact needs at least one secret or pattern.")

    def apply(self, text: str) -> str:
        if any(pattern.search(text) for pattern in self.patterns):
            text = Masking(self).finish(text)
        # A cut may have gone through a secret, and left a part of it on either side.
        pieces = _CUT.split(text)
        for at in range(1, len(pieces), 2):
            before, after = pieces[at - 1].rstrip("\ufffd"), pieces[at + 1].lstrip("\ufffd")
            pieces[at - 1] = before[: self.unfinished_at(before)]
            pieces[at + 1] = after[_overlap(after, self._literals) :]
        return "".join(pieces)

    def in_message(self, text: str) -> str:
        """`apply` for an error message, which may quote only the start of a long value."""
        *pieces, last = self.apply(text).split("...")
        for number, piece in enumerate(pieces):
            if len(piece) - (at := self.unfinished_at(piece)) >= MIN_TELLING_CHARS:
                pieces[number] = piece[:at] + self.replacement
        return "...".join([*pieces, last])

    def unfinished_at(self, text: str) -> int:
        """Where `text` ends in the first part of a secret, or else its length."""
        earliest = len(text)
        for literal in self._literals:
            at = max(0, len(text) - len(literal) + 1)
            while (at := text.find(literal[0], at, earliest)) >= 0:
                if literal.startswith(text[at:]):
                    earliest = at
                at += 1
        return earliest

    def spans(self, text: str) -> list[tuple[int, int]]:
        found = (match.span() for pattern in self.patterns for match in pattern.finditer(text))
        return sorted((start, stop) for start, stop in found if stop > start)

    def open_at(self, text: str, eager: bool) -> int:
        """Where `text` ends in what may be the start of a secret, or else its length.

        Unlike `settled`, it waits only where there is a sign of one, unless it is `eager`.
        """
        earliest = self.unfinished_at(text)
        for start, spans_words in self._openings:
            if len(start) < _MIN_OPEN_CHARS and not eager:
                continue
            since = max(0, len(text) - MAX_MATCH_CHARS)
            if not spans_words:
                since = max(since, *(text.rfind(space) + 1 for space in " \n\t"))
            if (at := text.find(start, since)) < 0:
                ends = range(max(since, len(text) - len(start)), len(text) + 1)
                at = next(at for at in ends if start.startswith(text[at:]))
            earliest = min(earliest, at)
        return earliest if eager or len(text) - earliest >= _MIN_OPEN_CHARS else len(text)

    def settled(self, text: str) -> int:
        """Before this position, no text that follows can change what matches."""
        return min(self.unfinished_at(text), len(text) - self._lookahead)


class Masking:
    """One text on its way through a mask. What it gives does not depend on where that was split."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._text = ""
        self._given = 0
        self._resume = [0] * len(mask.patterns)

    def feed(self, piece: str) -> str:
        self._text += piece
        return self._give(self._mask.settled(self._text))

    def finish(self, piece: str = "") -> str:
        self._text += piece
        return self._give(len(self._text))

    def _give(self, end: int) -> str:
        pieces: list[str] = []
        for start, stop in sorted(self._matches_before(end)):
            if start >= self._given:
                pieces += self._text[self._given : start], self._mask.replacement
            self._given = max(self._given, stop)
        if end > self._given:
            pieces.append(self._text[self._given : end])
            self._given = end
        # Some text stays behind, for anchors and lookbehinds.
        if (spent := end - MAX_MATCH_CHARS) > 0:
            self._text = self._text[spent:]
            self._given -= spent
            self._resume = [position - spent for position in self._resume]
        return "".join(pieces)

    def _matches_before(self, end: int) -> list[tuple[int, int]]:
        spans = []
        for number, pattern in enumerate(self._mask.patterns):
            resume = self._resume[number]
            if resume >= end:
                continue
            for match in pattern.finditer(self._text, resume):
                if match.start() >= end:
                    break
                if match.end() > match.start():
                    spans.append(match.span())
                    resume = match.end()
            self._resume[number] = max(resume, end)
        return spans


def _opening(pattern: re.Pattern[str]) -> tuple[str, bool]:
    """The text that every match starts with, and whether a match might hold white space."""
    source = pattern.pattern
    is_plain = "|" not in source and not pattern.flags & (re.IGNORECASE | re.VERBOSE)
    start = _LITERAL_START.match(source.removeprefix("(?s)")) if is_plain else None
    return start[1] if start else "", bool(_SPANS_WORDS.search(source))


def _overlap(text: str, literals: Iterable[str]) -> int:
    """The length of the longest start of `text` that is the end of a literal."""
    ends = (one[at:] for one in literals for at in range(max(1, len(one) - len(text)), len(one)))
    return max((len(end) for end in ends if text.startswith(end)), default=0)


def _spellings(secret: object) -> set[str]:
    text = secret.reveal() if isinstance(secret, Secret) else secret
    if not isinstance(text, str):
        kind = type(secret).__name__
        raise TypeError(f"redact takes strings, Secrets and compiled text patterns, not {kind}.")
    # A key that was read from a file ends in a newline, which it has lost where it is used.
    if not (text := text.strip()):
        raise ValueError("A secret given to redact is empty. Is its variable set?")
    in_json = {json.dumps(text, ensure_ascii=escape)[1:-1] for escape in (True, False)}
    in_json |= {one.replace("/", "\\/") for one in in_json}
    raw = text.encode("utf-8", "surrogateescape")
    in_python = repr(text)[1:-1], repr(raw)[2:-1]
    return {text, *in_json, *in_python, quote(raw), quote(raw, safe=""), quote_plus(raw)}
