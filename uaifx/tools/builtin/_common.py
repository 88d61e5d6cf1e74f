"""What the ready-made middleware has in common."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Never, TypeAlias
from weakref import WeakKeyDictionary

import trio
from typing_extensions import TypeVar

from uaifx.effect import Requirements
from uaifx.llm import ToolCall

from .._context import ToolContext, context_services
from .._middleware import Middleware

R = TypeVar("R", default=Never)
T = TypeVar("T")

KeyOf: TypeAlias = Callable[[ToolContext[R, Any], ToolCall], Hashable]


class Builtin(Middleware[R]):
    """Middleware that waits only for other calls, and uses services only to tell whose they are."""

    __slots__ = ()
    is_builtin = True


def needs_of(key: KeyOf[Any] | None, owner: str) -> Requirements:
    """The services that a key function declares on its context. A lambda declares none."""
    if key is None:
        return Requirements()
    if not callable(key) or inspect.iscoroutinefunction(key):
        raise TypeError(f"{owner} takes a plain function of (ctx, call) that gives a key.")
    return context_services(key, f"middleware {owner}") or Requirements()


def check_count(name: str, count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{name} is a whole number from 1 up, not {count!r}.")


def check_seconds(name: str, seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} is a finite time above 0, in seconds, not {seconds!r}.")


class PerLoop(Generic[T]):
    """One value for each `trio.run`, since neither its clock nor its locks fit another."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: WeakKeyDictionary[trio.lowlevel.TrioToken, T] = WeakKeyDictionary()

    def get(self) -> T:
        token = trio.lowlevel.current_trio_token()
        if token not in self._values:
            self._values[token] = self._make()
        return self._values[token]


# A call passes one middleware twice if it is renamed, or if that is installed at two levels. It
# must not wait for itself then.
_held: ContextVar[tuple[set[object], ...]] = ContextVar("uaifx.held", default=())


@contextmanager
def holding(thing: object) -> Iterator[None]:
    hold = {thing}
    token = _held.set((*_held.get(), hold))
    try:
        yield
    finally:
        hold.clear()  # a task that was started in someone else's nursery may live on
        _held.reset(token)


def is_held(thing: object) -> bool:
    """Whether this code runs inside `holding(thing)`, or was started from there."""
    return any(thing in hold for hold in _held.get())
