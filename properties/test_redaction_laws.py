"""Redaction hides every secret, and gives the same text wherever a stream is split."""

import re

import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.builtin.printing import started, writing
from tests.tools.builtin.support import Probe, call
from uaifx.tools.builtin import redact

WORDS = st.text("abé", min_size=1, max_size=4)
PATTERNS = st.sampled_from([re.compile("ab+a"), re.compile("^b"), re.compile("(?<=a)é$")])


@given(st.lists(WORDS | PATTERNS, min_size=1, max_size=3), st.lists(WORDS, max_size=10))
def test_a_stream_is_redacted_as_its_whole_text_is(secrets, chunks):
    layer = redact(*secrets, replacement="#")
    whole = trio.run(call, Probe("".join(chunks)).kit.wrap(layer)).value
    streamed = trio.run(started(writing(*map(str.encode, chunks)).wrap(layer)).collect)
    assert streamed.stdout.text == whole
    assert not [secret for secret in secrets if isinstance(secret, str) and secret in whole]
