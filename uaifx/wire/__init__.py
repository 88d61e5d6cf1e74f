"""Adapters, patches, credentials, and all network I/O."""

from ._adapting._adapter import Adapter, Send
from ._adapting._auth import Auth, find_key
from ._adapting._endpoint import Endpoint
from ._adapting._failures import parse_body, provider_error
from ._adapting._framing import Frame, Framing, ServerSentEvents
from ._adapting._patch import Patch, When
from ._adapting._prepared import Prepared
from ._adapting._protocol import Decoder, Protocol, encoded_once, token_count
from ._adapting._writer import CallDraft, ReasoningDraft, TextDraft, TurnWriter
from ._calls._remote import Body, Remote
from ._calls._turn_stream import TurnStream
from ._calls._websocket import WebSocket
from ._http import REDACTED, HttpRequest, Timeouts
from ._limits import check_frame_size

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
