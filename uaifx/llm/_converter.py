"""The JSON form of every value of the language, by cattrs. Imported when first needed."""

import base64
import re
import typing
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import attrs
import cattrs
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from ._events import ModelEvent
from ._json import JsonObject
from ._messages import Message
from ._model import Model, names_credential
from ._parts import CacheHint, Document, Failure, Image, Ok, Part, Text, ToolResult
from ._request import Effort, ForceTool, Request, ToolChoice
from ._turn import Turn

_NEVER_SAVED = {
    Ok: ["whole"],
    Failure: ["exception"],
    Model: ["api_key"],
    Request: ["headers", "metering"],
}
_SAVED_IF_SET = {Message: ["keeps"], Turn: ["model", "price", "cache_write_1h_tokens"]}
_TAGGED = {*typing.get_args(Part), *typing.get_args(ModelEvent)}


def tag_of(kind: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def _omissions(kind: type) -> dict[str, Any]:
    return {name: override(omit=True) for name in _NEVER_SAVED.get(kind, ())}


def _without_credentials(url: str) -> str:
    base, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if not names_credential(unquote(pair.split("=")[0]))]
    return f"{base}?{'&'.join(kept)}".removesuffix("?")


def _unstructurer(kind: type) -> Callable[[Any], JsonObject]:
    overrides = _omissions(kind)
    overrides |= {name: override(omit_if_default=True) for name in _SAVED_IF_SET.get(kind, ())}
    if kind is Model:
        overrides["base_url"] = override(unstruct_hook=_without_credentials)
    fields: Callable[[Any], JsonObject] = make_dict_unstructure_fn(
        kind, converter, _cattrs_omit_if_default=kind in typing.get_args(Part), **overrides
    )
    if kind not in _TAGGED:
        return fields
    tag = tag_of(kind)
    return lambda value: {"type": tag, **fields(value)}


def _structurer(kind: type) -> Callable[[Any, Any], Any]:
    fields: Callable[[Any, Any], Any] = make_dict_structure_fn(
        kind, converter, _cattrs_forbid_extra_keys=True, **_omissions(kind)
    )
    if kind not in _TAGGED:
        return fields
    return lambda data, _: fields({k: v for k, v in data.items() if k != "type"}, kind)


def _register_union(union: Any) -> None:
    by_tag = {tag_of(member): member for member in typing.get_args(union)}

    def structure(data: JsonObject, _: object) -> Any:
        if data["type"] not in by_tag:
            raise ValueError(f"unknown type {data['type']!r}")
        return converter.structure(data, by_tag[data["type"]])

    converter.register_structure_hook(union, structure)


def _exactly(*kinds: type) -> Callable[[Any, Any], Any]:
    def check(data: Any, _: object) -> Any:
        if type(data) not in kinds:
            raise TypeError(f"expected {kinds[0].__name__}, got {type(data).__name__}")
        return data

    return check


def _tuple_structurer(kind: Any) -> Callable[[Any, Any], Any]:
    """cattrs would take any iterable, and so read "" or {} as an empty history."""
    items, is_list = list_structure_factory(kind, converter), _exactly(list, tuple)
    return lambda data, _: tuple(items(is_list(data, kind), kind))


converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
converter.register_unstructure_hook_factory(attrs.has, _unstructurer)
converter.register_structure_hook_factory(attrs.has, _structurer)
converter.register_structure_hook_factory(
    lambda kind: typing.get_args(kind)[1:] == (...,),
    _tuple_structurer,
)
converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))
# cattrs would call str(), int() and bool(), which accept almost anything.
converter.register_structure_hook(float, _exactly(float, int))
for _kind in (str, int, bool):
    converter.register_structure_hook(_kind, _exactly(_kind))
converter.register_structure_hook(Effort | int | None, _exactly(str, int, type(None)))
converter.register_structure_hook(
    ToolChoice | None, lambda data, _: ForceTool(**data) if isinstance(data, dict) else data
)
for _union in (Part, ModelEvent, ToolResult, Text | CacheHint, Image | Document):
    _register_union(_union)
