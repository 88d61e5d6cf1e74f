"""Code that runs around a tool's calls."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, Never, TypeAlias

import attrs
from typing_extensions import TypeVar

from uaifx.effect import Requirements
from uaifx.llm import ToolCall, ToolResult

from ._context import ToolContext, context_services

Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")

Next: TypeAlias = Callable[[ToolCall], Awaitable[ToolResult]]
"""Runs the rest of the stack and the tool. What goes wrong there comes back as a `Failure`."""


@attrs.frozen
class Middleware(Generic[Needs]):
    """Made by `@middleware`; installed by `toolkit.wrap`."""

    name: str
    handler: Callable[[Any, ToolCall, Next], Awaitable[ToolResult]] = attrs.field(repr=False)
    requires: Requirements = attrs.field(hash=False)


def middleware(
    handler: Callable[[ToolContext[R, Any], ToolCall, Next], Awaitable[ToolResult]],
) -> Middleware[R]:
    """Make middleware of `async def f(ctx: ToolContext[R], call, next) -> ToolResult`."""
    name = getattr(handler, "__name__", type(handler).__name__)
    requires = context_services(handler, f"middleware {name}")
    if requires is None:
        raise TypeError(f"The first parameter of {name} must be annotated ToolContext[...].")
    return Middleware(name, handler, requires)
