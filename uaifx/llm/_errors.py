"""Why a model gave no answer. Catch a class, or match on `kind`."""

from typing import ClassVar, Literal, TypeAlias

ErrorKind: TypeAlias = Literal[
    "authentication",
    "rate_limit",
    "invalid_request",
    "context_length",
    "not_found",
    "overloaded",
    "server",
    "content_filter",
    "quota",
    "incomplete",
    "timeout",
    "connection",
    "unsupported",
    "other",
]


class ModelError(Exception):
    """`retryable` says whether the same request may succeed later; `retry_after` is in seconds."""

    kind: ClassVar[ErrorKind] = "other"
    retryable = False

    def __init__(
        self,
        message: str,
        *,
        provider: str | None = None,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.provider = provider
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after

    @property
    def message(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        facts = [
            self.provider,
            self.status and f"HTTP {self.status}",
            self.request_id and f"request {self.request_id}",
        ]
        known = ", ".join(fact for fact in facts if fact)
        return f"{self.message} ({known})" if known else self.message


class AuthenticationError(ModelError):
    """The key is missing, wrong or not allowed to do this."""

    kind = "authentication"


class RateLimitError(ModelError):
    kind = "rate_limit"
    retryable = True


class QuotaError(ModelError):
    """The account is out of credit. Unlike a rate limit, waiting does not help."""

    kind = "quota"


class InvalidRequestError(ModelError):
    kind = "invalid_request"


class ContextLengthError(ModelError):
    """The prompt is too long. Shorten the history and ask again."""

    kind = "context_length"


class NotFoundError(ModelError):
    kind = "not_found"


class ContentFilterError(ModelError):
    """The provider refused the prompt. A filtered answer is a turn with that `finish` instead."""

    kind = "content_filter"


class OverloadedError(ModelError):
    kind = "overloaded"
    retryable = True


class ServerError(ModelError):
    kind = "server"
    retryable = True


class IncompleteError(ModelError):
    """The stream ended before the answer did."""

    kind = "incomplete"
    retryable = True


class ModelTimeoutError(ModelError):
    kind = "timeout"
    retryable = True


class ModelConnectionError(ModelError):
    kind = "connection"
    retryable = True


class UnsupportedError(ModelError):
    """The provider is unknown, or cannot do what was asked. Nothing was sent."""

    kind = "unsupported"


class MalformedResponseError(ModelError):
    """The server's reply does not follow the protocol, or is past a size limit."""
