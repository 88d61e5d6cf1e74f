"""Unions: the first member that fits exactly, or else the first that fits with tolerance."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from uaifx.llm import Json, JsonObject

from ._dynamic import ANYTHING
from ._errors import Misfit, WrongKind, WrongTag, one_of, show
from ._node import Definitions, Node, Walk, unwrapped
from ._records import Record
from ._scalars import NULL, NUMBER, Choice


class Union(Node):
    def __init__(self, members: Iterable[Node]) -> None:
        flat = (m.members if isinstance(m, Union) else [m] for m in members)
        self.members: list[Node] = list(dict.fromkeys(m for group in flat for m in group))
        self.expected = " or ".join(dict.fromkeys(member.expected for member in self.members))
        self.hashable = any(member.hashable for member in self.members)
        self._nullable = NULL in self.members
        # `float` takes integers too and `Any` takes everything, so they must not come first.
        self._trials = sorted(
            (member for member in self.members if member is not NULL),
            key=lambda member: {NUMBER: 1, ANYTHING: 2}.get(unwrapped(member), 0),
        )

    def schema(self, definitions: Definitions) -> JsonObject:
        schemas = [member.schema(definitions) for member in self.members]
        return {} if {} in schemas else {"anyOf": schemas}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        return self._convert("decode", value, walk, depth)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        return self._convert("encode", value, walk, depth)

    def _convert(self, direction: str, value: Any, walk: Walk, depth: int) -> Any:
        if value is None and self._nullable:
            return None
        if len(self._trials) == 1:
            try:
                return getattr(self._trials[0], direction)(value, walk, depth)
            except WrongKind as error:
                raise self._explain(direction, value, {self._trials[0]: error}) from None

        # Without this memo, members that share a recursive field would each search it again, at
        # every level. It keeps the verdict and not the result, which two places must not share,
        # and it keeps the value so that no other can take its id.
        key = (self, id(value), walk.tolerant)
        if key in walk.memo:
            _, member, verdict = walk.memo[key]
            if member is None:
                raise verdict.with_traceback(None)
            return getattr(member, direction)(value, verdict, depth)

        members = self._candidates(value, walk) if direction == "decode" else self._trials
        passes = [Walk(False, walk.memo), walk] if walk.tolerant and len(members) > 1 else [walk]
        failures: dict[Node, Misfit] = {}
        for attempt in passes:
            for member in members:
                try:
                    result = getattr(member, direction)(value, attempt, depth)
                except Misfit as error:
                    failures[member] = error.with_traceback(None)
                else:
                    walk.memo[key] = (value, member, attempt)
                    return result
        failure = self._explain(direction, value, failures)
        walk.memo[key] = (value, None, failure)
        raise failure

    @cached_property
    def _tag(self) -> tuple[str, dict[Node, Choice]] | None:
        """A field that is a fixed choice in every class. Lazy, as members may be recursive."""
        records = {m: record for m in self._trials if isinstance(record := unwrapped(m), Record)}
        tags = []
        for name in next(iter(records.values())).nodes if len(records) > 1 else ():
            choices = {
                member: choice
                for member, record in records.items()
                if isinstance(choice := unwrapped(record.nodes.get(name, NULL)), Choice)
            }
            if len(choices) == len(records):
                tags.append((name, choices))
        return max(tags, key=lambda tag: len({c.expected for c in tag[1].values()}), default=None)

    def _candidates(self, value: Json, walk: Walk) -> Sequence[Node]:
        """The members that the value's tag does not rule out."""
        if self._tag is None or type(value) is not dict:
            return self._trials
        name, choices = self._tag
        if value.get(name) is None:
            return self._trials
        return [m for m in self._trials if m not in choices or _fits(choices[m], value[name], walk)]

    def _explain(self, direction: str, value: Any, failures: dict[Node, Misfit]) -> Misfit:
        near = [error for error in failures.values() if not isinstance(error, WrongKind)]
        if direction == "decode" and self._tag is not None and type(value) is dict:
            name, choices = self._tag
            expected = one_of(dict.fromkeys(v for c in choices.values() for v in c.values))
            if not near:
                return Misfit(((name,), f"expected {expected}, got {show(value.get(name))}"))
            if name not in value and all(_mentions(error, name) for error in near):
                return Misfit(((name,), f"missing, expected {expected}"))
        if near:
            return min(near, key=_distance)
        kinds = [error.expected for error in failures.values() if isinstance(error, WrongKind)]
        return WrongKind(" or ".join(dict.fromkeys(kinds + ["null"] * self._nullable)), value)


def _mentions(error: Misfit, name: str) -> bool:
    return any(steps == (name,) for steps, _ in error.problems)


def _fits(choice: Choice, value: Json, walk: Walk) -> bool:
    try:
        choice.decode(value, walk, 0)
    except Misfit:
        return False
    return True


def _distance(error: Misfit) -> tuple[bool, int, int]:
    """The member that was meant has the fewest problems among its own fields."""
    own = sum(len(steps) <= 1 for steps, _ in error.problems)
    return isinstance(error, WrongTag), own, len(error.problems)
