"""What a model sends while it answers. `index` tells the parts of one turn apart."""

from typing import TypeAlias, final

from uaifx._frozen import frozen

from ._errors import ErrorKind
from ._parts import Part
from ._turn import Turn


@final
@frozen
class TextDelta:
    """The next piece of the answer's text."""

    text: str
    index: int = 0


@final
@frozen
class ReasoningDelta:
    """The next piece of the model's thinking, where the provider shows it."""

    text: str
    index: int = 0


@final
@frozen
class ToolCallDelta:
    """A piece of a call's JSON arguments. For display: run only the calls of a finished turn."""

    id: str
    name: str
    arguments: str
    index: int = 0


@final
@frozen
class PartComplete:
    """A part in its final form. It replaces the deltas with the same `index`."""

    part: Part
    index: int = 0


@final
@frozen
class TurnComplete:
    """The last event of a turn that succeeded."""

    turn: Turn


@final
@frozen
class TurnReset:
    """The turn failed and starts again: discard its events so far.

    It comes only with `restart=True`, or under `Compaction` when the window fills in mid-turn.
    """

    kind: ErrorKind
    reason: str


ModelEvent: TypeAlias = (
    TextDelta | ReasoningDelta | ToolCallDelta | PartComplete | TurnComplete | TurnReset
)
