"""Holds one call to its permissions and approvals, at every hop on its way to the tool."""

import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import attrs
import trio

from uaifx.llm import Failure, Json, Ok, ToolCall, ToolResult, decode_json, encode_json

from ._errors import ToolValidationError
from ._exact import exact_form
from ._middleware import invalid_arguments
from ._policy import ToolPolicy
from ._questions import Answer, Asked, Question, fingerprint, invalid_answer
from ._suspension import Resumed, Suspension, Work
from ._tool import InteractionTool, Tool
from .schema import Codec, SchemaMismatch

_NEW = Suspension()
_PENDING = Failure("pending", "This call waits for an answer that has not been given.")
_CANNOT_WAIT = Failure(
    "interrupted", "Part of this call has run, and the rest needs an answer that was not given."
)


class Gate:
    __slots__ = ("_answers", "_began", "_memory", "_policy", "_running", "_waits", "report")

    def __init__(
        self, policy: ToolPolicy, earlier: Suspension | None, answers: Iterable[Answer]
    ) -> None:
        self.report: Callable[[bool], None] | None = None
        """Is told whether the call may have taken effect, each time that may have changed."""
        self._policy = policy
        self._memory = earlier or _NEW
        self._answers: tuple[Answer, ...] = ()
        if earlier is not None:
            asked = {question.id for question in earlier.questions}
            self._answers = tuple(answer for answer in answers if answer.question_id in asked)
        self._running = False
        self._began: tuple[ToolCall, ...] = ()
        self._waits = False

    @property
    def passed(self) -> bool:
        """Whether any middleware or handler has run."""
        return self._running

    async def reopen(self) -> Failure | None:
        """Why a pending call may not go on. What was asked stands, whatever the policy is now."""
        question = self._memory.question
        if self._memory.questions and not self._answers and self._policy.approver is None:
            return self._wait()
        return await self._approve(question) if question and question.kind == "approval" else None

    async def admit(
        self,
        call: ToolCall,
        arguments: Codec[Any],
        needs_approval: bool | Callable[[ToolCall], bool] = False,
    ) -> ToolCall | Failure:
        """The call to give to the layer that takes `arguments`, or the reason not to."""
        if self._waits:  # a retry must not start suspended work over
            return _PENDING
        policy, call = self._policy, self._as_asked(call)
        if not (policy.wallets or policy.requirements or needs_approval):
            return call
        if isinstance(exact := self._permitted(call, arguments), Failure):
            return exact
        needed = needs_approval(exact) if callable(needs_approval) else needs_approval
        needed = needed or any(rule.predicate(exact) for rule in policy.requirements)
        if not needed or fingerprint(exact) in self._memory.approved:
            return call
        self._pin(call, exact, arguments)
        if refusal := await self._approve(Question("approval", exact)):
            return refusal
        # A card may have been revoked, or a link changed, while the question was open.
        return self._denial(exact) or self._as_asked(call)

    async def intercept(self, tool: Tool[Any], call: ToolCall) -> ToolResult:
        """The result of a signal or an interaction. They have no handler, so no middleware."""
        if not isinstance(tool, InteractionTool):
            try:
                tool.arguments.decode(call.input)
            except SchemaMismatch as mismatch:
                return invalid_arguments(call, mismatch)
            admitted = await self.admit(call, tool.arguments)
            return admitted if isinstance(admitted, Failure) else Ok("Received.")
        if isinstance(exact := self._permitted(self._as_asked(call), tool.arguments), Failure):
            return exact
        question = self._memory.question
        if question is None or fingerprint(question.call) != fingerprint(exact):
            self._pin(call, exact, tool.arguments)
            question = Question("interaction", exact, tool.answer.schema)
        validate = functools.partial(_answer_value, tool, call)
        answer = await self._ask(question, validate)
        if isinstance(answer, Failure):
            return answer
        return self._denial(exact) or Ok(validate(answer))

    def start(self, handling: ToolCall | None = None) -> None:
        """Middleware is about to run or, given the call that it is `handling`, a handler."""
        self._running = True
        if handling is not None:
            self._began += (handling,)
        self._report(True)

    def take_resumed(self) -> Resumed | None:
        """Only once, or a retry would repeat what the answers approved."""
        if (work := self._memory.work) is None:
            return None
        self._remember(work=None)
        asked = {question.id for question in work.questions}
        return Resumed(work.state, tuple(a for a in self._answers if a.question_id in asked))

    def suspend(self, call: ToolCall, questions: Iterable[Question], state: Json) -> Failure:
        self._remember(work=Work(tuple(questions), decode_json(encode_json(state))))
        self._began = tuple(other for other in self._began if other != call)  # it will go on
        return self._wait()

    def remembered(self, result: ToolResult) -> ToolResult:
        """A pending `result` with what resuming needs, whatever middleware made of it."""
        if not (isinstance(result, Failure) and result.kind == "pending"):
            return result
        if self._began:  # resuming would run that handler again
            return _CANNOT_WAIT
        return attrs.evolve(result, suspension=self._memory.to_json())

    def _permitted(self, call: ToolCall, arguments: Codec[Any]) -> ToolCall | Failure:
        try:
            exact = exact_form(call, arguments)
        except SchemaMismatch as mismatch:
            return invalid_arguments(call, mismatch)
        return self._denial(exact) or exact

    def _denial(self, exact: ToolCall) -> Failure | None:
        if self._policy.permits(exact.name, exact.input):
            return None
        return Failure("denied", f"No permission to call {exact.name} with these arguments.")

    def _pin(self, call: ToolCall, exact: ToolCall, arguments: Codec[Any]) -> None:
        """Keep the defaults that are asked about: a new id or the time would differ next time."""
        with suppress(SchemaMismatch):
            if exact.input != call.input and exact_form(exact, arguments) == exact:
                self._remember(pinned={**self._memory.pinned, fingerprint(call): exact.input})

    def _as_asked(self, call: ToolCall) -> ToolCall:
        if not (pinned := self._memory.pinned):
            return call
        input = pinned.get(fingerprint(call))
        return call if input is None else attrs.evolve(call, input=decode_json(encode_json(input)))

    async def _approve(self, question: Question) -> Failure | None:
        if isinstance(answer := await self._ask(question, lambda _: None), Failure):
            return answer
        self._remember(approved=(*self._memory.approved, fingerprint(question.call)))
        return None

    async def _ask(
        self, question: Question, validate: Callable[[Answer], object]
    ) -> Answer | Failure:
        if not self._began:
            self._report(False)
        answer = next((a for a in self._answers if a.question_id == question.id), None)
        if (answer := answer or await self._ask_live(question, validate)) is None:
            return self._wait(question)
        try:
            validate(answer)
        except ToolValidationError as error:
            return attrs.evolve(self._wait(question), reason=str(error))
        self._report(self._running)
        if self._memory.question is question:
            self._remember(question=None)
        if answer.approved:
            return answer
        return Failure("denied", f"The user said no: {answer.value or 'no reason was given'}")

    async def _ask_live(
        self, question: Question, validate: Callable[[Answer], object]
    ) -> Answer | None:
        if self._policy.approver is None:
            return None
        asked = Asked(question, validate)
        try:
            await self._policy.approver.channel.send(asked)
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
        return _PENDING

    def _remember(self, **changes: Any) -> None:
        self._memory = attrs.evolve(self._memory, **changes)

    def _report(self, running: bool) -> None:
        if self.report is not None:
            self.report(running)


def _answer_value(tool: InteractionTool, call: ToolCall, answer: Answer) -> Json:
    try:
        return tool.answer.encode(tool.answer.decode(answer.value)) if answer.approved else None
    except SchemaMismatch as mismatch:
        raise invalid_answer(call, mismatch) from None
