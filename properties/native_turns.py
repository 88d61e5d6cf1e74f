"""One script of a model's turn, as each protocol would stream it.

A step is `Think`, `Say`, `Call` or `SEARCH`. A turn that is `cut` ran out of tokens.
"""

import json
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from tests.providers import responses_events as responses
from tests.support.chat import DONE, call_delta, delta, event

SEAL = "c2VhbGVk"
SEARCH = "search"


class Think(NamedTuple):
    text: str
    seal: str
    """`SEAL`, or nothing if the signature never came."""


class Say(NamedTuple):
    text: str


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


def openai(steps, cut):
    items = []
    for n, step in enumerate(steps):
        match step:
            case Think(text, seal):
                items.append(responses.reasoning(text, f"rs_{n}", encrypted_content=seal))
            case Say(text):
                items.append(responses.message(text, f"msg_{n}", phase="commentary"))
            case Call(id, name, arguments):
                items.append(responses.call(id, arguments, name=name) | {"id": f"fc_{n}"})
            case _:
                search = {"type": "web_search_call", "id": f"ws_{n}", "status": "completed"}
                items.append(search | {"action": {"type": "search", "query": "fjords"}})
    ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return responses.answer(*items, **(ending if cut else {}))


def chat(steps, cut, think=lambda step: {}):
    events = []
    for n, step in enumerate(steps):
        match step:
            case Think():
                events.append(delta(**think(step)))
            case Say(text):
                events.append(delta(content=text))
            case Call():
                events.append(call_delta(*step, index=n))
    return [*events, delta("length" if cut else "stop"), DONE]


def openrouter(steps, cut):
    def think(step):
        detail = {"type": "reasoning.text", "text": step.text, "signature": step.seal}
        return {"reasoning": step.text, "reasoning_details": [detail]}

    return chat(steps, cut, think)


def mistral(steps, cut):
    def think(step):
        return {
            "content": [{"type": "thinking", "thinking": [{"type": "text", "text": step.text}]}]
        }

    return chat(steps, cut, think)


def anthropic(steps, cut):
    blocks = []
    for n, step in enumerate(steps):
        match step:
            case Think(text, seal):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                signature = {"type": "signature_delta", "signature": seal}
                blocks.append((start, {"type": "thinking_delta", "thinking": text}, signature))
            case Say(text):
                blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": text}))
            case Call(id, name, arguments):
                start = {"type": "tool_use", "id": id, "name": name, "input": {}}
                blocks.append((start, {"type": "input_json_delta", "partial_json": arguments}))
            case _:
                id = f"srvtoolu_{n}"
                use = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}}
                result = {"type": "web_search_tool_result", "tool_use_id": id, "content": []}
                blocks += [(use,), (result,)]
    chunks = [{"type": "message_start", "message": {"usage": {"input_tokens": 1}}}]
    for index, (start, *deltas) in enumerate(blocks):
        chunks.append({"type": "content_block_start", "index": index, "content_block": start})
        chunks += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        chunks.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "max_tokens" if cut else "end_turn"}
    chunks += [{"type": "message_delta", "delta": ending}, {"type": "message_stop"}]
    return [*map(event, chunks)]


def gemini(steps, cut):
    parts, seal = [], ""
    for step in steps:
        match step:
            case Think(text, seal):
                parts.append({"text": text, "thought": True})
                continue  # its signature comes with the next part
            case Say(text):
                parts.append({"text": text})
            case Call(_, name, arguments):
                args = json.loads(arguments) if arguments.endswith("}") else {}
                parts.append({"functionCall": {"name": name, "args": args}})
            case _:
                parts.append({"executableCode": {"language": "PYTHON", "code": "1"}})
                parts.append({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}})
        parts[-1] |= {"thoughtSignature": seal} if seal else {}
        seal = ""
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates.append({"finishReason": "MAX_TOKENS" if cut else "STOP"})
    return [event({"candidates": [candidate]}) for candidate in candidates]


def bedrock(steps, cut):
    frames = [_frame("messageStart", role="assistant")]
    for n, step in enumerate(steps):
        match step:
            case Think(text, seal):
                deltas = [
                    {"reasoningContent": one} for one in ({"text": text}, {"signature": seal})
                ]
            case Say(text):
                deltas = [{"text": text}]
            case Call(id, name, arguments):
                start = {"toolUse": {"toolUseId": id, "name": name}}
                frames.append(_frame("contentBlockStart", contentBlockIndex=n, start=start))
                deltas = [{"toolUse": {"input": arguments}}]
            case _:
                continue
        frames += [_frame("contentBlockDelta", contentBlockIndex=n, delta=d) for d in deltas]
        frames.append(_frame("contentBlockStop", contentBlockIndex=n))
    frames.append(_frame("messageStop", stopReason="max_tokens" if cut else "end_turn"))
    return [*frames, _frame("metadata", usage={"inputTokens": 1, "outputTokens": 1})]


def _frame(kind, **fields):
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    payload = json.dumps(fields, ensure_ascii=False).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class Protocol(NamedTuple):
    model: str
    judge: str
    stream: Callable


PROTOCOLS = {
    "anthropic": Protocol("anthropic:claude-sonnet-4-5", "anthropic", anthropic),
    "bedrock": Protocol("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock", bedrock),
    "gemini": Protocol("gemini:gemini-3-pro-preview", "gemini", gemini),
    "mistral": Protocol("mistral:mistral-medium-latest", "mistral", mistral),
    "openai": Protocol("openai:gpt-5.6", "openai_responses", openai),
    "openai-chat": Protocol("openai-chat:gpt-5.2", "openai_chat", chat),
    "openai-compatible": Protocol(
        "openrouter:anthropic/claude-sonnet-4.5", "openai_chat", openrouter
    ),
}
WORDS = st.sampled_from(["Well.", "", "\n", "é\u2028🦀"]) | st.text(max_size=4)
CALLS = st.builds(
    Call,
    st.sampled_from(["Ab3dE6gH9", "functions.read:0", ""]),
    st.sampled_from(["read", "no such tool"]),
    st.sampled_from(['{"a":"b"}', "", '{"a":']),
)
STEPS = st.one_of(
    st.builds(Think, WORDS, st.sampled_from([SEAL, ""])),
    st.builds(Say, WORDS),
    CALLS,
    st.just(SEARCH),
)
