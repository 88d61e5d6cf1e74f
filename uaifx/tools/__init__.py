"""Tools, toolkits, middleware, policy, and the executor that runs calls."""

from ._context import ToolContext
from ._decorator import tool
from ._errors import DuplicateToolName, ShapeMismatch, ToolFailure, ToolValidationError
from ._events import ToolEvent, ToolOutput, ToolProgress
from ._executor import DEFAULT_CONCURRENCY
from ._executor import interrupted as interrupted
from ._executor import not_started as not_started
from ._handles import Handle, HandleConsumed, Handles
from ._middleware import Middleware, Next, middleware
from ._paths import PathGlob
from ._patterns import Glob
from ._permissions import Card, Rule, Wallet, allow, deny
from ._questions import Answer, Approver, Asked, Question, RequireApproval
from ._suspension import Resumed
from ._suspension import check_answers as check_answers
from ._suspension import questions_in as questions_in
from ._tool import AnyTool, InteractionTool, LocalTool, ProviderTool, SignalTool, Tool, ToolOptions
from ._toolkit import Toolkit
from .schema import UnsupportedType

__all__ = [
    "DEFAULT_CONCURRENCY",
    "Answer",
    "AnyTool",
    "Approver",
    "Asked",
    "Card",
    "DuplicateToolName",
    "Glob",
    "Handle",
    "HandleConsumed",
    "Handles",
    "InteractionTool",
    "LocalTool",
    "Middleware",
    "Next",
    "PathGlob",
    "ProviderTool",
    "Question",
    "RequireApproval",
    "Resumed",
    "Rule",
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
    "UnsupportedType",
    "Wallet",
    "allow",
    "deny",
    "middleware",
    "tool",
]
