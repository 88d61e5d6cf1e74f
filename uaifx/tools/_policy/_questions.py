"""What a run asks of a person, and their answers."""

import hashlib
import json
import os
from collections.abc import Callable
from typing import Literal, final

import attrs
import trio

from uaifx._frozen import frozen
from uaifx.effect import Policy
from uaifx.llm import Json, JsonObject, ToolCall

from .._errors import ToolValidationError
from .._output import ANY_VALUE
from ..schema import SchemaMismatch, codec_from_schema


@final
@frozen
class Answer:
    """Made by a `Question`, or from its `id`. `value` is the answer, or the reason for a no."""

    question_id: str
    approved: bool = attrs.field(validator=attrs.validators.instance_of(bool))
    value: Json = attrs.field(default=None, hash=False)


@final
@frozen
class Question:
    """May `call` run (an `approval`), or what is the answer to it (an `interaction`)?

    Attributes:
        call: Its `input` is what the tool would get: decoded, with the defaults of Python code.
        answer_schema: The JSON Schema that the answer to an interaction must fit.
        defaults: What a raw JSON Schema says about arguments that were left out, by dotted path.
            These are not sent, but the receiver may assume them.
    """

    kind: Literal["approval", "interaction"]
    call: ToolCall
    answer_schema: JsonObject | None = attrs.field(default=None, hash=False, repr=False)
    nonce: str = attrs.field(factory=lambda: os.urandom(8).hex(), repr=False)
    defaults: JsonObject = attrs.field(factory=dict, kw_only=True, hash=False, repr=False)

    @property
    def id(self) -> str:
        """Differs for every asking, and changes with the call or any of its arguments."""
        return f"{self.nonce}-{fingerprint(self.call)}"

    def approve(self) -> Answer:
        """Let the call run, once, with exactly these arguments."""
        return self.checked(Answer(self.id, True))

    def deny(self, reason: str | None = None) -> Answer:
        """Refuse to approve or to answer. The model reads `reason`."""
        return Answer(self.id, False, reason)

    def answer(self, value: object) -> Answer:
        """Answer an interaction. Raises `ToolValidationError` if `value` has the wrong shape."""
        if self.kind != "interaction":
            raise ValueError("An approval takes approve() or deny(), not answer().")
        try:
            return self.checked(Answer(self.id, True, ANY_VALUE.encode_input(value)))
        except SchemaMismatch as mismatch:
            raise invalid_answer(self.call, mismatch) from None

    def checked(self, answer: Answer) -> Answer:
        """`answer` if it fits. Raises `ValueError` or `ToolValidationError` if not."""
        if answer.question_id != self.id:
            raise ValueError("This answer belongs to another question.")
        if answer.approved and self.answer_schema is not None:
            try:
                codec_from_schema(self.answer_schema).decode(answer.value)
            except SchemaMismatch as mismatch:
                raise invalid_answer(self.call, mismatch) from None
        return answer


def invalid_answer(call: ToolCall, mismatch: SchemaMismatch) -> ToolValidationError:
    return ToolValidationError(f"Invalid answer to {call.name}: {mismatch}")


def fingerprint(call: ToolCall) -> str:
    # Stored approvals hold this, so its form is part of the history format.
    input = json.loads(json.dumps(call.input), parse_float=_one_spelling)
    canonical = json.dumps([call.id, call.name, input], sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def _one_spelling(text: str) -> float:
    """Decoding turns 1 into 1.0, and a history that passes through JavaScript has the reverse."""
    return int(number) if (number := float(text)).is_integer() else number


@final
class Asked:
    """A `question` whose call is waiting for `reply` right now."""

    __slots__ = ("_answer", "_id", "_validate", "closed", "question")

    def __init__(self, question: Question, validate: Callable[[Answer], object]) -> None:
        self.question = question
        self.closed = trio.Event()
        """Set once it was answered or deferred, or its call was cancelled."""
        self._id = question.id
        self._validate = validate
        self._answer: Answer | None = None

    def reply(self, answer: Answer) -> None:
        """Raises if `answer` does not fit, and the call waits on. Once closed, it does nothing."""
        if self.question.id != self._id:
            raise ValueError("A question's arguments cannot be edited. Deny it, with a reason.")
        self._validate(self.question.checked(answer))
        if not self.closed.is_set():
            self._answer = answer
            self.closed.set()

    def defer(self) -> None:
        """Leave it for later, which suspends the run."""
        self.closed.set()


@final
@frozen
class Approver(Policy):
    """A policy that sends questions to a channel, instead of suspending the run.

    A call waits with no time limit until its `Asked` gets a reply or is deferred. If the channel is
    closed, the run suspends as if there were none. Of several approvers, the first one counts.
    """

    channel: trio.abc.SendChannel[Asked]

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.channel, trio.abc.SendChannel):
            raise TypeError("An Approver takes the sending end of trio.open_memory_channel(0).")
