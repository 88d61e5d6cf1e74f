"""Turns what a server says went wrong into a typed error. The body outranks the status."""

import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from uaifx.llm import (
    AuthenticationError,
    ContentFilterError,
    ContextLengthError,
    InvalidRequestError,
    Json,
    JsonObject,
    MalformedResponseError,
    ModelError,
    NotFoundError,
    OverloadedError,
    QuotaError,
    RateLimitError,
    ServerError,
    decode_json,
    encode_json,
)
from uaifx.llm._json import nests_too_deeply

from .._limits import MAX_ERROR_BYTES, check_values

_MAX_NESTED_ERRORS = 100
# The first that matches wins. Each is (error, pattern for its codes, pattern for its message).
_SIGNS: list[tuple[type[ModelError], str, str]] = [
    (
        QuotaError,
        r"insufficient_quota|billing|exceeded_current_quota|\bquota_exceeded"
        r"|credit_balance|spend_limit|usage_limit|perday",
        r"credit balance|insufficient (balance|credit|funds)|out of credits|spending limit"
        r"|credits are depleted|specified (workspace )?api usage limits|enable billing"
        r"|key limit exceeded \(",
    ),
    (OverloadedError, r"overloaded|modelnotready", ""),
    (RateLimitError, r"rate_?limit|throttl|too_many_requests|resource_exhausted", ""),
    (
        ContextLengthError,
        r"context_(length|size|window|limit|overflow)|request_too_large|max_prompt|token_limit_exc"
        r"|too_many_(prompt_|input_)?tokens|tokens_limit_reached|(prompt|input)_too_(long|large)"
        r"|(prompt|input)_(length|tokens?)_exceeded|max_(seq_len|model_len|input_tokens)",
        r"context (length|window|size|limit|overflow)|maximum context|max_(seq|model)_len|\bn_ctx\b"
        r"|(prompt|input|messages?|conversation|request|text)( length| size| tokens)?"
        r"( was| is| are)? too (long|large)"
        r"|(input|prompt|messages?) (length|tokens?|size).{0,60}(exceed|longer than|greater than)"
        r"|maximum (allowed )?(prompt|model|sequence|input) (length|tokens)"
        r"|too many (input tokens|prompt tokens|total text bytes|tokens:)|prompt exceeds"
        r"|total (number of )?tokens.{0,60}exceed|exceeds the max(imum)? number of tokens"
        r"|(?<!output )token limit exceeded|exceeded model token limit|more than max tokens allowed"
        r"|reduce the length of the messages|range of input length|max_num_tokens"
        r"|tokens \+ `max_new_tokens`|`inputs` must have less than",
    ),
    (
        ContentFilterError,
        r"content_filter|(content|bio|cyber|misalignment)_policy|invalid_prompt|data_inspection",
        r"content (management|filtering) policy|was flagged|content exists risk"
        r"|violates usage guidelines",
    ),
    (
        AuthenticationError,
        r"authenticat|api_key_invalid|invalid_api_key|permission|accessdenied|unrecognizedclient",
        r"(incorrect|invalid|missing) (x-)?api.key|api.key (not valid|is invalid|expired)",
    ),
    (NotFoundError, r"not_?found", r"model identifier is invalid|model not exist"),
]
_BY_STATUS: dict[int, type[ModelError]] = {
    401: AuthenticationError,
    402: QuotaError,
    403: AuthenticationError,
    404: NotFoundError,
    408: ServerError,
    409: ServerError,  # a lock timed out, which the vendors' SDKs retry
    413: ContextLengthError,
    429: RateLimitError,
    498: OverloadedError,  # Groq's flex tier
    529: OverloadedError,
}
# An error inside a stream has no headers, so only its words say how long to wait.
_STATED_WAIT = re.compile(
    r"(?i:try again|retry) (?:in|after) (\d{1,9}(?:\.\d+)?) ?(ms|s|seconds?)\b"
)
_CODE_FIELDS = ("code", "type", "status", "status_code", "reason", "error_type", "quotaId")
_REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "x-amzn-requestid",
    "mistral-correlation-id",
    "apim-request-id",
)


def provider_error(body: Json, status: int | None = None, code: str = "") -> ModelError:
    """The error in a parsed body or stream event. `code` is a name that came beside it."""
    objects = list(itertools.islice(_nested_errors(body), _MAX_NESTED_ERRORS))
    message = _message(objects, body) or f"The server answered with HTTP {status} and no reason."
    message = message[:MAX_ERROR_BYTES]
    fields = [o.get(key) for o in objects for key in _CODE_FIELDS]
    codes = " ".join([code, *(field for field in fields if isinstance(field, str))])
    codes = codes[:MAX_ERROR_BYTES].lower()
    stated = (int(str(f)) for f in fields if re.fullmatch(r"[45]\d\d", str(f)))
    kind = _classify(status or next(stated, None), codes, message.lower())
    request_id = next((str(o["request_id"]) for o in objects if o.get("request_id")), None)
    delays = (_seconds(str(o.get("retryDelay")).removesuffix("s")) for o in objects)
    retry_after = next((delay for delay in delays if delay is not None), None)
    if retry_after is None and (wait := _STATED_WAIT.search(message)):
        retry_after = float(wait[1]) / (1000 if wait[2] == "ms" else 1)
    return kind(message, status=status, request_id=request_id, retry_after=retry_after)


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    if 300 <= status < 400:
        return InvalidRequestError(
            "The server redirects this URL, and keys do not follow redirects. Check the base URL.",
            status=status,
        )
    error = provider_error(parse_body(body), status, headers.get("x-amzn-errortype", ""))
    if (delay := _retry_after(headers)) is not None:
        error.retry_after = delay
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = advice == "true"
    return error


def parse_body(body: bytes) -> Json:
    """A body's JSON, or else its text. Of an HTML page that is its title."""
    check_values(body)
    text = body.decode("utf-8-sig", errors="replace").strip()
    with suppress(ValueError):
        if not nests_too_deeply(value := decode_json(text)):
            return value
    text = text[:MAX_ERROR_BYTES]
    if not text.startswith("<"):
        return text
    import html

    title = re.search(r"<title[^<>]*>([^<]+)<", text, re.IGNORECASE)
    return " ".join(html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", text)).split())


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_ID_HEADERS if name in headers), None)


def _classify(status: int | None, codes: str, message: str) -> type[ModelError]:
    busy = status is None or status == 429 or status >= 500
    if busy and re.search(r"overload|capacity|high demand", message):
        return OverloadedError
    for kind, code_pattern, message_pattern in _SIGNS:
        # A rate limit on tokens is worded much like a prompt that is too long.
        if kind is ContextLengthError and status == 429:
            continue
        # Groq's 413 for a request that is alone over the limit for a minute never passes.
        if kind is RateLimitError and status == 413:
            continue
        if re.search(code_pattern, codes) or (
            message_pattern and re.search(message_pattern, message)
        ):
            return kind
    if status is not None and status >= 400:
        return _BY_STATUS.get(status, ServerError if status >= 500 else InvalidRequestError)
    if re.search(r"invalid|validation", codes):
        return InvalidRequestError
    transient = r"server|api_error|internal|unavailable|timeout|streamerror"
    return ServerError if re.search(transient, codes) else ModelError


def _nested_errors(body: Json, depth: int = 6) -> Iterator[dict[str, Json]]:
    if depth and isinstance(body, list):
        for item in body:
            yield from _nested_errors(item, depth - 1)
    elif depth and isinstance(body, dict):
        yield body
        for key in ("error", "errors", "detail", "details", "metadata", "violations"):
            yield from _nested_errors(body.get(key), depth - 1)


def _message(objects: list[dict[str, Json]], body: Json) -> str:
    for key in ("message", "Message", "error", "detail"):
        for one in objects:
            if isinstance(text := one.get(key), str) and text:
                # A gateway's own message may say only that its upstream failed.
                metadata = one.get("metadata")
                raw = metadata.get("raw") if isinstance(metadata, dict) else None
                return f"{text}: {raw}" if isinstance(raw, str) else text
    return body if isinstance(body, str) else encode_json(body).decode()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    if not value or (seconds := _seconds(value)) is not None:
        return seconds if value else None
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None


def _seconds(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def json_object(data: bytes) -> JsonObject:
    if not isinstance(parsed := parse_body(data), dict):
        raise unexpected(parsed, "a JSON object")
    return parsed


def text_field(message: JsonObject, name: str) -> str:
    if not isinstance(text := message.get(name), str):
        raise unexpected(message, f"a string in {name!r}")
    return text


def unexpected(sent: Json, wanted: str) -> ModelError:
    if isinstance(sent, dict) and (sent.get("error") or sent.get("object") == "error"):
        return provider_error(sent)
    shown = sent if isinstance(sent, str) else encode_json(sent).decode()
    return MalformedResponseError(
        f"The server should have sent {wanted}, but says: {shown[:MAX_ERROR_BYTES]}"
    )
