"""Lazy, reusable streams of events, and their operators."""

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Concatenate, Generic, Never, ParamSpec, TypeGuard, final, overload

from typing_extensions import TypeIs, TypeVar

from ._context import Context, context_requirements
from ._effect import Effect
from ._env import Env, check_env
from ._nursery import open_plain_nursery
from ._producer import Emit, Events, open_producer
from ._requirements import Requirements
from ._scope import open_scope

Event = TypeVar("Event", covariant=True)
Needs = TypeVar("Needs", covariant=True, default=Never)
State = TypeVar("State", covariant=True, default=None)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
S = TypeVar("S")
S2 = TypeVar("S2")
S3 = TypeVar("S3")
Args = ParamSpec("Args")


@final
class Stream(Generic[Event, Needs, State]):
    """Events that are produced once the stream is opened with the services in `Needs`."""

    __slots__ = ("_is_edited", "_open", "requires")

    def __init__(
        self,
        requires: Requirements,
        open: Callable[[Env[Needs]], AbstractAsyncContextManager[Events[Event, State]]],
    ) -> None:
        self.requires = requires
        self._open = open
        self._is_edited = False  # whether `map` or `filter` changed its events

    def open(self, env: Env[Needs]) -> AbstractAsyncContextManager[Events[Event, State], None]:
        """Check the requirements and open a block: `async with s.open(env) as events`.

        However the block ends, everything that the stream started has stopped by then. If the
        reader leaves before a failure is read, the end of the block raises it, unless the stream
        had run ahead with `emit.buffered`.

        Raises:
            MissingRequirement: If `env` lacks a service. No work has begun.
        """
        check_env(env, self.requires)
        return self._open(env)  # type: ignore[return-value]  # streams suppress no exception

    def map(self, function: Callable[[Event], B]) -> "Stream[B, Needs, State]":
        """Each event as `function` returns it."""
        _check_sync(function, "map")

        async def pull(source: Events[Event, State]) -> B:
            return function(await anext(source))

        return self._derive(pull)

    @overload
    def filter(self, keep: Callable[[Event], TypeGuard[B]]) -> "Stream[B, Needs, State]": ...
    @overload
    def filter(self, keep: Callable[[Event], TypeIs[B]]) -> "Stream[B, Needs, State]": ...
    @overload
    def filter(self, keep: Callable[[Event], object]) -> "Stream[Event, Needs, State]": ...
    def filter(self, keep: Callable[[Event], object]) -> "Stream[Any, Needs, State]":
        """Only the events for which `keep` is true. A type guard narrows their type."""
        _check_sync(keep, "filter")

        async def pull(source: Events[Event, State]) -> Event:
            while not keep(event := await anext(source)):
                pass
            return event

        return self._derive(pull)

    def tap(self, observe: Callable[[Event], object]) -> "Stream[Event, Needs, State]":
        """Call `observe`, sync or async, with each event before the reader gets it."""

        @asynccontextmanager
        async def open_tapped(env: Env[Needs]) -> AsyncIterator[Events[Event, State]]:
            async def produce(emit: Emit[Event]) -> None:
                async for event in source:
                    if inspect.isawaitable(observing := observe(event)):
                        await observing
                    await emit(event)

            # A task of its own, or a read cancelled inside `observe` would lose its event.
            async with self._open(env) as source, open_producer(produce, None) as events:
                yield _Derived(events.__anext__, lambda: source.state)

        tapped = Stream(self.requires, open_tapped)
        tapped._is_edited = self._is_edited
        return tapped

    def pipe(
        self, operator: "Callable[[Stream[Event, Needs, State]], Stream[B, R, S]]"
    ) -> "Stream[B, R, S]":
        """`operator(self)`, so that your own operators chain like these."""
        if isinstance(piped := operator(self), Stream):
            piped._is_edited |= self._is_edited
        return piped

    def collect(self) -> Effect[list[Event], Needs]:
        """An effect that reads the stream to its end and gives every event."""

        async def run(env: Env[Needs]) -> list[Event]:
            async with self.open(env) as events:
                return [event async for event in events]

        return Effect(self.requires, run)

    def drain(self) -> Effect[State, Needs]:
        """An effect that reads the stream to its end, drops the events and gives the state.

        If it fails or is cancelled there is no state to give. Use `open` to keep it even then.
        """

        async def run(env: Env[Needs]) -> State:
            async with self.open(env) as events:
                async for _ in events:
                    pass
            return events.state

        return Effect(self.requires, run)

    def _derive(
        self, pull: Callable[[Events[Event, State]], Awaitable[B]]
    ) -> "Stream[B, Needs, State]":
        @asynccontextmanager
        async def open_derived(env: Env[Needs]) -> AsyncIterator[Events[B, State]]:
            async with self._open(env) as source:
                yield _Derived(functools.partial(pull, source), lambda: source.state)

        derived = Stream(self.requires, open_derived)
        derived._is_edited = True
        return derived


def _check_sync(function: object, operator: str) -> None:
    if inspect.iscoroutinefunction(function):  # its coroutine would pass for a true result
        raise TypeError(f"{operator} takes a sync function. To await, write a @stream.")


class _Derived(Events[A, S]):
    __slots__ = ("_pull", "_state")

    def __init__(self, pull: Callable[[], Awaitable[A]], state: Callable[[], S]) -> None:
        self._pull = pull
        self._state = state

    @property
    def state(self) -> S:
        return self._state()

    async def __anext__(self) -> A:
        return await self._pull()


def stream(
    function: Callable[Concatenate[Context[R], Emit[A], Args], Awaitable[None]],
) -> Callable[Args, Stream[A, R]]:
    """Turn `async def f(ctx: Context[R], emit: Emit[A], ...)` into a maker of `Stream[A, R]`."""
    requires = context_requirements(function)

    @functools.wraps(function)
    def make(*args: Args.args, **kwargs: Args.kwargs) -> Stream[A, R]:
        async def produce(env: Env[R], emit: Emit[A]) -> None:
            async with open_scope() as scope:
                await function(Context(env, requires, scope), emit, *args, **kwargs)

        return Stream(requires, lambda env: open_producer(functools.partial(produce, env), None))

    return make


@overload
def merge(a: Stream[A, R, S], b: Stream[B, R2, S2], /) -> Stream[A | B, R | R2, tuple[S, S2]]: ...
@overload
def merge(
    a: Stream[A, R, S], b: Stream[B, R2, S2], c: Stream[C, R3, S3], /
) -> Stream[A | B | C, R | R2 | R3, tuple[S, S2, S3]]: ...
@overload
def merge(*streams: Stream[A, R, S]) -> Stream[A, R, tuple[S, ...]]: ...
def merge(*streams: Stream[Any, Any, Any]) -> Stream[Any, Any, tuple[Any, ...]]:
    """The events of all streams as they come, with a tuple of their states.

    It ends when all have ended. One failure cancels the rest.
    """
    if not all(isinstance(one, Stream) for one in streams):
        raise TypeError("merge takes streams. Unpack a list with *; for effects, use gather.")

    @asynccontextmanager
    async def open_merged(env: Env[Any]) -> AsyncIterator[Events[Any, tuple[Any, ...]]]:
        async def forward(source: Events[Any, Any], emit: Emit[Any]) -> None:
            async for event in source:
                await emit(event)

        async def produce(emit: Emit[Any]) -> None:
            async with open_plain_nursery() as nursery:
                for source in sources:
                    nursery.start_soon(forward, source, emit)

        async with AsyncExitStack() as stack:
            sources = [await stack.enter_async_context(one._open(env)) for one in streams]
            async with open_producer(produce, None) as events:
                yield _Derived(events.__anext__, lambda: tuple(one.state for one in sources))

    return Stream(Requirements.union(one.requires for one in streams), open_merged)
