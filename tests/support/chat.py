"""Bodies of Chat Completions replies."""

import json

DONE = b"data: [DONE]\n\n"


def event(chunk):
    return b"data: %s\n\n" % json.dumps(chunk, ensure_ascii=False).encode(errors="backslashreplace")


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def usage(input=10, output=5):
    return event({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}})


def call_delta(id, name, arguments, index=0):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


def says(*pieces):
    """The events of a whole turn of text."""
    return [*(delta(content=piece) for piece in pieces), delta("stop"), usage(), DONE]


def calls(*wanted):
    """The events of a whole turn of calls, each given as (id, name, arguments)."""
    opened = [call_delta(*call, index=index) for index, call in enumerate(wanted)]
    return [*opened, delta("tool_calls"), usage(), DONE]
