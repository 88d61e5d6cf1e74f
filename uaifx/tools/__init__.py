"""Tools, toolkits, middleware, policy, and the executor that runs calls."""

from ._context import CalledTool, ToolContext
from ._errors import DuplicateToolName, InvalidRule, ShapeMismatch, ToolFailure, ToolValidationError
from ._handles import Handle, HandleConsumed, Handles
from ._middleware import Middleware, Next, middleware
from ._output import ToolEvent, ToolOutput, ToolProgress
from ._policy._paths import PathGlob
from ._policy._patterns import Glob
from ._policy._permissions import Card, RequireApproval, Rule, Wallet, allow, deny
from ._policy._questions import Answer, Approver, Asked, Question
from ._policy._suspension import Resumed
from ._run._batch import DEFAULT_CONCURRENCY, RunScope
from ._run._call import CallObserver, CallRef, CallState, Transition
from ._tool import (
    AnyTool,
    InteractionTool,
    LocalTool,
    ProviderTool,
    SignalTool,
    Tool,
    ToolOptions,
    tool,
)
from ._toolkit import Toolkit
from .schema import UnsupportedType

__all__ = [
    "DEFAULT_CONCURRENCY",
    "Answer",
    "AnyTool",
    "Approver",
    "Asked",
    "CallObserver",
    "CallRef",
    "CallState",
    "CalledTool",
    "Card",
    "DuplicateToolName",
    "Glob",
    "Handle",
    "HandleConsumed",
    "Handles",
    "InteractionTool",
    "InvalidRule",
    "LocalTool",
    "Middleware",
    "Next",
    "PathGlob",
    "ProviderTool",
    "Question",
    "RequireApproval",
    "Resumed",
    "Rule",
    "RunScope",
    "ShapeMismatch",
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
    "Transition",
    "UnsupportedType",
    "Wallet",
    "allow",
    "deny",
    "middleware",
    "tool",
]
