"""Raw JSON Schemas, checked by `jsonschema`. Imported only when one is used: it is slow to load."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from uaifx.llm import MAX_DEPTH, Json, JsonObject

from ._constraints import compile_pattern, divides
from ._dynamic import ANYTHING
from ._errors import Misfit, TooDeep, misfit, report, shorten, unsupported
from ._findings import DROP, Finding, Findings, findings_in
from ._node import Definitions, Node, Walk
from ._scalars import choice_key

_WHERE = "JSON Schema"


class RawSchema(Node):
    expected = "a value that fits the schema"

    def __init__(self, schema: JsonObject) -> None:
        if not isinstance(schema, dict):
            raise unsupported(_WHERE, f"expected a dict, got {type(schema).__name__}")
        try:
            self._schema: JsonObject = ANYTHING.encode(schema, Walk(True, {}), 0)
        except Misfit as error:
            raise unsupported(_WHERE, str(report(error.problems))) from None
        except TooDeep as error:
            raise unsupported(_WHERE, str(error)) from None
        dialect = _dialect(self._schema)
        _check(self._schema, dialect)
        # On meeting `$schema` again through a `$ref`, jsonschema would go back to its own class.
        body = {key: value for key, value in self._schema.items() if key != "$schema"}
        _check_references(body, dialect)
        # The default registry fetches remote references; an empty one cannot.
        self._validator = _remembering(dialect)(body, registry=referencing.Registry())

    def schema(self, definitions: Definitions) -> JsonObject:
        return deepcopy(self._schema)

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        """Mend what the errors show to be mere sloppiness. A valid value is never changed."""
        # Text that is parsed in one round may hold more to mend in the next.
        for _ in range(MAX_DEPTH):
            value = ANYTHING.decode(value, walk, depth)
            if not (findings := self._findings(value)):
                return value
            repairs = {f.steps: f.repair for f in findings if f.repairable}
            if not repairs:
                break
            for steps, repair in repairs.items():
                value = _replace(value, steps, repair)
        raise _misfit(findings)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        encoded = ANYTHING.encode(value, walk, depth)
        if findings := self._findings(encoded):
            raise _misfit(findings)
        return encoded

    def _findings(self, value: Json) -> list[Finding]:
        _current.memo = {}
        try:
            return findings_in(self._validator.iter_errors(value))
        except OverflowError:
            raise misfit("a number is too large to check") from None
        finally:
            _current.memo = None


def _misfit(findings: list[Finding]) -> Misfit:
    return Misfit(*dict.fromkeys((finding.steps, finding.message) for finding in findings))


def _replace(root: Json, steps: tuple[str | int, ...], replacement: Json) -> Json:
    if not steps:
        return replacement
    parent = root
    for step in steps[:-1]:
        parent = parent[step]
    if replacement is DROP:
        del parent[steps[-1]]
    else:
        parent[steps[-1]] = replacement
    return root


def _dialect(schema: JsonObject) -> Any:
    """The draft that `$schema` names, by http or https; 2020-12 if it names none that is known."""
    address = str(schema.get("$schema", "")).partition("://")[2]
    dialect: Any = jsonschema.Draft202012Validator
    for scheme in ("http", "https"):
        named = {"$schema": f"{scheme}://{address}"}
        with suppress(ValueError):  # not an address at all
            dialect = jsonschema.validators.validator_for(named, default=dialect)
    if dialect is jsonschema.Draft3Validator:
        raise unsupported(_WHERE, "draft 3 is not supported; use draft 4 or later")
    return dialect


def _check(schema: Json, dialect: Any) -> None:
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        problem = (tuple(error.absolute_path), error.message)
        raise unsupported(_WHERE, str(report([problem]))) from None


def _check_references(schema: JsonObject, dialect: Any) -> None:
    draft = referencing.jsonschema.specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    root = draft.create_resource(schema)
    registry: referencing.Registry[Any] = referencing.Registry()
    pending = [(root, registry.resolver_with_root(root))]
    targets: list[Any] = []
    seen = set()
    while pending or targets:
        if not pending:
            # A target outside the usual keywords has escaped the check of the whole schema.
            target = targets.pop()
            if id(target.contents) not in seen:
                _check(target.contents, dialect)
                pending.append((draft.create_resource(target.contents), target.resolver))
            continue
        resource, resolver = pending.pop()
        seen.add(id(resource.contents))
        if not isinstance(resource.contents, dict):
            continue
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in resource.contents and keyword in dialect.VALIDATORS:
                reference = resource.contents[keyword]
                try:
                    targets.append(resolver.lookup(reference))
                except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
                    reason = f"{keyword} {shorten(repr(reference), 200)} is not in the schema"
                    raise unsupported(_WHERE, f"{reason}, and nothing is fetched") from None
        pending.extend((sub, resolver.in_subresource(sub)) for sub in resource.subresources())


_current = threading.local()


@cache
def _remembering(dialect: Any) -> Any:
    """A validator class that follows each `$ref` once for each value.

    jsonschema checks every branch of an `anyOf` in full, which takes exponential time where the
    branches are recursive. Its keywords take no state of ours, hence the thread-local memo.
    """
    follow = dialect.VALIDATORS["$ref"]

    def reference(validator: Any, target: str, value: Json, schema: JsonObject) -> Iterator[Any]:
        key = (id(schema), id(value))
        memo = _current.memo
        if key not in memo:
            memo[key] = (value, [Finding((), "the schema refers to itself without end")])
            memo[key] = (value, findings_in(follow(validator, target, value, schema)))
        if findings := memo[key][1]:
            yield Findings(findings)

    extend: Any = jsonschema.validators.extend
    return extend(dialect, {"$ref": reference, **_MENDED_KEYWORDS})


def _keyword(kind: str, holds: Callable[[Any, Any], object]) -> Callable[..., Iterator[Any]]:
    def check(validator: Any, rule: Json, value: Json, schema: JsonObject) -> Iterator[Any]:
        if validator.is_type(value, kind) and not holds(rule, value):
            yield jsonschema.ValidationError("does not hold")

    return check


def _frozen(value: Json) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else choice_key(value)


# jsonschema's own refuse 19.99 as a multiple of 0.01, let "a\n" match ^a$, and compare every pair
# of items.
_MENDED_KEYWORDS = {
    "multipleOf": _keyword("number", divides),
    "pattern": _keyword("string", lambda pattern, text: compile_pattern(pattern).search(text)),
    "uniqueItems": _keyword(
        "array", lambda unique, items: not unique or len(set(map(_frozen, items))) == len(items)
    ),
}
