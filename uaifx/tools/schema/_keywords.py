"""`jsonschema`'s validators, with the keywords replaced that are wrong or can take for ever."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeAlias

import jsonschema

from uaifx.llm import Json, JsonObject, encode_json

from ._constraints import divides
from ._effort import Effort, TooSlow, compile_pattern
from ._errors import unknown_field, unsupported
from ._findings import Finding, Findings, findings_in

Keyword: TypeAlias = Callable[[Any, Any, Json, JsonObject], Iterable[Any] | None]

# jsonschema's `unevaluated` keywords are quadratic, and run patterns on `re`.
_MAX_UNEVALUATED = 2000
_MAX_KEY_LENGTH = 256
_REPETITION = re.compile(r"[*+?{]")

_current = threading.local()
"""The state of the check under way, since jsonschema passes none of ours to a keyword."""


def findings_of(validator: Any, value: Json, effort: Effort) -> list[Finding]:
    _current.memo, _current.effort = {}, effort
    try:
        return findings_in(validator.iter_errors(value))
    finally:
        _current.memo = None


@cache
def validator_class(dialect: Any) -> Any:
    own = dialect.VALIDATORS
    keywords = own | {
        "$ref": _remembering(own["$ref"]),
        "additionalProperties": _additional_properties,
        "multipleOf": _holding("number", divides),  # 19.99 is a multiple of 0.01
        "pattern": _holding("string", _matches),
        "patternProperties": _pattern_properties,
        "required": _holding("object", lambda names, value: all(name in value for name in names)),
        "uniqueItems": _holding("array", _all_differ),
    }
    for name in own.keys() & {"unevaluatedItems", "unevaluatedProperties"}:
        keywords[name] = _for_small_values(own[name], list if name.endswith("Items") else dict)
    extend: Any = jsonschema.validators.extend
    cls = extend(dialect, {name: _timed(keyword) for name, keyword in keywords.items()})
    # `true` and `false` are schemas too, and have no keyword.
    cls.descend, cls.iter_errors = _timed(cls.descend), _timed(cls.iter_errors)
    return cls


def check_patterns(schemas: Iterable[JsonObject]) -> None:
    """Refuse the patterns for keys that would have to run on `re`, unless they are simple."""
    patterns, on_re = set(), False
    for schema in schemas:
        patterns.update(schema.get("patternProperties", ()))
        on_re |= "unevaluatedProperties" in schema
    for pattern in patterns:
        try:
            compile_pattern(pattern)  # draft 4's own check passes over keys
            if on_re and (len(_REPETITION.findall(pattern)) > 1 or re.search(r"\)[*+{]", pattern)):
                raise ValueError("it has too many repetitions to go with unevaluatedProperties")
            if on_re:
                re.compile(pattern)
        except (ValueError, re.error) as error:
            raise unsupported(
                "JSON Schema", f"patternProperties {pattern!r:.80}: {error}"
            ) from None


def _timed(step: Callable[..., object]) -> Callable[..., object]:
    def check(*args: object, **kwargs: object) -> object:
        _current.effort.check()
        return step(*args, **kwargs)

    return check


def _remembering(follow: Keyword) -> Keyword:
    """Follows a reference once for each value. jsonschema checks every branch of an `anyOf` in
    full, which takes exponential time where the branches are recursive."""

    def check(validator: Any, target: str, value: Json, schema: JsonObject) -> Iterator[Any]:
        key, memo = (id(schema), id(value)), _current.memo
        if key not in memo:
            memo[key] = (value, [Finding((), "the schema refers to itself without end")])
            memo[key] = (value, findings_in(follow(validator, target, value, schema) or ()))
        if findings := memo[key][1]:
            yield Findings(findings)

    return check


def _for_small_values(keyword: Keyword, kind: type[list[Json] | JsonObject]) -> Keyword:
    def check(validator: Any, rule: Json, value: Json, schema: JsonObject) -> Iterable[Any] | None:
        if isinstance(value, kind) and len(value) > _MAX_UNEVALUATED:
            raise TooSlow(f"at most {_MAX_UNEVALUATED} entries can be checked against this schema")
        if kind is dict and type(value) is dict and any(len(k) > _MAX_KEY_LENGTH for k in value):
            raise TooSlow(f"keys can have at most {_MAX_KEY_LENGTH} characters under this schema")
        return keyword(validator, rule, value, schema)

    return check


def _holding(kind: str, holds: Callable[[Any, Any], object]) -> Keyword:
    def check(validator: Any, rule: Json, value: Json, schema: JsonObject) -> Iterator[Any]:
        if validator.is_type(value, kind) and not holds(rule, value):
            yield jsonschema.ValidationError("does not hold")

    return check


def _matches(pattern: str, text: str) -> bool:
    return bool(_current.effort.matches(pattern, text))


def _pattern_properties(validator: Any, rule: Json, value: Json, _: JsonObject) -> Iterator[Any]:
    for pattern, schema in rule.items() if type(value) is dict else ():
        for name, item in value.items():
            if _matches(pattern, name):
                yield from validator.descend(item, schema, path=name, schema_path=pattern)


def _additional_properties(
    validator: Any, rule: Json, value: Json, schema: JsonObject
) -> Iterator[Any]:
    known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    names = value if type(value) is dict else ()
    others = [n for n in names if n not in known and not any(_matches(p, n) for p in patterns)]
    if rule is not False:
        for name in others:
            yield from validator.descend(value[name], rule, path=name)
    elif others:
        message = unknown_field([*known, *patterns])
        yield Findings([Finding((name,), message) for name in others])


def _all_differ(unique: bool, items: list[Json]) -> bool:
    """By their text, whose hashes cannot be made to collide. jsonschema compares every pair."""
    return not unique or len({encode_json(_canonical(item)) for item in items}) == len(items)


def _canonical(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return [*map(_canonical, value)]
    return int(value) if type(value) is float and value.is_integer() else value
