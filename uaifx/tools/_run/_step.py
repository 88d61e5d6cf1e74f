"""One middleware or handler at work on a call: its time limit, and what its context can do."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import attrs
import trio

from uaifx.effect import Policy
from uaifx.llm import Failure, Json, ToolCall

from .._handles import Handles
from .._policy._questions import Answer, Question
from .._policy._suspension import Resumed
from .._tool import AnyTool, LocalTool
from ._call import CallLife
from ._gate import Gate

MAX_SILENCE = 3600.0
"""Seconds that code without a `timeout` may go without a sign of life."""

ProgressMaps: TypeAlias = tuple[Callable[[object], object], ...]
"""What the middleware around a step does to its events, innermost first."""


class Timer:
    """A time limit that does not count waiting for others. Enter `scope` to apply it.

    Without `seconds` it is the default limit, which starts afresh at each sign of life.
    """

    __slots__ = ("_left", "_pauses", "is_default", "scope", "seconds")

    def __init__(self, seconds: float | None) -> None:
        self.is_default = seconds is None
        self.seconds = self._left = MAX_SILENCE if seconds is None else seconds
        self._pauses = 0
        self.scope = trio.CancelScope(deadline=trio.current_time() + self.seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            if not self.is_default:
                self._left = self.scope.deadline - trio.current_time()
            self.scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.scope.deadline = trio.current_time() + self._left

    def busy(self) -> AbstractContextManager[None]:
        """For work that has limits of its own, such as a nested call. It is a sign of life."""
        return self.paused() if self.is_default else nullcontext()

    def sign_of_life(self) -> None:
        # Moving a deadline costs too much to do for each token of a sub-agent.
        if (
            self.is_default
            and (due := trio.current_time() + self.seconds) > self.scope.deadline + 1
        ):
            self.scope.deadline = due

    def failure(self) -> Failure:
        what = "sign of life" if self.is_default else "result"
        return Failure("timeout", f"No {what} within {self.seconds:g} s. It may have taken effect.")


@attrs.define(eq=False, repr=False)
class Step(Policy):
    """The host of a context. As a policy, it tells the calls that the code makes where they are."""

    life: CallLife
    gate: Gate | None
    """Only a handler has it."""
    tools: Mapping[str, AnyTool[Any]]
    tool: LocalTool[Any]
    call: ToolCall
    arguments: Any
    handles: Handles
    depth: int
    timer: Timer
    progress: trio.MemorySendChannel[object]
    """Is closed when the step ends, though a thread may outlive it."""
    maps: ProgressMaps
    resumed: Resumed | None
    key: str
    can_suspend: bool

    async def emit(self, event: object) -> None:
        await trio.lowlevel.checkpoint()
        self.timer.sign_of_life()
        for change in self.maps:
            event = change(event)
        try:
            try:
                self.progress.send_nowait(event)
            except trio.WouldBlock:
                with self.timer.paused():
                    await self.progress.send(event)
        except trio.BrokenResourceError:
            pass  # the reader has left: shielded cleanup may emit, and is not heard
        else:
            return
        await trio.lowlevel.checkpoint_if_cancelled()

    def waiting(self) -> AbstractContextManager[None]:
        return self.timer.paused()

    async def ask(self, question: Question) -> Answer | None:
        if self.gate is None:
            raise RuntimeError("Only a tool's handler can ask. Middleware uses RequireApproval.")
        with self.timer.paused():
            return await self.gate.ask(question)

    def suspend(self, questions: Iterable[Question], state: Json) -> Failure:
        if self.gate is None:
            raise RuntimeError("Only a tool's handler can suspend; middleware is not resumed.")
        return self.gate.suspend(self.call, questions, state)
