"""What one search learns of the tools, to draw better examples as it goes.

Random calls seldom get far into a story such as order, pay, ship and refund. So the search keeps
the shortest way that it has found to each kind of outcome, and opens many examples with one. It
also keeps the values with which each tool got furthest. A plan replays without any of this.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from random import Random
from typing import NamedTuple, TypeAlias

import attrs

from uaifx.llm import Failure, Json, JsonObject, ToolResult

_MAX_OPENING = 7
_MOST_KEPT = 8
_FOR_SUCCESS = 2
_KINDS_OF_A_TOOL = 12
_PLAIN_WORD = re.compile(r"(?<![\w-])[a-z]+(?![\w-])")


class Planned(NamedTuple):
    """A call whose input may refer to earlier results."""

    tool: str
    input: JsonObject


Offer: TypeAlias = tuple[str, ...]
"""The names of the tools that a model may call."""

Opening: TypeAlias = tuple[Planned, ...]
"""Calls in a row. The earlier ones prepare for the last."""


class Outcome(NamedTuple):
    """What two calls share if they took the same path through their tool."""

    tool: str
    is_ok: bool
    sites: frozenset[Hashable]
    """Where it did I/O."""
    words: frozenset[str]
    """Those of its result, except for any that its input had."""

    @staticmethod
    def of(result: ToolResult, input: JsonObject, sites: Collection[Hashable]) -> "Outcome":
        said = result.reason if isinstance(result, Failure) else result.value
        words = _words_of(said) - _words_of(input)
        return Outcome(result.name, not isinstance(result, Failure), frozenset(sites), words)

    @property
    def progress(self) -> int:
        return 1 + _FOR_SUCCESS * self.is_ok + len(self.sites)


@attrs.define
class _Ways:
    shortest: list[Opening]
    times_seen: int = 0


@attrs.define
class _Record:
    """Of one tool."""

    least: int
    most: int = 0
    """The progress of the calls that succeeded and got furthest."""
    inputs: list[JsonObject] = attrs.Factory(list)
    """Some of theirs."""


class Experience:
    def __init__(self) -> None:
        self._ways: dict[Offer, dict[Outcome, _Ways]] = defaultdict(dict)
        self._records: dict[str, _Record] = {}

    def add(self, offer: Offer, opening: Opening, outcome: Outcome) -> None:
        record = self._records.setdefault(outcome.tool, _Record(outcome.progress))
        record.least = min(record.least, outcome.progress)
        if outcome.is_ok and outcome.progress > record.most:
            record.most, record.inputs = outcome.progress, []
        if outcome.is_ok and outcome.progress == record.most:
            record.inputs = [*record.inputs, opening[-1].input][-_MOST_KEPT:]
        known = self._ways[offer]
        is_full = outcome not in known and len(known) >= _KINDS_OF_A_TOOL * len(offer)
        if is_full or len(opening) > _MAX_OPENING:
            return
        ways = known.setdefault(outcome, _Ways([opening]))
        ways.times_seen += 1
        if len(opening) < len(ways.shortest[0]):
            ways.shortest = [opening]
        elif len(opening) == len(ways.shortest[0]) and opening not in ways.shortest:
            ways.shortest = [*ways.shortest, opening][-_MOST_KEPT:]

    def has_got_far(self, tool: str) -> bool:
        """Whether a call of it has succeeded after some I/O."""
        return tool in self._records and self._records[tool].most > 1 + _FOR_SUCCESS

    def proven(self, field: str) -> list[Json]:
        """Values of `field` that have got a tool further than others did."""
        choosy = (record for record in self._records.values() if record.most > record.least)
        return [input[field] for record in choosy for input in record.inputs if field in input]

    def opening(self, offer: Offer, dice: Random) -> Opening:
        """What lies deep and has seldom been seen is where there is most left to find."""
        if not (known := self._ways[offer]):
            return ()
        weights = [
            len(ways.shortest[0]) * outcome.progress**2 / ways.times_seen
            for outcome, ways in known.items()
        ]
        (ways,) = dice.choices([*known.values()], weights)
        *first, last = dice.choice(ways.shortest)
        # Some of the earlier calls may not be needed.
        if dice.random() < 0.4:
            first = [call for at, call in enumerate(first) if call not in first[:at]]
        if first and dice.random() < 0.15:
            del first[dice.randrange(len(first))]
        return (*first, last)


def _words_of(value: object) -> frozenset[str]:
    return frozenset(_PLAIN_WORD.findall(str(value)[:200].lower()))
