"""What the wrappers share."""

import functools
from abc import abstractmethod
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager

from uaifx.llm import BaseLanguageModel, LanguageModel, ModelEvent, Request, Turn
from uaifx.llm._relay import Relay, RelayedTurn


class Wrapper(BaseLanguageModel):
    meters_attempts = True

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        """Work begins at the first read, and leaving the block cancels it. A cancelled read
        loses nothing."""
        return RelayedTurn(functools.partial(self._answer, request))

    @abstractmethod
    async def _answer(self, request: Request, relay: Relay) -> Turn: ...


def checked_model(inner: LanguageModel) -> LanguageModel:
    if not callable(getattr(inner, "stream", None)):
        raise TypeError(f"Wrap a LanguageModel, such as a Client; not a {type(inner).__name__}.")
    return inner
