"""The compaction recipe never parts a call from its result, and keeps no more than it must."""

import trio
from hypothesis import example, given
from hypothesis import strategies as st

from docs.recipes.compaction import compact, safe_cut
from uaifx import Failure, HostedToolCall, HostedToolResult, Ok, ToolCall, assistant, user
from uaifx.testing import ScriptedModel
from uaifx.testing.strategies import histories

PAUSED = (user("Go"), assistant(HostedToolCall("1", "search")), assistant(HostedToolResult("1")))


def orphans(history):
    """How many results have no call before them."""
    asked, count = set(), 0
    for part in (part for message in history for part in message.parts):
        if isinstance(part, ToolCall | HostedToolCall):
            asked.add(part.id)
        count += isinstance(part, Ok | Failure | HostedToolResult) and part.call_id not in asked
    return count


def parts_a_pair(history, cut):
    return orphans(history[:cut]) + orphans(history[cut:]) > orphans(history)


@given(histories(files=st.nothing()), st.integers(1, 4))
@example(PAUSED, 1)
def test_a_call_stays_with_its_result(history, keep):
    cut, latest = safe_cut(history, keep), max(0, len(history) - keep)
    assert cut <= latest
    assert not parts_a_pair(history, cut)
    assert all(parts_a_pair(history, later) for later in range(cut + 1, latest + 1))

    scripted = ScriptedModel("A summary.")
    shorter = trio.run(compact(history, scripted.model, keep).run, scripted.env)
    assert shorter[len(shorter) - len(history[cut:]) :] == history[cut:]
    assert orphans(shorter) <= orphans(history)
    assert [m for m in shorter if m.role == "system"] == [m for m in history if m.role == "system"]
