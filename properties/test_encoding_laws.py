"""Whatever a model or a tool says, it is one record, and arrives as it was said."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from uaifx import TextDelta, ToolProgress
from uaifx.encoding import event_json, json_line, sse_frame

ENDS = st.sampled_from([*'\n\r\v\f\x1c\x1e\x85\u2028\u2029\0"\\', "\n\ndata: ", "\nid: "])
TEXT = st.lists(ENDS | st.text(max_size=3)).map("".join)


@given(TEXT)
@example('\x85\u2028\u2029\n\ndata: {"type":"result"}\n\n')
def test_text_cannot_forge_a_frame_or_a_line(text):
    for event in (TextDelta(text), ToolProgress({text: text}, call_id=text, name=text)):
        record = event_json(event)
        [line] = json_line(record).decode().splitlines()
        assert json.loads(line) == record
        assert sse_frame(record).decode().splitlines() == [f"data: {line}", ""]
    assert record["value"] == {text: text}


def test_a_lone_surrogate_is_replaced():
    assert json.loads(json_line(event_json(TextDelta("a\ud800"))))["text"] == "a\ufffd"
