"""The one retry engine: whether to ask again, when, and who else must wait.

A server that says "slow down" says it of a limit, not of one request. So the refusal also sets a
brake on that limit. All its requests then wait for the time that was asked, and go on one by one,
which costs those that wait none of their attempts.
"""

import itertools
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

import trio

from uaifx.effect import Schedule
from uaifx.llm import ModelError, Request, Turn
from uaifx.llm._model import names_credential
from uaifx.llm._relay import Relay

T = TypeVar("T")

MAX_RETRY_AFTER = 60.0

_FIRST_GAP = 0.005
_CAUTIOUS_GAP = 0.1
_LONGEST_GAP = 2.0
_GAP_HALF_LIFE = 15.0
_FORGOTTEN_AFTER = 12 * _GAP_HALF_LIFE
_FRUITLESS_SECONDS = 90.0
_TELLING_SHARE = 0.3
_REQUESTS_REMEMBERED = 32


def retry_delay(
    error: ModelError, schedule: Schedule | None, failures: int, longest: float = MAX_RETRY_AFTER
) -> float | None:
    """The seconds to wait after `error`, which `failures` others came before; None to give up.

    A server that asks for more than `longest` seconds is not waited for.
    """
    asked = error.retry_after or 0.0
    if schedule is None or not error.retryable or asked > longest:
        return None
    if (delay := next(itertools.islice(schedule, failures, None), None)) is None:
        return None
    # The larger of the two would be the same for all who were refused, and undo the jitter.
    return asked + delay if schedule.jitter else max(asked, delay)


class _Brake:
    """Slows the requests under one limit, after the server has refused one.

    None goes until the wait that was asked is over. Then they go one by one: ten a second at first,
    so that few are under way if the server refuses again, and soon only a `gap` apart. The gap
    doubles with each new round of refusals, and halves every 15 s. If the server takes nothing at
    all for 90 s, slowing down is no help, and requests are left to fail on their own schedules.

    Shared capacity refuses a few requests at any rate, and names no wait. Braking for those would
    end in a crawl, so refusals without a wait count only once they are a good share of all.
    """

    def __init__(self) -> None:
        self._queue = trio.StrictFIFOLock()
        self._forget(-math.inf)

    def _forget(self, now: float) -> None:
        self._set_at = self._judged_at = self._held_until = now
        self._round_ends = self._next = -math.inf
        self._gap = self._caution = 0.0
        self._unrefused = 0  # of those let through since `_judged_at`
        self._futile = False
        self._share_refused = 0.0

    def refused(self, asked: float) -> None:
        now = trio.current_time()
        if self._is_off():
            self._forget(now)
        self._unrefused = max(0, self._unrefused - 1)
        self._share_refused = min(1.0, self._share_refused + 1 / _REQUESTS_REMEMBERED)
        if not asked and self._share_refused < _TELLING_SHARE:
            return
        # Requests that were under way together are refused together, and make one round.
        if now >= self._round_ends:
            self._gap = min(_LONGEST_GAP, max(_FIRST_GAP, 2 * self._gap_at(now)))
            self._round_ends = now + max(asked, 1.0)
        self._held_until = max(self._held_until, now + asked)
        self._caution = _CAUTIOUS_GAP

    def is_needed(self) -> bool:
        return self._queue.locked() or not self._is_off()

    def holds_back(self) -> bool:
        return not (self._futile or self._is_off()) and trio.current_time() < self._held_until

    async def wait_for_turn(self) -> None:
        async with self._queue:
            while not self._futile:
                if (due := max(self._held_until, self._next)) <= trio.current_time():
                    break
                await trio.sleep_until(due)
            self._let_one_go(trio.current_time())

    def _is_off(self) -> bool:
        # A time before it was set is on the clock of another `trio.run`.
        return not self._set_at <= trio.current_time() < self._held_until + _FORGOTTEN_AFTER

    def _let_one_go(self, now: float) -> None:
        if now >= self._judged_at + _FRUITLESS_SECONDS:
            self._futile = not self._unrefused and now < self._next + _FRUITLESS_SECONDS
            self._judged_at, self._unrefused = now, 0
        self._unrefused += 1
        self._share_refused *= 1 - 1 / _REQUESTS_REMEMBERED
        self._next = now + max(self._gap_at(now), self._caution)
        self._caution *= 0.95

    def _gap_at(self, now: float) -> float:
        return self._gap * math.exp2(min(0.0, self._held_until - now) / _GAP_HALF_LIFE)


class Brakes:
    """A brake for each limit that has been hit of late."""

    __slots__ = ("_by_limit",)

    def __init__(self) -> None:
        self._by_limit: dict[Hashable, _Brake] = {}

    def failed(self, request: Request, error: ModelError) -> None:
        asked = error.retry_after or 0.0
        is_refusal = error.retryable and (error.kind == "rate_limit" or error.status == 429)
        if not is_refusal or asked > MAX_RETRY_AFTER:
            return
        if (limit := _limit_of(request)) not in self._by_limit:
            self._by_limit = {key: one for key, one in self._by_limit.items() if one.is_needed()}
            self._by_limit[limit] = _Brake()
        self._by_limit[limit].refused(asked)

    def hold_back(self, request: Request) -> bool:
        """Whether the server has asked for a wait that is not over yet."""
        brake = self._by_limit.get(_limit_of(request)) if self._by_limit else None
        return brake is not None and brake.holds_back()

    async def wait_for_turn(self, request: Request) -> None:
        if self._by_limit and (brake := self._by_limit.get(limit := _limit_of(request))):
            if brake.is_needed():
                await brake.wait_for_turn()
            else:
                del self._by_limit[limit]


class Retrier:
    """Retries on one schedule, for any number of tasks. Without a schedule it does nothing."""

    __slots__ = ("_schedule", "brakes")

    def __init__(self, schedule: Schedule | None) -> None:
        self._schedule = schedule
        self.brakes = Brakes()

    async def run(
        self,
        request: Request,
        attempt: Callable[[], Awaitable[T]],
        too_late: Callable[[], bool],
        start_over: Callable[[ModelError], None] | None = None,
    ) -> T:
        """What `attempt` gives. After a transient failure it is called again, until `too_late`."""
        failures = 0
        while True:
            await self.brakes.wait_for_turn(request)
            try:
                return await attempt()
            except ModelError as error:
                if self._schedule is not None:
                    self.brakes.failed(request, error)
                if too_late() or (delay := retry_delay(error, self._schedule, failures)) is None:
                    raise
                if start_over is not None:
                    start_over(error)
            failures += 1
            await trio.sleep(delay)

    def turn(
        self, request: Request, attempt: Callable[[], Awaitable[Turn]], relay: Relay, restart: bool
    ) -> Awaitable[Turn]:
        """A new attempt starts from nothing, so once there is output it takes `restart`."""
        return self.run(
            request, attempt, lambda: relay.has_output and not restart, relay.start_over
        )


def _limit_of(request: Request) -> Hashable:
    """Providers limit each account for each model."""
    model = request.model
    logins = [value for name, value in request.headers.items() if names_credential(name)]
    return model.base_url, model.id, model.api_key, *logins
