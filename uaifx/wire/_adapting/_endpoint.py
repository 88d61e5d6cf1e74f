"""Where a request goes."""

from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

import attrs

from uaifx._frozen import frozen
from uaifx.llm import InvalidRequestError, Request


@frozen
class Endpoint:
    """`base_url` is a default that each model may replace, or a function that finds it.

    `path` follows the base URL, and may be a function of the request. Both may have a query.
    """

    base_url: str | Callable[[], str] | None
    path: str | Callable[[Request], str]
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, hash=False)

    def url(self, request: Request) -> str:
        tail = self.path if isinstance(self.path, str) else self.path(request)
        return join_url(request.model.base_url, tail)


def join_url(base_url: str, tail: str) -> str:
    base, _, base_query = base_url.partition("?")
    path, _, query = tail.partition("?")
    queries = "&".join(filter(None, (query, base_query)))
    return f"{base.rstrip('/')}{path}?{queries}".removesuffix("?")


def checked_base_url(url: str) -> str:
    """The messages do not quote the URL, which may hold a password."""
    try:
        parts = urlsplit(url := url.strip())
        (parts.hostname or "").encode("idna")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in parts.netloc or "#" in url:
        raise InvalidRequestError("The base URL must look like https://host/v1.")
    if "@" in parts.netloc:
        raise InvalidRequestError(
            "Credentials in a base URL end up in logs. Pass api_key= or headers= instead."
        )
    return url
