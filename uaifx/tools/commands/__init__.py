"""Command tools: one definition for the implementation, a typed client and the model."""

from .._tool import Tool
from ._call import Call, CallOptions, Running
from ._collector import COLLECT_LIMIT, Captured, Collected, Sink
from ._command import Command, command
from ._declaration import DefinitionMismatch, ToolRuntimeError
from ._definition import CommandClient, Definition, client, definition
from ._pipe import PipeReader, PipeWriter, pipe
from ._serving import declared_error
from ._streams import Input, Output, Stdio

Tool.definition = staticmethod(definition)  # type: ignore[method-assign]
Tool.client = staticmethod(client)  # type: ignore[method-assign]

__all__ = [
    "COLLECT_LIMIT",
    "Call",
    "CallOptions",
    "Captured",
    "Collected",
    "Command",
    "CommandClient",
    "Definition",
    "DefinitionMismatch",
    "Input",
    "Output",
    "PipeReader",
    "PipeWriter",
    "Running",
    "Sink",
    "Stdio",
    "ToolRuntimeError",
    "client",
    "command",
    "declared_error",
    "definition",
    "pipe",
]
