"""One request in flight, and the questions that a server asks in the middle of it."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import attrs
import trio

from uaifx.llm import Json, JsonObject

from ._messages import RequestFailed
from ._types import McpProgress

T = TypeVar("T")

PROGRESS_BUFFER = 256
NO_ANSWER: JsonObject = {"action": "cancel"}

_MAX_UNPLACED = 32
AMBIGUOUS = (
    "The client cannot tell which of its calls this question belongs to. "
    "Make the call again when no other is running."
)


@attrs.define(eq=False)
class Elicitation:
    """A question of a server of 2025, which keeps its call open until it has the reply."""

    params: Json
    send: Callable[[JsonObject], None]
    suspects: "list[Exchange[object]]"
    """The requests that it may belong to, until that is known."""
    is_open: bool = True
    asking: trio.CancelScope = attrs.Factory(trio.CancelScope)

    def reply(self, result: JsonObject) -> None:
        self._close({"result": result})

    def refuse(self, reason: str) -> None:
        self._close({"error": {"code": -32602, "message": reason}})

    def withdraw(self) -> None:
        self.is_open = False
        self.asking.cancel()

    def _close(self, reply: JsonObject) -> None:
        if self.is_open:
            self.is_open = False
            self.send(reply)


class Exchange(Generic[T]):
    """The session runs it in a task of its own. So a caller can leave at once when it is cancelled,
    or go away while a person thinks and come back later."""

    def __init__(self, token: str, owner: object) -> None:
        self.token = token
        self.owner = owner
        """Equal for the calls whose questions go to the same person."""
        self.scope = trio.CancelScope()
        self.done = False
        self.failure: RequestFailed | None = None
        self.value: T | None = None
        self.raw: JsonObject = {}
        """The result as it came."""
        self.size = 0
        self.is_unparsed = False
        """Whether the result had too many values, and was turned into text."""
        self.elicitations: list[Elicitation] = []
        # All calls share one stream, so waiting for this call's reader would stall the others.
        self._progress: deque[McpProgress] = deque(maxlen=PROGRESS_BUFFER)
        self._reader = trio.lowlevel.ParkingLot()

    @property
    def question(self) -> Elicitation | None:
        return next((one for one in self.elicitations if one.is_open), None)

    def note(self, news: McpProgress | Elicitation) -> None:
        self.scope.deadline = float("inf")  # whatever junk there was, it was not this answer
        if isinstance(news, McpProgress):
            self._progress.append(news)
        else:
            self.elicitations = [*(one for one in self.elicitations if one.is_open), news]
        self._reader.unpark_all()

    def end(self) -> None:
        self.done = True
        for elicitation in self.elicitations:
            elicitation.reply(NO_ANSWER)
            elicitation.withdraw()
        self._reader.unpark_all()

    async def next(self) -> McpProgress | Elicitation | None:
        """None once it is done. An elicitation comes again until it is closed."""
        await trio.lowlevel.checkpoint()
        while not (self._progress or self.question or self.done):
            await self._reader.park()
        return self._progress.popleft() if self._progress else self.question

    def outcome(self) -> T:
        if self.value is None:
            assert self.failure is not None
            raise self.failure
        return self.value

    async def result(self) -> T:
        """Wait, with nobody to ask. If this is cancelled, the server is told."""
        try:
            while (news := await self.next()) is not None:
                if isinstance(news, Elicitation):
                    news.reply(NO_ANSWER)
            return self.outcome()
        finally:
            self.scope.cancel()


def place(elicitations: Iterable[Elicitation]) -> None:
    """Hand each question to its request, once that is known.

    On stdio a question does not say which request it belongs to, and a guess could show one
    tenant's question to another. But the request that asked cannot be answered before the reply, so
    it is the one that is left when the others have ended or have questions of their own.
    """
    unplaced = [one for one in elicitations if one.is_open and one.suspects]
    for elicitation in unplaced[_MAX_UNPLACED:]:
        elicitation.refuse(AMBIGUOUS)
    del unplaced[_MAX_UNPLACED:]
    for number, elicitation in enumerate(unplaced):
        running = [one for one in elicitation.suspects if not one.done]
        left = [one for one in running if one.question is None] or running
        all_ask = len(unplaced) - number >= len(left)
        if not left or any(one.scope.cancelled_caught for one in elicitation.suspects):
            elicitation.refuse(AMBIGUOUS)  # the one that asked may be gone
        elif all_ask and all(one.owner == left[0].owner for one in left):
            elicitation.suspects = []
            left[0].note(elicitation)
        elif all_ask:
            for other in unplaced[number:]:
                other.refuse(AMBIGUOUS)
            return
