"""Gets one turn from the model, in whichever way it supports, and within its window."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from uaifx.effect import Env, service
from uaifx.llm import ContextLengthError, LanguageModel, Message, Request, Turn, UnsupportedError
from uaifx.llm._language_model import bill_payers
from uaifx.llm._relay import Relay
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Bill
from uaifx.structured._shape import Shape
from uaifx.tools import Toolkit

from ._compaction import Window, summarise
from ._decisions import Verdict, phrasings, request_for_step

_MAX_REFUSALS = 6


@attrs.define(eq=False)
class Asker:
    """Asks for the turns of one run. Every loop of ours asks with this."""

    env: Env[Any]
    request: Request
    toolkit: Toolkit[Any]
    shape: Shape | None
    on_bill: Callable[[Bill], None]
    """Is told of each request for a summary."""
    on_summary: Callable[[Message], Awaitable[None]]
    """Must add the summary to the end of the history."""
    _window: Window | None = attrs.field(
        default=attrs.Factory(lambda self: Window.of(self.env, self.request), takes_self=True),
        init=False,
    )

    async def next_turn(
        self, relay: Relay, history: Sequence[Message], steps_taken: int, last: Verdict
    ) -> Turn:
        """With `Compaction` it first makes room, and makes more if the request is refused."""

        def requests() -> list[Request]:
            request = request_for_step(self.request, self.toolkit, self.env, history, steps_taken)
            return phrasings(request, self.shape, last)

        ways = requests()
        if (window := self._window) is None:
            return await self._ask(relay, ways)
        plan, refusals = window.plan(ways[0], history), 0
        while True:
            if plan is not None:
                summary = await summarise(self.env, self.request, window, plan, self._count)
                await self.on_summary(summary)
                history = (*history, summary)
                ways = requests()
            try:
                turn = await self._ask(relay, ways)
            except ContextLengthError as error:
                window.refused(ways[0])
                plan, refusals = window.plan(ways[0], history), refusals + 1
                if plan is None or refusals == _MAX_REFUSALS:
                    raise
                relay.start_over(error)
            else:
                window.answered(ways[0], turn)
                return turn

    async def _ask(self, relay: Relay, ways: Sequence[Request]) -> Turn:
        try:
            turn = await relay.ask(service(self.env, LanguageModel).stream(ways[0]))
        except UnsupportedError:  # nothing was sent
            if len(ways) == 1:
                raise
            return await self._ask(relay, ways[1:])
        bill_payers(self.env, turn)
        return turn

    def _count(self, turn: Turn) -> None:
        self.on_bill(bill_of(turn))
        bill_payers(self.env, turn)
