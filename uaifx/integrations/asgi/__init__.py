"""Streams a run as an HTTP response, from any ASGI server, on Trio or on asyncio."""

from ._chat import ChatRequest, chat_messages, read_chat
from ._response import RunResponse

__all__ = ["ChatRequest", "RunResponse", "chat_messages", "read_chat"]
