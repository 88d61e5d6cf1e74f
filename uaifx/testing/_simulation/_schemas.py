"""Questions about a JSON Schema. The same few are asked in every example, so answers are kept."""

import functools
import re
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from uaifx.llm import Json, JsonObject, decode_json, encode_json

SAMPLES = {
    "date": ["2025-01-30", "2025-01-31"],
    "date-time": ["2025-01-31T14:00:00Z", "2025-01-31T15:00:00Z"],
    "time": ["14:00:00Z", "15:00:00Z"],
    "duration": ["PT1H", "P1D"],
    "email": ["a@example.com", "b@example.com"],
    "ipv4": ["192.0.2.1", "192.0.2.2"],
    "ipv6": ["2001:db8::1", "2001:db8::2"],
    "uri": ["https://example.com/a", "https://example.com/b"],
    "uuid": [f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2)],
}
"""Of each format."""

_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?"
# jsonschema checks these only if further packages happen to be installed.
_PATTERNS = {
    "date-time": rf"\d{{4}}-\d\d-\d\dT{_TIME}",
    "time": _TIME,
    "duration": r"P(T?\d+[YMWDHS])+",
    "uri": r"[a-z]+://\S+",
}
_OF_A_LEAF = (
    *("type", "pattern", "format", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
)
_MOST_SOLUTIONS = 4


def fits(part: Json, value: Json, root: JsonObject) -> bool:
    """`part` is `root`, or a schema within it."""
    return _fits(encode_json(part), encode_json(value), encode_json(root))


def solutions(schema: JsonObject) -> list[Json]:
    """A few short strings or numbers. To solve larger schemas this way can take minutes."""
    return _solutions(encode_json({name: schema[name] for name in _OF_A_LEAF if name in schema}))


def target_of(reference: str, root: JsonObject) -> Json:
    """False, which nothing fits, if it leads nowhere."""
    resolver = Registry().resolver_with_root(Resource.from_contents(root, DRAFT202012))
    try:
        return resolver.lookup(reference).contents
    except Unresolvable:
        return False


@functools.lru_cache(maxsize=4096)
def _fits(part: bytes, value: bytes, root: bytes) -> bool:
    try:
        return bool(_validator(part, root).is_valid(decode_json(value)))
    except Unresolvable:
        return False


@functools.lru_cache(maxsize=256)
def _validator(part: bytes, root: bytes) -> Any:
    formats = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
    for name, pattern in _PATTERNS.items():
        formats.checks(name)(functools.partial(_matches, pattern))
    kind: Any = validator_for(rules := decode_json(root), Draft202012Validator)
    return kind(rules, registry=Registry(), format_checker=formats).evolve(schema=decode_json(part))


def _matches(pattern: str, value: object) -> bool:
    return not isinstance(value, str) or re.fullmatch(pattern, value) is not None


@functools.lru_cache(maxsize=256)
def _solutions(schema: bytes) -> list[Json]:
    from ._hypothesis import values_for

    found = sorted(map(encode_json, values_for(decode_json(schema))), key=len)
    return [decode_json(one) for one in found if _fits(schema, one, schema)][:_MOST_SOLUTIONS]
