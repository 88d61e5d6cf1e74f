"""Holds one call to its permissions and approvals, at every hop on its way to the tool."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import trio

from uaifx.llm import Failure, Json, Ok, ToolCall, ToolResult, decode_json, encode_json

from ._errors import ToolValidationError
from ._middleware import invalid_arguments
from ._policy import ToolPolicy
from ._questions import Answer, Asked, Question, Suspension, fingerprint, invalid_answer
from ._tool import InteractionTool, Tool
from .schema import Codec, SchemaMismatch

_NOT_RESUMED = Suspension()


@attrs.frozen
class Resumed:
    """What a tool gave to `ctx.suspend`, and the answers to its questions so far."""

    state: Json
    answers: tuple[Answer, ...]


class Gate:
    __slots__ = ("_answers", "_approved", "_earlier", "_open", "_policy", "_state")

    def __init__(
        self, policy: ToolPolicy, earlier: Suspension | None, answers: Iterable[Answer]
    ) -> None:
        self._policy = policy
        self._earlier = earlier = earlier or _NOT_RESUMED
        self._approved = earlier.approved
        self._state = earlier.state
        asked = {question.id for question in earlier.questions}
        self._answers = {a.question_id: a for a in answers if a.question_id in asked}
        self._open: tuple[Question, ...] = ()

    async def check(
        self,
        call: ToolCall,
        arguments: Codec[Any],
        needs_approval: bool | Callable[[ToolCall], bool] = False,
    ) -> Failure | None:
        """The reason why the layer that takes `arguments` may not be given `call`, if any."""
        policy = self._policy
        if not (policy.wallets or policy.requirements or needs_approval):
            return None
        if isinstance(exact := self._permitted(call, arguments), Failure):
            return exact
        needed = needs_approval(exact) if callable(needs_approval) else needs_approval
        needed = needed or any(rule.predicate(exact) for rule in policy.requirements)
        if not needed or fingerprint(exact) in self._approved:
            return None
        answer = await self._ask(Question("approval", exact), lambda _: None)
        if isinstance(answer, Failure):
            return answer
        self._approved += (fingerprint(exact),)
        # A card may have been revoked, or a link changed, while the question was open.
        return again if isinstance(again := self._permitted(call, arguments), Failure) else None

    async def intercept(self, tool: Tool[Any], call: ToolCall) -> ToolResult:
        """The result of a signal or an interaction. They have no handler, so no middleware."""
        if isinstance(exact := self._permitted(call, tool.arguments), Failure):
            return exact
        if not isinstance(tool, InteractionTool):
            return await self.check(call, tool.arguments) or Ok("Received.")
        validate = functools.partial(_answer_value, tool, call)
        answer = await self._ask(Question("interaction", exact, tool.answer.schema), validate)
        return answer if isinstance(answer, Failure) else Ok(validate(answer))

    def take_resumed(self) -> Resumed | None:
        """Only once, or a retry would repeat what the answers approved."""
        state, self._state = self._state, None
        return None if state is None else Resumed(state, tuple(self._answers.values()))

    def suspend(self, questions: Iterable[Question], state: Json) -> Failure:
        self._open, self._state = tuple(questions), state
        return Failure("pending", "This call waits for an answer that has not been given.")

    def remembered(self, result: ToolResult) -> ToolResult:
        """A pending `result` with what resuming needs, whatever middleware made of it."""
        if not (isinstance(result, Failure) and result.kind == "pending"):
            return result
        suspension = Suspension(self._open, self._approved, self._state)
        return attrs.evolve(result, suspension=suspension.to_json())

    def _permitted(self, call: ToolCall, arguments: Codec[Any]) -> ToolCall | Failure:
        """`call` as its receiver will understand it. Rules are held against this, since a model
        could slip past them with a default, or with a list that is sent as text."""
        try:
            exact = arguments.encode(arguments.decode(call.input))
        except SchemaMismatch as mismatch:
            return invalid_arguments(call, mismatch)
        exact = decode_json(encode_json(_with_defaults(exact, arguments.schema)))
        if not self._policy.permits(call.name, exact):
            return Failure("denied", f"No permission to call {call.name} with these arguments.")
        return ToolCall(call.id, call.name, exact)

    async def _ask(
        self, question: Question, validate: Callable[[Answer], object]
    ) -> Answer | Failure:
        for earlier in self._earlier.questions:
            if (earlier.kind, fingerprint(earlier.call)) == (
                question.kind,
                fingerprint(question.call),
            ):
                question = earlier
        answer = self._answers.get(question.id)
        if answer is not None:
            try:
                validate(answer)
            except ToolValidationError as error:
                return attrs.evolve(self.suspend([question], self._state), reason=str(error))
        elif (answer := await self._ask_live(question, validate)) is None:
            return self.suspend([question], self._state)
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


def _answer_value(tool: InteractionTool, call: ToolCall, answer: Answer) -> Json:
    try:
        return tool.answer.encode(tool.answer.decode(answer.value)) if answer.approved else None
    except SchemaMismatch as mismatch:
        raise invalid_answer(call, mismatch) from None


def _with_defaults(value: Json, schema: Json) -> Json:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [_with_defaults(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = schema.get("properties", {})
    defaults = {
        k: v["default"] for k, v in fields.items() if isinstance(v, dict) and "default" in v
    }
    return {
        name: _with_defaults(item, fields.get(name)) for name, item in (defaults | value).items()
    }
