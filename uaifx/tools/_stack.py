"""The middleware of one tool: its own list, the one it inherits, and the shapes between them."""

from typing import Any, Literal, TypeAlias

import attrs

from ._errors import ShapeMismatch
from ._middleware import Middleware
from .schema import Codec, why_unfit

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
            if problem := why_unfit(layer.reshaping.expects.schema, shapes[-1].schema, "arguments"):
                raise ShapeMismatch(f"Middleware {layer.name} does not fit {tool}: {problem}.")
            shapes.append(layer.reshaping.presents)
        return tuple(reversed(shapes))
