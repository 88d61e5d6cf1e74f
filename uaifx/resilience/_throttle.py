"""One limit on concurrency and rate, for any number of tasks and models."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from uaifx.effect import RateWindow
from uaifx.llm import BaseLanguageModel, LanguageModel, Request, TurnComplete

from ._wrapper import Relay, Wrapper, checked_model


class Throttle:
    """At most `concurrency` turns at once, and `requests` starts in any `per` seconds.

    Every model that it wraps draws on the same allowance, first come first served. A request
    that is cancelled while it waits uses none of it. A slot is free again before the reader sees
    `TurnComplete`, so tools and sub-agents never wait for their own caller.
    """

    def __init__(
        self, *, concurrency: int | None = None, requests: int | None = None, per: float = 60.0
    ) -> None:
        counts = [count for count in (concurrency, requests) if count is not None]
        if not counts or not all(isinstance(count, int) and count >= 1 for count in counts):
            raise ValueError("Give concurrency=, requests= or both, as whole numbers from 1 up.")
        if not 0 < per < math.inf:
            raise ValueError(f"per is a number of seconds above 0, not {per}.")
        self._slots = trio.Semaphore(concurrency) if concurrency else None
        self._lent: dict[trio.lowlevel.Task, trio.Semaphore] = {}
        self._window = RateWindow(requests, per) if requests else None

    def wrap(self, inner: LanguageModel) -> BaseLanguageModel:
        return _Throttled(checked_model(inner), self)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """A request that passes this throttle again, further in, borrows the slot that it holds.
        Waiting for a second one would deadlock once every slot was held that way."""
        if (slots := self._slots) is None:
            yield
            return
        holder = task = trio.lowlevel.current_task()
        while holder not in self._lent and holder.parent_nursery is not None:
            holder = holder.parent_nursery.parent_task
        async with self._lent.get(holder, slots):
            self._lent[task] = trio.Semaphore(1)
            try:
                yield
            finally:
                del self._lent[task]


class _Throttled(Wrapper):
    def __init__(self, inner: LanguageModel, throttle: Throttle) -> None:
        self._inner = inner
        self._throttle = throttle

    async def _answer(self, request: Request, relay: Relay) -> TurnComplete:
        # The slot comes first. Requests that had passed the rate could pile up behind the slots,
        # and then start together.
        async with self._throttle._slot():
            if self._throttle._window is not None:
                await self._throttle._window.wait()
            return await relay.attempt(self._inner, request)
