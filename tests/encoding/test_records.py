import dataclasses
import datetime
import json
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

from tests.encoding.sample import sample_records
from tests.support.runs import ask, run_agent
from uaifx import (
    Failure,
    HostedToolResult,
    Image,
    Ok,
    Origin,
    PartComplete,
    RateLimitError,
    Reasoning,
    ReasoningDelta,
    TextDelta,
    Tool,
    ToolCall,
    ToolCallDelta,
    Toolkit,
    ToolOutput,
    ToolProgress,
    Turn,
    TurnComplete,
    TurnReset,
    agent,
    agent_tool,
    assistant,
    merge,
    stream_turn,
    to_json,
    tool,
    tool_call,
    user,
)
from uaifx.agents import (
    AnswerReceived,
    Compacted,
    MessageReceived,
    RunEnded,
    TurnRejected,
    open_questions,
)
from uaifx.encoding import Show, error_json, event_json, result_json, value_json, visible
from uaifx.observe import all_metrics, make_event
from uaifx.testing import ScriptedModel
from uaifx.tools import Asked, Question

SECRET = "org-7-private"
ORIGIN = Origin("p", "p", "m", {"signature": SECRET})
IMAGE = Image(b"png", "image/png", origin=ORIGIN)
PENDING = Failure("pending", "Waits.", suspension={"state": SECRET})
TURN = Turn(assistant(Reasoning("Hm.", origin=ORIGIN), "Hi."), model=f"bedrock:{SECRET}")
QUESTION = Question("approval", ToolCall("1", "pay", {"euros": 5}, origin=ORIGIN))

ALL = Show(reasoning=True, results=True)


@dataclasses.dataclass
class Box:
    item: object
    password: str = dataclasses.field(default=SECRET, repr=False)


class Pair(NamedTuple):
    left: object
    right: object


class Opaque:
    def __repr__(self):
        return SECRET


def progress(event):
    return ToolProgress(event, call_id="1", name="t")


@pytest.mark.parametrize(
    "event",
    [
        TextDelta("a", 2),
        ReasoningDelta("a", 1),
        ToolCallDelta("1", "t", "{", 3),
        PartComplete(IMAGE, 1),
        TurnComplete(TURN),
        TurnReset("server", "Down."),
    ],
)
def test_a_trusted_model_event_has_its_stored_form(event):
    assert event_json(event, trusted=True) == to_json(event)


@pytest.mark.parametrize(
    "event",
    [
        PartComplete(TURN.message.parts[0]),
        PartComplete(HostedToolResult("1", [{"encrypted_content": SECRET}])),
        TurnComplete(TURN),
        TurnReset("rate_limit", f"Limit reached for {SECRET}"),
        ToolOutput(Ok(1, attachments=[IMAGE])),
        ToolOutput(PENDING),
        ToolOutput(Failure("execution_error", "Failed.", exception=ValueError(SECRET))),
        MessageReceived(user(IMAGE)),
        Compacted(user(SECRET)),
        TurnRejected(user(SECRET)),
        AnswerReceived(QUESTION.deny(SECRET)),
        RunEnded(outcome="suspended", questions=(QUESTION,)),
        QUESTION,
        TURN,
        PENDING,
        ORIGIN,
        ask(system=SECRET),
        ValueError(SECRET),
        Opaque(),
    ],
    ids=lambda event: type(event).__name__,
)
def test_only_a_trusted_reader_sees_what_is_private_wherever_it_stands(event):
    assert SECRET in json.dumps(event_json(event, trusted=True))
    for one in (event, progress(progress(event)), {"a": [event]}, Box(event), Pair(1, event)):
        assert SECRET not in json.dumps([event_json(it, show=ALL) for it in (one, progress(one))])


@pytest.mark.parametrize(
    ("event", "show"),
    [
        (ReasoningDelta(SECRET), Show(reasoning=True)),
        (PartComplete(Reasoning(SECRET)), Show(reasoning=True)),
        (TurnComplete(Turn(assistant(Reasoning(SECRET), "Hi."))), Show(reasoning=True)),
        (ToolOutput(Ok([SECRET], name="t")), Show(results=True)),
        (ToolOutput(Ok(attachments=[Image(url=SECRET)], name="t")), Show(results=["t"])),
        (ToolOutput(Failure("execution_error", SECRET, name="t")), Show(results="t")),
        (progress(TextDelta(SECRET)), Show(results={"t"})),
        (progress(TurnComplete(Turn(assistant(SECRET)))), Show(results={"t"})),
        (progress(Box(PartComplete(assistant(SECRET).parts[0]))), Show(results={"t"})),
        (Turn(assistant(Reasoning(SECRET))), Show(reasoning=True)),
        (Ok(SECRET, name="t"), Show(results=True)),
    ],
)
def test_reasoning_and_results_go_out_only_when_asked_for_wherever_they_stand(event, show):
    other = Show(reasoning=not show.reasoning, results=show.reasoning or ["another"])
    for one in (event, progress(progress(event)), {"a": [event]}, Box(event), Pair(1, event)):
        assert SECRET in json.dumps(event_json(one, show=show))
        assert SECRET not in json.dumps([event_json(one), event_json(one, show=other)])


async def test_no_record_of_a_run_with_a_sub_agent_holds_reasoning_or_a_result():
    @tool
    async def look() -> str:
        return SECRET

    thought = Reasoning(SECRET)
    scripted = ScriptedModel(
        Turn(assistant(thought, tool_call("1", "helper", {"prompt": "Look."})), "tool_calls"),
        Turn(assistant(thought, tool_call("2", "look")), "tool_calls"),
        f"It is {SECRET}",
        Turn(assistant(thought, "Done.")),
    )
    helper = agent_tool("helper", ask(), Toolkit.make(look), description="Helps.")
    state, events = await run_agent(scripted, Toolkit.make(helper))
    records = [*map(event_json, events), result_json(state)]
    assert (SECRET in json.dumps(records), records[-1]["text"]) == (False, "Done.")
    outputs = [one for record in records if "result" in (one := record.get("event", record))]
    assert [one["result"] for one in outputs] == [
        {"type": "ok", "call_id": "2", "name": "look"},
        {"type": "ok", "call_id": "1", "name": "helper"},
    ]


async def test_every_field_of_version_1_is_still_written():
    def holds(new, old):
        if isinstance(old, dict):
            return all(name in new and holds(new[name], value) for name, value in old.items())
        return new == old

    start, *stored = map(
        json.loads, (Path(__file__).parent / "records-v1.jsonl").read_bytes().splitlines()
    )
    assert start == {"type": "start", "version": 1}
    for new, old in zip(await sample_records(), stored, strict=True):
        assert holds(new, old), (new, old)


def test_redaction_keeps_the_rest():
    parts = [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "Hi."}]
    assert event_json(TurnComplete(TURN), show=ALL)["turn"]["message"]["parts"] == parts
    assert event_json(MessageReceived(user("Hi."))) == {
        "type": "message_received",
        "message": {"role": "user", "parts": parts[1:]},
    }
    assert value_json(Box(Pair(datetime.date(2030, 1, 2), KeyError(SECRET)))) == {
        "item": {"left": "2030-01-02", "right": "<KeyError>"}
    }


def test_a_users_event_cannot_pass_for_ours():
    forged = {"type": "result", "outcome": "finished"}
    assert event_json(forged) == {"type": "custom", "name": "dict", "value": forged}
    assert event_json(progress(forged))["value"] == forged
    assert event_json(progress(TextDelta("a")), show=ALL)["event"]["type"] == "text_delta"


def test_no_value_fails_to_encode():
    cycle = []
    cycle += [cycle, cycle]
    assert [*map(value_json, (cycle, 10**5000, float("nan")))] == ["<list>", "<int>", "<float>"]


@pytest.mark.parametrize(
    ("error", "kind", "retryable"),
    [
        (RateLimitError(SECRET, request_id=SECRET), "rate_limit", True),
        (KeyError(SECRET), "internal", False),
    ],
)
def test_an_error_gives_its_kind_but_not_its_words(error, kind, retryable):
    record = error_json(error)
    assert (record["type"], record["kind"], record["retryable"]) == ("error", kind, retryable)
    assert SECRET not in json.dumps(record)
    assert SECRET in error_json(error, trusted=True)["message"]


async def test_a_result_holds_the_open_questions_and_the_signals():
    @tool(needs_approval=True)
    async def pay(euros: int) -> None: ...

    kit = Toolkit.make(pay, Tool.signal("done", description="Ends."))
    scripted = ScriptedModel([tool_call("1", "pay", {"euros": 5}), tool_call("2", "done")])
    state, _ = await run_agent(scripted, kit)
    [question] = open_questions(state.history)
    record = result_json(state)
    assert (record["outcome"], record["usage"]["output_tokens"]) == ("suspended", 1)
    assert [signal["name"] for signal in record["signals"]] == ["done"]
    assert record["questions"] == [event_json(Asked(question, print))]
    assert record["questions"][0] == {
        "type": "question",
        "id": question.id,
        "kind": "approval",
        "call": {"type": "tool_call", "id": "1", "name": "pay", "input": {"euros": 5}},
        "answer_schema": None,
    }


async def test_a_result_holds_a_typed_answer():
    scripted = ScriptedModel('{"left": 1, "right": 2}')
    state, _ = await run_agent(scripted, output=Pair)
    assert result_json(state)["output"] == {"left": 1, "right": 2}


def test_a_pydantic_model_keeps_its_secrets_and_ours():
    class Note(pydantic.BaseModel, arbitrary_types_allowed=True):
        event: object = pydantic.Field(serialization_alias="theEvent")
        key: pydantic.SecretStr
        excluded: str = pydantic.Field(SECRET, exclude=True)

    note = Note(event=ReasoningDelta(SECRET), key=SECRET)
    assert SECRET not in json.dumps([value_json(note), value_json(Note(event=1, key=SECRET))])


async def test_merged_streams_each_have_a_result():
    scripted = ScriptedModel(lambda _: Turn(assistant("Half"), "length"))
    async with merge(agent(ask()), stream_turn(ask())).open(scripted.env) as events:
        async for _ in events:
            pass
    run, turn = result_json(events.state)["results"]
    assert (run["outcome"], turn["finish"], turn["text"]) == ("truncated", "length", "Half")


async def test_metrics():
    events = await agent(ask()).pipe(all_metrics).collect().run(ScriptedModel("Hi.").env)
    found = {one["metric"]: one for one in map(event_json, events) if one["type"] == "metric"}
    assert {*found} == {"time_to_first_token", "throughput", "token_totals", "time_to_completion"}
    assert (found["token_totals"]["turn"], found["token_totals"]["total"]["input_tokens"]) == (1, 1)
    own = event_json(progress(make_event("app.cost", 2)))["event"]
    assert (own["metric"], own["name"], own["value"]) == ("custom", "app.cost", 2)


def test_visible_spells_out_what_a_terminal_would_act_on():
    assert visible("a\x1b[2J\r\n\u202eé\t") == "a\\x1b[2J\n\\u202eé\t"


def test_empty_arguments_and_an_empty_result_are_spelled_out():
    assert event_json(PartComplete(tool_call("1", "f"), 0))["part"]["input"] == {}
    assert event_json(ToolOutput(Ok(call_id="1", name="f")), show=ALL)["result"]["value"] is None
