"""`@tool`."""

from collections.abc import Callable
from typing import Any, Protocol, Unpack, overload

from ._tool import F, Handler, LocalTool, R, Tool, ToolOptions


class _Decorator(Protocol):
    def __call__(self, function: Handler[R, F], /) -> LocalTool[R]: ...


@overload
def tool(function: Handler[R, F], /) -> LocalTool[R]: ...
@overload
def tool(*, name: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(
    function: Callable[..., object] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> LocalTool[Any] | _Decorator:
    """Make a local tool of a function; its signature and docstring describe it to the model.

    A sync function runs in a thread. A thread cannot be killed, so when its call is cancelled or
    times out it runs on, and its result is thrown away.
    """

    if not (function is None or callable(function)):
        raise TypeError(f"tool takes a function, not {function!r}. To name one, pass name=.")

    def decorate(function: Callable[..., object], /) -> LocalTool[Any]:
        named = function if hasattr(function, "__name__") else getattr(function, "func", function)
        own_name = getattr(named, "__name__", type(named).__name__)
        return Tool.make(name or own_name, function, **options)

    return decorate if function is None else decorate(function)
