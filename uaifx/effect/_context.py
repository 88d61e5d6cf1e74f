"""What one piece of work is given: its services, background tasks and resources."""

import inspect
import typing
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import trio

from ._env import Env, P
from ._requirements import Requirements, annotation_of, declared_services, name_of
from ._scope import Scope

T = TypeVar("T")


class Context(Env[P]):
    """What an effect is given: the services that it declared, a nursery and an exit stack."""

    __slots__ = ("_scope",)
    _ADVICE = "Declare it in the context's annotation, as in Context[A | B]."

    def __init__(self, env: Env[P], requires: Requirements, scope: Scope) -> None:
        super().__init__(env._select(requires), env._policy)
        self._scope = scope

    @property
    def nursery(self) -> trio.Nursery:
        """For background tasks. They are cancelled when the work returns; a failure fails it."""
        return self._scope.nursery

    async def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enter `manager` until the work ends and its background tasks have stopped.

        Under cancellation its exit may still await, for up to `RELEASE_GRACE` seconds. It sees
        the work's exception, or `ScopeCancelled`, and can replace but not suppress it. It runs in
        its own task, so context variables that it sets are not visible here. If this call is
        cancelled, `manager` is not held.

        An exit that takes longer is cancelled, with a warning on the `uaifx.effect` logger. If the
        work had returned before the cancellation came, its result is kept unless that happens.
        """
        return await self._scope.enter(manager)


def context_requirements(function: Callable[..., object]) -> Requirements:
    """What `function` declares on its first parameter, which must be a `Context`."""
    annotation, name = annotation_of(function, 0), name_of(function)
    if (typing.get_origin(annotation) or annotation) is not Context:
        raise TypeError(f"The first parameter of {name} must be annotated Context or Context[...].")
    if inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is a generator. Hold resources with ctx.enter, and send events with emit."
        )
    return declared_services(annotation, name)
