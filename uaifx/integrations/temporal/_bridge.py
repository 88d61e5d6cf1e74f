"""An asyncio loop in a thread, for the SDK, and calls between it and Trio."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

T = TypeVar("T")


class AsyncioThread:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.closed = False

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work()` on the asyncio loop. Cancelling this cancels it, and waits for its end."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.closed:
            raise trio.ClosedResourceError("Use a Temporal connection inside its `async with`.")
        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        tasks: list[asyncio.Task[T]] = []

        async def call() -> T:
            return await work()

        def begin() -> None:
            tasks.append(self._loop.create_task(call()))
            tasks[0].add_done_callback(lambda _: token.run_sync_soon(done.set))

        self._loop.call_soon_threadsafe(begin)
        try:
            await done.wait()
        except BaseException:
            if not self.closed:  # closing cancels every task
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            with trio.CancelScope(shield=True):
                await done.wait()
            if not tasks[0].cancelled():
                tasks[0].exception()  # or asyncio logs that nobody looked
            raise
        if tasks[0].cancelled():
            raise trio.ClosedResourceError("The Temporal connection was closed.")
        return tasks[0].result()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_asyncio_thread() -> AsyncIterator[AsyncioThread]:
    """However the block ends, the loop's tasks and its thread have ended by then."""
    token, ended = trio.lowlevel.current_trio_token(), trio.Event()
    loop = asyncio.new_event_loop()
    stop = loop.create_future()

    async def idle() -> None:
        await stop

    def main() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(idle())
        finally:
            token.run_sync_soon(ended.set)

    # Not one of Trio's threads, which stay around after their work.
    thread = threading.Thread(target=main, name="uaifx.temporal", daemon=True)
    thread.start()
    bridge = AsyncioThread(loop)
    try:
        yield bridge
    finally:
        bridge.closed = True
        loop.call_soon_threadsafe(stop.set_result, None)
        with trio.CancelScope(shield=True):
            await ended.wait()
        thread.join()


class TrioTasks:
    """Lets asyncio code run tasks in `nursery`. Only their own `stop` scope cancels them."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._context = contextvars.copy_context()
        self._scopes: set[trio.CancelScope] = set()
        self._stopped = False

    async def run(self, work: Callable[[trio.CancelScope], Awaitable[T]]) -> T:
        """Await `work(stop)` from asyncio. A cancellation cancels `stop`, and is not raised."""
        stop = trio.CancelScope()
        result: concurrent.futures.Future[T] = concurrent.futures.Future()

        async def task() -> None:
            self._scopes.add(stop)
            if self._stopped:
                stop.cancel()
            try:
                with trio.CancelScope(shield=True):
                    result.set_result(await work(stop))
            except Exception as error:
                result.set_exception(error)
            finally:
                self._scopes.discard(stop)
                result.cancel()  # unless it is done

        def begin() -> None:
            try:
                self._context.run(self._nursery.start_soon, task)
            except RuntimeError:  # the nursery has closed
                result.cancel()

        self._token.run_sync_soon(begin)
        waiting = asyncio.wrap_future(result)
        while not waiting.done():
            try:
                await asyncio.wait([waiting])
            except asyncio.CancelledError:
                self._token.run_sync_soon(stop.cancel)
        return waiting.result()

    async def checkpoint(self) -> None:
        """From asyncio: wait until Trio's loop has had a turn, which a blocked one never has."""
        turn: concurrent.futures.Future[None] = concurrent.futures.Future()
        turn.set_running_or_notify_cancel()  # so that it cannot be cancelled under Trio's hands
        self._token.run_sync_soon(turn.set_result, None)
        await asyncio.wrap_future(turn)

    def stop_all(self) -> None:
        """From Trio. It holds for later tasks too."""
        self._stopped = True
        for scope in self._scopes:
            scope.cancel()
