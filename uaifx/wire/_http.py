"""The little of HTTP that a model call needs."""

import re
import typing
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Secret
from uaifx.llm import InvalidRequestError
from uaifx.llm._model import names_credential

_HEADER_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
_TRANSPORT_HEADERS = frozenset(["content-length", "transfer-encoding", "upgrade"])

REDACTED = "<redacted>"
"""What stands in the place of a credential."""


def _check_seconds(_timeouts: object, field: "attrs.Attribute[float]", value: float) -> None:
    if not isinstance(value, int | float):
        raise TypeError(f"{field.name} is a number of seconds, or math.inf for no timeout.")
    if not value > 0:
        raise ValueError(f"{field.name} must be above 0, not {value}.")


@typing.final
@frozen(kw_only=True)
class Timeouts:
    """How long to wait for a server, in seconds. Past a limit, `ModelTimeoutError` is raised.

    Time in which the reader is behind does not count. `math.inf` turns a limit off.

    Args:
        connect: For the name's lookup, TCP, a proxy and TLS together.
        stall: The longest silence. A keep-alive ends a silence.
        output: The longest time without output from the model, whatever else the server sends.
            It is an hour, or `stall` if that is longer.
    """

    connect: float = attrs.field(default=10.0, validator=_check_seconds)
    stall: float = attrs.field(default=600.0, validator=_check_seconds)
    output: float = attrs.field(validator=_check_seconds)

    @output.default
    def _an_hour_or_more(self) -> float:
        return self.stall if isinstance(self.stall, int | float) and self.stall > 3600 else 3600.0


@frozen(repr=False)
class HttpRequest:
    """A POST. Header names are in lower case."""

    url: str
    headers: Mapping[str, str | Secret]
    body: bytes

    def __repr__(self) -> str:
        return f"HttpRequest({self.redact(self.url)!r})"

    def with_headers(self, headers: Mapping[str, str | Secret]) -> "HttpRequest":
        lowered = {name.lower(): value for name, value in headers.items()}
        return HttpRequest(self.url, {**self.headers, **lowered}, self.body)

    def wire_headers(self) -> list[tuple[str, str]]:
        """The headers with their secrets, checked here since HTTP libraries quote bad values."""
        headers = [(name, _reveal(value)) for name, value in self.headers.items()]
        for name, value in headers:
            if not _HEADER_NAME.fullmatch(name):  # it may be a whole header, with its key
                raise InvalidRequestError("A header's name must be one word, such as x-team.")
            if name in _TRANSPORT_HEADERS:
                raise InvalidRequestError(f"The header {name!r} is the transport's to set.")
            if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
                raise InvalidRequestError(f"The header {name!r} must be one line of plain ASCII.")
        return headers

    def redacted_headers(self) -> dict[str, str]:
        return {
            name: REDACTED if isinstance(value, Secret) or names_credential(name) else value
            for name, value in self.headers.items()
        }

    def redact(self, text: str) -> str:
        """`text` without this request's credentials. Servers quote them in their errors."""
        query = urlsplit(self.url).query
        secrets = [
            str(_reveal(value)).strip().rpartition(" ")[2]  # without a scheme such as "Bearer"
            for name, value in [*self.headers.items(), *_raw_pairs(query), *parse_qsl(query)]
            if isinstance(value, Secret) or names_credential(unquote(name))
        ]
        return scrub(text, secrets)


def scrub(text: str, secrets: Iterable[str]) -> str:
    """`text` with each of `secrets` replaced by `REDACTED`."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # A short stand-in key, such as "x", must not eat the words that contain it.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, REDACTED, text)
    return text


def _raw_pairs(query: str) -> list[tuple[str, str]]:
    return [pair.partition("=")[::2] for pair in query.split("&")]


def _reveal(value: str | Secret) -> str:
    return value.reveal() if isinstance(value, Secret) else value


class HttpResponse(typing.Protocol):
    status: int
    headers: Mapping[str, str]

    @property
    def arrived(self) -> bool:
        """Whether the body is known to have come to its end, read or not."""
        ...

    async def read(self) -> bytes:
        """The next bytes of the body; empty at its clean end. Raises `ModelError`."""
        ...

    async def aclose(self) -> None:
        """Release the connection, also under cancellation."""
        ...


class Http(typing.Protocol):
    async def send(self, request: HttpRequest) -> HttpResponse:
        """Return once the response's head has arrived. Raises `ModelError`."""
        ...

    async def aclose(self) -> None: ...
