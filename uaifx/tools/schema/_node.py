"""The tree that a type compiles to. Each node holds one type's schema, decoder and encoder."""

import re
from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias

from uaifx.llm import Json, JsonObject, decode_json

from ._errors import WrongKind, misfit, show

Role: TypeAlias = Literal["arguments", "result", "either"]
Family: TypeAlias = Literal["number", "string", "array", "object", "ordered"]


class Walk:
    """What the nodes share during one call of `decode` or `encode`.

    A walk is tolerant, except while a union looks for a member that fits exactly.
    """

    __slots__ = ("memo", "tolerant")

    def __init__(self, tolerant: bool, memo: dict[object, Any]) -> None:
        self.tolerant = tolerant
        self.memo = memo

    def container(self, value: Json, kind: type, expected: str) -> Any:
        """The list or dict that a model sent as JSON text in place of the thing itself."""
        opening = "[" if kind is list else "{"
        if not (self.tolerant and type(value) is str and value.lstrip().startswith(opening)):
            raise WrongKind(expected, value)
        # Unions remember values by identity, so one text must always give the same object.
        if value not in self.memo:
            try:
                self.memo[value] = decode_json(value)
            except ValueError as error:
                raise misfit(f"expected {expected}, got the text {show(value)} ({error})") from None
        return self.memo[value]


class Definitions:
    """The `$defs` of one schema."""

    def __init__(self) -> None:
        self.schemas: JsonObject = {}
        self._names: dict[Recursive, str] = {}

    def refer(self, node: "Recursive") -> JsonObject:
        if node not in self._names:
            name = stem = re.sub(r"[^A-Za-z0-9_]", "_", node.name)
            count = 1
            while name in self.schemas:
                count += 1
                name = f"{stem}{count}"
            self._names[node] = name
            self.schemas[name] = {}  # holds the name while the schema is made
            self.schemas[name] = node.target.schema(self)
        return {"$ref": f"#/$defs/{self._names[node]}"}


class Node(ABC):
    """`decode` and `encode` raise `Misfit`. Their `depth` counts the containers around a value."""

    expected: str
    """Completes "expected ..." in a message."""

    family: Family | None = None
    """Which constraints can apply."""

    hashable = True
    """False if no decoded value could be in a set."""

    can_be_key = False
    """True for a type of Pydantic's that is written as a string or an integer."""

    @abstractmethod
    def schema(self, definitions: Definitions) -> JsonObject:
        """A new dict, which the caller may change."""

    @abstractmethod
    def decode(self, value: Json, walk: Walk, depth: int) -> Any: ...

    @abstractmethod
    def encode(self, value: Any, walk: Walk, depth: int) -> Json: ...


class Wrapper(Node):
    """A node that leaves the work to another."""

    target: Node

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        return self.target.decode(value, walk, depth)

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        return self.target.encode(value, walk, depth)


class Recursive(Wrapper):
    """A class or alias that contains itself. `target` is set once it is compiled."""

    def __init__(self, name: str, expected: str) -> None:
        self.name = name
        self.expected = expected

    def schema(self, definitions: Definitions) -> JsonObject:
        return definitions.refer(self)


def unwrapped(node: Node) -> Node:
    while isinstance(node, Wrapper) and hasattr(node, "target"):
        node = node.target
    return node
