"""The errors of `jsonschema`, in our words and with the repair that each one allows."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

from jsonschema import ValidationError

from uaifx.llm import Json, decode_json, encode_json

from ._errors import MAX_PROBLEMS, Steps, one_of, shorten, show
from ._fields import ABSENT
from ._scalars import boolean_in, choice_key, integer_in, number_in, readings

DROP: Any = object()
"""The repair for a null that stands for a field left out."""

_KINDS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "array": "an array",
    "object": "an object",
}


class Finding(NamedTuple):
    """`expected` is set where the value is of the wrong kind, or not among the choices."""

    steps: Steps
    message: str
    repair: Json = ABSENT
    expected: str | None = None
    is_choice: bool = False

    @property
    def repairable(self) -> bool:
        return self.repair is not ABSENT


class Findings(ValidationError):
    """Carries findings that were already made through jsonschema's own traversal."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("does not fit the schema that it refers to")
        self.findings = findings


def findings_in(errors: Iterable[ValidationError]) -> list[Finding]:
    """Paths are relative to the value that `errors` came from."""
    found: dict[tuple[Steps, str], Finding] = {}
    for error in errors:
        steps = tuple(error.relative_path)
        droppable = error.instance is None and _is_in_named_field(error)
        for finding in _explain(error):
            repair = DROP if droppable else finding.repair
            moved = finding._replace(steps=steps + finding.steps, repair=repair)
            found.setdefault((moved.steps, moved.message), moved)
    return list(found.values())


def _is_in_named_field(error: ValidationError) -> bool:
    """If the field proves to be required, the next round reports it as missing."""
    for keyword, name in reversed(list(pairwise([*error.relative_schema_path, None]))):
        if keyword == "properties" and error.relative_path and name == error.relative_path[-1]:
            return True
        if keyword in ("additionalProperties", "patternProperties"):
            break
    return False


def _explain(error: Any) -> Iterator[Finding]:
    keyword, rule, value = error.validator, error.validator_value, error.instance
    if isinstance(error, Findings):
        findings = error.findings
    elif keyword in ("anyOf", "oneOf") and error.context:
        findings = _closest_branch(error)
    elif keyword == "type":
        kinds = [rule] if isinstance(rule, str) else rule
        expected = " or ".join(_KINDS[kind] for kind in kinds)
        findings = [_wrong(expected, value, _as_kind(value, kinds))]
    elif keyword in ("enum", "const"):
        options = rule if keyword == "enum" else [rule]
        read = readings(value) if type(value) is str else []
        meant = [one for one in read if choice_key(one) in map(choice_key, options)]
        findings = [_wrong(one_of(options), value, (*meant, ABSENT)[0])._replace(is_choice=True)]
    elif keyword == "required":
        missing = islice((name for name in rule if name not in value), MAX_PROBLEMS + 1)
        findings = [Finding((name,), "missing or null") for name in missing]
    elif keyword is None or keyword.startswith(("unevaluated", "depend")):
        findings = [Finding((), shorten(error.message, 300))]
    else:
        demand = f"{keyword}: {shorten(encode_json(rule).decode(), 200)}"
        findings = [Finding((), f"must satisfy {demand}, got {show(value)}")]
    # An error about a key has the path of its object, which a repair must not replace.
    if _is_about_key(error):
        return (Finding((), f"wrong key: {finding.message}") for finding in findings)
    return iter(findings)


def _is_about_key(error: ValidationError) -> bool:
    steps = [None, *error.relative_schema_path]
    return any(
        step == "propertyNames" and before != "properties" for before, step in pairwise(steps)
    )


def _wrong(expected: str, value: Json, repair: Json) -> Finding:
    return Finding((), f"expected {expected}, got {show(value)}", repair, expected)


def _as_kind(value: Json, kinds: list[str]) -> Json:
    if type(value) is not str:
        return ABSENT
    for kind, read in (("boolean", boolean_in), ("integer", integer_in), ("number", number_in)):
        if kind in kinds and (reading := read(value)) is not None:
            return reading
    if {"[": "array", "{": "object"}.get(value.lstrip()[:1]) in kinds:
        try:
            return decode_json(value)
        except ValueError:
            return ABSENT
    return ABSENT


def _closest_branch(error: ValidationError) -> list[Finding]:
    errors: dict[object, list[ValidationError]] = {}
    for child in error.context or ():
        errors.setdefault(next(iter(child.relative_schema_path), None), []).append(child)
    branches = [findings_in(group) for group in errors.values()]

    mendable = [b for b in branches if {f.steps for f in b} == {f.steps for f in b if f.repairable}]
    if mendable:
        return min(mendable, key=len)
    # The branches of another kind, or with another tag, are not what the model meant.
    near = [b for b in branches if not any(f.expected and not f.steps for f in b)]
    if not near:
        kinds = (next(f.expected for f in b if f.expected and not f.steps) for b in branches)
        return [_wrong(shorten(" or ".join(dict.fromkeys(kinds)), 300), error.instance, ABSENT)]
    return min(near, key=_distance)


def _distance(branch: list[Finding]) -> tuple[int, int, int]:
    faults = [finding for finding in branch if not finding.repairable]
    own = [finding for finding in faults if len(finding.steps) <= 1]
    return sum(finding.is_choice for finding in own), len(own), len(faults)
