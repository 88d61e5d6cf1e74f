"""Types that belong to Pydantic, which makes their schemas and validates them itself.

Pydantic is no dependency: this module is imported only once one of its types has turned up.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, cast

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticSerializationError, to_jsonable_python

from uaifx.llm import Json, JsonObject, decode_json, encode_json
from uaifx.llm._json import MAX_DEPTH

from ._collections import is_array
from ._dynamic import ANYTHING
from ._errors import (
    MAX_PROBLEMS,
    Misfit,
    Steps,
    TooDeep,
    WrongKind,
    WrongTag,
    misfit,
    show,
    unsupported,
)
from ._fields import ABSENT, Field
from ._node import Definitions, Node, Role, Walk

_CONTAINERS = ("list", "tuple", "set", "frozen_set", "dict", "model", "dataclass", "mapping")
_WANTS_CONTAINER = frozenset([*(f"{kind}_type" for kind in _CONTAINERS), "model_attributes_type"])
_MAX_REPAIR_ROUNDS = 8


class PydanticNode(Node):
    def __init__(self, annotation: Any, role: Role, where: str) -> None:
        self._role = role
        self._cls = annotation if isinstance(annotation, type) else None
        try:
            self._adapter = pydantic.TypeAdapter[Any](annotation)
            kind = self._schema("").get("type")
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            reason = error.message.partition("\n")[0]
            raise unsupported(where, f"Pydantic cannot describe it: {reason}") from error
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
        )

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        value = ANYTHING.decode(value, walk, depth)  # a copy, and no deeper than our limit
        for _ in range(_MAX_REPAIR_ROUNDS):
            try:
                # As JSON, where a strict model still takes a date as text.
                strict = None if walk.tolerant else True
                return self._adapter.validate_json(encode_json(value), strict=strict)
            except pydantic.ValidationError as error:
                errors = error.errors(include_url=False, include_context=False)
            holder = [value]
            if not (walk.tolerant and sum(_mend(holder, one) for one in errors)):
                break
            value = ANYTHING.decode(holder[0], walk, depth)
        raise self._misfit(value, errors)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if self._is_class_of_fields and not isinstance(value, self._cls or object):
            raise WrongKind(f"a Python {self._cls and self._cls.__name__}", value)
        try:
            if self._role == "arguments":
                return ANYTHING.encode(_as_given(value, depth), walk, depth)
            if not self._is_class_of_fields:  # an instance was validated when it was made
                self._adapter.validate_python(value)
            plain = self._adapter.dump_python(value, mode="json", by_alias=True, warnings="error")
        except pydantic.ValidationError as error:
            raise self._misfit(value, error.errors(include_url=False)) from None
        except (PydanticSerializationError, ValueError) as error:
            raise misfit(str(error)) from None
        return ANYTHING.encode(plain, walk, depth)

    @property
    def _is_class_of_fields(self) -> bool:
        return hasattr(self._cls, "__pydantic_fields__")

    def _misfit(self, value: Json, errors: list[ErrorDetails]) -> Misfit:
        if len(errors) == 1 and not errors[0]["loc"] and errors[0]["type"] in _WANTS_CONTAINER:
            return WrongKind(self.expected, value)
        tags = (one["type"] == "literal_error" and len(one["loc"]) == 1 for one in errors)
        kind = WrongTag if any(tags) else Misfit
        return kind(*(_problem(value, error) for error in errors[: MAX_PROBLEMS + 1]))


def _problem(value: Json, error: ErrorDetails) -> tuple[Steps, str]:
    steps = tuple(step for _, step in _route(value, error))
    if error["type"] == "missing":
        return (*steps, *error["loc"][-1:]), error["msg"]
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


def _as_given(value: Any, depth: int) -> Any:
    """What a handler gets, under the names that the model used, for rules and people to judge.

    Pydantic's own dump is for output: it renames fields, and leaves some out.
    """
    if depth > MAX_DEPTH:
        raise TooDeep
    given = partial(_as_given, depth=depth + 1)
    if isinstance(value, pydantic.RootModel):
        return given(value.root)
    if (fields := getattr(type(value), "__pydantic_fields__", None)) is not None:
        named = {_alias(info) or name: getattr(value, name) for name, info in fields.items()}
        return given(named | (getattr(value, "model_extra", None) or {}))
    if dataclasses.is_dataclass(value):
        return {
            field.name: given(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {given(key): given(item) for key, item in value.items()}
    if is_array(value):
        items = [given(item) for item in value]
        return sorted(items, key=encode_json) if isinstance(value, set | frozenset) else items
    return to_jsonable_python(value, fallback=str)


def _alias(info: FieldInfo) -> str | None:
    """The name that Pydantic puts in the schema."""
    alias = info.validation_alias
    for choice in alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]:
        path = choice.path if isinstance(choice, pydantic.AliasPath) else [choice]
        if len(path) == 1 and isinstance(path[0], str):
            return path[0]
    return None


def adopt_field(field: Field) -> None:
    """Move what a `Field(...)` says of a parameter into `field`, and the rest into its annotation.

    It may stand in `Annotated` or as the default.
    """
    if isinstance(field.default, FieldInfo):
        info = FieldInfo.from_annotated_attribute(field.annotation, field.default)
        field.default, field.required = ABSENT, True
    else:
        info = FieldInfo.from_annotation(field.annotation)
    field.name = _alias(info) or field.name
    field.description = info.description or field.description
    if field.default is ABSENT and not info.is_required():
        field.required = False
        field.fill = partial(info.get_default, call_default_factory=True, validated_data={})
        field.default = ABSENT if info.default_factory else info.default
    about_the_type = ("title", "examples", "discriminator", "json_schema_extra")
    rest = {name: said for name in about_the_type if (said := getattr(info, name)) is not None}
    metadata = [*info.metadata, *([pydantic.Field(**rest)] if rest else ())]
    field.annotation = Annotated[(info.annotation, *metadata)] if metadata else info.annotation
    field.by_pydantic = bool(metadata)
