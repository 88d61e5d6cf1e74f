"""Things that are moved into a call, and so can be used only once."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Self, TypeAlias


class HandleConsumed(RuntimeError):
    """A byte stream or a card was forwarded after it had been used."""


class Handle:
    """An argument that can be passed on only once. It travels beside the JSON, through middleware.

    It moves twice: from the caller into the call, and from the call to the tool's handler. Each
    move consumes it and gives the new owner a fresh one, which may be passed on in turn.
    """

    consumed = False
    busy: Callable[[], AbstractContextManager[None]] = nullcontext
    """Entered while the handle is in use, which is a sign of life of the handler that has it."""

    def moved(self) -> Self:
        """Consume this handle, and give the one that its new owner gets."""
        fresh = copy.copy(self)
        self.consumed = True
        return fresh

    def delivered(self) -> Self:
        """What the handler gets. An output stream overrides it, to be consumed by writing."""
        return self.moved()


Handles: TypeAlias = Mapping[str, Handle]
"""The handles of a call, by name."""

NO_HANDLES: Handles = MappingProxyType({})


def check_unused(handles: Handles) -> None:
    seen: set[int] = set()
    for name, handle in handles.items():
        if handle.consumed or id(handle) in seen:
            raise HandleConsumed(f"{name} was forwarded already, and can be only once.")
        seen.add(id(handle))
