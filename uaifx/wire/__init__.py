"""Adapters, patches, credentials, and all network I/O."""

from uaifx.llm import names_credential

from ._adapter import Adapter
from ._auth import Auth, find_key
from ._endpoint import Endpoint, checked_base_url
from ._exchange import Exchange
from ._failures import parse_body, provider_error
from ._framing import Frame, Framing, ServerSentEvents, check_frame_size
from ._http import REDACTED, Http, HttpRequest, Timeouts
from ._messages import json_object, text_field
from ._patch import Patch, When
from ._pool import open_http
from ._prepared import Prepared
from ._protocol import Decoder, Protocol, encoded_once, token_count
from ._proxy import proxy_for
from ._remote import Body, Remote
from ._turn_stream import TurnStream, retry_delay
from ._unsafe import Send, UnsafeAdapter, UnsafeTurnStream
from ._websocket import WebSocket
from ._writer import CallDraft, ReasoningDraft, TextDraft, TurnWriter

__all__ = [
    "REDACTED",
    "Adapter",
    "Auth",
    "Body",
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
    "Remote",
    "Send",
    "ServerSentEvents",
    "TextDraft",
    "Timeouts",
    "TurnStream",
    "TurnWriter",
    "UnsafeAdapter",
    "UnsafeTurnStream",
    "WebSocket",
    "When",
    "check_frame_size",
    "checked_base_url",
    "encoded_once",
    "find_key",
    "json_object",
    "names_credential",
    "open_http",
    "parse_body",
    "provider_error",
    "proxy_for",
    "retry_delay",
    "text_field",
    "token_count",
]
