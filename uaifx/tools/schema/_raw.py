"""Raw JSON Schemas, checked by `jsonschema`. Imported only when one is used: it is slow to load."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from uaifx.llm import Json, JsonObject
from uaifx.llm._json import MAX_DEPTH

from ._dynamic import ANYTHING
from ._effort import Effort, TooSlow, compile_pattern
from ._errors import Misfit, TooDeep, misfit, report, shorten, unsupported
from ._findings import DROP, Finding
from ._keywords import check_patterns, findings_of, validator_class
from ._node import Definitions, Node, Walk

_WHERE = "JSON Schema"
_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checks("regex", ValueError)(
    lambda text: type(text) is not str or bool(compile_pattern(text))
)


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
        body = deepcopy(self._schema)
        reachable = [*_reachable(body, dialect)]
        check_patterns(reachable)
        for part in reachable:  # on meeting it, jsonschema would go back to its own keywords
            part.pop("$schema", None)
        # The default registry fetches remote references; an empty one cannot.
        self._validator = validator_class(dialect)(body, registry=referencing.Registry())

    def schema(self, definitions: Definitions) -> JsonObject:
        return deepcopy(self._schema)

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        """Mend what the errors show to be mere sloppiness. A valid value is never changed."""
        # Text that is parsed in one round may hold more to mend in the next.
        for _ in range(MAX_DEPTH):
            value = ANYTHING.decode(value, walk, depth)
            if not (findings := self._findings(value, walk)):
                return value
            repairs = {f.steps: f.repair for f in findings if f.repairable}
            if not repairs:
                break
            for steps, repair in repairs.items():
                value = _replace(value, steps, repair)
        raise _misfit(findings)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        encoded = ANYTHING.encode(value, walk, depth)
        # The tool has run, so a result is not lost for being too large to check.
        with suppress(TooSlow):
            if findings := self._findings(encoded, walk):
                raise _misfit(findings)
        return encoded

    def _findings(self, value: Json, walk: Walk) -> list[Finding]:
        try:
            return findings_of(self._validator, value, Effort.of(walk))
        except OverflowError:
            raise misfit("a number is too large to check") from None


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
        dialect.check_schema(schema, format_checker=_FORMATS)
    except jsonschema.SchemaError as error:
        problem = (tuple(error.absolute_path), str(error.cause or error.message))
        raise unsupported(_WHERE, str(report([problem]))) from None


def _reachable(schema: JsonObject, dialect: Any) -> Iterator[JsonObject]:
    """Each subschema that can apply. Raises if a reference leads nowhere."""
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
        yield resource.contents
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in resource.contents and keyword in dialect.VALIDATORS:
                reference = resource.contents[keyword]
                try:
                    targets.append(resolver.lookup(reference))
                except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
                    reason = f"{keyword} {shorten(repr(reference), 200)} is not in the schema"
                    raise unsupported(_WHERE, f"{reason}, and nothing is fetched") from None
        pending.extend((sub, resolver.in_subresource(sub)) for sub in resource.subresources())
