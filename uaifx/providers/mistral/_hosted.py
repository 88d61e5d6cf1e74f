"""Reads a turn in which Mistral may run tools of its own.

Such a stream holds several messages, told apart by `delta.index`: calls, their results, and the
answer. Each completion within it has its own id, usage and finish reason. A call is Mistral's own
if a result follows, so calls are held back until that is known.
"""

from collections import Counter
from collections.abc import Iterable

import attrs

from uaifx.llm import (
    Finish,
    HostedToolCall,
    HostedToolResult,
    Json,
    JsonObject,
    MalformedResponseError,
    Request,
    Usage,
)

from .._blocks import whole_input
from .._content import json_text
from ._decoder import MistralDecoder

_HOSTED_MARKS = ("tool_type", "integration_id")
_MAX_HELD_CALLS = 1000


@attrs.define
class _HeldCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.Factory(list)
    hosted: bool = False


class HostedDecoder(MistralDecoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._message: Json = 0
        self._held: list[_HeldCall] = []
        self._held_at: dict[Json, _HeldCall] = {}
        self._result: tuple[str, list[Json]] | None = None
        self._usages: dict[Json, JsonObject] = {}

    def process(self, chunk: Json) -> None:
        super().process(chunk)
        if usage := chunk.get("usage"):
            self._records.add(chunk.get("id") not in self._usages)
            self._usages[chunk.get("id")] = usage

    def finish(self) -> tuple[Finish, Usage] | None:
        awaits_model = self._result is not None and not self.done
        self._end_result()
        for index, call in enumerate(self._held):
            function = {"name": call.name, "arguments": "".join(call.arguments)}
            if not call.hosted:
                super().read_tool_call({"index": index, "id": call.id, "function": function})
        self.usage = _added(self._usages.values())
        if (ending := super().finish()) is None or awaits_model:
            return None
        if ending[0] in ("stop", "tool_calls") and any(call.hosted for call in self._held):
            return None
        return ending

    def read_delta(self, delta: JsonObject) -> None:
        if (index := delta.get("index")) not in (None, self._message):
            self._end_result()
            self._message, self._held_at = index, {}
            if self.finish_reason in ("stop", "tool_calls"):
                self.finish_reason = None  # it ended only the message before this one
        if (id := delta.get("tool_call_id")) and (self._result is None or self._result[0] != id):
            self._end_result()
            self._result = (str(id), [])
        elif delta.get("role") == "assistant":
            self._end_result()
        if self._result is None:
            super().read_delta(delta)
        elif content := delta.get("content"):
            chunks = content if isinstance(content, list) else [{"text": content}]
            self._records.add(len(chunks))
            self._result[1].extend(chunks)

    def read_tool_call(self, fragment: JsonObject) -> None:
        function, id = fragment.get("function") or {}, str(fragment.get("id") or "null")
        call = self._held_at.get(fragment.get("index"))
        if call is None or (function.get("name") if id == "null" else id != call.id):
            call = self._held_at[fragment.get("index")] = _HeldCall(id)
            self._held.append(call)
            if len(self._held) > _MAX_HELD_CALLS:
                raise MalformedResponseError(f"The reply has over {_MAX_HELD_CALLS:,} open calls.")
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else json_text(arguments))
        call.hosted |= any(map((fragment.get("metadata") or {}).get, _HOSTED_MARKS))

    def _end_result(self) -> None:
        if self._result is None:
            return
        (id, chunks), self._result = self._result, None
        origin = self.turn.model.origin()
        if call := next((call for call in self._held if call.id == id), None):
            self._held.remove(call)
            input: Json = "".join(call.arguments)
            input = input if (parsed := whole_input(input)) is None else parsed
            self.turn.add(HostedToolCall(id, call.name, input, origin=origin))
        is_text = all("text" in chunk for chunk in chunks)
        output = "".join(chunk["text"] for chunk in chunks) if is_text else chunks
        self.turn.add(HostedToolResult(id, output, origin=origin))
        self._step += 1


def _added(usages: Iterable[JsonObject]) -> JsonObject:
    total: Counter[str] = Counter()
    for usage in usages:
        counts = usage | (usage.get("prompt_tokens_details") or {})
        total.update({name: count for name, count in counts.items() if isinstance(count, int)})
    return dict(total)
