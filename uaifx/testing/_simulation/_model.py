"""The model of every agent in a simulation. What it says, and how it fails, is in the plan."""

import re
from collections.abc import Callable
from random import Random

from uaifx.llm import (
    BaseLanguageModel,
    Finish,
    ForceTool,
    IncompleteError,
    Message,
    Model,
    ModelError,
    ModelTimeoutError,
    OverloadedError,
    PartComplete,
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
from uaifx.structured._shape import Shape

from .._engine._askings import Asking, Askings
from .._engine._scheduler import PLACE
from .._scripted import Script, deltas
from ._arguments import planned_value
from ._explorer import Explorer
from ._hints import Hints
from ._plan import Choices, Style
from ._timeline import Timeline
from ._waits import Waits

MODEL = Model(
    "simulated",
    "simulated",
    "simulated",
    "http://simulated.invalid",
    price=Price(input=1, output=1),
)

_USAGE = Usage(10, 10)
_CUT = "incomplete"
_FAILURES: dict[str, Callable[[str], ModelError]] = {
    "overloaded": OverloadedError,
    "rate_limit": RateLimitError,
    "timeout": ModelTimeoutError,
    _CUT: IncompleteError,
}
_TAKES_THE_ANSWER = Shape(str).tool.description


class SimulatedModel(BaseLanguageModel):
    def __init__(
        self,
        choices: Choices,
        askings: Askings,
        timeline: Timeline,
        waits: Waits,
        hints: Hints,
        explorer: Explorer,
    ) -> None:
        self._choices = choices
        self._askings = askings
        self._timeline = timeline
        self._waits = waits
        self._hints = hints
        self._explorer = explorer
        self.script: Script | None = None
        self._undelivered: dict[str, tuple[Request, Turn]] = {}
        """By place. A retry gets the same reply, so that faults do not use up a script."""
        self._has_read: set[str] = set()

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
        name = self._choices.numbered(f"{place} model")
        if seconds := self._choices.choose(f"{name} wait", self._waits.model_delay):
            self._timeline.add(place, "model waits", seconds)
        await self._waits.sleep(seconds or 0)
        fault = self._choices.choose(f"{name} fails", _fault)
        if fault and fault != _CUT:
            raise _FAILURES[fault]("The simulation made the model fail.")
        turn, error = self._turn(place, name, asking.request)
        asking.scripted = turn
        for event in deltas(turn):
            await relay.room()
            self._askings.saw(asking, event)
            relay.put([event])
        if error is not None:
            raise error
        if fault:
            self._undelivered[place] = asking.request, turn
            raise IncompleteError("The simulation cut the reply.")
        relay.put([PartComplete(part, at) for at, part in enumerate(turn.message.parts)])
        self._askings.saw(asking, TurnComplete(turn))
        self._timeline.add(place, "model says", turn)
        return turn

    def _turn(self, place: str, name: str, request: Request) -> tuple[Turn, Exception | None]:
        earlier, turn = self._undelivered.pop(place, (None, None))
        if earlier is not None and turn is not None and earlier.messages == request.messages:
            return _from(request.model, turn.message), None
        script = None if "/" in place else self.script
        if script:
            return script.answer(request)
        if place not in self._has_read:
            self._has_read.add(place)
            self._hints.read(request)
        tools = _callable_in(request)
        explored = [tool for tool in tools if tool.description != _TAKES_THE_ANSWER]
        calls = self._explorer.next_calls(place, explored) if script is None else []
        said = assistant(*calls) if calls else assistant(self._last_word(name, request, tools))
        return _from(request.model, said), None

    def _last_word(
        self, name: str, request: Request, tools: list[ToolDescriptor]
    ) -> str | ToolCall:
        if (output := request.output_schema) is not None:
            return encode_json(planned_value(self._choices, f"{name} says", output.schema)).decode()
        wanted = [tool for tool in tools if tool.description == _TAKES_THE_ANSWER]
        if request.tool_choice == "required" or isinstance(request.tool_choice, ForceTool):
            wanted = wanted or tools
        if not wanted:
            return "Done."
        tool = wanted[len(self._askings.all) % len(wanted)]  # in turn, since one may end the run
        input = planned_value(self._choices, f"{name} says", tool.parameters)
        return ToolCall(re.sub(r"\W", "_", f"c{name}"), tool.name, input)


def _fault(dice: Random, style: Style) -> str | None:
    return dice.choice([*_FAILURES]) if dice.random() < style.model_failure else None


def _callable_in(request: Request) -> list[ToolDescriptor]:
    match request.tool_choice:
        case "none":
            return []
        case ForceTool(name=name):
            return [tool for tool in request.tools if tool.name == name]
    return [tool for tool in request.tools if not tool.provider]


def _from(model: Model, message: Message) -> Turn:
    finish: Finish = "tool_calls" if message.tool_calls else "stop"
    return Turn(message, finish, _USAGE, model=str(model), price=model.price)
