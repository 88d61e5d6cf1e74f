"""Background tasks and resources that end together.

Theory of operation. A scope is two nurseries. The inner one is `ctx.nursery`. The outer one has a
*holder* for each resource: a task that sits inside that resource's `async with`. So `enter` can be
called from any task and inside any cancel scope, and the resource's own scopes still nest properly.

    a scope is    until                              then
    ----------    -------------------------------    ------------------------------------------
    open          its block ends, in any way         the inner nursery is cancelled
    stopping      the background tasks have ended    the newest resource is told to leave
    releasing     no resource is left                the result, or the latest error, goes out

    a holder is   and a cancellation
    -----------   ---------------------------------------------------------------------------
    entering      reaches it, as it would reach the caller of `enter`
    holding       does not: it is shielded, so it outlives the tasks and resources that use it
    leaving       gives its exit `RELEASE_GRACE` more seconds, and then cuts it off

A holder leaves by raising the scope's error inside its `async with`, so the exit sees what it would
see in nested blocks. Since holders are shielded, every way out of a scope must release them, or
the scope would never end.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import trio

from ._nursery import leaves, only_cancelled, open_plain_nursery

T = TypeVar("T")

RELEASE_GRACE = 5.0
"""Seconds that each resource gets to clean up after its scope was cancelled."""

logger = logging.getLogger("uaifx.effect")


class ScopeCancelled(BaseException):
    """What a resource's exit sees when its scope was cancelled. It goes no further.

    The exit is shielded, so a nursery inside it would absorb `trio.Cancelled` as its own, and a
    transaction around that nursery would commit.
    """


class Scope:
    """What stands behind a `Context`. Made by `open_scope`."""

    __slots__ = ("_holders", "_resources", "nursery")

    def __init__(
        self, nursery: trio.Nursery, holders: trio.Nursery, resources: list["_Holder"]
    ) -> None:
        self.nursery = nursery
        self._holders = holders
        self._resources = resources

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        value: T = await self._holders.start(_Holder().hold, manager, self)
        return value


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_scope() -> AsyncIterator[Scope]:
    """Open a `Scope`. If the block finishes, a late cancellation does not take its result."""
    resources: list[_Holder] = []
    async with open_plain_nursery() as holders:
        error = None
        try:
            finished = False
            async with open_plain_nursery() as nursery:
                yield Scope(nursery, holders, resources)
                finished = nursery.cancel_scope.shield = True
                nursery.cancel_scope.cancel()
            if not finished:
                raise RuntimeError("ctx.nursery was cancelled before the work had a result.")
        except BaseException as raised:
            error = raised
            raise
        finally:
            original = error
            try:
                while resources:
                    error = await resources.pop().release(error, holders)
                if error is not None and error is not original:
                    raise error
            finally:
                del error, original


class _Holder:
    __slots__ = ("_failure", "_gone", "_leave", "_scope", "_thrown")

    def __init__(self) -> None:
        self._scope = trio.CancelScope()
        self._leave = trio.Event()
        self._gone = trio.Event()
        self._thrown: BaseException | None = None
        self._failure: BaseException | None = None

    async def hold(
        self,
        manager: AbstractAsyncContextManager[T],
        owner: Scope,
        task_status: trio.TaskStatus[T],
    ) -> None:
        adopted = False
        try:
            with self._scope:
                async with manager as value:
                    self._scope.shield = True
                    task_status.started(value)
                    # Trio leaves the task with a caller that was cancelled in the meantime.
                    if adopted := trio.lowlevel.current_task().parent_nursery is owner._holders:
                        owner._resources.append(self)
                        await self._leave.wait()
                    else:
                        self._scope.relative_deadline = RELEASE_GRACE
                        self._thrown = ScopeCancelled()
                    if self._thrown is not None:
                        raise self._thrown  # so that a transaction can roll back
        except BaseException as raised:
            self._failure = _news_in(raised, self._thrown)
        finally:
            self._thrown = None
            self._gone.set()
        if self._scope.cancelled_caught:
            logger.warning("%r did not exit within %g s of a cancellation", manager, RELEASE_GRACE)
        if self._failure is not None and not self._leave.is_set():
            try:
                raise self._failure  # nobody is waiting in `release` to take it
            finally:
                self._failure = None
        if not adopted:
            await trio.lowlevel.checkpoint()

    async def release(
        self, error: BaseException | None, holders: trio.Nursery
    ) -> BaseException | None:
        """Exit with `error`. Gives the error to go on with, as nested `async with` would."""
        if self._gone.is_set():
            return error
        cancelled = holders.cancel_scope.cancel_called if error is None else only_cancelled(error)
        self._thrown = ScopeCancelled() if cancelled else error
        self._leave.set()
        interruption: BaseException | None = None
        while not self._gone.is_set():
            try:
                with trio.CancelScope(shield=interruption is not None):
                    await self._gone.wait()
            except (trio.Cancelled, KeyboardInterrupt) as raised:
                if interruption is None:
                    self._scope.relative_deadline = RELEASE_GRACE
                interruption = raised
        try:
            if isinstance(interruption, KeyboardInterrupt):
                interruption.__context__ = self._failure or error
                return interruption
            if self._failure is not None:
                return self._failure
            # If the exit finished, a cancellation is put off until the next checkpoint.
            return interruption if error is None and self._scope.cancelled_caught else error
        finally:
            self._failure = interruption = error = None


def _news_in(raised: BaseException, thrown: BaseException | None) -> BaseException | None:
    """What an exit raised, unless that only passes `thrown` on, perhaps wrapped by a nursery."""
    known = {id(leaf) for leaf in leaves(thrown)} if thrown is not None else set()
    if all(id(leaf) in known for leaf in leaves(raised)):
        return None
    if isinstance(raised, BaseExceptionGroup) and isinstance(thrown, ScopeCancelled):
        return raised.split(ScopeCancelled)[1]
    return raised
