"""The agent loop, written with public primitives only."""

from ._as_tool import agent_tool
from ._budget import Budget
from ._loop import DEFAULT_MAX_STEPS, AgentEvent, MessageReceived, agent, open_questions
from ._state import AgentState, Outcome, Signal

__all__ = [
    "DEFAULT_MAX_STEPS",
    "AgentEvent",
    "AgentState",
    "Budget",
    "MessageReceived",
    "Outcome",
    "Signal",
    "agent",
    "agent_tool",
    "open_questions",
]
