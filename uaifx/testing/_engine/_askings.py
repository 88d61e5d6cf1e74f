"""A record of what a test's model was asked, and of what it gave."""

from collections.abc import Iterable

import attrs
import trio

from uaifx.llm import (
    Conversation,
    Message,
    ModelEvent,
    Request,
    TextDelta,
    Turn,
    TurnComplete,
)

from ._calls import CALLS, RunCalls
from ._referee import Referee


@attrs.define(eq=False)
class Asking:
    """One call of `stream`, with its retries."""

    request: Request
    scripted: Turn | None = None
    """The turn that the model last began to send, unless the script cut it short."""
    events: list[ModelEvent] = attrs.Factory(list)
    turn: Turn | None = None
    failed: bool = False
    after_failures: list["Asking"] = attrs.Factory(list)
    """Those that had failed when this one began. It may be a retry of one of them."""
    run: RunCalls | None = attrs.Factory(CALLS.get)
    task: trio.lowlevel.Task = attrs.Factory(trio.lowlevel.current_task)
    open_responses: int = 0
    flood: Iterable[object] = ()
    """While this lasts, the server has more to say."""

    @property
    def message(self) -> Message:
        return Conversation.fold(self.events).message


class Askings:
    def __init__(self, referee: Referee) -> None:
        self._referee = referee
        self.all: list[Asking] = []
        self.source: dict[int, Asking] = {}
        """Which turn an event came from, by the event's identity."""
        self.keys: set[str] = set()
        """The API keys that were used, which nothing may show."""

    def begin(self, request: Request) -> Asking:
        asking = Asking(request, after_failures=[one for one in self.all if one.failed])
        self.all.append(asking)
        return asking

    def saw(self, asking: Asking, event: ModelEvent) -> None:
        self.source[id(event)] = asking
        asking.events.append(event)
        if not isinstance(event, TurnComplete):
            return
        asking.turn = turn = event.turn
        streamed = "".join(one.text for one in asking.events if isinstance(one, TextDelta))
        whole = asking.scripted
        if whole is None or (turn.text, len(turn.tool_calls)) != (
            whole.text,
            len(whole.tool_calls),
        ):
            self._referee.report(4, f"A cut stream passed as the whole turn {turn.message}.")
        elif streamed != turn.text:
            self._referee.report(4, f"The turn {turn.text!r} was delivered as {streamed!r}.")
