"""Facts derived from an immutable value, kept with the value and freed with it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
V = TypeVar("V", bound="Memoizing")


class Memoizing:
    """A base for frozen values. The memo is not a field: it is never compared, copied or saved."""

    __slots__ = ("_memo",)
    _memo: dict[Hashable, Any]


@functools.lru_cache(maxsize=1024)
def quick_key(*parts: Hashable) -> Hashable:
    """Stands for `parts` as a key for a long history. A tuple is hashed anew at every lookup."""
    return object()


def memoized(values: Sequence[V], key: Hashable, derive: Callable[[V], T]) -> list[T]:
    """`[derive(value) for value in values]`, computing each only once for a given `key`.

    History is sent again on every turn; this keeps the cost of a turn from growing with it.
    """
    # A history grows at its end, so that is where the unknown values usually are.
    for value in reversed(values):
        if not _learn(value, key, derive):
            break
    try:
        return [value._memo[key] for value in values]
    except (AttributeError, KeyError):
        pass
    for value in values:
        _learn(value, key, derive)
    return [value._memo[key] for value in values]


def _learn(value: V, key: Hashable, derive: Callable[[V], object]) -> bool:
    """Whether the fact was new."""
    if not hasattr(value, "_memo"):
        object.__setattr__(value, "_memo", {})
    elif key in value._memo:
        return False
    value._memo[key] = derive(value)
    return True
