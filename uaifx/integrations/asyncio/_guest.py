"""Effects, streams and Trio resources, used from asyncio code."""

import asyncio
import functools
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, cast, final

import trio

from uaifx.effect import Context, Effect, Env, Events, Stream, effect

from ._crossing import CLOSED, TrioTask, outlast, run_in_trio

A = TypeVar("A")
R = TypeVar("R")
S = TypeVar("S")
Args = ParamSpec("Args")


def open_guest() -> "_Opening":
    """Run Trio as a guest of the running asyncio loop, and give a `Guest` to reach it by.

    ```python
    async with open_guest() as guest:
        client = await guest.enter(Client())
        state = await guest.run(agent(request).drain(), client.env)
    ```

    Where no block can span the work, as in a notebook, write `guest = await open_guest()` and
    later `await guest.aclose()`. Any number of guests may be open at once.
    """
    return _Opening()


@final
class Guest:
    """Runs Trio code for asyncio code. `open_guest` makes one for the tasks of its loop.

    Cancelling one of its methods cancels the Trio side and waits until that has stopped. Trio's
    exceptions come out as themselves, and the caller's context variables are visible to it. Once
    the guest is closed, its methods raise `trio.ClosedResourceError`, and so do calls that were
    still under way.
    """

    def __init__(self) -> None:
        self._context: Context | None = None
        self._opened = asyncio.Event()
        self._closed = asyncio.Event()
        self._closing = trio.Event()
        self._scope = trio.CancelScope()
        self._thrown: Exception | None = None
        # A task, so that a loop which shuts down cancels a guest that nobody closed.
        self._keeper = asyncio.create_task(run_in_trio(self._hold))
        self._keeper.add_done_callback(lambda _: self._opened.set())
        self._keeper.add_done_callback(lambda _: self._closed.set())

    async def enter(self, manager: AbstractAsyncContextManager[A]) -> A:
        """Enter a Trio context manager, such as `Client()`, and give its value.

        When the guest closes, its runs are cancelled, and then these are left in reverse order.
        """
        return await self.call(self._open_context().enter, manager)

    async def run(self, effect: Effect[A, R], env: Env[R]) -> A:
        """What `await effect.run(env)` is in Trio code."""
        if not isinstance(effect, Effect):
            raise TypeError(
                "guest.run takes an Effect, such as agent(...).drain(). Read a stream with "
                "guest.open, and await any other Trio function with guest.call."
            )
        return await self.call(effect.run, env)

    async def call(
        self, function: Callable[Args, Awaitable[A]], /, *args: Args.args, **kwargs: Args.kwargs
    ) -> A:
        """Await any Trio function, as in `await guest.call(journal.history)`."""
        work = functools.partial(function, *args, **kwargs)
        return await TrioTask(self._open_context().nursery.start_soon, work).result()

    @asynccontextmanager
    async def open(self, stream: Stream[A, R, S], env: Env[R]) -> AsyncIterator[Events[A, S]]:
        """What `async with stream.open(env) as events` is in Trio code.

        The stream goes on only as it is read, and a cancelled read loses nothing. However the
        block ends, everything that the stream started has stopped by then.
        """
        relay: _Relay[A, S] = _Relay(stream.open(env))
        task = TrioTask(self._open_context().nursery.start_soon, relay.serve)
        try:
            await relay.next_change()
            if relay.source is None:
                await task.result()  # raises why it did not open
            yield relay
        except BaseException:
            task.scope.cancel()
            raise
        finally:
            relay.leave()
            await task.wait()

    async def aclose(self) -> None:
        """Cancel what still runs, and leave what was entered. Raises what leaving raised."""
        self._context = None
        self._closing.set()
        await outlast(self._closed, self._scope.cancel, self._raise_failure)

    def _open_context(self) -> Context:
        if self._context is None:
            raise trio.ClosedResourceError(CLOSED)
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("A guest is for asyncio code. Trio code uses uaifx directly.")
        if asyncio.get_running_loop() is not self._keeper.get_loop():
            raise RuntimeError("This guest belongs to another asyncio loop. Open one on this loop.")
        return self._context

    async def _hold(self) -> None:
        @effect
        async def hold(ctx: Context) -> None:
            self._context = ctx
            self._opened.set()
            try:
                await self._closing.wait()
            finally:
                self._context = None
            if self._thrown is not None:
                raise self._thrown  # so that a transaction that was entered rolls back

        try:
            with self._scope:
                await hold().run(Env.empty())
        except Exception as error:
            if error is not self._thrown:
                raise

    def _raise_failure(self) -> None:
        if not self._keeper.cancelled():
            self._keeper.result()


class _Opening:
    """A guest that is about to open. Use it in `async with`, or await it."""

    def __await__(self) -> Generator[Any, None, Guest]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Guest:
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("open_guest is for asyncio code. Trio code uses uaifx directly.")
        self._guest = guest = Guest()
        try:
            await guest._opened.wait()
            guest._open_context()
        except BaseException:
            await guest.aclose()
            raise
        return guest

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, Exception):
            self._guest._thrown = error
        elif error is not None:
            self._guest._scope.cancel()
        await self._guest.aclose()


class _Relay(Events[A, S]):
    """An open stream, read from asyncio.

    A Trio task holds it open, and reads one event whenever asyncio asks for one. That costs two
    more task switches for each token, so where the events come straight from a running producer,
    the asyncio reader takes them from its queue instead, as a Trio reader would.
    """

    def __init__(self, opening: AbstractAsyncContextManager[Events[A, S]]) -> None:
        self._opening = opening
        self.source: Events[A, S] | None = None
        self._unread: deque[A] = deque()
        self._end: Exception | None = None
        self._readers: list[asyncio.Future[None]] = []
        self._for_demand = trio.lowlevel.ParkingLot()
        self._loop = asyncio.get_running_loop()
        self._is_wanted = False
        self._reading = trio.CancelScope()

    @property
    def state(self) -> S:
        assert self.source is not None
        return self.source.state

    async def __anext__(self) -> A:
        while not self._unread:
            if self._end is not None:
                raise self._end
            queue = None if self._is_wanted or self.source is None else self.source._queue()
            if queue is None:
                self._is_wanted = True
                self._for_demand.unpark()
                await self.next_change()
            elif queue._buffer:
                return cast(A, queue._buffer.popleft())
            else:
                queue._ask_for_more()
                queue._readers[self._wake_readers] = None
                try:
                    await self.next_change()
                except asyncio.CancelledError:
                    queue._readers.pop(self._wake_readers, None)
                    self._wake_readers()  # any other reader takes its place
                    raise
        return self._unread.popleft()

    def leave(self) -> None:
        self._unread.clear()
        self._end = trio.ClosedResourceError("Read a stream inside its `async with`.")
        self._reading.cancel()

    async def serve(self) -> None:
        try:
            async with self._opening as self.source:
                with self._reading:
                    await self._read(self.source)
        finally:
            self._end = self._end or trio.ClosedResourceError(CLOSED)
            self._wake_readers()

    async def _read(self, source: Events[A, S]) -> None:
        while self._end is None:
            self._is_wanted = False
            self._wake_readers()
            # A reader that is quick asks again within this step, which spares Trio a sleep: as a
            # guest it sleeps in a thread, and waking from that costs more than a token.
            await trio.lowlevel.cancel_shielded_checkpoint()
            if not self._is_wanted:
                await self._for_demand.park()
            try:
                self._unread.append(await source.__anext__())
            except Exception as end:
                self._end = self._end or end
        self._wake_readers()
        await trio.sleep_forever()

    def next_change(self) -> asyncio.Future[None]:
        if self._readers:  # most likely of reads that were cancelled
            self._readers = [reader for reader in self._readers if not reader.done()]
        self._readers.append(change := self._loop.create_future())
        return change

    def _wake_readers(self) -> None:
        while self._readers:
            if not (reader := self._readers.pop()).done():
                reader.set_result(None)
