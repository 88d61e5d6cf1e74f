"""After a failure, ask another model or the same one."""

from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import final, get_args

import attrs

from uaifx.effect import Schedule, Secret
from uaifx.llm import (
    BaseLanguageModel,
    ErrorKind,
    LanguageModel,
    Model,
    ModelError,
    ModelEvent,
    Request,
    Turn,
)
from uaifx.llm._metering import metered_stream
from uaifx.llm._model import names_credential
from uaifx.llm._relay import Relay
from uaifx.llm._request import check_request
from uaifx.wire._retrying import Retrier

from ._wrapper import Wrapper, checked_model

UNAVAILABLE: frozenset[ErrorKind] = frozenset(
    ["rate_limit", "quota", "overloaded", "server", "timeout", "connection", "incomplete"]
)
"""The kinds of error that say nothing against the request itself."""


@final
class Route(BaseLanguageModel):
    """`inner`, with each request sent `to` another model and then passed through `adjust`.

    Credentials among the request's headers do not follow it to another server.
    """

    meters_attempts = True

    def __init__(
        self, inner: LanguageModel, to: Model, *, adjust: Callable[[Request], Request] | None = None
    ) -> None:
        self._inner = checked_model(inner)
        if not isinstance(to, Model):
            raise TypeError(f'Expected model("provider:id"), not a {type(to).__name__}.')
        self._to = to
        self._adjust = adjust

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        check_request(request)
        same_server = request.model.base_url == self._to.base_url
        headers = {
            name: value
            for name, value in request.headers.items()
            if same_server or not (names_credential(name) or isinstance(value, Secret))
        }
        request = request.evolve(model=self._to, headers=headers)
        return metered_stream(self._inner, self._adjusted(request))

    def _adjusted(self, request: Request) -> Request:
        if self._adjust is None:
            return request
        # `adjust` may build a new request, which must not slip past a budget.
        return attrs.evolve(self._adjust(request), metering=request.metering)  # type: ignore[call-arg]


@final
class Fallback(Wrapper):
    """Asks `first` and then, after an error whose kind is in `on`, each alternative in turn.

    An alternative is a `LanguageModel`, or a `Model` to reach through `first`. Once output has
    begun an error is raised, unless `restart` allows a `TurnReset`. The error that ends it is
    raised as itself, with a note for each one before it. A cancellation is never a failure.

    Example:
        ```python
        resilient = Fallback(client, model("openai:gpt-5"), on={"overloaded", "timeout"})
        ```
    """

    def __init__(
        self,
        first: LanguageModel,
        *alternatives: Model | LanguageModel,
        on: Iterable[ErrorKind] = UNAVAILABLE,
        restart: bool = False,
    ) -> None:
        self._models = [
            checked_model(Route(first, one) if isinstance(one, Model | str) else one)
            for one in (checked_model(first), *alternatives)
        ]
        self._on = frozenset(on)
        if not self._on.issubset(get_args(ErrorKind)):
            raise ValueError(f"on= takes a set of these kinds: {', '.join(get_args(ErrorKind))}.")
        self._restart = restart

    async def _answer(self, request: Request, relay: Relay) -> Turn:
        notes: list[str] = []
        while True:
            try:
                return await relay.ask(metered_stream(self._models[len(notes)], request))
            except ModelError as error:
                too_late = relay.has_output and not self._restart
                if too_late or error.kind not in self._on or len(notes) + 1 == len(self._models):
                    for note in notes:
                        error.add_note(note)
                    raise
                notes.append(f"Tried before it: {type(error).__name__}: {error}")
                relay.start_over(error)


@final
class Retry(Wrapper):
    """Asks `inner` again after a retryable error, as a `Client` does by itself.

    Once output has begun the error is raised, unless `restart` allows a `TurnReset`.
    """

    def __init__(self, inner: LanguageModel, schedule: Schedule, *, restart: bool = False) -> None:
        if not isinstance(schedule, Schedule):
            raise TypeError("Retry takes a Schedule, as in Schedule.fixed(1).take(3).")
        self._inner = checked_model(inner)
        self._retrier = Retrier(schedule)
        self._restart = restart

    async def _answer(self, request: Request, relay: Relay) -> Turn:
        async def attempt() -> Turn:
            return await relay.ask(metered_stream(self._inner, request))

        return await self._retrier.turn(request, attempt, relay, self._restart)
