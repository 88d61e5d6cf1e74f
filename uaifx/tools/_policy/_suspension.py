"""What a `pending` result remembers. Its JSON form is part of the history format."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, final

import attrs

from uaifx._frozen import frozen
from uaifx.llm import Failure, Json, JsonObject, StorageError, ToolCall, ToolResult

from ._questions import Answer, Question


@final
@frozen
class Resumed:
    """What a tool gave to `ctx.suspend`, and the answers that have come for its questions."""

    state: Json
    answers: tuple[Answer, ...]


class Work(NamedTuple):
    """The arguments of `ctx.suspend`."""

    questions: tuple[Question, ...]
    state: Json


@frozen
class Suspension:
    question: Question | None = None
    """What the call itself waits for."""
    work: Work | None = None
    """What waits inside its handler."""
    approved: tuple[str, ...] = ()
    """The fingerprints of what was approved. Middleware may make several calls of one."""
    pinned: Mapping[str, JsonObject] = attrs.Factory(dict)
    """The arguments that were asked about, by the fingerprint of the call as it was written."""
    key: str | None = None
    """The call's idempotency key. The first release saved none."""

    @property
    def questions(self) -> tuple[Question, ...]:
        if self.question is not None:
            return (self.question,)
        return self.work.questions if self.work else ()

    @staticmethod
    def of(result: ToolResult) -> "Suspension | None":
        if not (isinstance(result, Failure) and result.kind == "pending"):
            return None
        if (data := result.suspension) is None:
            return Suspension()
        try:
            question, work = data["question"], data["work"]
            return Suspension(
                None if question is None else _question(question),
                None
                if work is None
                else Work(tuple(map(_question, work["questions"])), work["state"]),
                tuple(data["approved"]),
                dict(data["pinned"]),
                data.get("key"),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise StorageError(f"The pending call {result.call_id} is damaged: {error}") from None

    def to_json(self) -> JsonObject:
        work = self.work
        return {
            "question": self.question and _json(self.question),
            "work": work and {"questions": [*map(_json, work.questions)], "state": work.state},
            "approved": [*self.approved],
            "pinned": dict(self.pinned),
            "key": self.key,
        }


def _question(data: JsonObject) -> Question:
    call, defaults = ToolCall(**data["call"]), data.get("defaults", {})
    return Question(data["kind"], call, data["answer_schema"], data["nonce"], defaults=defaults)


def _json(question: Question) -> JsonObject:
    call = question.call
    return {
        "kind": question.kind,
        "call": {"id": call.id, "name": call.name, "input": call.input},
        "answer_schema": question.answer_schema,
        "nonce": question.nonce,
    } | ({"defaults": question.defaults} if question.defaults else {})


def questions_in(results: Iterable[ToolResult]) -> tuple[Question, ...]:
    """What the pending ones among `results` wait for."""
    suspensions = filter(None, map(Suspension.of, results))
    return tuple(question for suspension in suspensions for question in suspension.questions)


def check_answers(results: Iterable[ToolResult], answers: Iterable[Answer]) -> None:
    """Raise unless each answer fits one open question, and no two share one."""
    open_questions = {question.id: question for question in questions_in(results)}
    for answer in answers:
        if not isinstance(answer, Answer):
            raise TypeError("An answer comes from a question's approve(), deny() or answer().")
        if (question := open_questions.pop(answer.question_id, None)) is None:
            raise ValueError(
                f"No open question has the id {answer.question_id!r}. It was answered already, "
                "its call has changed, or the history has moved on."
            )
        question.checked(answer)
