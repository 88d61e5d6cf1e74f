"""Tools, toolkits, middleware, and the executor that runs calls."""

from ._context import ToolContext
from ._decorator import tool
from ._errors import DuplicateToolName, ToolFailure, ToolValidationError
from ._events import ToolEvent, ToolOutput, ToolProgress
from ._executor import DEFAULT_CONCURRENCY, not_started
from ._middleware import Middleware, Next, middleware
from ._tool import AnyTool, InteractionTool, LocalTool, ProviderTool, SignalTool, Tool, ToolOptions
from ._toolkit import Toolkit
from .schema import UnsupportedType

__all__ = [
    "DEFAULT_CONCURRENCY",
    "AnyTool",
    "DuplicateToolName",
    "InteractionTool",
    "LocalTool",
    "Middleware",
    "Next",
    "ProviderTool",
    "SignalTool",
    "Tool",
    "ToolContext",
    "ToolEvent",
    "ToolFailure",
    "ToolOptions",
    "ToolOutput",
    "ToolProgress",
    "ToolValidationError",
    "Toolkit",
    "UnsupportedType",
    "middleware",
    "not_started",
    "tool",
]
