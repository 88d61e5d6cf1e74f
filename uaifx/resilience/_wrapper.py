"""What the wrappers share: a turn that is worked out in a task of its own.

An inner stream may hold a nursery, so it cannot be opened or swapped inside the reader's
`__anext__`, around which the reader may have put a timeout.
"""

from abc import abstractmethod
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager

from uaifx.effect import Emit, open_producer
from uaifx.llm import (
    BaseLanguageModel,
    IncompleteError,
    LanguageModel,
    ModelError,
    ModelEvent,
    Request,
    TurnComplete,
    TurnReset,
)


class Relay:
    """Passes the events of one attempt after another to one reader."""

    __slots__ = ("_emit", "has_output")

    def __init__(self, emit: Emit[ModelEvent]) -> None:
        self._emit = emit
        self.has_output = False
        """Whether the reader has been given something that no reset has taken back."""

    async def attempt(self, model: LanguageModel, request: Request) -> TurnComplete:
        """Pass on all but the last event, and return that once the inner stream is closed."""
        async with model.stream(request) as events:
            async for event in events:
                if isinstance(event, TurnComplete):
                    return event
                self.has_output = not isinstance(event, TurnReset)
                await self._emit.buffered(event)
        raise IncompleteError("The model's events ended before its turn did.")

    async def start_over(self, error: ModelError) -> None:
        if self.has_output:
            self.has_output = False
            await self._emit.buffered(TurnReset(error.kind, str(error)))


class Wrapper(BaseLanguageModel):
    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        """Work begins at the first read, and leaving the block cancels it. A cancelled read
        loses nothing."""

        async def produce(emit: Emit[ModelEvent]) -> None:
            await emit.buffered(await self._answer(request, Relay(emit)))

        return open_producer(produce, None)

    @abstractmethod
    async def _answer(self, request: Request, relay: Relay) -> TurnComplete: ...


def checked_model(inner: LanguageModel) -> LanguageModel:
    if not callable(getattr(inner, "stream", None)):
        raise TypeError(f"Wrap a LanguageModel, such as a Client; not a {type(inner).__name__}.")
    return inner
