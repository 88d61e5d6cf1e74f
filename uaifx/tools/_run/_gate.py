"""Holds one call to its permissions and approvals.

Middleware may change a call, so the gate checks it before each middleware and before the handler.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import attrs
import trio

from uaifx.effect import RELEASE_GRACE, Env
from uaifx.llm import (
    Failure,
    Json,
    Ok,
    ToolCall,
    ToolDescriptor,
    ToolResult,
    decode_json,
    encode_json,
)

from .._errors import ToolValidationError
from .._policy._arguments import Reading, read_arguments
from .._policy._patterns import holds
from .._policy._permissions import RequireApproval, Wallet
from .._policy._questions import Answer, Approver, Asked, Question, fingerprint, invalid_answer
from .._policy._suspension import Resumed, Work
from .._tool import InteractionTool, Tool
from ..schema import Codec, SchemaMismatch
from ._call import PENDING, CallLife


class Guards:
    """The policies of an environment that can hold a call back."""

    __slots__ = ("approver", "requirements", "see_arguments", "wallets")

    def __init__(self, env: Env[Any]) -> None:
        self.wallets = env.policies(Wallet)
        self.see_arguments = any(rule.arguments for one in self.wallets for rule in one.rules)
        self.requirements = env.policies(RequireApproval)
        self.approver = next(iter(env.policies(Approver)), None)

    def offers(self, hosted: ToolDescriptor) -> bool:
        """Whether a provider tool may be offered, which must not depend on its arguments."""
        call = _UnseenCall(hosted.name)
        try:
            if any(holds(rule.predicate, call) for rule in self.requirements):
                return False
        except Exception:  # the predicate wanted the arguments
            return False
        return all(wallet.permits(hosted.name, None) for wallet in self.wallets)


class _UnseenCall(ToolCall):
    """Stands for any call of a provider tool. Reading its `input` raises, if only for its type."""

    def __init__(self, name: str) -> None:
        for field, value in (("id", ""), ("name", name), ("origin", None)):
            object.__setattr__(self, field, value)

    @property
    def input(self) -> NoReturn:
        raise TypeError("The arguments of a provider tool are not known beforehand.")


def invalid_arguments(call: ToolCall, mismatch: SchemaMismatch) -> Failure:
    return Failure("input_validation_error", f"Invalid arguments for {call.name}: {mismatch}")


class Gate:
    """`admit` and `take_arguments` raise `SchemaMismatch` for arguments that do not fit."""

    __slots__ = ("_checked", "_given", "_guards", "_life", "_waits")

    def __init__(self, life: CallLife, env: Env[Any], answers: Iterable[Answer]) -> None:
        self._life = life
        self._guards = Guards(env)
        self._given: tuple[Answer, ...] = ()
        if answers:
            asked = {question.id for question in life.memory.questions}
            self._given = tuple(answer for answer in answers if answer.question_id in asked)
        self._checked: tuple[object, Reading] | None = None
        """The last reading, so that the handler gets the very values that were checked."""
        self._waits = False

    async def reopen(self) -> Failure | None:
        """Why a pending call may not go on. What was asked stands, whatever the policy is now."""
        question = self._life.memory.question
        if self._life.memory.questions and not self._given and self._guards.approver is None:
            return self._wait()
        return await self._approve(question) if question and question.kind == "approval" else None

    async def admit(
        self,
        call: ToolCall,
        shape: Codec[Any],
        keywords: bool = False,
        needs_approval: bool | Callable[[ToolCall], bool] = False,
    ) -> Failure | None:
        """Why `call` may not reach the code that takes arguments of `shape`."""
        if self._waits:  # a retry must not start suspended work over
            return PENDING
        guards = self._guards
        if not (guards.requirements or needs_approval or guards.see_arguments):
            return self._denial(call) if guards.wallets else None
        reading = self._read(call, shape, keywords)
        if denial := self._denial(judged := reading.judged):
            return denial
        needed = holds(needs_approval, judged) if callable(needs_approval) else needs_approval
        if not (needed or any(holds(rule.predicate, judged) for rule in guards.requirements)):
            return None
        # A question that was saved without a key showed a raw schema's defaults.
        if {fingerprint(reading.sent), fingerprint(judged)} & {*self._life.memory.approved}:
            return None
        self._pin(call, reading)
        question = Question("approval", reading.sent, defaults=reading.assumed)
        # A card may have been revoked, or a link changed, while the question was open.
        return await self._approve(question) or self._denial(judged)

    def take_arguments(self, call: ToolCall, shape: Codec[Any], keywords: bool) -> Any:
        """The decoded arguments. Each attempt gets its own, since it may change them."""
        if self._checked is None and not self._life.memory.pinned:
            return shape.decode(call.input)
        decoded, self._checked = self._read(call, shape, keywords).decoded, None
        return decoded

    async def intercept(self, tool: Tool[Any], call: ToolCall) -> ToolResult:
        """The result of a signal or an interaction. They have no handler, so no middleware."""
        if not isinstance(tool, InteractionTool):
            tool.arguments.decode(call.input)
            return await self.admit(call, tool.arguments) or Ok("Received.")
        reading = self._read(call, tool.arguments, False)
        if denial := self._denial(reading.judged):
            return denial
        question, same = self._life.memory.question, (reading.sent, reading.judged)
        if question is None or fingerprint(question.call) not in map(fingerprint, same):
            self._pin(call, reading)
            question = Question(
                "interaction", reading.sent, tool.answer.schema, defaults=reading.assumed
            )
        validate = functools.partial(_answer_value, tool, call)
        if isinstance(answer := await self._settle(question, validate), Failure):
            return answer
        return self._denial(reading.judged) or Ok(validate(answer))

    async def ask(self, question: Question) -> Answer | None:
        """For a handler's own question."""
        if self._guards.approver is None:
            await trio.lowlevel.checkpoint()
            return None
        await self._life.ask(question)
        try:
            if answer := await self._ask_live(question, lambda _: None):
                self._life.answers += (answer,)
        finally:  # a handler may withdraw its question and go on
            with trio.move_on_after(RELEASE_GRACE, shield=True):
                await self._life.carry_on()
        return answer

    def take_resumed(self) -> Resumed | None:
        """Only once, or a retry would repeat what the answers approved."""
        if (work := self._life.memory.work) is None:
            return None
        self._remember(work=None)
        asked = {question.id for question in work.questions}
        return Resumed(work.state, tuple(a for a in self._given if a.question_id in asked))

    def suspend(self, call: ToolCall, questions: Iterable[Question], state: Json) -> Failure:
        self._remember(work=Work(tuple(questions), decode_json(encode_json(state))))
        self._life.handling = tuple(other for other in self._life.handling if other != call)
        return self._wait()

    def _read(self, call: ToolCall, shape: Codec[Any], keywords: bool) -> Reading:
        subject = shape, call.id, call.name, repr(call.input)  # middleware may edit it in place
        if self._checked is None or self._checked[0] != subject:
            pinned = self._life.memory.pinned
            shown = pinned.get(fingerprint(call)) if pinned else None
            self._checked = subject, read_arguments(call, shape, keywords, shown)
        return self._checked[1]

    def _denial(self, call: ToolCall) -> Failure | None:
        if all(wallet.permits(call.name, call.input) for wallet in self._guards.wallets):
            return None
        return Failure("denied", f"No permission to call {call.name} with these arguments.")

    def _pin(self, call: ToolCall, reading: Reading) -> None:
        """Keep what is shown: a default such as a new id or the time would differ next time."""
        if (shown := reading.sent.input) != call.input:
            self._remember(pinned={**self._life.memory.pinned, fingerprint(call): shown})

    async def _approve(self, question: Question) -> Failure | None:
        if isinstance(answer := await self._settle(question, lambda _: None), Failure):
            if self._life.started and not self._waits:
                await self._life.carry_on()
            return answer
        self._remember(approved=(*self._life.memory.approved, fingerprint(question.call)))
        await self._life.carry_on()
        return None

    async def _settle(
        self, question: Question, validate: Callable[[Answer], object]
    ) -> Answer | Failure:
        """A yes to `question`, from the run's answers or a person, or the reason there is none."""
        answer = next((a for a in self._given if a.question_id == question.id), None)
        if answer is None:
            await self._life.ask(question)
            if (answer := await self._ask_live(question, validate)) is None:
                return self._wait(question)
        try:
            validate(answer)
        except ToolValidationError as error:
            return attrs.evolve(self._wait(question), reason=str(error))
        self._life.answers += (answer,)
        if self._life.memory.question is question:
            self._remember(question=None)
        if answer.approved:
            return answer
        return Failure("denied", f"The user said no: {answer.value or 'no reason was given'}")

    async def _ask_live(
        self, question: Question, validate: Callable[[Answer], object]
    ) -> Answer | None:
        if self._guards.approver is None:
            return None
        asked = Asked(question, validate)
        try:
            await self._guards.approver.channel.send(asked)
            await asked.closed.wait()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return None
        finally:
            asked.closed.set()
        return asked._answer

    def _wait(self, question: Question | None = None) -> Failure:
        self._waits = True
        if question is not None:
            self._remember(question=question)
        return PENDING

    def _remember(self, **changes: Any) -> None:
        self._life.memory = attrs.evolve(self._life.memory, **changes)


def _answer_value(tool: InteractionTool, call: ToolCall, answer: Answer) -> Json:
    try:
        return tool.answer.encode(tool.answer.decode(answer.value)) if answer.approved else None
    except SchemaMismatch as mismatch:
        raise invalid_answer(call, mismatch) from None
