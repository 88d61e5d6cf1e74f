"""The events of AG-UI 1.0. Each step is one assistant message, and a question is an interrupt."""

import secrets

from uaifx.llm import Json, JsonObject, decode_json, encode_json

from ._view import Call, Prose, Step, View

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_TOKENS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "reasoning_tokens": "reasoningTokens",
    "cache_read_tokens": "cachedInputTokens",
    "cache_write_tokens": "cacheWriteInputTokens",
}


class AgUiView(View):
    def __init__(self, thread_id: str | None = None, run_id: str | None = None) -> None:
        super().__init__()
        ids = {"threadId": thread_id, "runId": run_id}
        self._run = {name: id or secrets.token_hex(8) for name, id in ids.items()}
        self._may_have_reasoning = False

    def messages(self) -> list[JsonObject]:
        messages: list[JsonObject] = []
        for exchange in self.exchanges:
            if exchange.said:
                messages.append(
                    {"id": exchange.id, "role": "user", "content": _said(exchange.said)}
                )
            for step in exchange.steps:
                messages += _step_messages(step)
        return messages

    def _send(self, type: str, **fields: Json) -> None:
        self.events.append({"type": type, **fields})

    def _began(self) -> None:
        self._send("RUN_STARTED", **self._run)
        if self._is_stored:
            self._replace_messages(self.messages())

    def _replace_messages(self, messages: list[JsonObject]) -> None:
        self._send("MESSAGES_SNAPSHOT", messages=messages)
        # A client keeps its own reasoning unless a snapshot has some, and would add ours to it.
        self._may_have_reasoning = all(message["role"] != "reasoning" for message in messages)

    def _step_began(self, step: Step) -> None:
        pass

    def _step_retracted(self, step: Step) -> None:
        if self._is_live and self._is_stored:
            self._replace_messages(self.messages())
        else:
            self._passed_on({"type": "turn_reset", "messageId": step.id}, None)

    def _prose_began(self, step: Step, kind: Prose) -> None:
        if kind == "text":
            self._send("TEXT_MESSAGE_START", messageId=step.id, role="assistant")
        else:
            if self._may_have_reasoning:
                self._replace_messages([*self.messages(), _thought(step)])
            self._send("REASONING_START", messageId=_thought_id(step))
            self._send("REASONING_MESSAGE_START", messageId=_thought_id(step), role="reasoning")

    def _prose_grew(self, step: Step, kind: Prose, text: str) -> None:
        id = step.id if kind == "text" else _thought_id(step)
        self._send(f"{kind.upper()}_MESSAGE_CONTENT", messageId=id, delta=text)

    def _prose_ended(self, step: Step, kind: Prose) -> None:
        if kind == "text":
            self._send("TEXT_MESSAGE_END", messageId=step.id)
        else:
            self._send("REASONING_MESSAGE_END", messageId=_thought_id(step))
            self._send("REASONING_END", messageId=_thought_id(step))

    def _extras_made(self, step: Step) -> None:
        for extra in step.extras:  # an assistant's message can hold only text
            self._passed_on({**extra, "messageId": step.id}, None)

    def _call_began(self, step: Step, call: Call) -> None:
        about = {"toolCallId": call.id, "toolCallName": call.name, "parentMessageId": step.id}
        self._send("TOOL_CALL_START", **about, **_parentage(call))

    def _call_grew(self, call: Call, text: str) -> None:
        self._send("TOOL_CALL_ARGS", toolCallId=call.id, delta=text)

    def _call_made(self, step: Step, call: Call) -> None:
        if call.is_made and not _spells(call.streamed, call.input):
            if call.streamed:  # starting a call again replaces its arguments
                self._send("TOOL_CALL_END", toolCallId=call.id)
                self._call_began(step, call)
            self._call_grew(call, _text(call.input))
        self._send("TOOL_CALL_END", toolCallId=call.id)

    def _call_progressed(self, call: Call, value: Json) -> None:
        about = {"messageId": f"{call.id}-progress", "activityType": "progress"}
        self._send("ACTIVITY_SNAPSHOT", **about, content={"toolCallId": call.id, "value": value})

    def _call_stopped(self, call: Call) -> None:
        if call.result is not None:
            message = _result_message(call)
            self._send("TOOL_CALL_RESULT", messageId=message.pop("id"), **message)

    def _passed_on(self, record: JsonObject, call: Call | None) -> None:
        value = record if call is None else {**record, "toolCallId": call.id}
        self._send("CUSTOM", name=record["type"], value=value)

    def _ended(self, record: JsonObject, problem: str | None) -> None:
        counts = record.get("usage", {})
        tokens = {theirs: counts[ours] for ours, theirs in _TOKENS.items() if counts.get(ours)}
        usage = {"usage": [tokens]} if tokens else {}
        if problem:
            code = record.get("kind", record["outcome"])
            self._send("RUN_ERROR", message=problem, code=code, **usage)
            return
        outcome: JsonObject = {
            "type": "cancelled" if record["outcome"] == "cancelled" else "success"
        }
        asked = [(call, call.open_question) for call in self._unended_calls()]
        if interrupts := [_interrupt(call, question) for call, question in asked if question]:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        result = {name: record[name] for name in ("outcome", "output", "signals") if name in record}
        self._send("RUN_FINISHED", **self._run, outcome=outcome, result=result, **usage)


def _interrupt(call: Call, question: JsonObject) -> JsonObject:
    is_approval = question["kind"] == "approval"
    schema = _APPROVAL if is_approval else question["answer_schema"]
    return {
        "id": question["id"],
        "reason": "tool_call" if is_approval else "input_required",
        "toolCallId": call.id,
        "metadata": {"name": call.name, "input": call.input},
        **({} if schema is None else {"responseSchema": schema}),
    }


def _thought_id(step: Step) -> str:
    return f"{step.id}-reasoning"


def _thought(step: Step) -> JsonObject:
    return {"id": _thought_id(step), "role": "reasoning", "content": step.written("reasoning")}


def _text(value: Json) -> str:
    return value if isinstance(value, str) else encode_json(value).decode()


def _spells(text: str, value: Json) -> bool:
    try:
        return bool(decode_json(text) == value)
    except ValueError:
        return False


def _parentage(call: Call) -> JsonObject:
    return {"metadata": {"parentToolCallId": call.parent.id}} if call.parent else {}


def _result_message(call: Call) -> JsonObject:
    result = call.result or {}
    content = call.failure or _text(result.get("value", ""))
    about = {"id": f"{call.id}-result", "role": "tool", "toolCallId": call.id}
    return {**about, "content": content, "metadata": {"status": result.get("kind", "ok")}}


def _step_messages(step: Step) -> list[JsonObject]:
    said: JsonObject = {"id": step.id, "role": "assistant"}
    if text := step.written("text"):
        said["content"] = text
    for call in step.calls.values():
        function = {
            "name": call.name,
            "arguments": _text(call.input if call.is_made else call.streamed),
        }
        made = {"id": call.id, "type": "function", "function": function, **_parentage(call)}
        said.setdefault("toolCalls", []).append(made)
    results = [_result_message(call) for call in step.calls.values() if call.result]
    messages = [_thought(step), said]
    return [one for one in messages if one.get("content") or "toolCalls" in one] + results


def _said(parts: list[JsonObject]) -> Json:
    if all("text" in part for part in parts):
        return "".join(part["text"] for part in parts)
    return [*map(_said_part, parts)]


def _said_part(part: JsonObject) -> JsonObject:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "url" in part:
        return {"type": part["type"], "source": {"type": "url", "value": part["url"]}}
    source = {"type": "data", "value": part["data"], "mimeType": part["media_type"]}
    return {"type": part["type"], "source": source}
