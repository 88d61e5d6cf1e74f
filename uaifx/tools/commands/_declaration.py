"""What a command declares, and how a declared error crosses middleware as text."""

import inspect
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from uaifx.llm import Failure, FailureKind, decode_json, encode_json

from .._tool import ToolOptions
from ..schema import Codec, Signature, codec_for

E = TypeVar("E", covariant=True, default=Exception)


class DefinitionMismatch(TypeError):
    """Handlers, or the toolkit given to a client, do not fit a definition."""


class ToolRuntimeError(Exception, Generic[E]):
    """A client's call failed. `error` is the declared error, or None if it failed another way.

    A declared error travels in `reason`, as `Missing: {"name":"plans"}`, so middleware can redact
    or rebuild the failure. If the reason was reworded or cut, it comes from `Failure.exception`.
    """

    def __init__(self, tool: str, kind: FailureKind, reason: str, error: E | None = None) -> None:
        super().__init__(tool, kind, reason)
        self.tool = tool
        self.kind: FailureKind = kind
        self.reason = reason
        self.error = error

    def __str__(self) -> str:
        return f"{self.tool} failed ({self.kind}): {self.reason}"


class DeclaredErrors:
    """A declared error is a failure whose reason starts with the line `Name: JSON`.

    So a model can read it, middleware can redact it, and a rebuilt or stored failure still has it.
    """

    def __init__(self, declared: Any) -> None:
        classes = () if declared is typing.Never else typing.get_args(declared) or (declared,)
        self._codecs = {cls: _codec_of(cls) for cls in classes}
        self._by_name = {cls.__name__: cls for cls in classes}
        if len(self._by_name) < len(self._codecs):
            raise TypeError(f"Declared errors need different names: {declared}.")

    def first_of(self, errors: Iterable[BaseException]) -> Exception | None:
        """The first of `errors`, if all are declared."""
        found = [*errors]
        declared = all(isinstance(error, tuple(self._codecs)) for error in found)
        return typing.cast(Exception, found[0]) if declared else None

    def describe(self, error: Exception) -> str:
        cls = next(cls for cls in type(error).__mro__ if cls in self._codecs)
        codec = self._codecs[cls]
        fields = str(error) if codec is None else codec.encode(error)
        return f"{cls.__name__}: {encode_json(fields).decode()}"

    def carried_by(self, failure: Failure) -> Exception | None:
        name, _, text = failure.reason.partition("\n")[0].partition(": ")
        if failure.kind == "execution_error" and (cls := self._by_name.get(name)):
            codec = self._codecs[cls]
            with suppress(ValueError):  # cut or reworded on the way
                fields = decode_json(text)
                return typing.cast(Exception, codec.decode(fields) if codec else cls(fields))
        return self.first_of([failure.exception]) if failure.exception else None


@attrs.frozen(eq=False, repr=False)
class Declaration:
    """What both ends of a command go by."""

    stub: Callable[..., object]
    signature: Signature
    parameters: inspect.Signature
    """Without `self`."""
    result: Codec[Any]
    errors: DeclaredErrors
    takes_stdin: bool
    outputs: tuple[str, ...]
    output_limit: int
    options: ToolOptions


def _codec_of(cls: Any) -> Codec[Any] | None:
    """None for an exception that has only a message."""
    if not (isinstance(cls, type) and issubclass(cls, Exception)):
        raise TypeError(f"errors= takes exception classes, as in NotFound | TooBig, not {cls!r}.")
    if attrs.has(cls) or is_dataclass(cls):
        return codec_for(cls)
    if inspect.isfunction(cls.__init__):
        raise TypeError(f"Make {cls.__name__} a dataclass or attrs class, so its fields are known.")
    return None
