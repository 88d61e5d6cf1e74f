"""One limit on concurrency, requests and tokens, for any number of tasks and models."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import final

import trio

from uaifx.effect._window import RateWindow
from uaifx.llm import BaseLanguageModel, LanguageModel, ModelError, Request, Turn, estimate_tokens
from uaifx.llm._metering import Settle, drawing_on, metered_stream
from uaifx.llm._relay import Relay
from uaifx.llm._usage import Bill
from uaifx.wire._retrying import Brakes

from ._wrapper import Wrapper, checked_model

_FIRST_GUESS_OF_OUTPUT = 4096
_MARGIN_ON_OUTPUT = 1.25
_BURST = 10
_TURNS_OF_DISTRUST = 1000
_TURNS_REMEMBERED = 16


@final
class Throttle:
    """Makes requests wait, first come first served, so that they stay within a provider's limits.

    Every model that it wraps draws on the same allowance. Each attempt counts, also a client's own
    retries. A request that is cancelled while it waits uses none of the allowance. If the server
    says to slow down all the same, all the requests for that model do.

    Args:
        concurrency: Turns at once. A slot is free again before the reader sees `TurnComplete`, so
            tools and sub-agents never wait for their own caller.
        requests: Attempts that start in any `per` seconds.
        tokens: Input and output tokens in any `per` seconds. An attempt reserves its estimated
            input and the output that recent turns lead us to expect, and settles what it really
            used. A request that alone is over the limit is sent once the window is empty.
        per: The length of the window, in seconds.

    Example:
        ```python
        limited = Throttle(requests=500, tokens=200_000).wrap(client)
        ```
    """

    def __init__(
        self,
        *,
        concurrency: int | None = None,
        requests: int | None = None,
        tokens: int | None = None,
        per: float = 60.0,
    ) -> None:
        counts = [count for count in (concurrency, requests, tokens) if count is not None]
        if not counts or not all(isinstance(count, int) and count >= 1 for count in counts):
            raise ValueError("Give concurrency=, requests= or tokens=, as whole numbers from 1 up.")
        if not 0 < per < math.inf:
            raise ValueError(f"per is a number of seconds above 0, not {per}.")
        self._slots = trio.Semaphore(concurrency) if concurrency else None
        self._lent: dict[trio.lowlevel.Task, list[trio.Semaphore]] = {}
        self._rates = _Rates(requests, tokens, per)

    def wrap(self, inner: LanguageModel) -> BaseLanguageModel:
        """`inner`, with its requests drawn from this throttle's allowance."""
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
        async with self._lent.get(holder, [slots])[-1]:
            (loans := self._lent.setdefault(task, [])).append(trio.Semaphore(1))
            try:
                yield
            finally:
                loans.pop()
                if not loans:
                    del self._lent[task]


class _Throttled(Wrapper):
    def __init__(self, inner: LanguageModel, throttle: Throttle) -> None:
        self._inner = inner
        self._throttle = throttle

    async def _answer(self, request: Request, relay: Relay) -> Turn:
        rates = self._throttle._rates
        # The slot comes first. Requests that had passed the rate could pile up behind the slots,
        # and then start together.
        async with self._throttle._slot():
            try:
                return await relay.ask(metered_stream(self._inner, drawing_on(request, rates)))
            except ModelError as error:
                rates.brakes.failed(request, error)
                raise


class _Rates:
    """The allowance that rides on each request. Only the first in its queue watches the windows."""

    def __init__(self, requests: int | None, tokens: int | None, per: float) -> None:
        self.brakes = Brakes()
        self._queue = trio.StrictFIFOLock()
        # The server counts a request when it arrives. Without some leeway, a burst that travels
        # faster than the one before it would be refused.
        leeway = min(1.0, per / 20) if (requests or 0) >= _BURST else 0.0
        self._requests = RateWindow(requests, per + leeway) if requests else None
        self._tokens = RateWindow(tokens, per) if tokens else None
        self._forecast = _Forecast(tokens or 0)
        self._sleep = trio.CancelScope()

    async def reserve(self, request: Request, /) -> Settle:
        estimate = estimate_tokens(request) if self._tokens else 0
        while True:
            # Outside the queue, so that requests for other models can pass.
            await self.brakes.wait_for_turn(request)
            async with self._queue:
                while not self.brakes.hold_back(request):
                    tokens, room = self._forecast.tokens(estimate, request.max_tokens)
                    if (later := self._full_until(room)) == -math.inf:
                        return self._take(request, estimate, tokens)
                    with trio.move_on_at(later) as self._sleep:
                        await trio.sleep_forever()

    def _full_until(self, tokens: int) -> float:
        return max(
            self._requests.full_until(1) if self._requests else -math.inf,
            self._tokens.full_until(tokens) if self._tokens else -math.inf,
        )

    def _take(self, request: Request, estimate: int, tokens: int) -> Settle:
        wanted = (self._requests, 1), (self._tokens, tokens)
        uses = [(window, window.take(amount)) for window, amount in wanted if window]
        had_room = self._tokens and self._tokens.total < 0.9 * self._tokens.limit

        def settle(bill: Bill | None) -> None:
            for window, use in uses:
                if bill is None:
                    window.lower(use, 0)
                elif window is self._tokens:
                    window.lower(use, max(0, bill.tokens))
                    if bill.tokens > tokens:
                        window.take(bill.tokens - tokens)
                    if bill.reported and not bill.estimated:
                        self._forecast.learn(estimate, request.max_tokens, bill)
                    elif had_room and not bill.tokens:
                        self._forecast.distrust()
            self._sleep.cancel()

        return settle


class _Forecast:
    """What a request will use, by a running mean of recent turns.

    To reserve `max_tokens` every time would leave most of the limit unused. But some servers do
    count all of it, which shows as a refusal while our count has room. Then we do too, for a while.
    """

    def __init__(self, limit: int) -> None:
        self._output = min(_FIRST_GUESS_OF_OUTPUT, limit / 10)
        self._most_to_spare = limit / 20
        self._input_ratio = 1.0
        self._turns = 0
        self._trusted_from = 1

    def tokens(self, estimate: int, max_tokens: int | None) -> tuple[int, int]:
        """What to reserve, and the room to wait for, which allows for one answer that runs long."""
        most = math.inf if max_tokens is None else max_tokens
        trusted = max_tokens is None or self._turns >= self._trusted_from
        output = self._output * _MARGIN_ON_OUTPUT if trusted else most
        spare = min(2 * output, self._most_to_spare)
        input = estimate * max(1.0, self._input_ratio)
        return math.ceil(input + min(most, output)), math.ceil(input + min(most, output + spare))

    def distrust(self) -> None:
        self._trusted_from = self._turns + _TURNS_OF_DISTRUST

    def learn(self, estimate: int, max_tokens: int | None, bill: Bill) -> None:
        if not self._turns and max_tokens is not None:
            self._output = max_tokens
        self._turns += 1
        # The first guess counts as a turn, since the turns that end first are the short ones.
        weight = 1 / min(self._turns + 1, _TURNS_REMEMBERED)
        self._output += weight * (max(0, bill.usage.output_tokens or 0) - self._output)
        ratio = (bill.usage.input_tokens or 0) / max(1, estimate)
        self._input_ratio += weight * (min(ratio, 4.0) - self._input_ratio)
