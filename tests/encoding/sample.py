"""One event of every kind that version 1 had, in the order of records-v1.jsonl."""

from tests.support.runs import ask
from uaifx import (
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    Ok,
    Origin,
    PartComplete,
    RateLimitError,
    Reasoning,
    ReasoningDelta,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolOutput,
    ToolProgress,
    Turn,
    TurnComplete,
    TurnReset,
    Usage,
    agent,
    assistant,
    user,
)
from uaifx.agents import MessageReceived
from uaifx.encoding import error_json, event_json, result_json
from uaifx.observe import make_event
from uaifx.testing import ScriptedModel
from uaifx.tools import Question

CALL = ToolCall("1", "pay", {"euros": 5}, origin=Origin("p", "p", "m", {"signature": "s"}))
TURN = Turn(assistant(Reasoning("Hm."), "Paying.", CALL), "tool_calls", Usage(10, 3))
EVENTS = [
    MessageReceived(user("Pay.")),
    ReasoningDelta("Hm."),
    TurnReset("server", "Down."),
    TextDelta("Paying.", 1),
    ToolCallDelta("1", "pay", '{"euros": 5}', 2),
    PartComplete(HostedToolCall("h", "web_search", {"query": "euro"}), 3),
    PartComplete(HostedToolResult("h", ["page"]), 4),
    TurnComplete(TURN),
    Question("approval", CALL, nonce="n"),
    ToolProgress({"percent": 50}, call_id="1", name="pay"),
    ToolProgress(TextDelta("Inner."), call_id="1", name="pay"),
    ToolOutput(Ok("Paid.", attachments=[Image(b"png", "image/png")], call_id="1", name="pay")),
    ToolOutput(Failure("execution_error", "No.", call_id="2", name="pay", exception=KeyError(1))),
    make_event("app.cost", 2),
    {"own": "event"},
]


async def sample_records():
    scripted = ScriptedModel(Turn(assistant("Paying."), usage=TURN.usage))
    state = await agent(ask()).drain().run(scripted.env)
    return [
        *(event_json(event, trusted=True) for event in EVENTS),
        result_json(state, trusted=True),
        error_json(RateLimitError("Slow down."), state, trusted=True),
    ]
