"""Chooses the calls that the model makes.

Fresh arguments for every call would seldom collide. So the turns of one example repeat a small pool
of calls, and a new call often differs from another in just one argument.
"""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

import attrs

from uaifx.llm import Json, JsonObject, ToolCall, ToolDescriptor, ToolResult

from ._arguments import Arguments, Unsatisfiable
from ._experience import Experience, Offer, Outcome, Planned
from ._hints import Hints
from ._plan import Choices, Style
from ._schemas import fits

_MAX_TURNS = 12
_MAX_CALLS = 16
_MAX_IN_A_SUB_AGENT = 2
_POSITIONS = "abcd"


@attrs.define
class _Repertoire:
    """For all agents of an example that have the same offer, so that their calls meet too."""

    pool: list[Planned] = attrs.Factory(list)
    prelude: list[Planned] = attrs.Factory(list)
    """What is left of the opening."""
    promising: list[Planned] = attrs.Factory(list)
    """The call that the opening leads up to, if there is one."""


@attrs.define
class _Agent:
    next_turn: int = 0
    free_turns: int = 0
    """Those that were not part of an opening."""
    succeeded: list[Planned] = attrs.Factory(list)


class _Made(NamedTuple):
    agent: _Agent
    offer: Offer
    planned: Planned
    input: JsonObject


class Explorer:
    def __init__(self, choices: Choices, hints: Hints, experience: Experience) -> None:
        self._choices = choices
        self._hints = hints
        self._experience = experience
        self.allowed: dict[str, dict[str, Sequence[Json]]] = {}
        self.offered: dict[str, ToolDescriptor] = {}
        self.can_call: dict[str, bool] = {}
        """Whether arguments were found, for each tool for which they were sought."""
        self.places: dict[str, str] = {}
        """That of each call, by its id."""
        self._agents: dict[str, _Agent] = {}
        self._repertoires: dict[Offer, _Repertoire] = {}
        self._made: dict[str, _Made] = {}
        self._arguments: Arguments | None = None

    def next_calls(self, place: str, offered: Sequence[ToolDescriptor]) -> list[ToolCall]:
        """A turn that has no calls in the plan is skipped, so shrinking can drop an early one."""
        self.offered |= {tool.name: tool for tool in offered}
        allowed = [
            _narrowed(one, self.allowed[one.name]) for one in offered if one.name in self.allowed
        ]
        tools = {tool.name: tool for tool in allowed or offered}
        agent = self._agents.setdefault(place, _Agent())
        calls: list[ToolCall] = []
        drawn: list[Planned] | None = None  # a turn is drawn whole, and planned call by call

        def draw(dice: Random, style: Style) -> Json:
            nonlocal drawn
            if drawn is None:
                drawn = self._draw_turn(dice, style, agent, tools, is_inner="/" in place)
            return [*drawn.pop(0)] if drawn else None

        while tools and not calls and agent.next_turn < _MAX_TURNS:
            for letter in _POSITIONS:
                name = f"{place}/{agent.next_turn}{letter}"
                if chosen := self._choices.choose(name, draw):
                    calls += self._call(name, Planned(*chosen), agent, tools)
            agent.next_turn += 1
            if drawn is not None and not calls:  # a replay would look at each later turn in vain
                agent.next_turn = _MAX_TURNS
        return calls

    def learn(self, place: str, result: ToolResult, sites: Collection[Hashable]) -> None:
        """The call at `place` has ended, after I/O at `sites`."""
        self._hints.hear(result)
        if (made := self._made.get(place)) is None:
            return
        outcome = Outcome.of(result, made.input, sites)
        if not self._choices.disturbed:
            self._experience.add(made.offer, (*made.agent.succeeded, made.planned), outcome)
        if outcome.is_ok:
            made.agent.succeeded.append(made.planned)

    def _call(
        self, place: str, planned: Planned, agent: _Agent, tools: dict[str, ToolDescriptor]
    ) -> list[ToolCall]:
        """There is none if the plan is for a run that went differently."""
        if planned.tool not in tools:
            return []
        try:
            input = self._hints.resolved(planned.input)
        except KeyError:
            return []
        schema = tools[planned.tool].parameters
        if input != planned.input and not fits(schema, input, schema):
            return []
        id = f"c{place.replace('/', '_')}"
        self.places[id] = place
        self._made[place] = _Made(agent, tuple(tools), planned, input)
        return [ToolCall(id, planned.tool, input)]

    def _draw_turn(
        self,
        dice: Random,
        style: Style,
        agent: _Agent,
        tools: dict[str, ToolDescriptor],
        is_inner: bool,
    ) -> list[Planned]:
        if (arguments := self._arguments) is None:
            arguments = self._arguments = Arguments(dice, self._hints, self._experience)
        if (offer := tuple(tools)) not in self._repertoires:
            self._repertoires[offer] = self._draw_repertoire(dice, offer, arguments)
        repertoire = self._repertoires[offer]
        self._choices.calm = bool(repertoire.prelude)
        if repertoire.prelude:
            return [repertoire.prelude.pop(0)]
        turns, width = style.turns, style.width
        if is_inner:
            turns, width = min(turns, _MAX_IN_A_SUB_AGENT), min(width, _MAX_IN_A_SUB_AGENT)
        if agent.free_turns >= turns or len(self._made) >= _MAX_CALLS:
            return []
        pool = repertoire.pool
        if agent.free_turns and dice.random() < 0.4:  # to make use of the last turn's results
            pool[:] = [call for call in pool if call in agent.succeeded and dice.random() < 0.7]
        agent.free_turns += 1
        calls = []
        for _ in range(width if width < 3 else dice.randint(2, width)):
            if len(pool) >= style.pool or (pool and dice.random() < 0.15):
                calls.append(dice.choice(pool))
                continue
            with suppress(Unsatisfiable):
                calls.append(self._draw_call(dice, tools, repertoire, arguments))
                pool.append(calls[-1])
        return calls

    def _draw_repertoire(self, dice: Random, offer: Offer, arguments: Arguments) -> _Repertoire:
        """The last call of an opening is played for others to follow, raced with, or varied."""
        opening = self._experience.opening(offer, dice) if dice.random() < 0.6 else ()
        for call in opening:
            arguments.remember(call.input)
        first, last = [*opening[:-1]], [*opening[-1:]]
        prelude, pool = dice.choice([([*opening], []), (first, last), (first, [])])
        return _Repertoire(pool, prelude, last)

    def _draw_call(
        self,
        dice: Random,
        tools: dict[str, ToolDescriptor],
        repertoire: _Repertoire,
        arguments: Arguments,
    ) -> Planned:
        models = [call for call in (*repertoire.pool, *repertoire.promising) if call.input]
        if models and dice.random() < 0.4:
            model = dice.choice(models)
            tool = tools[model.tool]
            input = arguments.varied(model.input, tool.parameters, tool.description)
        else:
            used = {call.tool for call in (*repertoire.pool, *repertoire.promising)}
            weights = [self._weight(tool, name in used) for name, tool in tools.items()]
            (tool,) = dice.choices([*tools.values()], weights)
            self.can_call.setdefault(tool.name, False)
            input = arguments.fitting(tool.parameters, tool.description)
        self.can_call[tool.name] = True
        return Planned(tool.name, input)

    def _weight(self, tool: ToolDescriptor, is_used: bool) -> float:
        """More arguments take more attempts to get right, above all until they once were."""
        fields = min(4, len(tool.parameters.get("properties", ())))
        effort = fields if self._experience.has_got_far(tool.name) else fields**2
        return (1 + effort) / (3 if is_used else 1)


def _narrowed(tool: ToolDescriptor, values: dict[str, Sequence[Json]]) -> ToolDescriptor:
    schema, listed = tool.parameters, {name: {"enum": given} for name, given in values.items()}
    fields = schema.get("properties", {}) | listed
    required = [*dict.fromkeys([*schema.get("required", ()), *values])]
    return attrs.evolve(tool, parameters=schema | {"properties": fields, "required": required})
