"""Reserves before each attempt at a request, and settles after it.

A budget or a throttle is an `Allowance`. It stands outside retries and fallbacks, where it can see
neither how often a request is sent nor to which model. So it does not count by itself: it rides on
the request (`drawing_on`), and whoever sends an attempt counts for every allowance that it carries
(`begin_attempt`).

A model that does so, or that passes requests on with `metered_stream`, sets `meters_attempts`. For
any other, such as a user's own, `metered_stream` counts the whole stream as one attempt. If a
client then turns up further in, it takes the counting over, so nothing is counted twice.
"""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol, TypeAlias

import attrs

from uaifx._frozen import frozen

from ._errors import ModelError
from ._estimate import BYTES_PER_TOKEN, estimate_tokens
from ._events import ModelEvent, ReasoningDelta, TextDelta, ToolCallDelta, TurnComplete
from ._language_model import LanguageModel
from ._request import Request
from ._turn import Turn, bill_of
from ._usage import Bill, Usage

Settle: TypeAlias = Callable[[Bill | None], None]
"""Ends a reservation, once. None means that nothing was sent. It must not wait or raise."""


class Allowance(Protocol):
    async def reserve(self, request: Request, /) -> Settle:
        """Wait until `request` may be sent, or raise. If it is cancelled, nothing is held."""
        ...


@frozen
class Metering:
    """What a request carries: its allowances, outermost first, and who counts for them now."""

    allowances: tuple[Allowance, ...]
    outer: "Attempt | None" = None


def allowances_of(request: Request) -> tuple[Allowance, ...]:
    return () if request.metering is None else request.metering.allowances


def drawing_on(request: Request, allowance: Allowance) -> Request:
    """`request`, with every attempt at it counted against `allowance` too, and only once."""
    if allowance in (held := allowances_of(request)):
        return request
    outer = request.metering and request.metering.outer
    return _carrying(request, Metering((*held, allowance), outer))


def _carrying(request: Request, metering: Metering) -> Request:
    return attrs.evolve(request, metering=metering)  # type: ignore[call-arg]  # not an option


class Attempt:
    """The reservations of one attempt. Give it the events, and always `end` it."""

    __slots__ = ("_output_bytes", "_request", "_settles")

    def __init__(self, request: Request, settles: Sequence[Settle]) -> None:
        self._request = request
        self._settles = settles
        self._output_bytes = 0

    def saw(self, event: ModelEvent) -> None:
        """`TurnComplete` ends the attempt, so it holds nothing while the turn's tools run."""
        match event:
            case TextDelta(text) | ReasoningDelta(text) | ToolCallDelta(arguments=text):
                self._output_bytes += len(text.encode(errors="replace"))
            case TurnComplete(turn):
                self._settle(self._bill_of(turn))

    def end(self, error: BaseException | None = None, *, sent: bool = True) -> None:
        """Settle an attempt that gave no turn. Does nothing if it has ended already."""
        if not self._settles:
            return
        if not sent or (isinstance(error, ModelError) and error.kind in _NEVER_SENT):
            self._settle(None)
        elif self._output_bytes or not _was_refused(error):
            self._settle(self._guess(self._output_bytes // BYTES_PER_TOKEN))
        else:
            self._settle(Bill(None, None, Usage()))

    def _bill_of(self, turn: Turn) -> Bill:
        bill = bill_of(turn)
        if not bill.reported:
            return self._guess(turn.usage.output_tokens or estimate_tokens(turn.message))
        model = self._request.model
        return bill if turn.model else attrs.evolve(bill, model=str(model), price=model.price)

    def _guess(self, output_tokens: int) -> Bill:
        model, usage = self._request.model, Usage(estimate_tokens(self._request), output_tokens)
        return Bill(str(model), model.price, usage, estimated=True)

    def _settle(self, bill: Bill | None) -> None:
        settles, self._settles = self._settles, ()
        for settle in settles:
            settle(bill)


_NEVER_SENT = frozenset(["unsupported", "over_budget"])


def _was_refused(error: BaseException | None) -> bool:
    """Providers do not charge for a request that they turned away or never got."""
    if not isinstance(error, ModelError):
        return False
    return (error.status or 0) >= 400 or error.kind not in ("timeout", "incomplete", "other")


async def begin_attempt(request: Request) -> Attempt | None:
    """Reserve from each allowance of `request`. None, with no checkpoint, if it carries none."""
    if (metering := request.metering) is None:
        return None
    if metering.outer is not None:
        metering.outer.end(sent=False)
    settles: list[Settle] = []
    attempt = Attempt(request, settles)
    try:
        for allowance in metering.allowances:
            settles.append(await allowance.reserve(request))
    except BaseException:
        attempt.end(sent=False)
        raise
    return attempt


def metered_stream(
    model: LanguageModel, request: Request
) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
    """`model.stream(request)`, with the allowances of `request` drawn on whatever `model` is."""
    if request.metering is None or getattr(model, "meters_attempts", False):
        return model.stream(request)
    return _as_one_attempt(model, request)


@asynccontextmanager
async def _as_one_attempt(
    model: LanguageModel, request: Request
) -> AsyncIterator[AsyncIterable[ModelEvent]]:
    attempt = await begin_attempt(request)
    assert attempt is not None
    try:
        marked = _carrying(request, Metering(allowances_of(request), attempt))
        async with model.stream(marked) as events:
            yield _Watched(aiter(events), attempt)
    except ModelError as error:
        attempt.end(error)
        raise
    finally:
        attempt.end()


class _Watched:
    __slots__ = ("_attempt", "_events")

    def __init__(self, events: AsyncIterator[ModelEvent], attempt: Attempt) -> None:
        self._events = events
        self._attempt = attempt

    def __aiter__(self) -> "_Watched":
        return self

    async def __anext__(self) -> ModelEvent:
        try:
            event = await anext(self._events)
        except ModelError as error:
            self._attempt.end(error)
            raise
        self._attempt.saw(event)
        return event
