"""Types that belong to Pydantic, which makes their schemas and validates them itself.

Pydantic is no dependency: this module is imported only once one of its types has turned up.
"""

from collections.abc import Iterator
from typing import Any, cast

import pydantic
from pydantic_core import ErrorDetails

from uaifx.llm import Json, JsonObject, decode_json, encode_json

from ._dynamic import ANYTHING, AS_INPUT
from ._effort import check_branching, has_branches
from ._errors import (
    MAX_PROBLEMS,
    Misfit,
    Steps,
    WrongKind,
    WrongTag,
    misfit,
    show,
    unsupported,
)
from ._node import Definitions, Node, Role, Walk
from ._pydantic_fields import TrueSchema, fields_json, input_json

_CONTAINERS = ("list", "tuple", "set", "frozen_set", "dict", "model", "dataclass", "mapping")
_WANTS_CONTAINER = frozenset([*(f"{kind}_type" for kind in _CONTAINERS), "model_attributes_type"])
_MAX_REPAIR_ROUNDS = 8


class PydanticNode(Node):
    def __init__(self, annotation: Any, role: Role, where: str) -> None:
        self._role = role
        self._cls = annotation if isinstance(annotation, type) else None
        try:
            self._adapter = pydantic.TypeAdapter[Any](annotation)
            schema = self._schema("")
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            reason = error.message.partition("\n")[0]
            raise unsupported(where, f"Pydantic cannot describe it: {reason}") from error
        kind = schema.get("type")
        self.can_be_key = kind in ("string", "integer")
        self._branching = schema if has_branches(schema) else None
        self._is_class_of_fields = hasattr(self._cls, "__pydantic_fields__")
        # An instance was validated when it was made, and no validator may run on its own output.
        self._checks_output = not (self._is_class_of_fields or _converts(self._adapter.core_schema))
        self.expected = f"a valid {self._cls.__name__ if self._cls else kind or 'value'}"
        self.hashable = self._cls is None or self._cls.__hash__ is not None

    def schema(self, definitions: Definitions) -> JsonObject:
        # Two classes of one name may meet in a schema, and then the later one gets a number.
        suffix = ""
        while True:
            schema = self._schema(suffix)
            own = {name + suffix: body for name, body in schema.pop("$defs", {}).items()}
            if all(definitions.schemas.get(name, body) == body for name, body in own.items()):
                definitions.schemas.update(own)
                return schema
            suffix = str(int(suffix or 1) + 1)

    def _schema(self, suffix: str) -> JsonObject:
        return self._adapter.json_schema(
            mode="serialization" if self._role == "result" else "validation",
            ref_template=f"#/$defs/{{model}}{suffix}",
            schema_generator=TrueSchema,
        )

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        value = ANYTHING.decode(value, walk, depth)  # a copy, and no deeper than our limit
        decoded = self._validate(value, walk, depth)
        # A model takes unknown fields and drops them, which is no exact fit for a union.
        taken = getattr(decoded, "model_fields_set", None)
        is_loose = type(value) is dict and taken is not None and len(taken) < len(value)
        if is_loose and not walk.tolerant and not isinstance(decoded, pydantic.RootModel):
            raise misfit("it has unknown fields")
        if self._role == "result":
            again = self.encode(decoded, walk, depth)
            if _in_any_order(again) != _in_any_order(value):
                raise misfit("Pydantic does not read this type's own dump back as the same value")
        return decoded

    def _validate(self, value: Json, walk: Walk, depth: int) -> Any:
        for _ in range(_MAX_REPAIR_ROUNDS):
            if self._branching:
                check_branching(self._branching, value)
            try:
                # As JSON, where a strict model still takes a date as text.
                strict = None if walk.tolerant else True
                return self._adapter.validate_json(encode_json(value), strict=strict)
            except pydantic.ValidationError as error:
                errors = _of_meant_members(value, error.errors(include_url=False))
            except TypeError as error:  # a validator's, which Pydantic lets through
                raise misfit(str(error)) from None
            holder = [value]
            if not (walk.tolerant and sum(_mend(holder, one) for one in errors)):
                break
            value = ANYTHING.decode(holder[0], walk, depth)
        raise self._misfit(value, errors)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if AS_INPUT in walk.memo and type(value) is dict:  # its receiver validates it
            return ANYTHING.encode(value, walk, depth)
        if self._is_class_of_fields and not isinstance(value, self._cls or object):
            raise WrongKind(f"a Python {self._cls and self._cls.__name__}", value)
        try:
            if AS_INPUT in walk.memo:
                is_plain = isinstance(value, list | tuple)  # each model in it is checked by itself
                return ANYTHING.encode(value if is_plain else input_json(value, depth), walk, depth)
            if self._role == "arguments":
                return ANYTHING.encode(fields_json(value, depth), walk, depth)
            if self._checks_output:
                self._adapter.validate_python(value)
            plain = self._adapter.dump_python(value, mode="json", by_alias=True, warnings="error")
        except pydantic.ValidationError as error:
            raise self._misfit(value, error.errors(include_url=False)) from None
        except ValueError as error:
            raise misfit(str(error)) from None
        return ANYTHING.encode(plain, walk, depth)

    def _misfit(self, value: Json, errors: list[ErrorDetails]) -> Misfit:
        if len(errors) == 1 and not errors[0]["loc"] and errors[0]["type"] in _WANTS_CONTAINER:
            return WrongKind(self.expected, value)
        tags = (one["type"] == "literal_error" and len(one["loc"]) == 1 for one in errors)
        kind = WrongTag if any(tags) else Misfit
        return kind(*dict.fromkeys(_problem(value, one) for one in errors[: 4 * MAX_PROBLEMS]))


def _of_meant_members(value: Json, errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Without the errors of a union's members that a tag rules out, unless it rules out all."""
    ruled_out = {
        error["loc"][:-1]
        for error in errors
        if error["type"] == "literal_error" and len(error["loc"]) > 1
        if error["loc"][-2] not in [step for _, step in _route(value, error)]
    }
    meant = [
        error
        for error in errors
        if not any(error["loc"][:length] in ruled_out for length in range(len(error["loc"])))
    ]
    return meant or errors


def _problem(value: Json, error: ErrorDetails) -> tuple[Steps, str]:
    steps = tuple(step for _, step in _route(value, error))
    if error["type"] == "missing":
        return (*steps, *error["loc"][-1:]), error["msg"]
    if not steps and type(value) is dict and type(error["input"]) is not dict:
        steps = error["loc"]  # by the fields' own names, as with `loc_by_alias=False`
    return steps, f"{error['msg']}, got {show(error['input'])}"


def _route(value: Json, error: ErrorDetails) -> Iterator[tuple[Any, str | int]]:
    """Each container and key on the way to an error, without Pydantic's names of union members."""
    for step in error["loc"][: -1 if error["type"] == "missing" else None]:
        in_list = type(value) is list and type(step) is int and step < len(value)
        if in_list or (type(value) is dict and step in value):
            yield value, step
            value = cast(Any, value)[step]


def _mend(holder: list[Json], error: ErrorDetails) -> bool:
    """Undo the slips that every tool forgives: a null for a field left out, and JSON as text."""
    parent: Any
    parent, key = [(holder, 0), *_route(holder[0], error)][-1]
    found = parent[key]
    if found != error["input"] or error["type"] == "missing":
        return False
    if found is None and type(parent) is dict:
        del parent[key]  # if it was required, the next round says so
        return True
    if (
        error["type"] in _WANTS_CONTAINER
        and type(found) is str
        and found.lstrip()[:1] in ("[", "{")
    ):
        try:
            parent[key] = decode_json(found)
        except ValueError:
            return False
        return True
    return False


def _in_any_order(value: Json) -> Json:
    """Pydantic dumps a set in the order that it happens to have."""
    if isinstance(value, dict):
        return {name: _in_any_order(value[name]) for name in sorted(value)}
    return sorted(map(_in_any_order, value), key=encode_json) if type(value) is list else value


def _converts(core: object) -> bool:
    """Whether a core schema has a validator whose output may be no valid input."""
    if isinstance(core, dict):
        kind = core.get("type")
        own = isinstance(kind, str) and kind.startswith(("function-", "json"))
        return own or any(map(_converts, core.values()))
    return isinstance(core, list | tuple) and any(map(_converts, core))
