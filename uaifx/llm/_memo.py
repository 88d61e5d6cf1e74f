"""Facts derived from an immutable value, kept with the value and freed with it."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
V = TypeVar("V", bound="Memoizing")


class Memoizing:
    """A base for frozen values. The memo is not a field: it is never compared, copied or saved."""

    __slots__ = ("_memo",)
    _memo: dict[Hashable, Any]


def memoized(values: Iterable[V], key: Hashable, derive: Callable[[V], T]) -> list[T]:
    """`[derive(value) for value in values]`, computing each only once for a given `key`.

    History is sent again on every turn; this keeps the cost of a turn from growing with it.
    """
    results = []
    for value in values:
        try:
            results.append(value._memo[key])
            continue
        except AttributeError:
            object.__setattr__(value, "_memo", {})
        except KeyError:
            pass
        result = value._memo[key] = derive(value)
        results.append(result)
    return results
