"""Whatever the history, compaction fits the window, keeps pairs whole, and loses nothing stored."""

import trio
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.runs import ask, run_agent
from uaifx import (
    Compaction,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Ok,
    ToolCall,
    assistant,
    dump_history,
    load_history,
    user,
)
from uaifx.llm import estimate_tokens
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


@given(histories(), st.integers(0, 6), st.integers(800, 1500))
@example(PAUSED, 1, 800)
def test_what_is_sent_fits_and_is_whole(history, at, window):
    history = (*history[:at], user("Long. " * window), *history[at:], user("And now?"))
    scripted = ScriptedModel(lambda request: "Words.")
    env = scripted.env.with_policy(Compaction(window=window))

    async def main():
        return await run_agent(scripted, request=ask(None, messages=history), env=env)

    state, _ = trio.run(main)
    sent, summary = scripted.requests[-1].messages, state.history[len(history)]
    assert all(estimate_tokens(request) < window for request in scripted.requests)
    assert orphans(sent) == 0
    assert [m for m in sent if m.role == "system"] == [m for m in history if m.role == "system"]
    assert sent[-summary.keeps - 1 :] == (summary, *history[-summary.keeps :])
    assert state.history[: len(history)] == history
    assert load_history(dump_history([summary])) == (summary,)
