"""A proxy that puts the network between a stand-in and those who call it."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

Io: TypeAlias = Callable[[str, bool], Awaitable[None]]

# Python looks these up on the class, so `__getattr__` never sees them.
_SPECIAL = (
    *("__aenter__", "__aexit__", "__aiter__", "__anext__", "__enter__", "__exit__", "__call__"),
    *("__iter__", "__next__", "__len__", "__bool__", "__contains__", "__eq__", "__repr__"),
    *("__str__", "__getitem__", "__setitem__", "__delitem__"),
)


def unreliable(stand_in: Any, io: Io, name: str | None = None) -> Any:
    if inspect.isroutine(stand_in) and _is_async(stand_in):
        return _between_io(stand_in, stand_in.__name__, io)
    kind = type(stand_in)
    name = name or kind.__name__

    def member(proxy: object, attribute: str) -> Any:
        found, label = getattr(stand_in, attribute), f"{name}.{attribute}"
        if attribute == "__aenter__":
            return functools.partial(_enter, proxy, stand_in, name, io)
        if attribute == "__aiter__":
            return lambda: proxy if (items := found()) is stand_in else unreliable(items, io, name)
        if attribute == "__anext__":
            return functools.partial(_next, found, name, io)
        # No stand-in could make up for a block that is never left.
        if attribute == "__aexit__" or not inspect.isroutine(found):
            return found
        if _is_async(found):
            return _between_io(found, label, io)
        if inspect.isasyncgenfunction(inspect.unwrap(found)):  # or an `asynccontextmanager`
            return lambda *args, **keywords: unreliable(found(*args, **keywords), io, label)
        return found

    def forward(attribute: str) -> Callable[..., Any]:
        return lambda proxy, *args, **keywords: member(proxy, attribute)(*args, **keywords)

    members = {attribute: forward(attribute) for attribute in _SPECIAL if _has(kind, attribute)}
    return type(
        kind.__name__,
        (),
        {
            **members,
            "__class__": property(lambda proxy: kind),  # so that isinstance holds
            "__dict__": property(lambda proxy: stand_in.__dict__),
            "__hash__": lambda proxy: hash(stand_in),
            "__getattr__": member,
            "__setattr__": lambda proxy, attribute, value: setattr(stand_in, attribute, value),
            "__delattr__": lambda proxy, attribute: delattr(stand_in, attribute),
        },
    )()


def _has(kind: type, attribute: str) -> bool:
    return any(attribute in vars(base) for base in kind.__mro__)


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))


def _between_io(function: Callable[..., Any], label: str, io: Io) -> Callable[..., Any]:
    @functools.wraps(function)
    async def call(*args: Any, **keywords: Any) -> Any:
        await io(f"the request to {label}", True)
        result = await function(*args, **keywords)
        await io(f"the reply from {label}", True)
        return result

    return call


async def _enter(proxy: object, block: AbstractAsyncContextManager[Any], name: str, io: Io) -> Any:
    await io(f"the request to open {name}", True)
    entered = await block.__aenter__()
    return proxy if entered is block else entered


async def _next(advance: Callable[[], Awaitable[Any]], name: str, io: Io) -> Any:
    await io(f"the next item of {name}", True)
    return await advance()
