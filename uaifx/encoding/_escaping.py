"""Text stays text: a record on one line whatever it holds, and a string on a terminal."""

import re

from uaifx.llm import JsonObject, encode_json

# JSON allows these in a string, but `str.splitlines`, and so httpx, ends a line at them.
_LINE_ENDS = [(end.encode(), b"\\u%04x" % ord(end)) for end in "\x85\u2028\u2029"]
# Controls other than tab and newline, bidi embeddings, overrides and isolates, and surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def json_line(record: JsonObject) -> bytes:
    """One line of JSON Lines, in UTF-8."""
    return _one_line(record) + b"\n"


def sse_frame(record: JsonObject) -> bytes:
    """One server-sent event. It has no name, so `EventSource.onmessage` gets every record."""
    return b"data: %s\n\n" % _one_line(record)


def visible(text: str) -> str:
    """Spell out what a terminal would act on, and drop carriage returns.

    It keeps no state, so it does not matter where a stream was split.
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def _one_line(record: JsonObject) -> bytes:
    data = encode_json(record)
    if not data.isascii():
        for end, escape in _LINE_ENDS:
            data = data.replace(end, escape)
    return data
