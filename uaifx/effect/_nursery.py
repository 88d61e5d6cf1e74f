"""A nursery that does not wrap a single failure in an exception group."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """`trio.open_nursery`, except that one failure leaves as itself. Several stay a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        error = _sole_failure(group)
        context = error.__context__
        try:
            raise error
        finally:
            # Raising here would make the group the context of its own member.
            error.__context__ = context
            del error, context


def _sole_failure(group: BaseExceptionGroup[BaseException]) -> BaseException:
    # A failure outranks a cancellation, which Trio raises again at the next checkpoint.
    failures = [error for error in group.exceptions if not _only_cancelled(error)]
    if failures:
        return failures[0] if len(failures) == 1 else group
    first = group.exceptions[0]
    return _sole_failure(first) if isinstance(first, BaseExceptionGroup) else first


def _only_cancelled(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_cancelled, error.exceptions))
    return isinstance(error, trio.Cancelled)
