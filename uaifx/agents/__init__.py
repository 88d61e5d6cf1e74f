"""The agent loop, written with public primitives only."""

from ._as_tool import agent_tool
from ._loop import DEFAULT_MAX_STEPS, AgentEvent, agent
from ._state import AgentState, Outcome, Signal

__all__ = [
    "DEFAULT_MAX_STEPS",
    "AgentEvent",
    "AgentState",
    "Outcome",
    "Signal",
    "agent",
    "agent_tool",
]
