"""Streams a run as an HTTP response, from any ASGI server, on Trio or on asyncio."""

from ._response import RunResponse

__all__ = ["RunResponse"]
