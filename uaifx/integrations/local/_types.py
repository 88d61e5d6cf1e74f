"""What callers see: progress reports and the one error."""

from typing import TypeAlias, final

import attrs


class LocalModelError(Exception):
    """The model could not be found, fetched or served. One line, ending in a next step."""


@final
@attrs.frozen
class Waiting:
    """Another process is fetching the same model, and this one waits for it."""

    name: str


@final
@attrs.frozen
class Downloading:
    """`done` of `total` bytes are on disk.

    The first report comes before any byte is fetched. Its `done` is what an interrupted download
    left behind.
    """

    name: str
    done: int
    total: int


@final
@attrs.frozen
class Converting:
    """`done` of `total` downloaded bytes have been converted to GGUF."""

    name: str
    done: int
    total: int


@final
@attrs.frozen
class Loading:
    """The server is reading the model into memory."""

    name: str


Progress: TypeAlias = Waiting | Downloading | Converting | Loading
