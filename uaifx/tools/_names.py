"""Finds the name that was probably meant."""

import difflib
import functools
import heapq
from collections.abc import Iterable

_MAX_NAME_CHARS = 100
_SHORTLIST = 8


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    similar = similar_names(name, known)
    return f" Did you mean {' or '.join(similar)}?" if similar else ""


def similar_names(name: str, known: Iterable[str], cutoff: float = 0.6) -> list[str]:
    name = name[:_MAX_NAME_CHARS]
    wanted = _letter_pairs(name)

    def overlap(other: str) -> float:
        pairs = _letter_pairs(other)
        return len(wanted & pairs) / (len(wanted) + len(pairs))

    # difflib is too slow for thousands of names.
    shortlist = heapq.nlargest(_SHORTLIST, known, key=overlap)
    namespaced = [one for one in shortlist if name in one.split("__")]
    return namespaced[:3] or difflib.get_close_matches(name, shortlist, cutoff=cutoff)


@functools.lru_cache(maxsize=2**13)
def _letter_pairs(name: str) -> frozenset[int]:
    padded = f"_{name.lower()}_".encode(errors="replace")
    return frozenset(padded[at] * 256 + padded[at + 1] for at in range(len(padded) - 1))
