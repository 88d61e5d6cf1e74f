"""A record as bytes. Whatever its text holds, it stays on one line."""

from uaifx.llm import JsonObject, encode_json

# JSON allows these in a string, but `str.splitlines`, and so httpx, ends a line at them.
_LINE_ENDS = [(end.encode(), b"\\u%04x" % ord(end)) for end in "\x85\u2028\u2029"]


def json_line(record: JsonObject) -> bytes:
    """One line of JSON Lines, in UTF-8."""
    return _one_line(record) + b"\n"


def sse_frame(record: JsonObject) -> bytes:
    """One server-sent event. It has no name, so `EventSource.onmessage` gets every record."""
    return b"data: %s\n\n" % _one_line(record)


def _one_line(record: JsonObject) -> bytes:
    data = encode_json(record)
    if not data.isascii():
        for end, escape in _LINE_ENDS:
            data = data.replace(end, escape)
    return data
