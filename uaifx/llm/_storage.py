"""Values as JSON, and histories as versioned documents."""

from collections.abc import Iterable
from typing import TypeVar

from typing_extensions import TypeForm

from ._json import Json, decode_json, encode_json
from ._messages import Message

T = TypeVar("T")

_FORMAT = "uaifx.history"
_VERSION = 2
"""Version 2 added summaries. A history without one is still written as version 1."""


class StorageError(ValueError):
    """Saved data is damaged, is of another format, or comes from a newer uaifx."""


def to_json(value: object) -> Json:
    """A message, request, turn or event as JSON.

    API keys, headers, credentials in a base URL's query and a `Failure`'s exception are left out.
    """
    from ._converter import converter

    return converter.unstructure(value)


def from_json(data: Json, kind: TypeForm[T]) -> T:
    """The inverse of `to_json`. Raises `StorageError`, naming the place that is wrong."""
    import cattrs

    from ._converter import converter

    try:
        value: T = converter.structure(data, kind)  # type: ignore[arg-type]
    except Exception as error:  # cattrs has no one class for them
        problems = cattrs.transform_error(error, format_exception=_describe)
        raise StorageError(f"Invalid saved data: {'; '.join(problems[:3])[:500]}") from None
    return value


def _describe(error: BaseException, _kind: type | None) -> str:
    return f"missing {error}" if isinstance(error, KeyError) else str(error)


def dump_history(history: Iterable[Message]) -> str:
    """A JSON document that `load_history` opens, in this release and every later one.

    ```json
    {"format": "uaifx.history", "version": 1,
     "messages": [{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
    ```

    A part's `type` is its class name in snake case. Its fields follow, except those that have
    their default, and bytes are base64. A lone surrogate, which UTF-8 cannot hold, is saved as
    U+FFFD. The version is 2 if the history holds a summary.
    """
    messages = []
    for message in history:
        if not isinstance(message, Message):  # it would be saved, and then never open
            raise TypeError(f"dump_history takes messages, not a {type(message).__name__}.")
        messages.append(to_json(message))
    version = _VERSION if any("keeps" in message for message in messages) else 1
    return encode_json({"format": _FORMAT, "version": version, "messages": messages}).decode()


def load_history(document: str | bytes) -> tuple[Message, ...]:
    """Open what `dump_history` made, or raise `StorageError`."""
    return from_json(
        open_document(document, _FORMAT, _VERSION).get("messages"), tuple[Message, ...]
    )


def open_document(document: str | bytes, format: str, newest: int) -> dict[str, Json]:
    """Parse a stored document, and check its `format` and `version` fields."""
    if not isinstance(document, str | bytes | bytearray | memoryview):
        raise TypeError(
            f"Give the text or bytes of the {format} document, not a {type(document).__name__}."
        )
    try:
        text = document if isinstance(document, str) else str(document, "utf-8")
        data = decode_json(text.removeprefix("\N{BYTE ORDER MARK}"))
    except ValueError as error:
        raise StorageError(f"A {format} document is UTF-8 JSON, and this is not: {error}") from None
    if not isinstance(data, dict) or data.get("format") != format:
        raise StorageError(f'This is not a {format} document: it lacks "format": "{format}".')
    if type(version := data.get("version")) is not int or version < 1:
        raise StorageError(f'This {format} document is damaged: it has no valid "version".')
    if version > newest:
        raise StorageError(
            f"This {format} document has version {version!r:.20}, and this uaifx reads up to "
            f"version {newest}. Upgrade uaifx."
        )
    return data
