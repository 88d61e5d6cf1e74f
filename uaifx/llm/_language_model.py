"""The service that answers requests."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from uaifx._frozen import frozen
from uaifx.effect import Emit, Env, Events, Policy, Requirements, Stream, open_producer, service

from ._conversation import Conversation
from ._errors import IncompleteError
from ._events import ModelEvent, TurnComplete
from ._relay import Relay
from ._request import Request, check_request
from ._turn import Turn, bill_of
from ._usage import Bill


class LanguageModel(Protocol):
    """Anything with this one method: a `Client`, a wrapper around one, or a test's stand-in."""

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        """A block that gives the events of one turn, ending in `TurnComplete` or an error."""
        ...


async def complete_turn(events: AsyncIterable[ModelEvent]) -> Turn:
    """Read up to `TurnComplete`. Events that end without one raise `IncompleteError`."""
    async for event in events:
        if isinstance(event, TurnComplete):
            return event.turn
    raise IncompleteError("The model's events ended before its turn did.")


class BaseLanguageModel(ABC):
    """A `LanguageModel` that gets `env` and `generate` from its `stream`."""

    @abstractmethod
    def stream(
        self, request: Request, /
    ) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]: ...

    @property
    def env(self) -> Env[LanguageModel]:
        """An environment in which this is the `LanguageModel`."""
        return Env.empty().bind(LanguageModel).to(self)

    async def generate(self, request: Request) -> Turn:
        """The whole turn. Cancelling it stops the model."""
        return await Relay().ask(self.stream(request))


@frozen(eq=False)
class Payer(Policy):
    """Marks the environment of a run's tools, so that the turns they ask for count as the run's."""

    add: Callable[[Bill], None]


def bill_payers(env: Env, turn: Turn) -> None:
    for payer in env.policies(Payer):
        payer.add(bill_of(turn))


_NEEDS_MODEL = Requirements([LanguageModel], "stream_turn")


def stream_turn(request: Request) -> Stream[ModelEvent, LanguageModel, Conversation]:
    """One turn as a `Stream`. Its state is the `Conversation` that folds it."""
    check_request(request)

    def open_turn(
        env: Env[LanguageModel],
    ) -> AbstractAsyncContextManager[Events[ModelEvent, Conversation]]:
        conversation = Conversation.empty()

        async def produce(emit: Emit[ModelEvent]) -> None:
            relay = Relay(emit, conversation.mutate)
            turn = await relay.ask(service(env, LanguageModel).stream(request))
            bill_payers(env, turn)
            relay.put([TurnComplete(turn)])

        return open_producer(produce, conversation)

    return Stream(_NEEDS_MODEL, open_turn)
