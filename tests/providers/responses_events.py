"""Bodies of Responses replies."""

import json

from tests.support.chat import event

USAGE = {"input_tokens": 10, "output_tokens": 5}


def sent(kind, **fields):
    return event({"type": f"response.{kind}", **fields})


def message(text, id="msg_1", annotations=(), **fields):
    content = {"type": "output_text", "text": text, "annotations": [*annotations]}
    return {"type": "message", "id": id, "role": "assistant", "content": [content], **fields}


def reasoning(summary="", id="rs_1", **fields):
    pieces = [{"type": "summary_text", "text": summary}] if summary else []
    return {"type": "reasoning", "id": id, "summary": pieces, **fields}


def call(id, arguments, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    names = {"id": f"fc_{id}", "call_id": id, "name": "read"}
    return {"type": "function_call", **names, "arguments": text, **fields}


def streamed(item, index=0):
    """One item's events: its empty form, its text in two deltas, and its final form."""
    kind, field, text = None, "status", ""
    if item["type"] == "function_call":
        kind, field, text = "function_call_arguments", "arguments", item["arguments"]
    elif item["type"] == "message":
        kind, field, text = "output_text", "content", item["content"][0]["text"]
    elif item.get("summary"):
        kind, field, text = "reasoning_summary_text", "summary", item["summary"][0]["text"]
    empty = {name: value for name, value in item.items() if name != field}
    halves = [text[: len(text) // 2], text[len(text) // 2 :]] if text else []
    return [
        sent("output_item.added", output_index=index, item=empty),
        *(sent(f"{kind}.delta", output_index=index, item_id=item["id"], delta=h) for h in halves),
        sent("output_item.done", output_index=index, item=item),
    ]


def end(*output, status="completed", **fields):
    response = {"status": status, "output": output, "incomplete_details": None, "usage": USAGE}
    return sent(status, response=response | fields)


def answer(*items, **ending):
    """The events of a whole turn."""
    events = [event for index, item in enumerate(items) for event in streamed(item, index)]
    return [sent("created", response={}), *events, end(*items, **ending)]
