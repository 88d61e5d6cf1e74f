"""One view of the fields of attrs classes, dataclasses and named tuples."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import attrs

ABSENT: Any = object()


class Field:
    """`name` is the key in JSON, `keyword` that in the call, and `attribute` where it is kept."""

    def __init__(
        self,
        name: str,
        *,
        required: bool,
        attribute: str | None = None,
        annotation: Any = Any,
        default: Any = ABSENT,
        description: str | None = None,
        computed: bool = False,
    ) -> None:
        self.name = self.keyword = name
        self.required = required and not computed
        self.attribute = attribute or name
        self.annotation = annotation
        self.default = default
        self.description = description
        self.computed = computed
        self.fill: Callable[[Mapping[str, Any]], Any] | None = None
        """Gives the default of Pydantic's `Field`, from the other fields' values."""
        self.other_names: list[str] = []
        self.by_pydantic = False


def fields_of(cls: Any) -> list[Field] | None:
    """None if `cls` has no fields to speak of.

    An `init=False` field is `computed`. One that is private or kept out of the repr is the class's
    own business, and is left out.
    """
    if attrs.has(cls):
        return [
            Field(
                field.alias,
                required=field.default is attrs.NOTHING,
                attribute=field.name,
                annotation=field.type or Any,
                default=ABSENT if _is_no_value(field.default) else field.default,
                description=field.metadata.get("description"),
                computed=not field.init,
            )
            for field in attrs.fields(cls)
            if _is_shown(field)
        ]
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        missing = dataclasses.MISSING
        return [
            Field(
                field.name,
                required=field.default is missing and field.default_factory is missing,
                default=ABSENT if field.default is missing else field.default,
                description=field.metadata.get("description"),
                computed=not field.init,
            )
            for field in dataclasses.fields(cls)
            if _is_shown(field)
        ]
    if hasattr(cls, "_field_defaults") and tuple in cls.__mro__:
        defaults = cls._field_defaults
        return [
            Field(name, required=name not in defaults, default=defaults.get(name, ABSENT))
            for name in cls._fields
        ]
    return None


def is_pydantic(thing: object) -> bool:
    """Whether Pydantic must handle this class, default or item of `Annotated`."""
    if "pydantic" not in sys.modules:
        return False
    cls = thing if isinstance(thing, type) else type(thing)
    hooks = ("__get_pydantic_core_schema__", "__get_pydantic_json_schema__", "__pydantic_fields__")
    return any(hasattr(cls, hook) for hook in hooks) or any(
        base.__module__.partition(".")[0] in ("pydantic", "pydantic_core") for base in cls.__mro__
    )


def _is_no_value(default: object) -> bool:
    return default is attrs.NOTHING or type(default) is attrs.Factory


def _is_shown(field: Any) -> bool:
    return bool(field.init or (field.repr and not field.name.startswith("_")))
