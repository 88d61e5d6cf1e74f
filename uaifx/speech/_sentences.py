"""Cuts text into sentences while it is still being written.

A missed boundary only delays speech, while a false one breaks its melody, so doubt means no cut.
"""

import re
import unicodedata
from typing import final

MAX_SENTENCE_CHARS = 300

_CLOSERS = "\"'\u201d\u2019\xbb)\\]*_\u300d\u300f\uff09\u3011\u300b"
# With the stops of Devanagari, Arabic, Urdu, Armenian and Ethiopic.
_STOPS = ".!?\u2026\u0964\u0965\u061f\u06d4\u0589\u1362"
_CJK_STOPS = "\u3002\uff01\uff1f\uff61"
_CJK_LETTERS = "\u3040-\u30ff\u4e00-\u9fff"
_CANDIDATE = re.compile(
    rf"(?<![{_STOPS}])(?P<stop>[{_STOPS}]++)(?P<closers>[{_CLOSERS}\u201c]*+)[ \t]"
    rf"|(?<![{_CJK_STOPS}])[{_CJK_STOPS}][{_CJK_STOPS}{_CLOSERS}]*+(?=.)"
    rf"|(?<=[{_CJK_LETTERS}])[!?]++(?=[{_CJK_LETTERS}])"
    r"|\n",
    re.DOTALL,
)
_CLAUSE_END = re.compile(r"[,;:]\s|[\u2014\u3001\uff0c\uff1a\uff1b]")
_SPACE = re.compile(r"\s")
_WORD_BACKWARDS = re.compile(r"[\w.]*")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_NEXT = re.compile(r"[ \t\"'\u201c\u2018(*_\xbf\xa1\xab\u201e]*+(.)", re.DOTALL)
_LIST_NUMBER = re.compile(r"[\W_]*\d{1,3}")
# Accented capitals, and the letters of Greek, Cyrillic, Armenian, Hebrew and Arabic.
_INITIALS = "\xc0-\xde\u0100-\u017f\u0386-\u06ff"
# What follows these belongs to them, even if it has a capital.
_LEADS_ON = re.compile(
    r"Mrs?|Ms|Mx|Dra?|Prof|St|Mt|Ft|Rev|Hon|Gen|Gov|Sen|Rep|Capt|Col|Lt|Sgt|Sra?|Srta|Mme|Mlle|Hr"
    r"|Fr|(?!I)[A-Z]|(?:[A-Z]\.)+[A-Z]|(?i:e\.g|i\.e|z\.b|d\.h|vs?|cf|viz|bzw)"
    rf"|[{_INITIALS}]|(?:[{_INITIALS}]\.)+[{_INITIALS}]"
)
# These may end a sentence too, so the next word decides.
_MAY_END = re.compile(
    r"etc|inc|ltd|co|corp|jr|no|nos|nr|vol|fig|eq|ch|sec|pp|approx|ca|est|dept|ave|blvd|rd|al|min"
    r"|max|hrs?|lbs?|oz|ft|tel|usw|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed"
    r"|thu|thurs|fri|sat|sun|tb?sp|apt|bros|govt|misc|[^\W\d]|(?:[^\W\d]{1,2}\.)+[^\W\d]",
    re.IGNORECASE,
)


@final
class SentenceSplitter:
    """The sentences, joined, are exactly the text, and do not depend on how it was fed.

    A sentence is given as soon as the character after it arrives, and a line break always ends
    one. One of over `max_chars` is cut at a clause, or else at a space.

    It knows common abbreviations (mostly English), initials, decimals, numbered lists and CJK
    stops. It takes the dot of an ordinal inside a sentence, as in "am 3. Mai", for its end.
    """

    def __init__(self, max_chars: int = MAX_SENTENCE_CHARS) -> None:
        if max_chars < 1:
            raise ValueError("max_chars must be at least 1.")
        self._max_chars = max_chars
        self._pending = ""

    def feed(self, text: str) -> list[str]:
        """The sentences that `text` completes."""
        text, start, sentences = self._pending + text, 0, []
        while size := self._first(text[start : start + self._max_chars + 1]):
            sentences.append(text[start : start + size])
            start += size
        self._pending = text[start:]
        return sentences

    def flush(self) -> list[str]:
        """What is left at the end of the text, which may be mere white space."""
        rest, self._pending = self._pending, ""
        return [rest] if rest else []

    def _first(self, window: str) -> int:
        if letter := _LETTER_OR_DIGIT.search(window):
            for candidate in _CANDIDATE.finditer(window, letter.end()):
                if candidate.end() <= self._max_chars and _ends_sentence(window, candidate):
                    return candidate.end()
        return _forced_cut(window) if len(window) > self._max_chars else 0


def split_sentences(text: str, max_chars: int = MAX_SENTENCE_CHARS) -> list[str]:
    """The sentences of a whole text. See `SentenceSplitter`."""
    splitter = SentenceSplitter(max_chars)
    return splitter.feed(text) + splitter.flush()


def is_speakable(text: str) -> bool:
    return _LETTER_OR_DIGIT.search(text) is not None


def _ends_sentence(window: str, candidate: re.Match[str]) -> bool:
    stop, before = candidate["stop"], window[: candidate.start()]
    if stop is None:
        return True
    if stop == ".":
        backwards = _WORD_BACKWARDS.match(before[::-1])
        word = backwards[0][::-1] if backwards else ""
        if _LEADS_ON.fullmatch(word) or _LIST_NUMBER.fullmatch(before):
            return False
        in_doubt = _MAY_END.fullmatch(word) is not None
    else:  # an ellipsis, or a quotation inside a sentence
        in_doubt = stop[-1] in ".\u2026" or bool(candidate["closers"])
    if not in_doubt:
        return True
    following = _NEXT.match(window, candidate.end())
    return following is not None and following[1].isalpha() and not following[1].islower()


def _forced_cut(window: str) -> int:
    limit = len(window) - 1
    for pattern, earliest in ((_CLAUSE_END, limit // 3), (_SPACE, 1)):
        if ends := [match.end() for match in pattern.finditer(window, earliest, limit)]:
            return ends[-1]
    bases = (at for at in range(limit, 0, -1) if unicodedata.category(window[at])[0] != "M")
    return next(bases, limit)
