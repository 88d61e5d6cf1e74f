"""Adapters, patches, credentials, and all network I/O."""

from uaifx.llm import names_credential

from ._adapter import Adapter
from ._auth import Auth, find_key
from ._endpoint import Endpoint
from ._exchange import Exchange
from ._failures import parse_body, provider_error
from ._framing import Frame, Framing, ServerSentEvents, check_frame_size
from ._http import REDACTED, Http, HttpRequest, Timeouts
from ._patch import Patch, When
from ._pool import open_http
from ._prepared import Prepared
from ._protocol import Decoder, Protocol, encoded_once, token_count
from ._proxy import proxy_for
from ._turn_stream import TurnStream, retry_delay
from ._unsafe import Send, UnsafeAdapter, UnsafeTurnStream
from ._writer import CallDraft, ReasoningDraft, TextDraft, TurnWriter

__all__ = [
    "REDACTED",
    "Adapter",
    "Auth",
    "CallDraft",
    "Decoder",
    "Endpoint",
    "Exchange",
    "Frame",
    "Framing",
    "Http",
    "HttpRequest",
    "Patch",
    "Prepared",
    "Protocol",
    "ReasoningDraft",
    "Send",
    "ServerSentEvents",
    "TextDraft",
    "Timeouts",
    "TurnStream",
    "TurnWriter",
    "UnsafeAdapter",
    "UnsafeTurnStream",
    "When",
    "check_frame_size",
    "encoded_once",
    "find_key",
    "names_credential",
    "open_http",
    "parse_body",
    "provider_error",
    "proxy_for",
    "retry_delay",
    "token_count",
]
