"""What a provider's API looks like, as pure functions of requests and frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import msgspec

from uaifx.llm import (
    Finish,
    Json,
    JsonObject,
    Message,
    Request,
    ToolDescriptor,
    Usage,
    decode_json,
    encode_json,
)
from uaifx.llm._memo import memoized

from ._framing import Frame
from ._patch import Patch
from ._writer import TurnWriter

V = TypeVar("V", Message, ToolDescriptor)


class Decoder(ABC):
    """Reads one response into `self.turn`.

    A decoder may index a chunk without checking its shape: the `TypeError`, `LookupError`,
    `ValueError` or `AttributeError` of a wrong one becomes a `MalformedResponseError`.
    """

    def __init__(self, request: Request) -> None:
        self.turn = TurnWriter(request)
        self.done = False
        """Set this at the protocol's last event. Nothing after it is read."""

    def shortcut(self, frame: Frame) -> bool:
        """Write a common frame, such as a plain text delta, in a quicker way, and return True.

        Any other frame, and every frame under a `stream` patch, goes to `decode` and `process`.
        """
        return False

    def decode(self, frame: Frame) -> Json:
        """The native chunk in a frame, or None for a frame without one."""
        try:
            return decode_json(frame[1])
        except ValueError:
            # A server that counts in UTF-16 cuts text inside a pair. Only `json` takes the halves.
            if b"\\ud" not in frame[1].lower():
                raise
            import json

            return json.loads(frame[1].decode())

    @abstractmethod
    def process(self, chunk: Json) -> None:
        """Write one chunk into `self.turn`, or raise the `ModelError` that it reports."""

    @abstractmethod
    def finish(self) -> tuple[Finish, Usage] | None:
        """Called once `done` is set or the body has ended cleanly. None means incomplete."""


class Protocol(ABC):
    """Lowers requests to one native format and decodes its replies. Does no I/O."""

    patches: tuple[Patch, ...] = ()
    """The repairs that every server of this protocol needs."""

    def validate(self, request: Request) -> None:  # noqa: B027
        """Raise `UnsupportedError` for a patched request that this protocol cannot express."""

    @abstractmethod
    def prepare(self, request: Request) -> JsonObject:
        """The native request. Its lists may hold what `encoded_once` gives."""

    def encode(self, target: JsonObject) -> bytes:
        return encode_json(target)

    @abstractmethod
    def decoder(self, request: Request) -> Decoder: ...


def encoded_once(
    values: Sequence[V], key: Hashable, lower: Callable[[V], list[Json]]
) -> list[Json]:
    """The native items of all `values`, as ready JSON. Each is lowered once for each `key`,
    which must hold all that `lower` depends on besides the value."""

    def encode(value: V) -> msgspec.Raw:
        return msgspec.Raw(encode_json(lower(value))[1:-1])

    # A value with several items is one comma-separated run of them; one with none is empty.
    return list(filter(None, memoized(values, key, encode)))


def token_count(value: Json) -> int | None:
    """A count from a usage object, which some servers send as a float or leave out."""
    try:
        return None if value is None else int(value)
    except ValueError:  # its message quotes the server, and only a `ModelError` is redacted
        raise ValueError("expected a number") from None
