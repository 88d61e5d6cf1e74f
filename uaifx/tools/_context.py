"""What a running tool or middleware is given."""

import typing
from collections.abc import Awaitable, Callable
from typing import Generic, Never

import trio
from typing_extensions import TypeVar

from uaifx.effect import (
    Context,
    Env,
    Requirements,
    Scope,
    annotation_of,
    declared_services,
    signature_of,
)
from uaifx.llm import ToolCall

P = TypeVar("P", contravariant=True, default=Never)
Event = TypeVar("Event", contravariant=True, default=object)


class ToolContext(Context[P], Generic[P, Event]):
    """The `Context` of one call. `P` is the services that it needs, `Event` what it emits."""

    __slots__ = ("_emit", "_token", "call")

    def __init__(
        self,
        env: Env[P],
        requires: Requirements,
        scope: Scope,
        call: ToolCall,
        emit: Callable[[object], Awaitable[None]],
    ) -> None:
        super().__init__(env, requires, scope)
        self.call = call
        self._emit = emit
        self._token = trio.lowlevel.current_trio_token()

    async def emit(self, event: Event) -> None:
        """Send progress to the reader, waiting while the call's buffer is full.

        A checkpoint. If it is cancelled, the event was not sent. Once the reader has left,
        events are dropped, so shielded cleanup may emit without hanging.
        """
        await self._emit(event)

    def emit_from_thread(self, event: Event) -> None:
        """`emit` for a sync tool. Once the call was abandoned it raises, which ends the thread."""
        trio.from_thread.run(self._emit, event, trio_token=self._token)


def context_services(function: Callable[..., object], owner: str) -> Requirements | None:
    """What `function` declares on its first parameter, or None if that is no `ToolContext`."""
    try:
        annotation = annotation_of(function, 0)
    except TypeError:
        first = next(iter(signature_of(function).parameters.values()))
        if "Context" in str(first.annotation):
            raise
        return None  # an ordinary parameter, which the schema resolves if it needs to
    if (typing.get_origin(annotation) or annotation) in (ToolContext, Context):
        return declared_services(annotation, owner)
    return None
