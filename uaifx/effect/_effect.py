"""Lazy, reusable work with declared requirements."""

import functools
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Concatenate, Generic, Never, ParamSpec, final, overload

import trio
from typing_extensions import TypeVar

from ._context import Context, context_requirements
from ._env import Env, Policy, check_env
from ._nursery import open_plain_nursery, require_trio
from ._requirements import Requirements
from ._schedule import Schedule
from ._scope import open_scope

Result = TypeVar("Result", covariant=True)
Needs = TypeVar("Needs", covariant=True, default=Never)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
Args = ParamSpec("Args")


class Attempts(Policy):
    """Marks the environment of work under `retry`, so that what must not start over can go on."""

    number = 0
    """How many attempts have failed."""


@final
class Effect(Generic[Result, Needs]):
    """Work that gives a `Result` once it is run with the services in `Needs`. Made by `@effect`."""

    __slots__ = ("_run", "requires")

    def __init__(
        self, requires: Requirements, run: Callable[[Env[Needs]], Awaitable[Result]]
    ) -> None:
        self.requires = requires
        self._run = run

    async def run(self, env: Env[Needs]) -> Result:
        """Do the work. However it ends, even by cancellation, nothing that it started goes on.

        Raises:
            MissingRequirement: If `env` lacks a service. No work has begun.
        """
        check_env(env, self.requires)
        require_trio()
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._run(env)

    def timeout(self, seconds: float) -> "Effect[Result, Needs]":
        """Cancel the work after `seconds` and raise `trio.TooSlowError`."""

        async def run(env: Env[Needs]) -> Result:
            with trio.fail_after(seconds):
                return await self._run(env)

        return Effect(self.requires, run)

    def retry(
        self, schedule: Schedule, *, on: type[Exception] | tuple[type[Exception], ...] = Exception
    ) -> "Effect[Result, Needs]":
        """After an error of a class in `on`, wait for the next delay and run again in a new scope.

        When the schedule ends, the last attempt's error is raised. A cancellation is never retried.
        An agent goes on from where its failed attempt stopped, so no call that began runs again.
        """
        if not isinstance(schedule, Iterable):
            raise TypeError("retry takes a Schedule, as in Schedule.fixed(1).take(3).")
        if not all(isinstance(kind, type) for kind in (on if isinstance(on, tuple) else (on,))):
            raise TypeError("on= takes an exception class, or a tuple of them.")

        async def run(env: Env[Needs]) -> Result:
            env = env.with_policy(attempts := Attempts())
            for delay in schedule:
                try:
                    return await self._run(env)
                except on:
                    attempts.number += 1
                await trio.sleep(delay)
            return await self._run(env)

        return Effect(self.requires, run)


def effect(
    function: Callable[Concatenate[Context[R], Args], Awaitable[A]],
) -> Callable[Args, Effect[A, R]]:
    """Turn `async def f(ctx: Context[R], ...) -> A` into a function that makes `Effect[A, R]`."""
    requires = context_requirements(function)

    @functools.wraps(function)
    def make(*args: Args.args, **kwargs: Args.kwargs) -> Effect[A, R]:
        async def run(env: Env[R]) -> A:
            async with open_scope() as scope:
                return await function(Context(env, requires, scope), *args, **kwargs)

        return Effect(requires, run)

    return make


@overload
def race(a: Effect[A, R], b: Effect[B, R2], /) -> Effect[A | B, R | R2]: ...
@overload
def race(
    a: Effect[A, R], b: Effect[B, R2], c: Effect[C, R3], /
) -> Effect[A | B | C, R | R2 | R3]: ...
@overload
def race(*effects: Effect[A, R]) -> Effect[A, R]: ...
def race(*effects: Effect[Any, Any]) -> Effect[Any, Any]:
    """The first effect to succeed; the rest are cancelled. If all fail, their errors are raised."""
    if not effects:
        raise ValueError("race needs at least one effect.")

    async def run(env: Env[Any]) -> Any:
        results: list[Any] = []
        errors: list[Exception] = []

        async def compete(one: Effect[Any, Any]) -> None:
            try:
                results.append(await one._run(env))
            except Exception as error:
                errors.append(error)
            else:
                nursery.cancel_scope.cancel()

        try:
            async with open_plain_nursery() as nursery:
                for one in effects:
                    nursery.start_soon(compete, one)
            if results:
                return results[0]
            raise (
                errors[0] if len(errors) == 1 else ExceptionGroup("Every effect failed", errors[:])
            )
        finally:
            errors.clear()  # their tracebacks lead back here

    return Effect(_requirements_of(effects), run)


@overload
def gather(
    a: Effect[A, R], b: Effect[B, R2], /, *, limit: int | None = None
) -> Effect[tuple[A, B], R | R2]: ...
@overload
def gather(
    a: Effect[A, R], b: Effect[B, R2], c: Effect[C, R3], /, *, limit: int | None = None
) -> Effect[tuple[A, B, C], R | R2 | R3]: ...
@overload
def gather(*effects: Effect[A, R], limit: int | None = None) -> Effect[tuple[A, ...], R]: ...
def gather(*effects: Effect[Any, Any], limit: int | None = None) -> Effect[tuple[Any, ...], Any]:
    """Every result, in order, running at most `limit` at once. A failure cancels the rest."""
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}.")

    async def run(env: Env[Any]) -> tuple[Any, ...]:
        results: list[Any] = [None] * len(effects)
        queue = iter(enumerate(effects))

        async def work() -> None:
            for index, one in queue:
                await trio.lowlevel.checkpoint_if_cancelled()
                results[index] = await one._run(env)

        async with open_plain_nursery() as nursery:
            for _ in effects[:limit]:
                nursery.start_soon(work)
        return tuple(results)

    return Effect(_requirements_of(effects), run)


def _requirements_of(effects: tuple[Effect[Any, Any], ...]) -> Requirements:
    for one in effects:
        if not isinstance(one, Effect):
            raise TypeError(
                f"Expected an Effect, not a {type(one).__name__}. Call an @effect function to make "
                "one. Unpack a list with *, and make an effect of a stream with drain() or "
                "collect()."
            )
    return Requirements.union(one.requires for one in effects)
