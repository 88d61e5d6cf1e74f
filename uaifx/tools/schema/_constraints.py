"""What `Annotated` adds to a type: constraints and a description."""

import math
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec
from typing_extensions import Doc

from uaifx.llm import Json, JsonObject

from ._effort import Effort, compile_pattern
from ._errors import misfit, show, unsupported
from ._formats import Formatted
from ._node import Definitions, Node, Recursive, Walk, Wrapper, unwrapped
from ._scalars import NULL
from ._unions import Union

_BOUNDS = {
    "gt": ("exclusiveMinimum", "greater than", operator.gt),
    "ge": ("minimum", "at least", operator.ge),
    "lt": ("exclusiveMaximum", "less than", operator.lt),
    "le": ("maximum", "at most", operator.le),
    "multiple_of": ("multipleOf", "a multiple of", lambda value, step: divides(step, value)),
}
_LENGTHS = {
    "min_length": ("min", "at least", operator.ge),
    "max_length": ("max", "at most", operator.le),
}
_LENGTH_KEYWORDS = {"string": "Length", "array": "Items", "object": "Properties"}


class Rule(NamedTuple):
    """`demand` completes "must ...". A rule that JSON Schema cannot state has no `keywords`."""

    demand: str
    holds: Callable[[Any], object] | None
    """None for a pattern, which draws on the walk's time."""
    keywords: JsonObject
    measures_length: bool = False


class Described(Wrapper):
    def __init__(self, target: Node, description: str) -> None:
        self.target = target
        self.description = description
        self.expected, self.family, self.hashable = target.expected, target.family, target.hashable

    def schema(self, definitions: Definitions) -> JsonObject:
        return self.target.schema(definitions) | {"description": self.description}


class Constrained(Wrapper):
    def __init__(self, target: Node, rule: Rule) -> None:
        self.target = target
        self.rule = rule
        self.expected, self.family, self.hashable = target.expected, target.family, target.hashable

    def schema(self, definitions: Definitions) -> JsonObject:
        schema = self.target.schema(definitions)
        if not self.rule.keywords:
            # Kept apart from the description, which an outer annotation may replace.
            schema[DEMANDS] = [*schema.get(DEMANDS, ()), f"Must {self.rule.demand}."]
        elif schema.keys() & self.rule.keywords.keys():
            schema.setdefault("allOf", []).append(dict(self.rule.keywords))
        else:
            schema.update(self.rule.keywords)
        return schema

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        decoded = self.target.decode(value, walk, depth)
        self._check(decoded, value, walk)
        return decoded

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        encoded = self.target.encode(value, walk, depth)
        self._check(value, encoded, walk)
        return encoded

    def _check(self, value: Any, written: Json, walk: Walk) -> None:
        holds = self.rule.holds or partial(Effort.of(walk).matches, self.rule.keywords["pattern"])
        try:
            if holds(value):
                return
            got = str(len(value)) if self.rule.measures_length else show(written)
        except (TypeError, ValueError) as error:  # such as a naive time against an aware bound
            got = f"{show(written)} ({error})"
        raise misfit(f"must {self.rule.demand}, got {got}")


DEMANDS = "\0demands"


def state_demands(schema: Json) -> None:
    """Move the rules that have no keyword into the descriptions of a finished schema."""
    if isinstance(schema, dict):
        if DEMANDS in schema:
            sentences = [schema.get("description"), *schema.pop(DEMANDS)]
            schema["description"] = " ".join(filter(None, sentences))
        schema = list(schema.values())
    if isinstance(schema, list):
        for child in schema:
            state_demands(child)


def annotate(node: Node, metadata: Iterable[object], where: str, label: str) -> Node:
    """Apply the metadata of `Annotated`. What belongs to other libraries is passed over."""
    description = ""
    for name, argument in _read(metadata, where):
        if name == "description":
            description = argument
        elif name == "unit":
            description = f"{description} (in {argument})" if description else f"In {argument}."
        elif (constrained := _constrain(node, name, argument)) is not None:
            node = constrained
        else:
            raise unsupported(where, f"the constraint {name}={argument!r} cannot apply to {label}")
    return Described(node, description) if description else node


def _read(metadata: Iterable[Any], where: str) -> Iterator[tuple[str, Any]]:
    # Whoever uses its markers has imported it.
    markers = sys.modules.get("annotated_types")
    for item in metadata:
        if isinstance(item, str):
            yield "description", item
        elif isinstance(item, Doc):
            yield "description", item.documentation
        elif isinstance(item, msgspec.Meta) and not item.extra_json_schema:
            for name in (*_BOUNDS, *_LENGTHS, "pattern", "tz", "description"):
                if (argument := getattr(item, name)) is not None:
                    yield name, argument
        elif markers and isinstance(item, markers.GroupedMetadata):
            yield from _read(item, where)
        elif markers and isinstance(item, markers.Predicate):
            yield "predicate", item.func
        elif markers and isinstance(item, markers.Not):
            yield "predicate", item
        elif markers and isinstance(item, markers.Timezone) and item.tz in (None, ...):
            yield "tz", item.tz is ...
        elif markers and (names := _marker_arguments(item, markers)):
            yield from ((name, getattr(item, name)) for name in names)
        elif isinstance(item, re.Pattern | msgspec.Meta) or (
            markers and isinstance(item, markers.BaseMetadata)
        ):
            raise unsupported(
                where, f"{item!r} would not be enforced; use annotated_types or msgspec.Meta"
            )


def _marker_arguments(item: object, markers: Any) -> list[str]:
    if not isinstance(item, markers.BaseMetadata):
        return []
    return [name for name in (*_BOUNDS, *_LENGTHS, "unit") if hasattr(item, name)]


def _constrain(node: Node, name: str, argument: Any) -> Node | None:
    """None if the constraint cannot apply. On a union it binds every member but `None`."""
    if isinstance(node, Recursive) and hasattr(node, "target"):
        return _constrain(node.target, name, argument)
    if isinstance(node, Described):
        target = _constrain(node.target, name, argument)
        return target and Described(target, node.description)
    if isinstance(node, Union):
        members = [m if m is NULL else _constrain(m, name, argument) for m in node.members]
        return None if None in members else Union(filter(None, members))
    rule = _rule(unwrapped(node), name, argument)
    return rule and Constrained(node, rule)


def _rule(node: Node, name: str, argument: Any) -> Rule | None:
    if name in _BOUNDS:
        return _bound(node, name, argument)
    if name in _LENGTHS and node.family in _LENGTH_KEYWORDS:
        if type(argument) is not int or argument < 0:
            return None
        prefix, words, compare = _LENGTHS[name]
        return Rule(
            f"have a length of {words} {argument}",
            lambda value: compare(len(value), argument),
            {prefix + _LENGTH_KEYWORDS[node.family]: argument},
            measures_length=True,
        )
    if name == "pattern" and node.family == "string":
        compile_pattern(argument)
        return Rule(f"match {argument}", None, {"pattern": argument})
    if name == "tz" and isinstance(node, Formatted) and node.cls in (datetime, time):
        return Rule(
            "have a UTC offset" if argument else "have no UTC offset",
            lambda value: (value.utcoffset() is not None) == argument,
            {},
        )
    if name == "predicate":
        return Rule(f"satisfy {_predicate_name(argument)}", argument, {})
    return None


def _bound(node: Node, name: str, limit: Any) -> Rule | None:
    keyword, words, compare = _BOUNDS[name]
    is_number = type(limit) in (int, float, Decimal) and Decimal(limit).is_finite()
    if name == "multiple_of" and not (is_number and limit > 0):
        return None
    if node.family == "number" and is_number:
        if isinstance(limit, Decimal):
            limit = int(limit) if limit == math.floor(limit) else float(limit)
        return Rule(f"be {words} {limit}", lambda value: compare(value, limit), {keyword: limit})
    if node.family == "ordered" and isinstance(node, Formatted):
        if node.cls is Decimal and is_number:
            limit = Decimal(str(limit))
        if type(limit) is node.cls and (is_number or node.cls is not Decimal):
            return Rule(f"be {words} {node.write(limit)}", lambda value: compare(value, limit), {})
    return None


def divides(step: float | Decimal, value: float | Decimal) -> bool:
    from fractions import Fraction

    # By their decimal digits, so that 0.3 is a multiple of 0.1.
    exact = (Fraction(repr(float(n)) if isinstance(n, float) else n) for n in (value, step))
    return not operator.mod(*exact)


def _predicate_name(predicate: Any) -> str:
    if type(predicate).__name__ == "Not":
        return f"not {_predicate_name(predicate.func)}"
    name = getattr(predicate, "__name__", "")
    return name if name.isidentifier() else "a further check"
