"""Recipes for services that must be acquired and released."""

import functools
import typing
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Concatenate, Generic, Never, ParamSpec, final, overload

from typing_extensions import TypeVar

from ._context import Context, context_requirements
from ._env import Env
from ._requirements import Requirements, annotation_of, declared_services, name_of, single_key
from ._scope import open_scope

Provides = TypeVar("Provides", contravariant=True)
Needs = TypeVar("Needs", covariant=True, default=Never)
A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")
R2 = TypeVar("R2")
Args = ParamSpec("Args")


@final
class Layer(Generic[Provides, Needs]):
    """A recipe for services. Made by `@layer`, and acquired anew by each `env.provide(layer)`."""

    __slots__ = ("_open", "provides", "requires")

    def __init__(
        self,
        provides: frozenset[object],
        requires: Requirements,
        open: Callable[[Env[Any]], AbstractAsyncContextManager[Env[Any]]],
    ) -> None:
        self.provides = provides
        self.requires = requires
        self._open = open

    def then(self: "Layer[A, R]", other: "Layer[B, A | R]") -> "Layer[A | B, R]":
        """Both layers, where `other` may use what this one provides."""
        return self._before(other, self.requires | requirements_of(other).without(self.provides))

    def merge(self: "Layer[A, R]", other: "Layer[B, R2]") -> "Layer[A | B, R | R2]":
        """Both layers, with the requirements of both."""
        return self._before(other, self.requires | requirements_of(other))

    def _before(self, other: "Layer[Any, Any]", requires: Requirements) -> "Layer[Any, Any]":
        @asynccontextmanager
        async def open_both(env: Env[Any]) -> AsyncIterator[Env[Any]]:
            async with self._open(env) as first, other._open(first) as both:
                yield both

        return Layer(self.provides | other.provides, requires, open_both)


def requirements_of(layer: Layer[Any, Any]) -> Requirements:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"Expected a Layer, not a {type(layer).__name__}. Call a @layer function to make one."
        )
    return layer.requires


@overload
def layer(
    acquire: Callable[Concatenate[Context[R], Args], Awaitable[Env[A]]],
) -> Callable[Args, Layer[A, R]]: ...
@overload
def layer(
    acquire: Callable[Concatenate[Context[R], Args], Awaitable[A]],
) -> Callable[Args, Layer[A, R]]: ...
def layer(acquire: Callable[..., Awaitable[Any]]) -> Callable[..., Layer[Any, Any]]:
    """Turn `async def f(ctx: Context[Needs], ...) -> Key` into a function that makes a `Layer`.

    The return annotation is the key; return an `Env[A | B]` to provide several services. What
    `f` puts in `ctx.enter` and `ctx.nursery` lasts until the `provide` block ends.
    """
    name, requires = name_of(acquire), context_requirements(acquire)
    key = annotation_of(acquire, None)
    if key in (None, type(None)):
        raise TypeError(f"{name} needs a return annotation: the service that it provides.")
    several = typing.get_origin(key) is Env
    provides = declared_services(key, name) if several else Requirements([single_key(key)], name)

    @functools.wraps(acquire)
    def make(*args: Any, **kwargs: Any) -> Layer[Any, Any]:
        @asynccontextmanager
        async def open_layer(env: Env[Any]) -> AsyncIterator[Env[Any]]:
            async with open_scope() as scope:
                made = await acquire(Context(env, requires, scope), *args, **kwargs)
                if several:
                    provides.check(made)
                    yield env._with(made._select(provides)).under_policy_of(made)
                else:
                    yield env._with({key: made})

        return Layer(frozenset(provides), requires, open_layer)

    return make
