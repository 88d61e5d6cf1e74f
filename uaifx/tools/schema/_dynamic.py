"""`Any`: a value is encoded by the type that it has at run time."""

import math
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

from uaifx.llm import Json, JsonObject

from ._collections import Array, Dictionary, is_array
from ._errors import WrongKind, misfit, show
from ._fields import fields_of, is_pydantic
from ._formats import FORMATTED_TYPES, formatted
from ._node import Definitions, Node, Walk
from ._records import Record
from ._scalars import SCALARS, from_numpy

NAN_IS_NULL = object()
"""In the memo of a tool's result, which must not be lost for a gap in a table of numbers."""
AS_INPUT = object()
"""In the memo of a value that will be decoded again, as a Pydantic model's dump cannot be."""


class Anything(Node):
    expected = "any JSON value"

    def __init__(self) -> None:
        self._array = Array(list, self)
        self._object = Dictionary(self, self)
        self._plain: dict[type, Node] = {**SCALARS, list: self._array, dict: self._object}

    def schema(self, definitions: Definitions) -> JsonObject:
        return {}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if (node := self._plain.get(type(value))) is None:
            raise WrongKind(self.expected, value)
        return node.decode(value, walk, depth)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if isinstance(value, float) and math.isnan(value) and NAN_IS_NULL in walk.memo:
            return None
        if (node := self._plain.get(type(value))) is not None:
            return node.encode(value, walk, depth)
        if isinstance(value, Enum):
            return self.encode(value.value, walk, depth)
        if (plain := from_numpy(value)) is not value:
            return self.encode(plain, walk, depth)
        if (node := _node_for(value.__class__)) is None:
            if isinstance(value, Mapping):
                node = self._object
            elif is_array(value):
                node = self._array
            else:
                raise misfit(f"{show(value)} has no JSON form")
        return node.encode(value, Walk(True, walk.memo), depth)


class _PydanticValue(Anything):
    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        from pydantic_core import to_jsonable_python

        from ._pydantic_fields import input_json

        try:
            if AS_INPUT in walk.memo:
                return ANYTHING.encode(input_json(value, depth), walk, depth)
            plain = to_jsonable_python(value, by_alias=True)
        except ValueError as error:
            raise misfit(str(error)) from None
        return ANYTHING.encode(plain, walk, depth)


ANYTHING = Anything()


@lru_cache(maxsize=256)
def _node_for(cls: type) -> Node | None:
    if hasattr(cls, "__pydantic_fields__"):
        return _PydanticValue()
    if (fields := fields_of(cls)) is not None:
        return Record(cls.__name__, cls, dict.fromkeys(fields, ANYTHING))
    for base in (*SCALARS, *FORMATTED_TYPES):
        if issubclass(cls, base):
            return SCALARS.get(base) or formatted(base)
    return _PydanticValue() if is_pydantic(cls) else None
