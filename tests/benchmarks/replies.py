"""What the server says in each protocol: events of the shape and size that the providers send.

A reply is `begin`, then either `calls` or `open_text`, any number of `text` and `close_text`.
"""

import json
from functools import cache

from job import PARAMETERS, TOOLS


def chunk(data, name=None):
    """One server-sent event, as one HTTP chunk."""
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    payload = (f"event: {name}\n" * bool(name) + f"data: {text}\n\n").encode()
    return b"%x\r\n%s\r\n" % (len(payload), payload)


def typed(type, **fields):
    return chunk({"type": type, **fields}, type)


def argument_pieces(turn):
    return '{"query":"some', ' words",', f'"limit":{turn}}}'


class Chat:
    result_mark = b'"tool_call_id"'

    def __init__(self):
        self.begin, self.open_text = self._delta({"role": "assistant", "content": ""}), b""

    def text(self, piece):
        return self._delta({"content": piece})

    def close_text(self, whole):
        return self._end("stop")

    def calls(self, turn, count):
        for index in range(count):
            function = {"name": f"tool_{index}", "arguments": ""}
            head = {"id": f"call_{turn}_{index}", "type": "function", "function": function}
            yield self._delta({"tool_calls": [{"index": index, **head}]})
            for piece in argument_pieces(turn):
                part = {"index": index, "function": {"arguments": piece}}
                yield self._delta({"tool_calls": [part]})
        yield self._end("tool_calls")

    def _end(self, reason):
        usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
        return self._delta({}, reason) + self._chunk([], usage) + chunk("[DONE]")

    def _delta(self, delta, finish=None):
        return self._chunk(
            [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        )

    def _chunk(self, choices, usage=None):
        return chunk(
            {
                "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
                "object": "chat.completion.chunk",
                "created": 1_700_000_000,
                "model": "bench",
                "service_tier": "default",
                "system_fingerprint": "fp_0123456789",
                "choices": choices,
                "usage": usage,
            }
        )


class Responses:
    result_mark = b'"function_call_output"'
    _ID = "0123456789abcdef" * 3

    def __init__(self):
        self._place = {"item_id": f"msg_{self._ID}", "output_index": 0, "content_index": 0}
        self.begin = self._whole("created", "in_progress") + self._whole(
            "in_progress", "in_progress"
        )
        self.open_text = self._event(
            "output_item.added", output_index=0, item=self._message("in_progress")
        ) + self._event("content_part.added", **self._place, part=self._part(""))

    def text(self, piece):
        extras = {"logprobs": [], "obfuscation": "Zq3kX9bT2mVw"}
        return self._event("output_text.delta", **self._place, delta=piece, **extras)

    def close_text(self, whole):
        item = self._message("completed", self._part(whole))
        return (
            self._event("output_text.done", **self._place, text=whole, logprobs=[])
            + self._event("content_part.done", **self._place, part=self._part(whole))
            + self._event("output_item.done", output_index=0, item=item)
            + self._whole("completed", "completed", item)
        )

    def calls(self, turn, count):
        items = []
        for index in range(count):
            place = {"item_id": f"fc_{self._ID}{turn}_{index}", "output_index": index}
            names = {"id": place["item_id"], "call_id": f"call_{turn}_{index}"}
            item = {**names, "type": "function_call", "name": f"tool_{index}", "arguments": ""}
            yield self._event("output_item.added", output_index=index, item=item)
            for piece in argument_pieces(turn):
                yield self._event("function_call_arguments.delta", **place, delta=piece)
            item |= {"status": "completed", "arguments": "".join(argument_pieces(turn))}
            yield self._event("function_call_arguments.done", **place, arguments=item["arguments"])
            yield self._event("output_item.done", output_index=index, item=item)
            items.append(item)
        yield self._whole("completed", "completed", *items)

    def _event(self, kind, **fields):
        return typed(f"response.{kind}", sequence_number=100, **fields)

    def _part(self, text):
        return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}

    def _message(self, status, *content):
        names = {"id": f"msg_{self._ID}", "type": "message", "role": "assistant"}
        return {**names, "status": status, "content": content}

    def _whole(self, kind, status, *output):
        """These events repeat the request's settings, and all its tools."""
        usage = {
            "input_tokens": 10,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 20,
        }
        tool = {"type": "function", "description": "Look something up.", "parameters": PARAMETERS}
        response = {
            "id": f"resp_{self._ID}",
            "object": "response",
            "created_at": 1_700_000_000,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "model": "bench",
            "output": output,
            "parallel_tool_calls": True,
            "reasoning": {"effort": None, "summary": None},
            "store": False,
            "text": {"format": {"type": "text"}, "verbosity": "medium"},
            "tool_choice": "auto",
            "tools": [{**tool, "name": name, "strict": False} for name in TOOLS],
            "usage": usage if output else None,
        }
        return self._event(kind, response=response)


class Messages:
    result_mark = b'"tool_use_id"'

    def __init__(self):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 0, "output_tokens": 1}
        names = {"id": "msg_0123456789abcdefghijklmn", "type": "message", "role": "assistant"}
        message = {**names, "model": "bench", "content": [], "stop_reason": None, "usage": usage}
        self.begin = typed("message_start", message=message)
        self.open_text = self._start(0, type="text", text="") + typed("ping")

    def text(self, piece):
        return self._delta(0, type="text_delta", text=piece)

    def close_text(self, whole):
        return typed("content_block_stop", index=0) + self._end("end_turn")

    def calls(self, turn, count):
        for index in range(count):
            names = {"id": f"toolu_{turn}_{index}", "name": f"tool_{index}"}
            yield self._start(index, type="tool_use", **names, input={})
            for piece in argument_pieces(turn):
                yield self._delta(index, type="input_json_delta", partial_json=piece)
            yield typed("content_block_stop", index=index)
        yield self._end("tool_use")

    def _start(self, index, **block):
        return typed("content_block_start", index=index, content_block=block)

    def _delta(self, index, **delta):
        return typed("content_block_delta", index=index, delta=delta)

    def _end(self, reason):
        delta = {"stop_reason": reason, "stop_sequence": None}
        return typed("message_delta", delta=delta, usage={"output_tokens": 10}) + typed(
            "message_stop"
        )


BY_PATH = {
    b"/v1/chat/completions": Chat(),
    b"/v1/responses": Responses(),
    b"/v1/messages": Messages(),
}


@cache
def call_events(protocol, turn, count):
    return list(protocol.calls(turn, count))
