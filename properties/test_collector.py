import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.commands.support import api_of


@given(st.lists(st.binary(max_size=20), max_size=8), st.integers(0, 60))
def test_the_collector_keeps_both_ends(chunks, limit):
    async def work(io):
        for chunk in chunks:
            await io.stdout.send_all(chunk)

    kept, whole = trio.run(lambda: api_of(work).run().collect(limit=limit)).stdout, b"".join(chunks)
    assert kept.head + whole[len(kept.head) :][: kept.omitted] + kept.tail == whole
    assert (kept.size, kept.omitted) == (len(whole), max(0, len(whole) - limit))
    if kept.omitted:
        assert len(kept.tail) == limit // 2
        with pytest.raises(ValueError, match="not whole"):
            kept.data  # noqa: B018
