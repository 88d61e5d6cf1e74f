"""A schema together with the decoder and encoder that agree with it."""

from copy import deepcopy
from typing import Any, Generic, TypeVar

from typing_extensions import TypeForm

from uaifx.llm import Json, JsonObject, decode_json

from ._compile import Compiler
from ._constraints import state_demands
from ._dynamic import AS_INPUT, NAN_IS_NULL
from ._errors import GiveUp, Misfit, SchemaMismatch, TooDeep, WrongKind, misfit, report, show
from ._node import Definitions, Node, Walk

T = TypeVar("T")


class Codec(Generic[T]):
    """Converts between JSON and `T`. Made by `codec_for`, `codec_from_schema` or `describe`.

    A codec keeps no state between calls, so tasks and threads can share it. No result shares a
    mutable container with its input.
    """

    __slots__ = ("_is_object", "_is_result", "_node", "schema")

    schema: JsonObject
    """A self-contained JSON Schema."""

    def __init__(self, node: Node, schema: JsonObject) -> None:
        self.schema = schema
        self._node = node
        self._is_result = False
        self._is_object = schema.get("type") == "object"

    def decode(self, value: Json) -> T:
        """Check what a model sent and convert it, or raise `SchemaMismatch`.

        Where the schema is that of an object, a string is taken as the model's raw argument text.
        """
        try:
            if type(value) is str and self._is_object:
                value = _object_in(value)
            decoded: T = self._node.decode(value, Walk(True, {}), 0)
        except Misfit as error:
            raise report(error.problems) from None
        except GiveUp as error:
            raise report([((), str(error))]) from None
        except RecursionError:
            raise SchemaMismatch(str(TooDeep())) from None
        return decoded

    def encode(self, value: T) -> Json:
        """Check a value and turn it into plain JSON data, or raise `SchemaMismatch`."""
        return self._encode(value, {NAN_IS_NULL: None} if self._is_result else {})

    def encode_input(self, value: T) -> Json:
        """Like `encode`, for a value that `decode` is to get back.

        The two differ only for Pydantic's types, whose dump can rename fields, leave them out and
        mask secrets. A model that its validators would change again raises `SchemaMismatch`.
        """
        return self._encode(value, {AS_INPUT: None})

    def _encode(self, value: T, memo: dict[object, Any]) -> Json:
        try:
            return self._node.encode(value, Walk(True, memo), 0)
        except Misfit as error:
            raise report(error.problems) from None
        except GiveUp as error:
            raise report([((), str(error))]) from None
        except RecursionError:
            raise SchemaMismatch(str(TooDeep())) from None

    def __repr__(self) -> str:
        return f"<Codec {self.schema!r}>"


def codec_for(annotation: TypeForm[T]) -> Codec[T]:
    """The codec of a Python type. Raises `UnsupportedType` if part of it has no JSON form.

    An attrs field goes by its alias, so `_tags` is `tags`. An `init=False` field is marked
    `readOnly`: it is encoded, unless it is private or has `repr=False`, and discarded on decoding.
    Encoding replaces a lone surrogate with U+FFFD.
    """
    return codec_of(Compiler().compile(annotation, ""))


def arguments_codec(annotation: Any) -> Codec[Any]:
    """For a class that holds a tool's arguments. It encodes them as the handler gets them."""
    return codec_of(Compiler("arguments").compile(annotation, ""))


def result_codec(annotation: Any) -> Codec[Any]:
    """For what a tool returns. A Pydantic model's schema is then that of its dump."""
    codec = codec_of(Compiler("result").compile(annotation, ""))
    codec._is_result = True
    return codec


def codec_from_schema(schema: JsonObject) -> Codec[Any]:
    """A codec that checks plain JSON values against a raw JSON Schema.

    Raises `UnsupportedType` if the schema is invalid or refers to anything outside itself.
    Nothing is ever fetched.
    """
    from ._raw import RawSchema

    node = RawSchema(schema)
    return Codec(node, node.schema(Definitions()))


def codec_of(node: Node) -> Codec[Any]:
    definitions = Definitions()
    schema = node.schema(definitions)
    if "$ref" in schema:  # providers want to see `type: object` at the root
        name = schema.pop("$ref").rpartition("/")[2]
        schema = deepcopy(definitions.schemas[name]) | schema
    if definitions.schemas:
        schema["$defs"] = definitions.schemas
    state_demands(schema)
    return Codec(node, schema)


def _object_in(text: str) -> JsonObject:
    if not text.strip():
        return {}
    try:
        value = decode_json(text)
        if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
            value = decode_json(value)
    except ValueError as error:
        raise misfit(f"expected one JSON object, got the text {show(text)} ({error})") from None
    if not isinstance(value, dict):
        raise WrongKind("an object", value)
    return value
