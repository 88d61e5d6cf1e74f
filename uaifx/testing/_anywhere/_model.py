"""A trial's model: the real `Client`, a faulty network and a script, with a record of each turn."""

import functools
import random
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

import attrs
import httpx

from uaifx.client import Client
from uaifx.effect import MissingRequirement, Schedule, Secret
from uaifx.llm import (
    BaseLanguageModel,
    LanguageModel,
    Message,
    ModelError,
    ModelEvent,
    Request,
    TextDelta,
    Turn,
    assistant,
)
from uaifx.wire import find_key

from .._chat_server import delta_chunk, response_for
from .._engine._askings import Asking, Askings
from .._faults import Cut, Fault, FaultyTransport, Refuse, Reset, Stall, random_faults
from .._scripted import Script, ScriptLine
from .._server import ScriptedServer, serve
from ._plan import PlanReferee

_KEY = "sk-cancel-anywhere-0123456789"
_MODEL = attrs.evolve(ScriptedServer.model, api_key=Secret(_KEY))
_MIN_KEY_CHARS = 8
_FAULT_RATE = 0.25
_MID_STREAM: dict[str, Callable[[int], Fault]] = {"reset": Reset, "cut": Cut, "hang": Stall}
_SPARE = Turn(assistant("Done."))
_FILLER = delta_chunk(TextDelta("more "))


class TrialModel(BaseLanguageModel):
    def __init__(
        self, referee: PlanReferee, askings: Askings, replies: Sequence[ScriptLine]
    ) -> None:
        self._referee = referee
        self._askings = askings
        askings.keys.add(_KEY)
        self.is_over = False
        self.client = Client(
            transport=_Server(referee, Script(replies), askings.all),
            retry=Schedule.fixed(1).take(1),
        )

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        if self.is_over:
            raise StaleModel
        if (key := find_key(request.model)) and len(key.reveal()) >= _MIN_KEY_CHARS:
            self._askings.keys.add(key.reveal())
        asking = self._askings.begin(request)
        routed = request.evolve(
            model=_MODEL,
            tools=[tool for tool in request.tools if not tool.provider],
            tool_choice=None,
            reasoning=None,
            headers={"x-asking": str(len(self._askings.all) - 1)},
        )
        return _Watched(self.client.stream(routed), asking, self._askings)

    async def still_works(self, history: Sequence[Message]) -> None:
        request = Request(_MODEL, messages=history, prompt="Still there?")
        try:
            await self.client.generate(request)
        except ModelError as error:
            self._referee.report(1, "The client no longer works.", error)


class StaleModel(MissingRequirement):
    def __init__(self) -> None:
        super().__init__({LanguageModel: ()})

    def __str__(self) -> str:
        return "This model belongs to an earlier trial. Something kept it outside the Env."


class _Watched:
    """Not a generator, which would be one more thing that could be left behind."""

    _events: AsyncIterator[ModelEvent]

    def __init__(
        self,
        block: AbstractAsyncContextManager[AsyncIterable[ModelEvent]],
        asking: Asking,
        askings: Askings,
    ) -> None:
        self._block = block
        self._asking = asking
        self._askings = askings

    async def __aenter__(self) -> Self:
        self._events = aiter(await self._block.__aenter__())
        return self

    async def __aexit__(self, *how: Any) -> None:
        await self._block.__aexit__(*how)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        try:
            event = await anext(self._events)
        except ModelError:
            self._asking.failed = True
            raise
        self._askings.saw(self._asking, event)
        return event


class _Server(httpx.AsyncBaseTransport):
    def __init__(self, referee: PlanReferee, script: Script, askings: Sequence[Asking]) -> None:
        self._referee = referee
        self._script = script
        self._askings = askings
        self._said: list[tuple[Request, Turn]] = []
        self._random = random_faults(referee.plan.seed, _FAULT_RATE * referee.plan.has_mishaps)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if "x-asking" not in request.headers:
            return self._serve(Asking(Request(_MODEL)), _SPARE, None)
        asking = self._askings[int(request.headers["x-asking"])]
        fault, upset = next(self._random), self._referee.due("request")
        answer = functools.cache(lambda: self._answer(asking.request))  # only if it gets through
        if upset in ("429", "401"):
            fault = Refuse(int(upset), message=f"No, says the holder of {_KEY}.")
        elif upset is not None:
            fault = _MID_STREAM[upset](self._byte_to_strike(response_for(*answer()).chunks))
        healthy = httpx.MockTransport(lambda _: self._serve(asking, *answer()))
        return await FaultyTransport(healthy, fault).handle_async_request(request)

    def _byte_to_strike(self, chunks: Sequence[bytes]) -> int:
        """With seed 0 it lies just after the first event, which a retry would then repeat."""
        if (plan := self._referee.plan).seed == 0:
            return sum(map(len, chunks[:1]))
        return random.Random(repr(plan)).randint(0, sum(map(len, chunks)))

    def _answer(self, request: Request) -> tuple[Turn, Exception | None]:
        """A retry gets the same reply, so that faults do not use up the script."""
        for earlier, turn in self._said:
            if (earlier.system, earlier.messages) == (request.system, request.messages):
                return turn, None
        if not self._script and self._referee.plan.disturbs:
            return _SPARE, None
        turn, error = self._script.answer(request)
        if error is None:
            self._said.append((request, turn))
        return turn, error

    def _serve(self, asking: Asking, turn: Turn, error: Exception | None) -> httpx.Response:
        asking.scripted = turn if error is None else None
        response = response_for(turn, error)

        def chunks() -> Iterator[bytes]:
            for chunk in response.chunks:
                yield from (_FILLER for _ in asking.flood)
                yield chunk

        # A reader that is to stall must get its event before the reply is over.
        pause = 0.001 if self._referee.plan.upset == "stall" else 0

        def closed() -> None:
            asking.open_responses -= 1

        served = serve(response, chunks(), closed, pause)
        asking.open_responses += 1
        return served
