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
    "over_budget",
    "other",
]


class ModelError(Exception):
    """Why a model gave no answer. What the reply's body says outranks its HTTP status.

    Attributes:
        kind: The class as a word, for matching and for logs.
        retryable: Whether the same request may succeed later.
        provider: Who was asked. Like the rest, it is None where it is not known.
        status: The HTTP status.
        request_id: The provider's id of the request.
        retry_after: The seconds that the provider asked us to wait.
    """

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
    """Too many requests or tokens for now. `retry_after` is the wait, if the provider gave one."""

    kind = "rate_limit"
    retryable = True


class QuotaError(ModelError):
    """The account is out of credit. Unlike a rate limit, waiting does not help."""

    kind = "quota"


class InvalidRequestError(ModelError):
    """The request is wrong as it stands, so sending it again will not help."""

    kind = "invalid_request"


class ContextLengthError(ModelError):
    """The prompt is too long. Shorten the history and ask again."""

    kind = "context_length"


class NotFoundError(ModelError):
    """The server has no such model or path. Check the model's id and `base_url`."""

    kind = "not_found"


class ContentFilterError(ModelError):
    """The provider refused the prompt. A filtered answer is a turn with that `finish` instead."""

    kind = "content_filter"


class OverloadedError(ModelError):
    """The provider has no capacity at the moment."""

    kind = "overloaded"
    retryable = True


class ServerError(ModelError):
    """The provider failed, through no fault of the request."""

    kind = "server"
    retryable = True


class IncompleteError(ModelError):
    """The stream ended before the answer did."""

    kind = "incomplete"
    retryable = True


class ModelTimeoutError(ModelError):
    """Connecting took too long, or the server fell silent. See `Timeouts`."""

    kind = "timeout"
    retryable = True


class ModelConnectionError(ModelError):
    """The server could not be reached, or the connection broke before it answered.

    It is not `retryable` if the cause is a bad certificate.
    """

    kind = "connection"
    retryable = True


class UnsupportedError(ModelError):
    """The provider is unknown, or cannot do what was asked. Nothing was sent."""

    kind = "unsupported"


class OverBudgetError(ModelError):
    """A `Budget` of the environment is spent. An agent ends as `over_budget` instead."""

    kind = "over_budget"


class MalformedResponseError(ModelError):
    """The server's reply does not follow the protocol, or is past a size limit."""
