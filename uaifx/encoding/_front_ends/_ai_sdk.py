"""The UI message stream of Vercel's AI SDK, versions 6 and 7.

All that the model does about one message of the person's is one assistant message, however many
runs it takes. A client that sent answers adds to that message; any other is sent all of it again.
"""

from collections.abc import Collection, Sequence

from uaifx.llm import Json, JsonObject

from ._view import PROSE, Call, Prose, Step, View

_FINISH_REASONS = {"suspended": "tool-calls", "truncated": "length", "filtered": "content-filter"}
_METADATA = ("outcome", "kind", "retryable", "usage", "output", "signals")
_NOT_REPLACED = (
    "This is the saved answer, which cannot be replaced. Send a new message for another."
)


class AiSdkView(View):
    def __init__(
        self, *, continues: bool = False, answered: Collection[str] = (), regenerates: bool = False
    ) -> None:
        super().__init__()
        self._regenerates = regenerates
        self._continues = continues
        self._answered = answered
        self._is_in_step = False

    def messages(self) -> list[JsonObject]:
        messages = []
        for exchange in self.exchanges:
            if exchange.said:
                parts = [*map(_said_part, exchange.said)]
                messages.append({"id": exchange.id, "role": "user", "parts": parts})
            if parts := [part for step in exchange.steps for part in _step_parts(step)]:
                messages.append({"id": exchange.answer_id, "role": "assistant", "parts": parts})
        return messages

    def _count_past(self, stored: Sequence[JsonObject]) -> int:
        # A client that sends answers has seen nothing that came of them, in however many runs.
        answers = (at for at, one in enumerate(stored) if one.get("question_id") in self._answered)
        return next(answers, super()._count_past(stored))

    def _send(self, type: str, **fields: Json) -> None:
        self.events.append({"type": type, **fields})

    def _began(self) -> None:
        self._is_in_step = False
        if self._continues or not self.exchanges:
            self._send("start")
            return
        self._send("start", messageId=self.exchanges[-1].answer_id)
        for step in self.exchanges[-1].steps:
            self._step_began(step)
            for kind in PROSE:
                if text := step.written(kind):
                    self._prose_began(step, kind)
                    self._prose_grew(step, kind, text)
                    self._prose_ended(step, kind)
            self._extras_made(step)
            for call in step.calls.values():
                self._call_made(step, call)
                if call.question and call.approved is False:
                    self._ask(call, call.question)
                if call.result:
                    self._call_stopped(call)

    def _step_began(self, step: Step) -> None:
        self._leave_step()
        self._is_in_step = True
        self._send("start-step")

    def _leave_step(self) -> None:
        if self._is_in_step:
            self._send("finish-step")
        self._is_in_step = False

    def _step_retracted(self, step: Step) -> None:
        self._send("reset-step")

    def _prose_began(self, step: Step, kind: Prose) -> None:
        self._send(f"{kind}-start", id=step.id)

    def _prose_grew(self, step: Step, kind: Prose, text: str) -> None:
        self._send(f"{kind}-delta", id=step.id, delta=text)

    def _prose_ended(self, step: Step, kind: Prose) -> None:
        self._send(f"{kind}-end", id=step.id)

    def _extras_made(self, step: Step) -> None:
        self.events += map(_extra_part, step.extras)

    def _call_began(self, step: Step, call: Call) -> None:
        self._send("tool-input-start", toolName=call.name, **_about(call))

    def _call_grew(self, call: Call, text: str) -> None:
        self._send("tool-input-delta", toolCallId=call.id, inputTextDelta=text)

    def _call_made(self, step: Step, call: Call) -> None:
        self._send_input(call)

    def _send_input(self, call: Call) -> None:
        self._send("tool-input-available", toolName=call.name, input=call.input, **_about(call))

    def _ask(self, call: Call, question: JsonObject) -> None:
        self._send("tool-approval-request", toolCallId=call.id, approvalId=question["id"])

    def _call_progressed(self, call: Call, value: Json) -> None:
        self._send("data-progress", id=call.id, data={"toolCallId": call.id, "value": value})

    def _call_stopped(self, call: Call) -> None:
        if question := call.open_question:
            self._send_input(call)
            if question["kind"] == "approval":
                self._ask(call, question)
        else:
            state = _state(call)
            state.pop("approval", None)
            self._send(f"tool-{state.pop('state')}", toolCallId=call.id, **state)

    def _passed_on(self, record: JsonObject, call: Call | None) -> None:
        data = record if call is None else {**record, "toolCallId": call.id}
        self._send("data-event", data=data, transient=True)

    def _ended(self, record: JsonObject, problem: str | None) -> None:
        self._leave_step()
        outcome = record["outcome"]
        facts = {name: record[name] for name in _METADATA if name in record}
        self._send("message-metadata", messageMetadata=facts)
        if outcome == "cancelled":
            self._send("abort")
        elif self._regenerates and self.is_replay and outcome != "suspended":
            # The client has dropped its copy, so it got the answer again. It must not pass as new.
            self._send("error", errorText=problem or _NOT_REPLACED)
        elif problem and outcome not in _FINISH_REASONS:
            self._send("error", errorText=problem)
        else:
            self._send("finish", finishReason=_FINISH_REASONS.get(outcome, "stop"))


def _about(call: Call) -> JsonObject:
    metadata = {"parentToolCallId": call.parent.id} if call.parent else {}
    if (question := call.open_question) and question["kind"] == "interaction":
        metadata |= {"questionId": question["id"], "answerSchema": question["answer_schema"]}
    # An interaction is what the SDK knows as a tool that the client runs.
    about = {"toolCallId": call.id, "providerExecuted": "questionId" not in metadata}
    return about | {"toolMetadata": metadata} if metadata else about


def _state(call: Call) -> JsonObject:
    question = call.question if call.question and call.question["kind"] == "approval" else None
    if call.open_question and question:
        return {"state": "approval-requested", "approval": {"id": question["id"]}}
    if call.result is None:
        # The client sends its answers only once every other call of the step has an output.
        if call.is_suspended and not call.open_question:
            return {"state": "output-available", "output": {"status": "waiting"}}
        return {"state": "input-available"}
    if call.failure is None:
        return {"state": "output-available", "output": call.result.get("value")}
    if question and call.approved is False:
        return {"state": "output-denied", "approval": {"id": question["id"], "approved": False}}
    return {"state": "output-error", "errorText": call.failure}


def _step_parts(step: Step) -> list[JsonObject]:
    prose = [{"type": kind, "text": step.written(kind), "state": "done"} for kind in PROSE]
    calls = [
        {"type": f"tool-{call.name}", "input": call.input, **_about(call), **_state(call)}
        for call in step.calls.values()
    ]
    written = [part for part in prose if part["text"]]
    return [{"type": "step-start"}, *written, *map(_extra_part, step.extras), *calls]


def _extra_part(extra: JsonObject) -> JsonObject:
    if extra["type"] != "citation":
        return {name: said for name, said in _said_part(extra).items() if name != "filename"}
    title = {"title": extra["title"]} if "title" in extra else {}
    return {"type": "source-url", "sourceId": extra["url"], "url": extra["url"], **title}


def _said_part(part: JsonObject) -> JsonObject:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    media_type = part.get("media_type", "application/octet-stream")
    url = part.get("url") or f"data:{media_type};base64,{part['data']}"
    named = {"filename": part["name"]} if "name" in part else {}
    return {"type": "file", "mediaType": media_type, "url": url, **named}
