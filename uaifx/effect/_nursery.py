"""A nursery that does not wrap a single failure in an exception group."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from types import TracebackType

import trio


def require_trio() -> None:
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "uaifx runs on Trio, and this is not a Trio task. Start your program with "
            "trio.run(main), or, in asyncio code and notebooks, write:\n\n"
            "    from uaifx.integrations.asyncio import open_guest\n\n"
            "    async with open_guest() as guest:\n"
            "        client = await guest.enter(Client())\n"
            "        result = await guest.run(effect, client.env)\n"
            "        history = await guest.call(journal.history)  # any other async function\n"
            "        async with guest.open(stream, client.env) as events: ..."
        )


def open_plain_nursery() -> AbstractAsyncContextManager[trio.Nursery]:
    """`trio.open_nursery`, except that one failure leaves as itself. Several stay a group."""
    return _PlainNursery()


class _PlainNursery:
    __slots__ = ("_manager",)

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        require_trio()
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        try:
            return await self._manager.__aexit__(kind, raised, traceback)
        except BaseExceptionGroup as group:
            error = _sole_failure(group)
            if error is raised:
                return False
            context = error.__context__
            try:
                raise error
            finally:
                # Raising here would make the group the context of its own member.
                error.__context__ = context
                del error, context, raised


def _sole_failure(group: BaseExceptionGroup[BaseException]) -> BaseException:
    # A failure outranks a cancellation, which Trio raises again at the next checkpoint.
    failures = [error for error in group.exceptions if not only_cancelled(error)]
    if failures:
        return failures[0] if len(failures) == 1 else group
    first = group.exceptions[0]
    return _sole_failure(first) if isinstance(first, BaseExceptionGroup) else first


def only_cancelled(error: BaseException) -> bool:
    return all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error))


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside `error`, through groups of any depth, or else `error` itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from leaves(member)
    else:
        yield error
