"""What a run tells its reader beside model and tool events, and what a journal adds to that."""

from typing import Literal, TypeAlias, final

import attrs

from uaifx._frozen import frozen
from uaifx.llm import ErrorKind, Message, ModelEvent, Usage
from uaifx.tools import Answer, Question, ToolEvent

from ._state import Outcome


@final
@frozen
class MessageReceived:
    """A message from the run's `inbox` has joined the history. A journal tells of prompts too."""

    message: Message


@final
@frozen
class AnswerReceived:
    """The run has taken an answer. Its call starts once the reader asks for the next event."""

    answer: Answer


@final
@frozen
class TurnRejected:
    """The last turn was no answer. `message` joined the history to tell the model why."""

    message: Message


@final
@frozen
class Compacted:
    """`message` joined the history. It is a summary, sent in place of the older messages."""

    message: Message


AgentEvent: TypeAlias = (
    ModelEvent | ToolEvent | MessageReceived | AnswerReceived | TurnRejected | Compacted
)


@final
@frozen
class RunStarted:
    """The first event of each run in a journal."""


@final
@frozen
class ToolStarted:
    """A call is stored as begun. A sub-agent's may come before the turn that made the call."""

    call_id: str
    name: str


@final
@frozen(kw_only=True)
class RunEnded:
    """The last event of each run in a journal."""

    outcome: Outcome
    text: str = ""
    steps: int = 0
    usage: Usage = attrs.Factory(Usage)
    questions: tuple[Question, ...] = ()
    """Those that still wait for an answer."""
    error_kind: ErrorKind | Literal["crashed", "internal"] | None = None
    """Why it `failed`: a `ModelError`'s kind, a process that died, or any other exception."""
    retryable: bool = False


JournalEvent: TypeAlias = AgentEvent | RunStarted | ToolStarted | RunEnded
