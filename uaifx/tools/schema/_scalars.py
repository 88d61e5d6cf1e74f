"""Strings, numbers, booleans, null, and fixed choices among them."""

import math
import re
import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any

from uaifx.llm import Json, JsonObject, decode_json, encode_json

from ._errors import WrongKind, misfit, one_of, show
from ._node import Definitions, Node, Walk

JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}

_EXACT_FLOATS = 2**53
_PARSEABLE_INTEGERS = 10**4299  # Python's own limit on digits, less one for a sign
_INTEGER = re.compile(r"\s*(-?[0-9]{1,4299})(\.0+)?\s*")


def integer_in(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return int(match[1]) if match else None


def number_in(text: str) -> int | float | None:
    try:
        number = decode_json(text)
    except ValueError:
        return None
    return number if type(number) in (int, float) else None


def boolean_in(text: str) -> bool | None:
    return {"true": True, "false": False}.get(text.strip().lower())


def readings(text: str) -> list[Json]:
    """The boolean or number, if any, that a model meant by `text`."""
    found = (boolean_in(text), integer_in(text), number_in(text))
    return [reading for reading in found if reading is not None][:1]


def choice_key(value: Json) -> tuple[bool, Json]:
    """Equal as in JSON: 1 is 1.0, but it is not true."""
    return type(value) is bool, value


def from_numpy(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's. Anything else is returned as it is."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.generic | numpy.ndarray):
        return value
    kind = value.dtype.kind
    if kind in "mM" and numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        value = value.astype(f"{kind}8[us]")  # finer ones would become bare integers
    elif kind == "f" and value.dtype.itemsize != 8:
        value = numpy.asarray(value).astype(str).astype(float)  # 0.1, and not 0.10000000149
    plain = value.tolist()
    return complex(plain) if isinstance(plain, numpy.generic) else plain


class String(Node):
    expected = "a string"
    family = "string"

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "string"}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is str:
            return value
        raise WrongKind(self.expected, value)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if type(value) is not str:
            if not (walk.tolerant and isinstance(value, str)):
                raise WrongKind(self.expected, value)
            value = str.__str__(value)
        # The round trip replaces lone surrogates, which names of files can hold.
        return value if value.isascii() else decode_json(encode_json(value))


class Integer(Node):
    expected = "an integer"
    family = "number"

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "integer"}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is int:
            return value
        if walk.tolerant:
            if type(value) is str and (number := integer_in(value)) is not None:
                return number
            if type(value) is float and value.is_integer():
                if abs(value) < _EXACT_FLOATS:
                    return int(value)
                raise misfit(f"{show(value)} may have been rounded: write it in digits alone")
        raise WrongKind(self.expected, value)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if type(value) is not int:
            value = from_numpy(value)
            if not (walk.tolerant and isinstance(value, int)) or isinstance(value, bool):
                raise WrongKind(self.expected, value)
            value = int.__int__(value)
        if abs(value) >= _PARSEABLE_INTEGERS:
            raise misfit("the integer has too many digits for JSON")
        return value


class Number(Node):
    expected = "a number"
    family = "number"

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "number"}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        number = number_in(value) if type(value) is str and walk.tolerant else value
        if type(number) is float and math.isfinite(number):
            return number
        if type(number) is int:
            # An int is a valid `float` in Python, and better than a rounded one.
            return float(number) if abs(number) <= _EXACT_FLOATS else number
        raise WrongKind(self.expected, value)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if type(value) is not float:
            value = from_numpy(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, int) and not isinstance(value, bool):
            return INTEGER.encode(value, walk, depth)
        raise WrongKind(self.expected, value)


class Boolean(Node):
    expected = "true or false"

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "boolean"}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        flag = boolean_in(value) if type(value) is str and walk.tolerant else value
        if type(flag) is bool:
            return flag
        raise WrongKind(self.expected, value)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if type(value := from_numpy(value)) is bool:
            return value
        raise WrongKind(self.expected, value)


class Null(Node):
    expected = "null"

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "null"}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if value is not None:
            raise WrongKind(self.expected, value)

    encode = decode


class Choice(Node):
    """A `Literal` or an `Enum`. Every option must be a JSON scalar, or a member that holds one."""

    def __init__(self, options: Iterable[object], description: str = "") -> None:
        self.options = {choice_key(plain(option)): option for option in options}
        self.values = [value for _, value in self.options]
        self.expected = one_of(self.values)
        self.description = description

    def schema(self, definitions: Definitions) -> JsonObject:
        types = {JSON_TYPES[type(value)] for value in self.values}
        schema: JsonObject = {"type": types.pop()} if len(types) == 1 else {}
        schema["enum"] = list(self.values)
        if self.description:
            schema["description"] = self.description
        return schema

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) in JSON_TYPES and (key := choice_key(value)) in self.options:
            return self.options[key]
        if type(value) is str and walk.tolerant:
            for key in map(choice_key, readings(value)):
                if key in self.options:
                    return self.options[key]
        raise WrongKind(self.expected, value)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        scalar = plain(value := from_numpy(value))
        if type(scalar) in JSON_TYPES and (key := choice_key(scalar)) in self.options:
            option = self.options[key]
            if option == value:
                return plain(option)
            if isinstance(option, Enum):
                raise WrongKind(f"a member of {type(option).__name__}", value)
        raise WrongKind(self.expected, value)


def plain(option: object) -> Json:
    return option.value if isinstance(option, Enum) else option


STRING, INTEGER, NUMBER, BOOLEAN, NULL = String(), Integer(), Number(), Boolean(), Null()

SCALARS: dict[type, Node] = {
    str: STRING,
    int: INTEGER,
    float: NUMBER,
    bool: BOOLEAN,
    type(None): NULL,
}
