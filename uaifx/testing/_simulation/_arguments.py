"""Plain arguments that fit a schema, from so few values that two calls often meet."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import HypothesisException
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from uaifx.llm import Json, JsonObject, Message, Ok, decode_json, encode_json

from ..strategies import json_for

_HEARD = "$heard"
"""`{"$heard": n}` stands for a value from an earlier result, which may be a new id in every run."""

_ROUND = (1, 1, 2, 3, 5, 10, 20, 30, 50, 60, 60, 80, 100, 150, 500, 1000)
_QUOTED = re.compile(r"""["'`]([\w.@-]{1,30})["'`]""")
_FORMATS = {
    "date": ["2025-01-30", "2025-01-31"],
    "date-time": ["2025-01-31T14:00:00Z", "2025-01-31T15:00:00Z"],
    "time": ["14:00:00", "15:00:00"],
    "duration": ["PT1H", "P1D"],
    "email": ["a@example.com", "b@example.com"],
    "uri": ["https://example.com/a", "https://example.com/b"],
    "uuid": [f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2)],
}
_HARD = frozenset(
    [
        "allOf",
        "contains",
        "dependentRequired",
        "if",
        "minProperties",
        "multipleOf",
        "not",
        "pattern",
    ]
)
_MAX_DEPTH = 4


class Arguments:
    """For one run. A field often gets the value that its name had in another call."""

    def __init__(self, dice: Random) -> None:
        self._dice = dice
        self._used: dict[tuple[str, bytes], Json] = {}

    def fitting(self, schema: JsonObject, about: str = "") -> Json:
        self._root, self._about = schema, about
        return self._value(schema, 0)

    def _value(self, schema: Json, depth: int) -> Json:
        dice = self._dice
        if not isinstance(schema, dict):
            return "a"
        if "$ref" in schema:
            with suppress(Unresolvable):
                root = DRAFT202012.create_resource(self._root)
                target = Registry().resolver_with_root(root).lookup(schema["$ref"]).contents
                return self._value(target, depth + 1) if depth < 4 * _MAX_DEPTH else None
        if "const" in schema or schema.get("enum"):
            return dice.choice(schema.get("enum") or [schema["const"]])
        if _HARD & schema.keys():
            shared = {
                name: self._root[name] for name in self._root.keys() & {"$defs", "definitions"}
            }
            return dice.choice(_examples(encode_json(shared | schema)))
        if members := schema.get("anyOf") or schema.get("oneOf"):
            ends = depth >= _MAX_DEPTH and {"type": "null"} in members
            return None if ends else self._value(dice.choice(members), depth)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match dice.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth)
            case "integer" | "number" as number:
                return self._number(schema, whole=number == "integer")
            case "string":
                return self._string(schema)
            case "boolean":
                return dice.random() < 0.5
        return None

    def _object(self, schema: JsonObject, depth: int) -> JsonObject:
        made, required = {}, schema.get("required", ())
        fields = dict.fromkeys(required, True) | schema.get("properties", {})
        if not fields and isinstance(free := schema.get("additionalProperties"), dict):
            fields = {"a": free}
        for name, field in fields.items():
            if name in required or (depth < _MAX_DEPTH and self._dice.random() < 0.5):
                key = name, encode_json(_without_words(field))
                if key not in self._used or self._dice.random() < 0.5:
                    self._used[key] = self._value(field, depth + 1)
                made[name] = self._used[key]
        return made

    def _array(self, schema: JsonObject, depth: int) -> list[Json]:
        rest = schema.get("items", True)
        leading = rest if isinstance(rest, list) else schema.get("prefixItems", [])
        wanted = len(leading) or (self._dice.choice([0, 1, 1, 2, 2, 3]) * (depth < _MAX_DEPTH))
        count = min(max(wanted, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
        items = [self._value(one, depth + 1) for one in [*leading, *[rest] * count][:count]]
        if schema.get("uniqueItems"):
            return [item for at, item in enumerate(items) if item not in items[:at]]
        return items

    def _number(self, schema: JsonObject, *, whole: bool) -> float:
        dice, gap = self._dice, 1 if whole else 0.01
        low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + gap)
        high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - gap)
        edges = [edge for edge in (low, high) if math.isfinite(edge)]
        if whole:
            edges = [math.ceil(edge) if edge == low else math.floor(edge) for edge in edges]
        fits = [n for n in (*_ROUND, 0, -1, *schema.get("examples", ())) if low <= n <= high]
        if len(edges) == 2 and dice.random() < 0.3:
            return dice.randint(int(edges[0]), int(edges[1])) if whole else round(sum(edges) / 2, 2)
        return dice.choice(edges if edges and (not fits or dice.random() < 0.3) else fits)

    def _string(self, schema: JsonObject) -> str:
        if known := schema.get("examples") or _FORMATS.get(schema.get("format", "")):
            return str(self._dice.choice(known))
        quoted = _QUOTED.findall(schema.get("description", "")) or _QUOTED.findall(self._about)
        text = self._dice.choice(
            quoted if quoted and self._dice.random() < 0.9 else ["a", "a", "b"]
        )
        return text.ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]


def _without_words(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return schema
    return {name: rule for name, rule in schema.items() if name not in ("description", "title")}


@functools.lru_cache(maxsize=256)
def _examples(schema: bytes) -> list[Json]:
    """A few values for a schema that takes solving. A Hypothesis test cannot run inside another,
    except in a thread of its own."""
    found: list[Json] = []

    @settings(
        max_examples=6,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(json_for(decode_json(schema)))
    def collect(value: Json) -> None:
        found.append(value)

    with ThreadPoolExecutor(1) as thread, suppress(HypothesisException):
        thread.submit(collect).result()
    return sorted(found, key=lambda value: len(encode_json(value)))[:4] or [None]


def with_heard(
    dice: Random, input: JsonObject, schema: JsonObject, heard: list[Json]
) -> JsonObject:
    """`input`, with some free fields set to what an earlier result said, as a model would."""
    changed = dict(input)
    for name, value in input.items():
        field = _without_words(schema.get("properties", {}).get(name))
        alike = [at for at, one in enumerate(heard) if type(one) is type(value)]
        is_free = isinstance(field, dict) and field.keys() <= {"type", "default", "format"}
        if alike and is_free and dice.random() < (0.6 if type(value) is str else 0.3):
            changed[name] = {_HEARD: dice.choice(alike)}
    return changed


def resolved(input: JsonObject, heard: list[Json]) -> JsonObject:
    def value(one: Json) -> Json:
        if isinstance(one, dict) and one.keys() == {_HEARD}:
            return heard[min(one[_HEARD], len(heard) - 1)] if heard else "a"
        return one

    return {name: value(one) for name, one in input.items()}


def heard_in(messages: Sequence[Message]) -> list[Json]:
    """The numbers and single words in the results so far."""
    results = (one for message in messages for one in message.tool_results if isinstance(one, Ok))
    return [leaf for result in results for leaf in _leaves(result.value)]


def _leaves(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for item in [*(value.values() if isinstance(value, dict) else value)][:10]:
            yield from _leaves(item)
    elif type(value) is int or (type(value) is str and re.fullmatch(r"\S{0,60}\w", value)):
        yield value
