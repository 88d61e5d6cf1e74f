"""Limits on steps, tokens, money and time, for every model request under an environment.

A request reserves the most that it can use before it is sent, and settles what it did use after.
It is let through while what is used and reserved stays below every limit, whether or not its own
reservation fits. So the last request that is let through is the only one that can overdraw.
"""

import functools
import itertools
import math
import operator
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar, cast

import attrs
import trio
from attrs.validators import ge, optional

from uaifx.effect import Policy
from uaifx.llm import (
    BaseLanguageModel,
    Document,
    LanguageModel,
    Message,
    ModelEvent,
    Ok,
    OverBudgetError,
    Request,
    Turn,
    UnsupportedError,
    Usage,
    estimate_tokens,
)
from uaifx.llm._estimate import BYTES_PER_TOKEN
from uaifx.llm._memo import memoized
from uaifx.llm._metering import Settle, drawing_on, metered_stream
from uaifx.llm._relay import Relay, RelayedTurn
from uaifx.llm._usage import Bill

T = TypeVar("T")

_UNKNOWN_OUTPUT_LIMIT = 32_768
_UNKNOWN_WINDOW = 200_000
_USUAL_OUTPUT = 1000
MAX_WAIT = 1800.0
"""How long a request waits for room while no other one settles."""


class Amount(NamedTuple):
    steps: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def plus(self, other: "Amount", sign: int = 1) -> "Amount":
        return Amount(
            self.steps + sign * other.steps,
            self.tokens + sign * other.tokens,
            self.dollars + sign * other.dollars,
        )


@attrs.define(eq=False, kw_only=True)
class Budget(Policy):
    """Caps what is spent under an environment: `env.with_policy(Budget(dollars=5))`.

    It binds every request to that environment's `LanguageModel`, from agents, sub-agents, tools
    and `generate_as` alike, and counts attempts that are cancelled, cut or retried. Once it is
    spent, an agent ends as `over_budget`, and any other request raises `OverBudgetError`.
    However many requests run at once, they overdraw by at most the cost of one.

    Args:
        steps: Requests to the model. A retry is not another step.
        tokens: Input and output tokens together.
        dollars: US dollars. A model whose price is unknown raises `UnsupportedError` unsent.
        seconds: From the first use. At the end, the model and an agent's tools are cancelled.
    """

    steps: int | None = attrs.field(default=None, validator=optional(ge(0)))
    tokens: int | None = attrs.field(default=None, validator=optional(ge(0)))
    dollars: float | None = attrs.field(default=None, validator=optional(ge(0)))
    seconds: float | None = attrs.field(default=None, validator=optional(ge(0)))
    steps_used: int = attrs.field(default=0, init=False)
    tokens_used: int = attrs.field(default=0, init=False)
    dollars_used: float | None = attrs.field(
        default=attrs.Factory(lambda self: None if self.dollars is None else 0.0, takes_self=True),
        init=False,
    )
    """None unless the budget has `dollars`."""
    estimated: bool = attrs.field(default=False, init=False)
    """Whether any of that is our estimate, for a request whose server reported no usage."""
    _deadline: float | None = attrs.field(default=None, init=False, repr=False)
    _reserved: Amount = attrs.field(default=Amount(), init=False, repr=False)
    _queue: trio.StrictFIFOLock = attrs.field(factory=trio.StrictFIFOLock, init=False, repr=False)
    _settled: trio.Event = attrs.field(factory=trio.Event, init=False, repr=False)
    _asking: int = attrs.field(default=0, init=False, repr=False)
    """How many requests want a reservation."""
    _stalled: set[trio.CancelScope] = attrs.field(factory=set, init=False, repr=False)
    """The waits of the turns that hold one, for readers that have fallen behind."""

    @property
    def spent(self) -> bool:
        """Whether the steps, tokens or dollars are used up."""
        return self._reaches_limit(self._used)

    def deadline(self) -> float:
        """When `seconds` ends, on Trio's clock. The first call starts the time."""
        if self._deadline is None:
            self._deadline = (
                math.inf if self.seconds is None else trio.current_time() + self.seconds
            )
        return self._deadline

    def charge(self, *, steps: int = 0, usage: Usage | None = None) -> None:
        """Count work that did not go through the environment's model."""
        self._add(Amount(steps, 0 if usage is None else Bill(None, None, usage).tokens))

    def applied_to(self, key: object, service: T) -> T:
        if key is not LanguageModel:
            return service
        if isinstance(service, _BudgetedModel):
            return cast(T, _BudgetedModel(service.inner, [*service.budgets, self]))
        return cast(T, _BudgetedModel(cast(LanguageModel, service), [self]))

    @property
    def _count(self) -> tuple[str, int]:
        """The same for budgets that draw on one count. Its order is the same in every process."""
        return "", id(self)

    @property
    def _used(self) -> Amount:
        return Amount(self.steps_used, self.tokens_used, self.dollars_used or 0.0)

    def _add(self, amount: Amount) -> None:
        self.steps_used += amount.steps
        self.tokens_used += amount.tokens
        if self.dollars_used is not None:
            self.dollars_used += amount.dollars

    def _reaches_limit(self, amount: Amount, *, steps: bool = True) -> bool:
        limits = (self.steps if steps else None, self.tokens, self.dollars)
        return any(
            limit is not None and part >= limit for part, limit in zip(amount, limits, strict=True)
        )

    async def _hold(self, most: Amount, if_lost: Amount) -> Callable[[Amount], None]:
        """Reserve `most`, and give the function that puts what was used in its place.

        The step counts at once. A budget that lives in a store replaces this method, and counts
        `if_lost` should this process die.
        """
        async with self._queue:
            while self._reaches_limit(self._used.plus(self._reserved), steps=bool(most.steps)):
                if self._reaches_limit(self._used, steps=bool(most.steps)):
                    raise self._refusal()
                self._settled = trio.Event()
                with trio.move_on_after(MAX_WAIT) as waiting:
                    await self._settled.wait()
                if waiting.cancelled_caught:
                    raise OverBudgetError("The budget is reserved by requests that do not end.")
            step, held = Amount(most.steps), most._replace(steps=0)
            self._add(step)
            self._reserved = self._reserved.plus(held)

        def settle(used: Amount) -> None:
            rest = self._reserved.plus(held, -1)
            self._reserved = rest if rest.tokens else Amount()  # floats leave crumbs
            self._add(used.plus(step, -1))
            self._settled.set()

        return settle

    def _refusal(self) -> OverBudgetError:
        limits = {"steps": self.steps, "tokens": self.tokens, "dollars": self.dollars}
        used = ", ".join(
            f"{amount:,.10g} of {limit:,.10g} {name}"
            for amount, (name, limit) in zip(self._used, limits.items(), strict=True)
            if limit is not None
        )
        return OverBudgetError(f"The budget is spent: {used}.")


@attrs.define
class _Draw:
    """One request's allowance. Two for the same budget are equal, so only the outer one counts."""

    budget: Budget = attrs.field(eq=operator.attrgetter("_count"))
    steps: int = attrs.field(default=1, eq=False)
    """What the next attempt counts for: only the first that is sent is a step."""

    async def reserve(self, request: Request, /) -> Settle:
        budget, steps = self.budget, self.steps
        most, usual = _bills_for(request)
        if (dollars := self._dollars(most)) is None:
            raise UnsupportedError(
                f"A budget in dollars needs the price of {request.model}. Install uaifx's `prices` "
                "extra, or pass price=Price(input=..., output=...) to model()."
            )
        if_lost = Amount(steps, usual.tokens, self._dollars(usual) or 0.0)
        budget._asking += 1
        try:
            while budget._stalled:
                budget._stalled.pop().cancel()
            release = await budget._hold(Amount(steps, most.tokens, dollars), if_lost)
        finally:
            budget._asking -= 1
        self.steps = 0

        def settle(bill: Bill | None) -> None:
            if bill is None:
                self.steps += steps
                return release(Amount())
            budget.estimated |= bill.estimated
            cost = self._dollars(bill) if bill.tokens else 0.0
            if cost is None:  # a model of your own named another that has no price
                cost = self._dollars(attrs.evolve(most, usage=bill.usage)) or 0.0
            return release(Amount(steps, max(0, bill.tokens), cost))

        return settle

    def _dollars(self, bill: Bill) -> float | None:
        return 0.0 if self.budget.dollars is None else bill.dollars()


def _bills_for(request: Request) -> tuple[Bill, Bill]:
    """The most that `request` can use, and about what it usually does."""
    model, limits = request.model, request.model.limits
    output = request.max_tokens or limits.output_tokens or limits.max_output_tokens
    output = output or _UNKNOWN_OUTPUT_LIMIT
    if type(request.reasoning) is int:  # some providers allow it on top
        output += request.reasoning
    estimate = estimate_tokens(request)
    input = estimate * BYTES_PER_TOKEN  # a token is at least a byte
    searches = any(tool.provider for tool in request.tools)
    if searches or any(memoized(request.messages, _has_pages, _has_pages)):
        input = max(input, limits.context_tokens or _UNKNOWN_WINDOW)
    return (
        Bill(str(model), model.price, Usage(input, output)),
        Bill(str(model), model.price, Usage(estimate, min(output, _USUAL_OUTPUT))),
    )


def _has_pages(message: Message) -> bool:
    """Whether it holds a document whose bytes say little of its tokens."""
    return any(
        isinstance(file, Document) and (file.data is None or file.media_type == "application/pdf")
        for part in message.parts
        for file in (part.attachments if isinstance(part, Ok) else [part])
    )


def _tighter(a: Budget, b: Budget) -> Budget:
    """One budget for two that share a count, which would otherwise be drawn on twice."""
    if a is b:
        return a
    lowest: dict[str, Any] = {
        name: min({getattr(a, name), getattr(b, name)} - {None}, default=None)
        for name in ("steps", "tokens", "dollars")
    }
    return attrs.evolve(a, **lowest)


class _BudgetedModel(BaseLanguageModel):
    meters_attempts = True

    def __init__(self, inner: LanguageModel, budgets: Iterable[Budget]) -> None:
        self.inner = inner
        # All reserve in one order, or two requests could each hold what the other waits for.
        count = operator.attrgetter("_count")
        groups = itertools.groupby(sorted(budgets, key=count), count)
        self.budgets = [functools.reduce(_tighter, group) for _, group in groups]

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        for budget in self.budgets:
            request = drawing_on(request, _Draw(budget))

        async def answer(relay: Relay) -> Turn:
            first = min(self.budgets, key=Budget.deadline)
            with trio.move_on_at(first.deadline()):
                return await _Hurried(relay, self.budgets).ask(metered_stream(self.inner, request))
            raise OverBudgetError(f"The budget's {first.seconds:g} seconds are over.")

        return RelayedTurn(answer)


class _Hurried(Relay):
    """Lets a turn run ahead of its reader while another request waits for its reservation.

    That request may be the reader's own, so neither would ever end.
    """

    def __init__(self, outer: Relay, budgets: Sequence[Budget]) -> None:
        super().__init__()
        self._outer = outer
        self._budgets = budgets

    def put(self, events: list[ModelEvent]) -> bool:
        super().put(events)
        return self._outer.put(events)

    async def room(self) -> None:
        if any(budget._asking for budget in self._budgets):
            return await trio.lowlevel.checkpoint()
        with trio.CancelScope() as stall:
            try:
                for budget in self._budgets:
                    budget._stalled.add(stall)
                await self._outer.room()
            finally:
                for budget in self._budgets:
                    budget._stalled.discard(stall)
