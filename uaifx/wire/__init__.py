"""Adapters, patches, credentials, and all network I/O."""

from uaifx.llm import names_credential as names_credential

from ._adapter import Adapter
from ._auth import Auth, find_key
from ._endpoint import Endpoint
from ._endpoint import checked_base_url as checked_base_url
from ._exchange import Exchange as Exchange
from ._failures import parse_body, provider_error
from ._framing import Frame, Framing, ServerSentEvents, check_frame_size
from ._http import REDACTED, HttpRequest, Timeouts
from ._http import Http as Http
from ._in_flight import InFlight as InFlight
from ._messages import json_object as json_object
from ._messages import text_field as text_field
from ._patch import Patch, When
from ._pool import open_http as open_http
from ._prepared import Prepared
from ._protocol import Decoder, Protocol, encoded_once, token_count
from ._proxy import proxy_for as proxy_for
from ._remote import Body, Remote
from ._turn_stream import TurnStream
from ._turn_stream import retry_delay as retry_delay
from ._unsafe import Send
from ._unsafe import UnsafeAdapter as UnsafeAdapter
from ._unsafe import UnsafeTurnStream as UnsafeTurnStream
from ._unwinding import unwind_body as unwind_body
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
    "Frame",
    "Framing",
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
    "WebSocket",
    "When",
    "check_frame_size",
    "encoded_once",
    "find_key",
    "parse_body",
    "provider_error",
    "token_count",
]
