"""What a running tool or middleware is given."""

import typing
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Never

import attrs
import trio
from typing_extensions import TypeVar

from uaifx.effect import (
    Context,
    Env,
    Policy,
    Requirements,
    Scope,
    annotation_of,
    declared_services,
    signature_of,
)
from uaifx.llm import Failure, Json, ToolCall

from ._handles import Handles

if TYPE_CHECKING:
    from ._gate import Gate
    from ._questions import Question
    from ._suspension import Resumed
    from ._tool import LocalTool

P = TypeVar("P", contravariant=True, default=Never)
Event = TypeVar("Event", contravariant=True, default=object)


@attrs.frozen
class Within(Policy):
    """Marks the environment of a call's handler, and so of everything that it starts."""

    call: ToolCall


@attrs.define
class Site:
    """One hop of one call."""

    tool: "LocalTool[Any]"
    call: ToolCall
    handles: Handles
    gate: "Gate | None" = None
    """Only a handler has it, and so can suspend."""
    resumed: "Resumed | None" = None


class ToolContext(Context[P], Generic[P, Event]):
    """The `Context` of one call. `P` is the services that it needs, `Event` what it emits."""

    __slots__ = ("_emit", "_gate", "_token", "call", "handles", "resumed", "tool")

    def __init__(
        self,
        env: Env[P],
        requires: Requirements,
        scope: Scope,
        site: Site,
        emit: Callable[[object], Awaitable[None]],
    ) -> None:
        super().__init__(env, requires, scope)
        self.call = site.call
        self.tool = site.tool
        self.handles = site.handles
        """The byte streams and cards that were passed to the call."""
        self.resumed = site.resumed
        """Set if the handler is being run again after `suspend`."""
        self._gate = site.gate
        self._emit = emit
        self._token = trio.lowlevel.current_trio_token()

    @property
    def depth(self) -> int:
        """How many tools' handlers this code runs inside. Middleware of a top-level call sees 0."""
        return len(self.policies(Within))

    def suspend(self, questions: "Iterable[Question]", state: Json) -> Failure:
        """The result to return when work inside the call, such as a sub-agent, is suspended.

        `state` is stored in the history. On resuming, the handler runs again with `ctx.resumed`.
        """
        if self._gate is None:
            raise RuntimeError("Only a tool's handler can suspend; middleware is not resumed.")
        return self._gate.suspend(self.call, questions, state)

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
