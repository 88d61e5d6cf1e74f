"""The agent loop, with its budgets, compaction, sub-agents and the protocol of journals."""

from ._agent import DEFAULT_MAX_STEPS, agent
from ._as_tool import agent_tool
from ._budget import Budget
from ._compaction import Compaction
from ._entries import dump_event, entries_for, load_event
from ._events import (
    AgentEvent,
    AnswerReceived,
    Compacted,
    JournalEvent,
    MessageReceived,
    RunEnded,
    RunStarted,
    ToolStarted,
    TurnRejected,
)
from ._journal import Journal, JournalBusy, JournalWriter, MemoryJournal
from ._opening import StaleAnswer
from ._round import open_questions
from ._state import AgentState, Outcome, Signal
from ._transcript import Transcript

__all__ = [
    "DEFAULT_MAX_STEPS",
    "AgentEvent",
    "AgentState",
    "AnswerReceived",
    "Budget",
    "Compacted",
    "Compaction",
    "Journal",
    "JournalBusy",
    "JournalEvent",
    "JournalWriter",
    "MemoryJournal",
    "MessageReceived",
    "Outcome",
    "RunEnded",
    "RunStarted",
    "Signal",
    "StaleAnswer",
    "ToolStarted",
    "Transcript",
    "TurnRejected",
    "agent",
    "agent_tool",
    "dump_event",
    "entries_for",
    "load_event",
    "open_questions",
]
