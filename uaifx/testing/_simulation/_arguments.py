"""Arguments that fit a schema, from so few values that two calls often meet."""

import functools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from random import Random

from uaifx.llm import Json, JsonObject

from ._experience import Experience
from ._hints import HEARD, Hint, Hints, notable_in
from ._plan import Choices
from ._schemas import SAMPLES, fits, solutions, target_of

_ROUND_NUMBERS = (1, 1, 1, 2, 2, 3, 5, 10, 20, 30, 50, 60, 60, 80, 100, 150, 500, 1000, 0, -1)
_ANY_NAMES = ("a", "b")
_MAX_DEPTH = 4
_ATTEMPTS = 5
_ATTEMPTS_IN_ALL = 20
"""Rules such as `not` and `if` are met by trying again."""
_RELATED = 5
"""How much likelier a hint is for a field whose name it shares."""
_PROVEN = 8
"""And how much likelier if one of its values has served in that field."""


class Unsatisfiable(Exception):
    """No value was found that fits."""


class Arguments:
    """For one example. It keeps to a few values of each hint, and a field often gets the value
    that its name had in another call. A value may hold references: see `Hints.resolved`."""

    def __init__(self, dice: Random, hints: Hints, experience: Experience) -> None:
        self._dice = dice
        self._hints = hints
        self._experience = experience
        self._last: dict[str, Json] = {}
        """By the name of a field."""
        self._opened: set[str] = set()
        """The fields that an opening has given a value."""
        self._sources: dict[str, str] = {}
        """The label of the hint that a field's value last came from."""
        self._casts: dict[tuple[str, int], list[int]] = {}
        self._root: JsonObject = {}
        self._about = ""
        self._taken: list[Json] = []
        """The names in the value that is being made. Money seldom goes from Ann to Ann."""

    def fitting(self, schema: JsonObject, about: str = "") -> Json:
        """`about` describes the tool. Raises `Unsatisfiable`."""
        self._root, self._about = schema, about
        for _ in range(_ATTEMPTS_IN_ALL):
            self._taken = []
            with suppress(Unsatisfiable):
                if self._fits(schema, value := self._value(schema, "", 0)):
                    return value
            self._last.clear()
            self._casts.clear()
        raise Unsatisfiable

    def varied(self, input: JsonObject, schema: JsonObject, about: str) -> Json:
        """`input` with another value for one field, or with the values of two exchanged."""
        dice, self._root, self._about = self._dice, schema, about
        name, other = dice.choice([*input]), dice.choice([*input])
        self._taken = [*input.values()]
        if input[name] != input[other] and type(input[name]) is type(input[other]):
            exchanged = input | {name: input[other], other: input[name]}
            if dice.random() < 0.3 and self._fits(schema, exchanged):
                return exchanged
        for _ in range(_ATTEMPTS):
            changed = input | {
                name: self._value(schema.get("properties", {}).get(name, True), name, 1)
            }
            if changed != input and self._fits(schema, changed):
                return changed
            self._casts.clear()
        return self.fitting(schema, about)

    def _fits(self, schema: Json, value: Json) -> bool:
        try:
            return fits(schema, self._hints.resolved(value), self._root)
        except KeyError:
            return False

    def remember(self, input: JsonObject) -> None:
        self._last |= input
        self._opened |= input.keys()

    def _value(self, schema: Json, name: str, depth: int) -> Json:
        dice = self._dice
        if schema is False or depth > 4 * _MAX_DEPTH:
            raise Unsatisfiable
        if schema is True:
            schema = {}
        if "$ref" in schema:
            rest = _without(schema, "$ref")
            return self._value(_both(rest, target_of(schema["$ref"], self._root)), name, depth + 1)
        if members := schema.get("allOf"):
            rest = _both(_without(schema, "allOf"), members[0])
            return self._value(_both(rest, {"allOf": members[1:]}), name, depth + 1)
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return self._another(schema["enum"])
        if members := schema.get("anyOf") or schema.get("oneOf"):
            ends = depth >= _MAX_DEPTH and {"type": "null"} in members
            chosen = _both(_without(schema, "anyOf", "oneOf"), dice.choice(members))
            return None if ends else self._value(chosen, name, depth + 1)
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match dice.choice(kind) if isinstance(kind, list) else kind:
            case "object":
                return self._object(schema, name, depth)
            case "array":
                return self._array(schema, name, depth)
            case "integer" | "number" as number:
                return self._number(schema | {"type": number}, name)
            case "string":
                return self._string(schema | {"type": "string"}, name)
            case "boolean":
                return dice.random() < 0.5
        return None

    def _object(self, schema: JsonObject, name: str, depth: int) -> JsonObject:
        required = schema.get("required", ())
        fields = dict.fromkeys(required, True) | schema.get("properties", {})
        if not fields and isinstance(free := schema.get("additionalProperties"), dict):
            key = self._hints.resolved(self._string({"type": "string"}, name))
            fields = {key: free}
        return {
            key: self._field(field, key, depth + 1)
            for key, field in fields.items()
            if key in required or (depth < _MAX_DEPTH and self._dice.random() < 0.6)
        }

    def _field(self, schema: Json, name: str, depth: int) -> Json:
        chance = 0.2 if depth > 1 else 0.8 if name in self._opened else 0.5
        repeats = name in self._last and self._dice.random() < chance
        if not (repeats and self._fits(schema, self._last[name])):
            self._last[name] = self._value(schema, name, depth)
        self._taken.append(self._last[name])
        return self._last[name]

    def _array(self, schema: JsonObject, name: str, depth: int) -> list[Json]:
        rest = schema.get("items", True)
        leading = rest if isinstance(rest, list) else schema.get("prefixItems", [])
        wanted = self._dice.choice([0, 1, 1, 2, 2, 2, 3]) if depth < _MAX_DEPTH else 0
        count = max(len(leading) or wanted, schema.get("minItems", 0))
        if "maxItems" in schema:
            count = min(count, schema["maxItems"])
        items = [self._value(one, name, depth + 1) for one in [*leading, *[rest] * count][:count]]
        if schema.get("uniqueItems"):
            return [item for at, item in enumerate(items) if item not in items[:at]]
        return items

    def _number(self, schema: JsonObject, name: str) -> Json:
        """A limit is passed by one amount that is just over it, or by two that are each under."""
        dice, is_whole = self._dice, schema["type"] == "integer"
        edges = _edges_of(schema, is_whole)
        own = [Hint("round", _ROUND_NUMBERS, 5), Hint("edges", edges, 1.5 * len(edges))]
        if len(edges) == 2:
            own.append(Hint("between", [dice.uniform(*edges) for _ in range(2)], 2))
        for _ in range(_ATTEMPTS):
            hint = self._hint_for(schema, name, own)
            if hint.is_heard and dice.random() < 0.8:
                number = self._one_of(hint)
            else:
                number = dice.choice(hint.values)
                if hint not in own:
                    number = dice.choice([number, number, number * 0.6, number / 2, number + 1])
                number = _rounded(number, schema.get("multipleOf"), is_whole)
            if self._fits(schema, number):
                return number
        return self._solved(schema)

    def _string(self, schema: JsonObject, name: str) -> Json:
        made_up = [text.ljust(schema.get("minLength", 0), "a") for text in _ANY_NAMES]
        own = [Hint("any", SAMPLES.get(schema.get("format", ""), made_up), 1.5)]
        for _ in range(_ATTEMPTS):
            if self._fits(schema, text := self._one_of(self._hint_for(schema, name, own))):
                return text
        return self._solved(schema)

    def _hint_for(self, schema: JsonObject, name: str, own: list[Hint]) -> Hint:
        is_text = schema["type"] == "string"
        given = [*schema.get("examples", ()), *notable_in(schema.get("description", ""))]
        described = [(f"{name} given", given, 4), ("about", notable_in(self._about), 4)]
        hints = [*own, *self._hints.of_type(text=is_text)]
        for label, values, weight in described:
            wanted = (str,) if is_text else (int, float)
            hints.append(Hint(label, [one for one in values if type(one) in wanted], weight))
        hints = [hint for hint in hints if hint.values]
        # `source` and `target` are likely to name the same kind of thing.
        earlier = self._sources.get(name, self._sources.get(schema["type"]))
        same = [hint for hint in hints if hint.label == earlier]
        if same and self._dice.random() < 0.25:
            hint = same[0]
        else:
            proven = self._experience.proven(name)
            others = {label for field, label in self._sources.items() if field != name}
            weights = [
                _weight(one, name, proven) / (2 if one.label in others else 1) for one in hints
            ]
            (hint,) = self._dice.choices(hints, weights)
        self._sources[name] = self._sources[schema["type"]] = hint.label
        return hint

    def _one_of(self, hint: Hint) -> Json:
        count = len(hint.values)
        if (key := (hint.label, count)) not in self._casts:
            size = min(count, self._dice.choice([1, 2, 2, 3]))
            self._casts[key] = self._dice.sample(range(count), size)
        return self._another(
            [
                {HEARD: [hint.label, at]} if hint.is_heard else hint.values[at]
                for at in self._casts[key]
            ]
        )

    def _another(self, values: Sequence[Json]) -> Json:
        others = [value for value in values if value not in self._taken]
        return self._dice.choice(others if others and self._dice.random() < 0.7 else values)

    def _solved(self, schema: JsonObject) -> Json:
        if not (found := solutions(schema)):
            raise Unsatisfiable
        return self._dice.choice(found)


def planned_value(choices: Choices, name: str, schema: JsonObject) -> Json:
    """An answer that fits `schema`. Without a choice in the plan, it is always the same one."""

    def fitting(dice: Random) -> Json:
        try:
            return Arguments(dice, Hints(), Experience()).fitting(schema)
        except Unsatisfiable:
            return None  # which is then refused, as any wrong answer is

    chosen = choices.choose(name, lambda dice, style: [fitting(dice)])
    return chosen[0] if chosen else fitting(Random(0))


def _without(schema: JsonObject, *keywords: str) -> JsonObject:
    return {keyword: rule for keyword, rule in schema.items() if keyword not in keywords}


def _both(one: Json, other: Json) -> Json:
    """Roughly the rules of both. What is made from them is checked against the real ones."""
    if not isinstance(one, dict) or not isinstance(other, dict):
        return other if one is True else one if other is True else False
    merged = one | other
    for keyword in one.keys() & other.keys() & {"required", "allOf"}:
        merged[keyword] = [*one[keyword], *other[keyword]]
    if "properties" in one and "properties" in other:
        merged["properties"] = one["properties"] | other["properties"]
    return merged


def _edges_of(schema: JsonObject, is_whole: bool) -> list[float]:
    gap = 1 if is_whole else 0.01
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + gap)
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - gap)
    return [edge for edge in (low, high) if abs(edge) < 2**63]


def _rounded(number: float, step: float | None, is_whole: bool) -> float:
    if step:
        number = round(number / step) * step
    return math.ceil(number) if is_whole else round(number, 2)


@functools.lru_cache(maxsize=4096)
def _stems(name: str) -> frozenset[str]:
    return frozenset(word[:4] for word in re.findall(r"[a-z]{2,}", name.lower()))


def _weight(hint: Hint, field: str, proven: list[Json]) -> float:
    """`order_id` is related to `orders`, to `place_order` and to `"order-7"`."""
    is_related = not _stems(field).isdisjoint(_stems(f"{hint.label} {hint.values[0]}"))
    if hint.is_heard:
        is_proven = any({HEARD: [hint.label, at]} in proven for at in range(len(hint.values)))
    else:
        is_proven = any(isinstance(value, str) and value in proven for value in hint.values)
    return hint.weight * (_RELATED if is_related else 1) * (_PROVEN if is_proven else 1)
