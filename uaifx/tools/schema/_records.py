"""Objects with named fields: classes, TypedDicts and the parameters of a function."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from uaifx.llm import Json, JsonObject
from uaifx.llm._json import MAX_DEPTH

from ._errors import Misfit, Problem, TooDeep, WrongKind, misfit, note, show, unknown_field
from ._fields import ABSENT, Field
from ._node import Definitions, Node, Walk


class Record(Node):
    """Decodes to an instance of `cls`, or to a dict if there is none."""

    expected = "an object"

    def __init__(
        self, name: str, cls: type | None, fields: Mapping[Field, Node], description: str = ""
    ) -> None:
        self.name = name
        self.cls = cls
        self.fields = fields
        self.description = description
        self.nodes = {field.name: node for field, node in fields.items()}
        self.required = [field.name for field in fields if field.required]
        self.computed = [field.name for field in fields if field.computed]
        self._renamed = {f.name: f.keyword for f in fields if f.name != f.keyword}
        self._names = {other: field.name for field in fields for other in field.other_names}
        self._filled = [(field.keyword, field.fill) for field in fields if field.fill]
        self._defaults = {f.keyword: f.default for f in fields if f.default is not ABSENT}
        self.hashable = cls is not None and cls.__hash__ is not None
        self._decoders = {name: node.decode for name, node in self.nodes.items()}
        self._encoders = {name: node.encode for name, node in self.nodes.items()}

    def schema(self, definitions: Definitions) -> JsonObject:
        schema: JsonObject = {"type": "object"}
        if self.description:
            schema["description"] = self.description
        schema["properties"] = {
            field.name: _field_schema(field, node, definitions)
            for field, node in self.fields.items()
        }
        if self.required:
            schema["required"] = list(self.required)
        schema["additionalProperties"] = False
        return schema

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        if type(value) is not dict:
            value = walk.container(value, dict, self.expected)
        if self._names:
            given = len(value)
            value = {self._names.get(name, name): item for name, item in value.items()}
            if len(value) < given:
                raise misfit("a field is given under two of its names")
        arguments = self._convert(self._decoders, value, walk, depth, walk.tolerant)
        if self._renamed:
            arguments = {self._renamed.get(name, name): item for name, item in arguments.items()}
        for name, fill in self._filled:
            if name not in arguments:
                arguments[name] = fill(self._defaults | arguments)
        if self.cls is None:
            return arguments
        for name in self.computed:
            arguments.pop(name, None)
        try:
            return self.cls(**arguments)
        except (ValueError, TypeError) as error:
            # The validators of attrs put the field and the value after their message.
            reason = error.args[0] if error.args and isinstance(error.args[0], str) else str(error)
            raise misfit(reason or f"not a valid {self.name}") from None

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        if self.cls is None:
            if not isinstance(value, Mapping):
                raise WrongKind(self.expected, value)
            if self._renamed:
                names = {keyword: name for name, keyword in self._renamed.items()}
                value = {names.get(key, key): item for key, item in value.items()}
        elif type(value) is self.cls or (walk.tolerant and isinstance(value, self.cls)):
            value = {
                field.name: item
                for field in self.fields
                if (item := getattr(value, field.attribute, ABSENT)) is not ABSENT
            }
        else:
            raise WrongKind(f"a Python {self.name}", value)
        return self._convert(self._encoders, value, walk, depth, False)

    def _convert(
        self,
        converters: Mapping[str, Any],
        value: Mapping[Any, Any],
        walk: Walk,
        depth: int,
        skip_nulls: bool,
    ) -> dict[str, Any]:
        if depth >= MAX_DEPTH:
            raise TooDeep
        converted = {}
        problems: list[Problem] = []
        for name, item in value.items():
            try:
                if (convert := converters.get(name)) is None:
                    raise misfit(unknown_field(converters))
                converted[str.__str__(name)] = convert(item, walk, depth + 1)
            except Misfit as error:
                if not (skip_nulls and item is None and self._is_optional(name)):
                    note(problems, name if type(name) is str else show(name), error)
        for name in self.required:
            if name not in value:
                note(problems, name, misfit(f"missing, expected {self.nodes[name].expected}"))
        if problems:
            raise Misfit(*problems)
        return converted

    def _is_optional(self, name: str) -> bool:
        return name in self.nodes and name not in self.required


def _field_schema(field: Field, node: Node, definitions: Definitions) -> JsonObject:
    schema = node.schema(definitions)
    if field.computed:
        schema["readOnly"] = True
    elif field.default is not ABSENT:
        # A sentinel default, as in `limit: int = None`, is not for the model to send.
        with suppress(Misfit, TooDeep):
            schema["default"] = node.encode(field.default, Walk(True, {}), 0)
    return schema
