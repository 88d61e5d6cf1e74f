"""The scope of one piece of work: its services, background tasks and resources.

A scope ends in two steps: its tasks are cancelled, then its resources are released in reverse.
Each resource is held by a task of its own. That lets `enter` be called from any task and inside
any cancel scope, and keeps a resource alive under cancellation until those above it are gone.
"""

import typing
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import trio

from ._env import Env, P
from ._nursery import open_plain_nursery
from ._requirements import Requirements, annotation_of, declared_services, name_of

T = TypeVar("T")

RELEASE_GRACE = 5.0
"""Seconds that each resource gets to clean up after its scope was cancelled."""


class Scope:
    """Background tasks and resources that end together. Made by `open_scope`."""

    __slots__ = ("_holders", "_resources", "nursery")

    def __init__(
        self, nursery: trio.Nursery, holders: trio.Nursery, resources: list["_Resource"]
    ) -> None:
        self.nursery = nursery
        self._holders = holders
        self._resources = resources

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        value: T = await self._holders.start(_Resource().hold, manager, self._resources)
        return value


@asynccontextmanager
async def open_scope() -> AsyncIterator[Scope]:
    """Open a `Scope`. If the block finishes, a late cancellation does not take its result."""
    resources: list[_Resource] = []
    async with open_plain_nursery() as holders:
        error = None
        try:
            async with open_plain_nursery() as nursery:
                yield Scope(nursery, holders, resources)
                nursery.cancel_scope.shield = True
                nursery.cancel_scope.cancel()
        except BaseException as raised:
            error = raised
            raise
        finally:
            while resources:
                await resources.pop().release(error)
            del error


class _Resource:
    __slots__ = ("_error", "_gone", "_leave", "_scope")

    def __init__(self) -> None:
        self._scope = trio.CancelScope()
        self._leave = trio.Event()
        self._gone = trio.Event()
        self._error: BaseException | None = None

    async def hold(
        self,
        manager: AbstractAsyncContextManager[T],
        held: list["_Resource"],
        task_status: trio.TaskStatus[T],
    ) -> None:
        try:
            with self._scope:
                async with manager as value:
                    self._scope.shield = True
                    held.append(self)
                    task_status.started(value)
                    await self._leave.wait()
                    if self._error is not None:
                        raise self._error  # so that a transaction can roll back
        except BaseException as raised:
            # The scope's own error is already on its way up.
            _, own = BaseExceptionGroup("", [raised]).split(lambda e: e is self._error)
            if own is not None:
                raise
        finally:
            self._gone.set()

    async def release(self, error: BaseException | None) -> None:
        self._error = error
        self._leave.set()
        try:
            await self._gone.wait()
        except trio.Cancelled:
            # Put off, not lost: the cancelled scope raises again at its next checkpoint.
            self._scope.relative_deadline = RELEASE_GRACE
            with trio.CancelScope(shield=True):
                await self._gone.wait()


class Context(Env[P]):
    """What an effect is given: the services that it declared, a nursery and an exit stack."""

    __slots__ = ("_scope",)
    _ADVICE = "Declare it in the context's annotation, as in Context[A | B]."

    def __init__(self, env: Env[P], requires: Requirements, scope: Scope) -> None:
        super().__init__(env._select(requires))
        self._scope = scope

    @property
    def nursery(self) -> trio.Nursery:
        """For background tasks. They are cancelled when the work returns; a failure fails it."""
        return self._scope.nursery

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enter `manager` until the work ends and its background tasks have stopped.

        Under cancellation its exit may still await, for up to `RELEASE_GRACE` seconds. It sees
        the work's exception but cannot suppress it. It runs in its own task, so context variables
        that it sets are not visible here.
        """
        return await self._scope.enter(manager)


def context_requirements(function: Callable[..., object]) -> Requirements:
    """What `function` declares on its first parameter, which must be a `Context`."""
    annotation, name = annotation_of(function, 0), name_of(function)
    if (typing.get_origin(annotation) or annotation) is not Context:
        raise TypeError(f"The first parameter of {name} must be annotated Context or Context[...].")
    return declared_services(annotation, name)
