"""The model of every agent in a simulation. What it calls, and how it fails, is in the plan."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random

import trio

from uaifx.llm import (
    BaseLanguageModel,
    Finish,
    ForceTool,
    IncompleteError,
    Json,
    JsonObject,
    Model,
    ModelError,
    ModelTimeoutError,
    OverloadedError,
    Price,
    RateLimitError,
    Request,
    ToolCall,
    ToolDescriptor,
    Turn,
    TurnComplete,
    Usage,
    assistant,
    encode_json,
)
from uaifx.llm._relay import Relay, RelayedTurn

from .._engine._askings import Asking, Askings
from .._engine._scheduler import PLACE
from .._scripted import Script, deltas
from ._arguments import Arguments, heard_in, resolved, with_heard
from ._plan import Choices, Style
from ._timeline import Timeline

MODEL = Model(
    "simulated",
    "simulated",
    "simulated",
    "http://simulated.invalid",
    price=Price(input=1, output=1),
)

_MAX_TURNS = 6
_POSITIONS = "abcd"
_MAX_CALLS = 16
_FAILURES: dict[str, Callable[[str], ModelError]] = {
    "overloaded": OverloadedError,
    "rate_limit": RateLimitError,
    "timeout": ModelTimeoutError,
    "incomplete": IncompleteError,
}
_ANSWER_TOOL = "Give the final answer."


class SimulatedModel(BaseLanguageModel):
    def __init__(self, choices: Choices, askings: Askings, timeline: Timeline) -> None:
        self._choices = choices
        self._askings = askings
        self._timeline = timeline
        self.script: Script | None = None
        self.allowed: dict[str, dict[str, Sequence[Json]]] = {}
        self.offered: set[str] = set()
        self._requests: Counter[str] = Counter()
        self._turns: Counter[str] = Counter()
        self._calls = 0
        self._pools: dict[tuple[str, ...], list[tuple[ToolDescriptor, JsonObject]]] = {}
        self._arguments: Arguments | None = None

    def stream(self, request: Request, /) -> RelayedTurn:
        place = PLACE.get()

        async def answer(relay: Relay) -> Turn:
            asking = self._askings.begin(request)
            asking.open_responses += 1
            try:
                return await self._answer(place, asking, relay)
            except ModelError as error:
                asking.failed = True
                self._timeline.add(place, "model fails", error.kind)
                raise
            finally:
                asking.open_responses -= 1

        return RelayedTurn(answer)

    async def _answer(self, place: str, asking: Asking, relay: Relay) -> Turn:
        self._requests[place] += 1
        name, choose = f"{place} model{self._requests[place]}", self._choices.choose
        seconds = choose(
            f"{name} wait", lambda d, s: d.random() < s.slow / 2 and d.choice([0.01, 1])
        )
        kind = choose(
            f"{name} fails", lambda d, s: d.random() < s.model_failure and d.choice([*_FAILURES])
        )
        if seconds:
            self._timeline.add(place, "model waits", seconds)
        await trio.sleep(seconds or 0)
        if kind and kind != "incomplete":
            raise _FAILURES[kind]("The simulation made the model fail.")
        turn, error = self._turn(place, asking.request)
        asking.scripted = turn
        for event in deltas(turn):
            await relay.room()
            self._askings.saw(asking, event)
            relay.put([event])
        if error := error or (kind and _FAILURES[kind]("The simulation cut the reply.")):
            raise error
        await trio.lowlevel.checkpoint()
        self._askings.saw(asking, TurnComplete(turn))
        self._timeline.add(place, "model says", turn)
        return turn

    def _turn(self, place: str, request: Request) -> tuple[Turn, Exception | None]:
        if self.script and "/" not in place:
            return self.script.answer(request)
        tools = [tool for tool in request.tools if not tool.provider]
        self.offered.update(tool.name for tool in tools)
        calls = []
        if request.tool_choice != "none" and (self.script is None or "/" in place):
            calls = self._planned_calls(place, request, self._explored(request, tools))
        message = assistant(*calls) if calls else assistant(self._last_word(place, request, tools))
        finish: Finish = "tool_calls" if message.tool_calls else "stop"
        model = request.model
        return Turn(message, finish, Usage(10, 10), model=str(model), price=model.price), None

    def _explored(self, request: Request, tools: list[ToolDescriptor]) -> list[ToolDescriptor]:
        if isinstance(forced := request.tool_choice, ForceTool):
            tools = [tool for tool in tools if tool.name == forced.name]
        tools = [tool for tool in tools if tool.description != _ANSWER_TOOL]
        return [tool for tool in tools if tool.name in self.allowed] or tools

    def _planned_calls(
        self, place: str, request: Request, tools: list[ToolDescriptor]
    ) -> list[ToolCall]:
        """A turn that has no calls in the plan is skipped, so shrinking can drop an early one."""
        names, heard = {tool.name for tool in tools}, heard_in(request.messages)
        calls: list[ToolCall] = []
        while tools and not calls and (turn := self._turns[place]) < _MAX_TURNS:
            self._turns[place] += 1
            for at, letter in enumerate(_POSITIONS):

                def draw(dice: Random, style: Style, turn: int = turn, at: int = at) -> Json:
                    turns, width = (
                        min(n, 2) if "/" in place else n for n in (style.turns, style.width)
                    )
                    wanted = turn < turns and at < width and (at < 2 or dice.random() < 0.6)
                    if not wanted or self._calls >= _MAX_CALLS:
                        return None
                    tool, input = self._from_pool(dice, style, tools)
                    if tool.name not in self.allowed:
                        input = with_heard(dice, input, tool.parameters, heard)
                    return [tool.name, input]

                id = f"c{place.partition('/')[0]}_{turn}{letter}"
                if (chosen := self._choices.choose(f"{place}/{id}", draw)) and chosen[0] in names:
                    self._calls += 1
                    calls.append(ToolCall(id, chosen[0], copy.deepcopy(resolved(chosen[1], heard))))
        return calls

    def _from_pool(
        self, dice: Random, style: Style, tools: list[ToolDescriptor]
    ) -> tuple[ToolDescriptor, JsonObject]:
        """Turns repeat a few calls, since fresh arguments for each would seldom collide."""
        pool = self._pools.setdefault(tuple(tool.name for tool in tools), [])
        if len(pool) >= style.pool:
            return dice.choice(pool)
        unused = [tool for tool in tools if all(tool is not used for used, _ in pool)]
        tool = dice.choice(unused if unused and dice.random() < 0.6 else tools)
        self._arguments = self._arguments or Arguments(dice)
        input = self._arguments.fitting(tool.parameters, tool.description)
        given = {
            name: dice.choice(values) for name, values in self.allowed.get(tool.name, {}).items()
        }
        pool.append((tool, (input if isinstance(input, dict) else {}) | given))
        return pool[-1]

    def _last_word(
        self, place: str, request: Request, tools: list[ToolDescriptor]
    ) -> str | ToolCall:
        def fitting(schema: JsonObject) -> Json:
            name = f"{place} answer{self._requests[place]}"
            drawn = self._choices.choose(name, lambda dice, _: Arguments(dice).fitting(schema))
            return drawn or Arguments(Random(0)).fitting(schema)

        if request.output_schema is not None:
            return encode_json(fitting(request.output_schema.schema)).decode()
        wanted = [tool for tool in tools if tool.description == _ANSWER_TOOL]
        if isinstance(forced := request.tool_choice, ForceTool):
            wanted = [tool for tool in tools if tool.name == forced.name]
        elif request.tool_choice == "required":
            wanted = wanted or [tools[self._requests[place] % len(tools)]] * bool(tools)
        if not wanted or request.tool_choice == "none":
            return "Done."
        id = f"c{place.partition('/')[0]}_end{self._requests[place]}"
        return ToolCall(id, wanted[0].name, fitting(wanted[0].parameters))
