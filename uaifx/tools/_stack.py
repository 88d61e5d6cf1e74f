"""The middleware of one tool: its own list, the one it inherits, and the shapes between them."""

from typing import Any, Literal, TypeAlias

import attrs

from uaifx.llm import Json

from ._errors import ShapeMismatch
from ._middleware import Middleware
from .schema import Codec

Merge: TypeAlias = Literal["prepend", "append", "replace"]


@attrs.frozen
class Stack:
    """Lists are outermost first. The environment's is not here, so no mode can drop it."""

    own: tuple[Middleware[Any], ...] = ()
    inherited: tuple[Middleware[Any], ...] = ()
    merge: Merge = attrs.field(
        default="prepend", validator=attrs.validators.in_(("prepend", "append", "replace"))
    )

    def __attrs_post_init__(self) -> None:
        if not all(isinstance(layer, Middleware) for layer in self.own + self.inherited):
            raise TypeError("Middleware is made by @middleware or Middleware.typed.")

    def layers(self) -> tuple[Middleware[Any], ...]:
        if self.merge == "replace":
            return self.own
        return self.own + self.inherited if self.merge == "prepend" else self.inherited + self.own

    def shapes(self, tool: str, handler_takes: Codec[Any]) -> tuple[Codec[Any], ...]:
        """What each layer is given, and last what the handler is."""
        shapes = [handler_takes]
        for layer in reversed(self.layers()):
            if layer.reshaping is None:
                shapes.append(shapes[-1])
                continue
            if problem := _misfit(layer.reshaping.expects.schema, shapes[-1].schema, "arguments"):
                raise ShapeMismatch(f"Middleware {layer.name} does not fit {tool}: {problem}.")
            shapes.append(layer.reshaping.presents)
        return tuple(reversed(shapes))


def _misfit(given: Json, wanted: Json, where: str) -> str | None:
    """Why values of one schema are not those of another. Constraints are left to each call."""
    if not (isinstance(given, dict) and isinstance(wanted, dict)):
        return None
    if options := _options(given):
        return next(filter(None, (_misfit(one, wanted, where) for one in options)), None)
    if options := _options(wanted):
        problems = [_misfit(given, one, where) for one in options]
        return problems[0] if all(problems) else None
    have, want = given.get("type"), wanted.get("type")
    if have and want and have != want and (have, want) != ("integer", "number"):
        return f"{where} is {have}, and the tool takes {want}"
    if "enum" in wanted and (
        extra := [v for v in given.get("enum", ()) if v not in wanted["enum"]]
    ):
        return f"{where} may be {extra[0]!r}, which the tool does not take"
    fields, known = given.get("properties", {}), wanted.get("properties", {})
    if "properties" in given and (
        lacking := [n for n in wanted.get("required", ()) if n not in fields]
    ):
        return f"the tool requires {where}.{lacking[0]}"
    for name, field in fields.items():
        if name not in known and wanted.get("additionalProperties") is False:
            return f"the tool has no {where}.{name}"
        if problem := _misfit(field, known.get(name), f"{where}.{name}"):
            return problem
    return _misfit(given.get("items"), wanted.get("items"), f"{where}[]")


def _options(schema: dict[str, Json]) -> list[Json]:
    if isinstance(kinds := schema.get("type"), list):
        return [{**schema, "type": kind} for kind in kinds]
    return schema.get("anyOf") or schema.get("oneOf") or []
