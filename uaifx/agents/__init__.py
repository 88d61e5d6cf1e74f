"""The agent loop, written with public primitives only."""

from ._as_tool import agent_tool
from ._budget import Budget
from ._decisions import any_spent as any_spent
from ._decisions import budgets_of as budgets_of
from ._decisions import is_pending as is_pending
from ._decisions import outcome_of_calls as outcome_of_calls
from ._decisions import outcome_of_turn as outcome_of_turn
from ._decisions import request_for_step as request_for_step
from ._decisions import signalled as signalled
from ._decisions import suspended_round as suspended_round
from ._decisions import turn_within as turn_within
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
