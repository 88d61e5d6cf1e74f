"""Checks of a whole history that cost only as much as what is new in it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from uaifx.llm import Message
from uaifx.llm._memo import memoized

S = TypeVar("S")

_SHORT = 8


def folded(
    messages: tuple[Message, ...], key: Hashable, step: Callable[[S | None, tuple[Message, ...]], S]
) -> S:
    """`step(None, messages)`, or the same from `step(state, rest)` if their start was seen before.

    The state is kept on the last message, and taken from there when the history has grown. So a
    conversation holds one state for each `key`, and `step` may change it in place.
    """
    if len(messages) < _SHORT:
        return step(None, messages)
    state, done = None, 0
    for at in range(len(messages) - 1, -1, -1):
        if kept := getattr(messages[at], "_memo", {}).pop(key, None):
            if kept[0] == messages[:at]:
                state, done = kept[1], at + 1
            break
    found = step(state, messages[done:])
    to_keep: Any = messages[:-1], found
    memoized(messages[-1:], key, lambda _: to_keep)
    return found
