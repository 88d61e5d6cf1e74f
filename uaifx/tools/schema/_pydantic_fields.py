"""Pydantic's fields as input: the names that a value comes under, and a parameter's default."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeAlias

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from uaifx.llm import JsonObject, encode_json
from uaifx.llm._json import MAX_DEPTH

from ._collections import is_array
from ._errors import TooDeep, misfit, unsupported
from ._fields import ABSENT, Field
from ._node import Role

Path: TypeAlias = list[str | int]

_ABOUT_THE_TYPE = ("title", "examples", "discriminator", "json_schema_extra")


def _input_paths(cls: Any) -> dict[str, Path]:
    """Where each field of a model or Pydantic dataclass stands in its input."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    found = {}
    for name, info in getattr(cls, "__pydantic_fields__", {}).items():
        paths = _aliases(info) if config.get("validate_by_alias", True) else []
        paths += [[name]] if by_name or not paths else []
        found[name] = next((path for path in paths if len(path) == 1), paths[0])
    return found


def _aliases(info: FieldInfo) -> list[Path]:
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return [c.path if isinstance(c, pydantic.AliasPath) else [c] for c in choices if c is not None]


def fields_json(value: Any, depth: int, *, reveal: bool = False) -> Any:
    """What a handler gets, under the names that the model used, for rules and people to judge.

    Pydantic's own dump is for output: it renames fields, and leaves some out.
    """
    if depth > MAX_DEPTH:
        raise TooDeep
    given = partial(fields_json, depth=depth + 1, reveal=reveal)
    if isinstance(value, pydantic.RootModel):
        return given(value.root)
    if hasattr(type(value), "__pydantic_fields__"):
        tree = given(getattr(value, "model_extra", None) or {})
        for name, path in _input_paths(type(value)).items():
            tree = _placed(tree, path, given(getattr(value, name)))
        return tree
    if reveal and hasattr(value, "get_secret_value"):
        return given(value.get_secret_value())
    if dataclasses.is_dataclass(value):
        return {
            field.name: given(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {given(key): given(item) for key, item in value.items()}
    if is_array(value):
        items = [given(item) for item in value]
        return sorted(items, key=encode_json) if isinstance(value, set | frozenset) else items
    try:
        return to_jsonable_python(value, fallback=str)
    except UnicodeError:
        return to_jsonable_python(value, bytes_mode="base64")


def input_json(value: Any, depth: int) -> Any:
    """JSON from which Pydantic makes `value` again. Where there is none, nothing is sent."""
    fields = partial(fields_json, depth=depth, reveal=True)
    wanted = fields(value)
    if not hasattr(type(value), "__pydantic_fields__"):
        return wanted
    adapter = pydantic.TypeAdapter[Any](type(value))
    dump = partial(adapter.dump_python, value, mode="json", by_alias=True, round_trip=True)
    # Only the dump spells `Json` and `Base64Str` as they came.
    for spell in (partial(fields, value), dump):
        with suppress(ValueError, TypeError, AttributeError):
            plain = spell()
            if fields(adapter.validate_json(encode_json(plain))) == wanted:
                return plain
    raise misfit(
        f"this {type(value).__name__} would not arrive as it is, because validating it again "
        "changes or refuses it. Give its input as a dict"
    )


def _placed(tree: Any, path: Path, value: object) -> Any:
    """`tree`, with `value` at `path`."""
    if not path:
        return value
    step, *rest = path
    if isinstance(step, str):
        return {**(tree or {}), step: _placed((tree or {}).get(step), rest, value)}
    items = _reaching(step, tree or [], lambda: None)
    items[step] = _placed(items[step], rest, value)
    return items


def _reaching(index: int, items: list[Any], filler: Callable[[], Any]) -> list[Any]:
    return [*items, *(filler() for _ in range(len(items), max(index + 1, -index)))]


class TrueSchema(GenerateJsonSchema):
    """Pydantic's schema, except where input that fits it would be lost."""

    def model_schema(self, schema: Any) -> JsonObject:
        return self._with_alias_paths(schema["cls"], super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return self._with_alias_paths(schema["cls"], super().dataclass_schema(schema))

    def generator_schema(self, schema: Any) -> JsonObject:
        if self.mode == "validation":  # it is checked too late, and a rule would use it up
            raise pydantic.PydanticInvalidForJsonSchema("an Iterable is lazy, so use a list")
        return super().generator_schema(schema)

    def _with_alias_paths(self, cls: type, schema: JsonObject) -> JsonObject:
        """Pydantic lists a field with an `AliasPath` by its name, and then ignores that name."""
        for name, path in _input_paths(cls).items() if self.mode == "validation" else ():
            if len(path) > 1 and name in schema.get("properties", ()):
                if required := name in schema.get("required", ()):
                    schema["required"].remove(name)
                _nest(schema, path, schema["properties"].pop(name), required)
        return schema


def _nest(schema: JsonObject, path: Path, field: JsonObject, required: bool) -> None:
    for step in path:
        if isinstance(step, str):
            schema["type"] = "object"
            if required and step not in schema.setdefault("required", []):
                schema["required"].append(step)
            schema = schema.setdefault("properties", {}).setdefault(step, {})
        else:
            items = _reaching(step, schema.get("prefixItems", []), dict)
            schema.update(type="array", items={}, prefixItems=items)
            schema = items[step]
    schema.update(field)


def adopt_field(field: Field, role: Role, where: str) -> bool:
    """Move what a `Field(...)` says of a parameter into `field`, and the rest into its annotation.

    It may stand in `Annotated` or as the default. False if the field is to be left out.
    """
    if isinstance(field.default, FieldInfo):
        info = FieldInfo.from_annotated_attribute(field.annotation, field.default)
        field.default, field.required = ABSENT, True
    else:
        info = FieldInfo.from_annotation(field.annotation)
    if role == "result":
        field.name = info.serialization_alias or field.name
    elif any(len(path) > 1 for path in _aliases(info)):
        raise unsupported(where, "an AliasPath works only in a Pydantic model or dataclass")
    elif aliases := [str(name) for (name,) in _aliases(info)]:
        field.name, *field.other_names = aliases
    field.description = info.description or field.description
    rest = {name: said for name in _ABOUT_THE_TYPE if (said := getattr(info, name)) is not None}
    metadata = [*info.metadata, *([pydantic.Field(**rest)] if rest else ())]
    field.annotation = Annotated[(info.annotation, *metadata)] if metadata else info.annotation
    field.by_pydantic = bool(metadata)
    if field.default is ABSENT and not info.is_required():
        adapter = pydantic.TypeAdapter[Any](field.annotation) if info.validate_default else None
        field.required, field.fill = False, partial(_default, info, adapter)
        field.default = ABSENT if info.default_factory or adapter else info.default
    return not (role == "result" and info.exclude)


def _default(
    info: FieldInfo, adapter: pydantic.TypeAdapter[Any] | None, others: Mapping[str, Any]
) -> Any:
    takes_data = getattr(info, "default_factory_takes_validated_data", False)
    data: Any = {"validated_data": others} if takes_data else {}
    value = info.get_default(call_default_factory=True, **data)
    return adapter.validate_python(value) if adapter else value
