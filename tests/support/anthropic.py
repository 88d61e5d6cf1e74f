"""Bodies of Messages replies."""

import json


def event(type, **fields):
    return b"event: %s\ndata: %s\n\n" % (
        type.encode(),
        json.dumps({"type": type, **fields}).encode(),
    )


def start(index, type, **fields):
    return event("content_block_start", index=index, content_block={"type": type, **fields})


def delta(index, type, **fields):
    return event("content_block_delta", index=index, delta={"type": f"{type}_delta", **fields})


def stop(index, **fields):
    return event("content_block_stop", index=index, **fields)


def text(index, words):
    return start(index, "text", text="") + delta(index, "text", text=words) + stop(index)


def call(index, id, name, arguments, type="tool_use"):
    """A call that is still open."""
    opened = start(index, type, id=id, name=name, input={})
    return opened + delta(index, "input_json", partial_json=arguments)


def reply(*blocks, reason="end_turn", **ending):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 30}
    return [
        event("message_start", message={"content": [], "usage": usage}),
        *blocks,
        event(
            "message_delta",
            delta={"stop_reason": reason, **ending},
            usage={"input_tokens": None, "output_tokens": 5},
        ),
        event("message_stop"),
    ]
