"""Finds the name that was probably meant."""

import functools
import heapq
import itertools
import re
from collections.abc import Iterable

_MAX_NAME_CHARS = 100
_SHORTLIST = 5


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    import difflib  # slow to import, and seldom needed

    name = name[:_MAX_NAME_CHARS]
    wanted = _letter_pairs(name)

    def overlap(other: str) -> float:
        pairs = _letter_pairs(other)
        return (wanted & pairs).bit_count() / (wanted | pairs).bit_count()

    # difflib is too slow for thousands of names.
    shortlist = heapq.nlargest(_SHORTLIST, known, key=overlap)
    namespaced = [one for one in shortlist if name in one.split("__")]
    similar = namespaced[:3] or difflib.get_close_matches(name, shortlist)
    return f" Did you mean {' or '.join(similar)}?" if similar else ""


@functools.lru_cache(maxsize=2**13)
def words(name: str) -> tuple[str, ...]:
    """`filePath`, `file-path` and `FILE_PATH` have the same ones."""
    return tuple(word.lower() for word in re.split(r"[\s_./:-]+|(?<=[a-z])(?=[A-Z])", name))


def is_typo(one: str, other: str) -> bool:
    """Whether one letter was added, dropped, changed or swapped with the next.

    Names such as `get` and `set`, or `v1` and `v2`, differ on purpose.
    """
    one, other = one.replace("_", ""), other.replace("_", "")
    if one == other or abs(len(one) - len(other)) > 1 or max(len(one), len(other)) < 4:
        return one == other
    at = next(at for at in itertools.count() if one[at : at + 1] != other[at : at + 1])
    a, b = one[at:], other[at:]
    if not (a[:1] + b[:1]).isalpha():
        return False
    if len(a) != len(b):
        return a[1:] == b or b[1:] == a
    changed = a[1:] == b[1:] and {a[:3], b[:3]} != {"get", "set"}
    return changed or (a[:2] == b[1::-1] and a[2:] == b[2:])


@functools.lru_cache(maxsize=2**13)
def _letter_pairs(name: str) -> int:
    """A set of bits, one for each two adjacent letters."""
    pairs = itertools.pairwise(f"_{name.lower()}_".encode(errors="replace"))
    return sum({1 << (first * 37 + second) % 509 for first, second in pairs})
