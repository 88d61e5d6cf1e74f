"""The parts that messages are made of."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Literal, Self, TypeAlias, final

import attrs

from uaifx._frozen import frozen

from ._json import Json, JsonObject


@final
@frozen
class Origin:
    """Who produced a part, with the opaque `data` (signatures, ids) that they want back.

    The data is sent only to the model that made it.
    """

    provider: str
    protocol: str
    model: str
    data: JsonObject = attrs.field(factory=dict, repr=False, hash=False)


@final
@frozen(kw_only=True)
class Citation:
    """A source for a `Text` part. `start` and `end` index its characters, where known."""

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None


def _as_citations(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    return tuple(citations)


@final
@frozen
class Text:
    """Plain text, with the sources that the model cited for it."""

    text: str = attrs.field(validator=attrs.validators.instance_of(str))
    citations: tuple[Citation, ...] = attrs.field(default=(), converter=_as_citations, kw_only=True)
    origin: Origin | None = attrs.field(default=None, kw_only=True)


@frozen
class _Media:
    data: bytes | None = attrs.field(
        default=None, repr=lambda data: "None" if data is None else f"<{len(data)} bytes>"
    )
    media_type: str | None = None
    url: str | None = attrs.field(default=None, kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)
    origin: Origin | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        inline = isinstance(self.data, bytes) and self.media_type and self.url is None
        if not inline and not (self.url and self.data is None):
            kind = type(self).__name__
            raise ValueError(f"Write {kind}(data, media_type) with bytes, or {kind}(url=...).")

    @classmethod
    def from_path(cls, path: str | PathLike[str], media_type: str | None = None) -> Self:
        """Read a file. Its media type defaults to the one that its name suggests."""
        import mimetypes

        file = Path(path)
        media_type = media_type or mimetypes.guess_type(file.name)[0]
        if media_type is None:
            raise ValueError(f"Cannot tell the type of {file.name} by its name; pass media_type=.")
        return cls(file.read_bytes(), media_type, name=file.name)


@final
@frozen
class Image(_Media):
    """`Image(data, "image/png")`, `Image(url=...)` or `Image.from_path(...)`."""


@final
@frozen
class Document(_Media):
    """`Document(data, "application/pdf")`, `Document(url=...)` or `Document.from_path(...)`."""


@final
@frozen
class Reasoning:
    """The model's thinking. `text` is empty where the provider keeps it encrypted."""

    text: str
    origin: Origin | None = attrs.field(default=None, kw_only=True)


@frozen
class ToolCall:
    """A call for us to run.

    `input` is a dict, or the model's raw text if that was not a JSON object. An approval predicate
    always gets a dict.
    """

    id: str
    name: str
    input: Json = attrs.field(factory=dict, hash=False)
    origin: Origin | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.input, (dict, str)):
            raise TypeError(f"A call's input is a dict or text, not {type(self.input).__name__}.")


@final
@frozen
class HostedToolCall:
    """A call that the provider ran itself, such as a web search."""

    id: str
    name: str
    input: Json = attrs.field(default=None, hash=False)
    origin: Origin | None = attrs.field(default=None, kw_only=True)


@final
@frozen
class HostedToolResult:
    """What a `HostedToolCall` gave, in the provider's own shape."""

    call_id: str
    output: Json = attrs.field(default=None, hash=False)
    origin: Origin | None = attrs.field(default=None, kw_only=True)


@final
@frozen
class CacheHint:
    """Asks the provider to cache the prompt up to here. Only a hint: some cache by themselves."""

    ttl: Literal["5m", "1h"] = "5m"


FailureKind: TypeAlias = Literal[
    "unknown_tool",
    "non_local_tool",
    "input_validation_error",
    "output_validation_error",
    "execution_error",
    "denied",
    "timeout",
    "interrupted",
    "cancelled",
    "pending",
]


def _as_files(files: Iterable[Image | Document]) -> tuple[Image | Document, ...]:
    return tuple(files)


@final
@frozen
class Ok:
    """A tool's result. `value` is its JSON form, as the model sees it."""

    value: Json = attrs.field(default=None, hash=False)
    attachments: tuple[Image | Document, ...] = attrs.field(
        default=(), converter=_as_files, kw_only=True
    )
    call_id: str = attrs.field(default="", kw_only=True)
    name: str = attrs.field(default="", kw_only=True)
    whole: "Callable[[], Ok] | None" = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """Set if `value` is only the start of a result that was too large: call it for all of it.
    It is never sent or saved."""


@final
@frozen
class Failure:
    """Why a call has no result. The model reads `reason`; `exception` is never sent or saved."""

    kind: FailureKind
    reason: str
    call_id: str = attrs.field(default="", kw_only=True)
    name: str = attrs.field(default="", kw_only=True)
    exception: Exception | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    suspension: JsonObject | None = attrs.field(default=None, kw_only=True, hash=False, repr=False)
    """What resuming a `pending` call needs. It is saved, but never sent."""


ToolResult: TypeAlias = Ok | Failure

Part: TypeAlias = (
    Text
    | Image
    | Document
    | Reasoning
    | ToolCall
    | HostedToolCall
    | HostedToolResult
    | CacheHint
    | Ok
    | Failure
)
