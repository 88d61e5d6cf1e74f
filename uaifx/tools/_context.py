"""What a running tool or middleware is given."""

import typing
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Generic, Never, Protocol, final

import trio
from typing_extensions import TypeVar

from uaifx.effect import Context, Env, Requirements
from uaifx.effect._requirements import annotation_of, declared_services, signature_of
from uaifx.effect._scope import Scope
from uaifx.llm import Failure, Json, ToolCall, ToolDescriptor

from ._handles import Handles
from ._policy._questions import Answer, Question
from ._policy._suspension import Resumed

P = TypeVar("P", contravariant=True, default=Never)
Event = TypeVar("Event", contravariant=True, default=object)


class CalledTool(Protocol):
    """The type of `ctx.tool`, which is the `LocalTool` that the call goes to."""

    @property
    def name(self) -> str: ...
    @property
    def descriptor(self) -> ToolDescriptor: ...
    @property
    def handler(self) -> Callable[..., Any]: ...
    @property
    def idempotent(self) -> bool: ...
    @property
    def needs_approval(self) -> bool | Callable[[ToolCall], bool]: ...
    @property
    def timeout(self) -> float | None: ...
    @property
    def emit_buffer(self) -> int: ...
    @property
    def max_output_bytes(self) -> int: ...
    def decode_args(self, input: Json) -> Any: ...


class Host(Protocol):
    """What runs the code that a context is given to."""

    tool: Any
    call: ToolCall
    arguments: Any
    handles: Handles
    resumed: Resumed | None
    depth: int
    key: str
    can_suspend: bool

    async def emit(self, event: object) -> None: ...
    async def ask(self, question: Question) -> Answer | None: ...
    def suspend(self, questions: Iterable[Question], state: Json) -> Failure: ...
    def waiting(self) -> AbstractContextManager[None]: ...


@final
class ToolContext(Context[P], Generic[P, Event]):
    """The optional first parameter of a tool, and the first parameter of middleware.

    `P` is the union of the services that the code needs, or `Never`. `Event` is what it emits.
    Pass the context as the environment of whatever the code starts, such as a sub-agent, so that
    the caller's permissions and budgets apply there too.
    """

    __slots__ = ("_host", "_token", "call", "handles", "resumed", "tool")

    def __init__(self, env: Env[P], requires: Requirements, scope: Scope, host: Host) -> None:
        super().__init__(env, requires, scope)
        self.call = host.call
        """The call as it reached this code, with its arguments not yet decoded."""
        self.tool: CalledTool = host.tool
        self.handles = host.handles
        """The byte streams and cards that were passed to the call."""
        self.resumed = host.resumed
        """Set if the handler is being run again after `suspend`."""
        self._host = host
        self._token = trio.lowlevel.current_trio_token()

    @property
    def idempotency_key(self) -> str:
        """Names this call to a service that drops repeated requests, such as a payment API.

        It is the same for every attempt of the call: after a retry, a suspension or a crash, and
        whatever middleware made of the arguments. Every other call has another key, including a
        call that this one makes.
        """
        return self._host.key

    @property
    def depth(self) -> int:
        """How many tools' handlers this code runs inside. Middleware of a top-level call sees 0."""
        return self._host.depth

    @property
    def can_suspend(self) -> bool:
        """False in middleware, and in a call that was made with `Toolkit.call`."""
        return self._host.can_suspend

    async def emit(self, event: Event) -> None:
        """Send progress to the reader, waiting while the call's buffer is full.

        This is a checkpoint. If it is cancelled, the event was not sent. Once the reader has left,
        events are dropped, so shielded cleanup may emit without hanging.
        """
        await self._host.emit(event)

    def emit_from_thread(self, event: Event) -> None:
        """`emit` for a sync tool. Once the call was abandoned it raises, which ends the thread."""
        trio.from_thread.run(self._host.emit, event, trio_token=self._token)

    def waiting(self) -> AbstractContextManager[None]:
        """Stop this code's time limit for a block, as in `with ctx.waiting(): await reply`."""
        return self._host.waiting()

    async def ask(self, question: Question) -> Answer | None:
        """Put `question` to the environment's `Approver`, and wait with the time limit stopped.

        Returns None if there is no approver or the question was deferred. The handler can then
        `suspend` with the same question. Cancelling this withdraws the question.

        Raises:
            RuntimeError: In middleware. Only a handler can ask.
        """
        return await self._host.ask(question)

    def suspend(self, questions: Iterable[Question], state: Json) -> Failure:
        """The result to return when work inside the call, such as a sub-agent, has to wait.

        `state` is stored in the history. When the run is resumed with an answer to one of
        `questions`, the handler runs again and finds both in `ctx.resumed`.

        Raises:
            RuntimeError: In middleware. Only a handler is resumed.
        """
        return self._host.suspend(questions, state)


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
