"""Lists, sets, tuples and mappings."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set, ValuesView
from itertools import repeat
from typing import Any, TypeAlias

from uaifx.llm import Json, JsonObject, encode_json
from uaifx.llm._json import MAX_DEPTH

from ._effort import Collisions
from ._errors import Misfit, Problem, TooDeep, WrongKind, misfit, note, show
from ._node import Definitions, Node, Walk
from ._scalars import from_numpy

_Convert: TypeAlias = Callable[[Any, Walk, int], Any]


def is_array(value: object) -> bool:
    return isinstance(value, Sequence | Set | ValuesView) and not isinstance(
        value, str | bytes | bytearray | memoryview
    )


def _convert_items(
    converters: Iterable[_Convert], items: Iterable[Any], walk: Walk, depth: int
) -> list[Any]:
    if depth >= MAX_DEPTH:
        raise TooDeep
    converted = []
    problems: list[Problem] = []
    for index, (convert, item) in enumerate(zip(converters, items, strict=False)):
        try:
            converted.append(convert(item, walk, depth + 1))
        except Misfit as error:
            note(problems, index, error)
    if problems:
        raise Misfit(*problems)
    return converted


class Array(Node):
    """Any number of items of one type, collected by `cls`."""

    expected = "an array"
    family = "array"

    def __init__(self, cls: type, item: Node) -> None:
        self.cls = cls
        self.item = item
        self.unique = issubclass(cls, Set)
        self.hashable = cls.__hash__ is not None and item.hashable

    def schema(self, definitions: Definitions) -> JsonObject:
        schema: JsonObject = {"type": "array", "items": self.item.schema(definitions)}
        if self.unique:
            schema["uniqueItems"] = True
        return schema

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is not list:
            value = walk.container(value, list, self.expected)
        items = _convert_items(repeat(self.item.decode), value, walk, depth)
        try:
            if self.unique:
                hashes = Collisions()
                for item in items:
                    if type(item) is not str:
                        hashes.count(item)
            return items if self.cls is list else self.cls(items)
        except TypeError:
            raise misfit("the items of this set cannot be or hold arrays or objects") from None

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if type(value) is not self.cls:
            value = from_numpy(value)
            fits = isinstance(value, Set) if self.unique else is_array(value)
            if not (fits and walk.tolerant):
                raise WrongKind("a Python set" if self.unique else self.expected, value)
        items = _convert_items(repeat(self.item.encode), value, walk, depth)
        # The order of a set differs between processes, which would defeat prompt caches.
        return sorted(items, key=_rank) if isinstance(value, set | frozenset) else items


def _rank(item: Json) -> tuple[float, bytes]:
    return (item, b"") if isinstance(item, int | float) else (0, encode_json(item))


class FixedTuple(Node):
    def __init__(self, items: Sequence[Node]) -> None:
        self.items = items
        self.expected = f"an array of length {len(items)}"
        self.hashable = all(item.hashable for item in items)

    def schema(self, definitions: Definitions) -> JsonObject:
        # OpenAI refuses an array without `items`, even where `prefixItems` says it all.
        schema: JsonObject = {"type": "array", "items": {}}
        if len(set(self.items)) == 1:
            schema["items"] = self.items[0].schema(definitions)
        elif self.items:
            schema["prefixItems"] = [item.schema(definitions) for item in self.items]
        return schema | {"minItems": len(self.items), "maxItems": len(self.items)}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is not list:
            value = walk.container(value, list, self.expected)
        self._check_length(value)
        return tuple(_convert_items([item.decode for item in self.items], value, walk, depth))

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        value = from_numpy(value)
        if not (type(value) is tuple or (walk.tolerant and isinstance(value, list | tuple))):
            raise WrongKind(self.expected, value)
        self._check_length(value)
        return _convert_items([item.encode for item in self.items], value, walk, depth)

    def _check_length(self, value: Sequence[object]) -> None:
        if len(value) != len(self.items):
            raise misfit(f"expected {self.expected}, got one of length {len(value)}")


class Dictionary(Node):
    """A JSON object with free keys. A key that is not a string is written as its JSON text."""

    expected = "an object"
    family = "object"
    hashable = False

    def __init__(self, key: Node, item: Node) -> None:
        self.key = key
        self.item = item

    def schema(self, definitions: Definitions) -> JsonObject:
        schema: JsonObject = {"type": "object"}
        keys = self.key.schema(definitions)
        kind = keys.pop("type", None)
        if "enum" in keys:
            keys["enum"] = list(dict.fromkeys(map(_key_text, keys["enum"])))
        elif kind == "integer":
            keys = {"pattern": "^(0|-?[1-9][0-9]*)$"}
        if keys:
            schema["propertyNames"] = keys
        if items := self.item.schema(definitions):
            schema["additionalProperties"] = items
        return schema

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is not dict:
            value = walk.container(value, dict, self.expected)
        return self._convert(self.key.decode, self.item.decode, value, walk, depth)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if not isinstance(value, Mapping):
            raise WrongKind(self.expected, value)
        return self._convert(self._encode_key, self.item.encode, value, walk, depth)

    def _encode_key(self, key: Any, walk: Walk, depth: int) -> str:
        encoded = self.key.encode(key, walk, depth)
        if isinstance(encoded, list | dict):
            raise WrongKind("a string or number", key)
        return _key_text(encoded)

    @staticmethod
    def _convert(
        convert_key: _Convert, convert: _Convert, value: Mapping[Any, Any], walk: Walk, depth: int
    ) -> dict[Any, Any]:
        if depth >= MAX_DEPTH:
            raise TooDeep
        # An integer key has no other form than a string, so reading it is no tolerance.
        key_walk = walk if walk.tolerant else Walk(True, walk.memo)
        converted: dict[Any, Any] = {}
        hashes = Collisions()
        problems: list[Problem] = []
        for key, item in value.items():
            try:
                try:
                    name = convert_key(key, key_walk, depth + 1)
                except Misfit as error:
                    raise misfit(f"wrong key: {error.problems[0][1]}") from None
                if type(name) is not str:
                    hashes.count(name)
                if name in converted:
                    raise misfit("another key means the same")
                converted[name] = convert(item, walk, depth + 1)
            except Misfit as error:
                note(problems, key if type(key) in (str, int) else show(key), error)
        if problems:
            raise Misfit(*problems)
        return converted


def _key_text(key: Json) -> str:
    return key if isinstance(key, str) else encode_json(key).decode()
