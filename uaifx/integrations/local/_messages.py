"""What passes between the parent and its worker.

Replies share the worker's one output pipe with llama.cpp's log. Each is a JSON line behind a
marker, written in a single call so that nothing can land inside it.
"""

from pathlib import Path
from typing import TypeAlias

import attrs
import msgspec

from ._spec import BuiltIn, HubFile, HubQuant
from ._types import Converting, Downloading, Progress, Waiting

_MARKER = b"\x1euaifx "


@attrs.frozen
class FetchJob:
    source: BuiltIn | HubFile | HubQuant


@attrs.frozen
class ServeJob:
    path: Path
    name: str
    context_size: int
    built_in: bool
    api_key: str = attrs.field(repr=False)


@attrs.frozen
class Done:
    result: str
    """The model's path, or the server's address."""


@attrs.frozen
class Failed:
    message: str


Reply: TypeAlias = Waiting | Downloading | Converting | Done

_REPLY_TYPES = {kind.__name__: kind for kind in (Waiting, Downloading, Converting, Done, Failed)}


def encode_reply(reply: Progress | Done | Failed) -> bytes:
    return b"\n%b%b\n" % (_MARKER, msgspec.json.encode([type(reply).__name__, reply]))


def decode_reply(line: bytes) -> Reply | Failed | None:
    """The reply on this line, or None for a line of the log."""
    if not line.startswith(_MARKER):
        return None
    kind, fields = msgspec.json.decode(line.removeprefix(_MARKER))
    return _REPLY_TYPES[kind](**fields)
