"""Calls from asyncio into Trio, and from Trio into asyncio.

Both loops run in one thread, so either side may call the other's sync functions; only `await`
cannot cross. A crossing therefore starts a task on the other side and waits for it. In both
directions the task gets a copy of the caller's context variables, and a cancelled caller cancels
the task and waits until it has ended. An exception that the task raises outranks the
cancellation, as it would in a plain call.
"""

import asyncio
import copy
import functools
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from typing import Any, Generic, ParamSpec, TypeVar

import trio

from uaifx.effect import open_plain_nursery
from uaifx.tools import ToolContext

T = TypeVar("T")
Args = ParamSpec("Args")

CLOSED = "The guest was closed."


class TrioTask(Generic[T]):
    """A Trio task that asyncio code starts and waits for."""

    __slots__ = ("_ended", "_error", "_value", "scope")

    def __init__(self, spawn: Callable[..., object], work: Callable[[], Awaitable[T]]) -> None:
        self.scope = trio.CancelScope()
        self._ended = asyncio.Event()
        self._error: BaseException | None = None
        self._value: list[T] = []
        spawn(self._run, work)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            with self.scope:
                self._value.append(await work())
        except BaseException as error:
            # A cancellation from further out belongs to Trio, and all else to the caller.
            cancelled, rest = BaseExceptionGroup("", [error]).split(trio.Cancelled)
            if cancelled is None:
                self._error = error
            else:
                self._error = rest and rest.exceptions[0]
                raise cancelled from None
        finally:
            self._ended.set()

    async def wait(self) -> None:
        """Wait for the end, and raise what the task raised. Cancelling this cancels the task."""
        await outlast(self._ended, self.scope.cancel, self._raise_error)

    async def result(self) -> T:
        await self.wait()
        if not self._value:
            raise trio.ClosedResourceError(CLOSED)
        return self._value.pop()

    def _raise_error(self) -> None:
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # its traceback leads back here


async def outlast(
    ended: asyncio.Event, cancel: Callable[[], None], check: Callable[[], None] = lambda: None
) -> None:
    """Wait for `ended` and call `check`, however often the wait is cancelled meanwhile."""
    interruption = None
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError as cancelled:
            interruption = cancelled
            cancel()
    try:
        check()
        if interruption is not None:
            raise interruption
    finally:
        del interruption


class _GuestRun:
    """Trio allows one run in a thread, so all users share it. It ends with the last of them."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.users = 0
        self.unused = trio.Event()
        self.ended = asyncio.Event()
        on_interrupt = signal.getsignal(signal.SIGINT)
        trio.lowlevel.start_guest_run(
            self.unused.wait,
            run_sync_soon_threadsafe=self.loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=self.loop.call_soon,
            done_callback=self._end,
            host_uses_signal_set_wakeup_fd=True,
        )
        # Ctrl-C stays the host's. Trio would hold it back for as long as the host's code runs.
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)

    def _end(self, outcome: Any) -> None:
        _thread.run = None
        self.ended.set()
        outcome.unwrap()  # only a fault inside Trio, which the loop then logs


class _Thread(threading.local):
    run: _GuestRun | None = None


_thread = _Thread()


async def run_in_trio(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` from asyncio code, and keep Trio running for as long as it takes."""
    if _thread.run is not None and _thread.run.loop is not asyncio.get_running_loop():
        raise RuntimeError("A guest of another asyncio loop is still open in this thread.")
    while (run := _thread.run) is not None and run.unused.is_set():
        await run.ended.wait()
    run = _thread.run = run or _GuestRun()
    run.users += 1
    try:
        spawn = functools.partial(trio.lowlevel.spawn_system_task, context=copy_context())
        return await TrioTask(spawn, work).result()
    finally:
        run.users -= 1
        if not run.users:
            run.unused.set()
            await outlast(run.ended, lambda: None)


def from_asyncio(
    function: Callable[Args, Awaitable[T]],
) -> Callable[Args, Coroutine[Any, Any, T]]:
    """Make an asyncio function one that Trio code, such as a tool, can await inside a guest.

    ```python
    @tool
    @from_asyncio
    async def orders(ctx: ToolContext[Database], customer: str) -> list[Order]:
        await ctx.emit("Looking up the orders")
        return await service(ctx, Database).orders_of(customer)
    ```

    Each call is a task on the asyncio loop. Cancelling the call cancels that task and waits for
    it to end. If it returns all the same, its result is kept, so a write that went through is not
    reported as interrupted. Its exceptions come out as themselves.

    A `ToolContext` among its arguments works too, except for `ctx.nursery` and `ctx.enter`.
    asyncio code can still await the function as it did before.

    Raises:
        RuntimeError: From a call, if Trio is not running under `open_guest`.
        trio.BrokenResourceError: From a call, if something else cancelled its task.
    """

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> T:
        if not trio.lowlevel.in_trio_task():
            return await function(*args, **kwargs)
        if not any(isinstance(one, ToolContext) for one in (*args, *kwargs.values())):
            return await _run_in_asyncio(lambda: function(*args, **kwargs))
        async with open_plain_nursery() as nursery:
            args = tuple(_for_asyncio(one, nursery) for one in args)
            kwargs = {name: _for_asyncio(one, nursery) for name, one in kwargs.items()}
            return await _run_in_asyncio(lambda: function(*args, **kwargs))

    return call


def _for_asyncio(argument: object, nursery: trio.Nursery) -> object:
    if not isinstance(argument, ToolContext):
        return argument
    ctx: Any = copy.copy(argument)
    ctx._host = _HostAcrossTheBorder(ctx._host, nursery)
    return ctx


class _HostAcrossTheBorder:
    """Stands in for a `ToolContext`'s host, and takes what asyncio code awaits back to Trio."""

    def __init__(self, host: Any, nursery: trio.Nursery) -> None:
        self._host = host
        self._nursery = nursery

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._host, name)
        return functools.partial(self._await, found) if name in ("emit", "ask") else found

    async def _await(self, method: Callable[[Any], Awaitable[T]], argument: object) -> T:
        if trio.lowlevel.in_trio_task():
            return await method(argument)
        return await TrioTask(self._nursery.start_soon, lambda: method(argument)).result()


async def _run_in_asyncio(work: Callable[[], Awaitable[T]]) -> T:
    if _thread.run is None:
        raise RuntimeError(
            "A from_asyncio function needs an asyncio loop. Start the program with asyncio.run, "
            "and run uaifx inside `async with open_guest() as guest`."
        )
    await trio.lowlevel.checkpoint_if_cancelled()

    async def run() -> T:
        return await work()

    # Not loop.create_task: an eager task factory would begin the work inside this Trio task.
    task = asyncio.Task(run(), loop=_thread.run.loop)
    ended = trio.Event()
    task.add_done_callback(lambda _: ended.set())
    try:
        await ended.wait()
    except trio.Cancelled:
        task.cancel()
        with trio.CancelScope(shield=True):
            await ended.wait()
        if task.cancelled():
            raise
    if task.cancelled():
        raise trio.BrokenResourceError("The asyncio task was cancelled, but its caller was not.")
    return task.result()
