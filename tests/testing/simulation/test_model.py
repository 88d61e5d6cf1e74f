"""What the simulated model says, and how it fails."""

import threading
import uuid
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import attrs
import pytest
from annotated_types import Gt, Interval, Len, MultipleOf
from hypothesis import Phase, assume, given, settings
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from properties.json_schemas import schemas_with_arguments
from tests.testing.simulation.scenarios import (
    CALM,
    calls_in,
    fails,
    only,
    passes,
    results_in,
    run_of,
)
from uaifx import (
    LanguageModel,
    Ok,
    Request,
    Schedule,
    Tool,
    ToolContext,
    ToolFailure,
    Toolkit,
    agent,
    agent_tool,
    generate_as,
    service,
    tool,
    tool_call,
)
from uaifx.resilience import Fallback, Retry


@tool
async def pay(to: str, amount: int) -> None:
    pass


@tool
async def ping() -> str:
    return "pong"


def made_by(*tools, prepare=lambda sim: None, examples=20, request={}):  # noqa: B006
    """The calls of all examples, with nothing going wrong."""
    calls = []

    async def scenario(sim):
        prepare(sim)
        run = agent(Request(sim.model, **{"prompt": "Go."} | request), Toolkit.make(*tools))
        calls.extend(calls_in(await sim.run(run)))

    passes(scenario, examples, without=CALM)
    return calls


def test_it_repeats_calls_in_parallel_and_over_turns():
    turns = []

    async def scenario(sim):
        state = await sim.run(run_of(sim, pay, ping))
        turns.append([[(c.name, c.input) for c in m.tool_calls] for m in state.history])

    passes(scenario, without=CALM)
    assert any(len(turn) > 1 and turn[0] == turn[1] for run in turns for turn in run)
    assert any(len({name for name, _ in turn}) > 1 for run in turns for turn in run)
    assert any(sum(map(bool, run)) > 2 for run in turns)


def test_allow_narrows_the_tools_and_their_arguments():
    calls = made_by(pay, ping, prepare=lambda sim: sim.allow("pay", amount=[31, 61]))
    assert {(call.name, call.input["amount"]) for call in calls} == {("pay", 31), ("pay", 61)}
    assert len({call.input["to"] for call in calls}) > 1


@pytest.mark.parametrize(
    ("prepare", "error", "words"),
    [
        (lambda sim: sim.allow("pya"), ValueError, "no agent was offered"),
        (lambda sim: sim.allow("pay", amuont=[1]), ValueError, "'amuont', which pay does not take"),
        (lambda sim: sim.allow("pay", to="ann"), AssertionError, "Give a list of values"),
        (lambda sim: sim.allow(pay), AssertionError, "name of a tool"),
    ],
)
def test_a_mistake_in_allow_is_named(prepare, error, words):
    with pytest.raises(error, match=words):
        made_by(pay, prepare=prepare, examples=2)


def test_a_script_fixes_the_outer_model_and_leaves_sub_agents_to_be_explored():
    outer, inner = set(), set()

    async def scenario(sim):
        @tool
        async def note(amount: int) -> None:
            inner.add(amount)

        clerk = agent_tool("clerk", Request(sim.model), Toolkit.make(note), description="A clerk.")
        sim.script(tool_call("1", "clerk", {"prompt": "Go."}))
        state = await sim.run(run_of(sim, clerk, ping))
        outer.add((*(call.name for call in calls_in(state)), state.text))

    passes(scenario, 10, without=CALM)
    assert outer == {("clerk", "Done.")}
    assert len(inner) > 2


@pytest.mark.parametrize(
    "recover",
    [
        lambda model, sim: Retry(model, Schedule.fixed(1).take(20), restart=True),
        lambda model, sim: Fallback(
            model,
            *[sim.model] * 20,
            on=["overloaded", "rate_limit", "timeout", "incomplete"],
            restart=True,
        ),
    ],
)
def test_faults_are_recovered_from_and_do_not_use_up_a_script(recover):
    disturbed = []

    async def scenario(sim):
        sim.script(tool_call("1", "ping"), tool_call("2", "ping"), "All is well.")
        model = recover(service(sim.env, LanguageModel), sim)
        state = await sim.run(run_of(sim, ping), sim.env.bind(LanguageModel).to(model))
        assert (len(results_in(state)), state.text) == (2, "All is well.")
        disturbed.append(sim.disturbed)

    passes(scenario, 60, without=only("model_failures"))
    assert any(disturbed)


def test_a_retry_that_does_not_restart_is_beaten_by_a_cut_reply():
    async def scenario(sim):
        model = Retry(service(sim.env, LanguageModel), Schedule.fixed(1).take(20))
        state = await sim.run(run_of(sim, ping), sim.env.bind(LanguageModel).to(model))
        assert state.outcome == "finished"

    fails(scenario, "its model fails: incomplete", without=only("model_failures"))


@dataclass
class Verdict:
    grade: Literal["pass", "fail"]
    score: Annotated[int, Interval(ge=3, le=9)]


@pytest.mark.parametrize("native", [True, False])
def test_typed_answers_fit(native):
    grades = set()

    async def scenario(sim):
        able = attrs.evolve(sim.model.capabilities, structured_output=native)
        model = attrs.evolve(sim.model, capabilities=able)

        @tool
        async def judge(ctx: ToolContext[LanguageModel]) -> int:
            return (await generate_as(Request(model, prompt="Well?"), Verdict).run(ctx)).score

        run = agent(Request(model, prompt="Go."), Toolkit.make(judge), output=Verdict)
        state = await sim.run(run)
        assert all(3 <= one.value <= 9 for one in results_in(state) if one.name == "judge")
        grades.add(state.output.grade)

    passes(scenario, 10, without=CALM)
    assert grades == {"pass", "fail"}


def test_a_run_that_must_call_a_tool_comes_to_its_signal():
    async def scenario(sim):
        request = Request(sim.model, prompt="Go.", tool_choice="required")
        state = await sim.run(agent(request, Toolkit.make(ping, Tool.signal("done"))))
        assert state.outcome == "signalled"

    passes(scenario, without=CALM)


def test_a_sync_tool_takes_one_step_in_this_thread():
    threads = set()

    @tool
    def count(n: int) -> int:
        threads.add(threading.current_thread())
        return n

    assert made_by(count, examples=3)
    assert threads == {threading.current_thread()}


@dataclass
class Node:
    name: Annotated[str, Len(3, 5)]
    children: "list[Node]"


def test_arguments_of_python_types_are_accepted():
    @tool
    async def everything(
        day: date,
        at: datetime,
        id: uuid.UUID,
        price: Decimal,
        share: Annotated[float, Gt(0), Interval(lt=1)],
        dozens: Annotated[int, MultipleOf(12), Gt(100)],
        pair: tuple[int, str],
        tags: Annotated[set[str], Len(2)],
        stock: dict[str, int],
        tree: Node | None = None,
    ) -> None:
        pass

    results = []

    async def scenario(sim):
        results.extend(results_in(await sim.run(run_of(sim, everything))))

    passes(scenario, 15, without=CALM)
    assert len(results) > 15
    assert [result for result in results if not isinstance(result, Ok)] == []


@settings(max_examples=25, phases=[Phase.generate])
@given(schemas_with_arguments())
def test_arguments_fit_any_schema(drawn):
    schema = {"type": "object"} | drawn[0]
    validator = validator_for(schema, Draft202012Validator)(schema)
    try:
        calls = made_by(Tool.signal("any", parameters=schema), examples=2)
    except ValueError as error:
        assume("No arguments were found" not in str(error))
        raise
    for call in calls:
        validator.validate(call.input)


def test_a_tool_that_cannot_be_called_is_named_until_its_arguments_are_listed():
    never = {"type": "string", "not": {"type": "string"}}
    odd = Tool.signal(
        "odd", parameters={"type": "object", "properties": {"a": never}, "required": ["a"]}
    )
    with pytest.raises(ValueError, match="schema of odd, so it was never called"):
        made_by(odd, examples=2)
    assert made_by(odd, prepare=lambda sim: sim.allow("odd", a=["x"]), examples=2)


@pytest.mark.parametrize(
    ("request_", "description", "wanted"),
    [
        ({"prompt": "Please pay Ingrid now."}, "", "Ingrid"),
        ({"system": "The customer is cust_8841."}, "", "cust_8841"),
        ({"prompt": "pay the landlord"}, "", "landlord"),
        ({}, "Pays one of: gas, water or rent.", "water"),
        ({}, "Pays up to $7,350.", 7350),
    ],
)
def test_it_reads_names_and_amounts_in_its_request(request_, description, wanted):
    paying = Tool.make("pay", pay.handler, description=description or "Pays.")
    calls = made_by(paying, request=request_, examples=40)
    assert any(wanted in call.input.values() for call in calls)


def test_it_uses_what_results_and_failures_say():
    async def scenario(sim):
        made = []

        @tool
        async def create(kind: str) -> dict[str, str]:
            if kind[::-1] != "eciovni":
                raise ToolFailure(f"Did you mean '{'eciovni'[::-1]}'?")
            made.append(str(uuid.uuid4()))
            return {"id": made[-1]}

        @tool
        async def delete(id: uuid.UUID) -> None:
            assert str(id) not in made

        await sim.run(run_of(sim, create, delete))

    assert "$heard" in str(fails(scenario, "not in made", without=CALM).replay)


def test_it_finds_the_keys_of_a_service_and_leaves_its_secrets():
    class Directory:
        __slots__ = ("api_key", "people", "settings")

    def make():
        directory = Directory()
        directory.api_key, directory.settings = "sk-" + str(1), {"password": "hunter" + str(2)}
        directory.people = {f"user{n}": n for n in range(2)}
        return directory

    seen = set()

    async def scenario(sim):
        @tool
        async def find(ctx: ToolContext[Directory], name: str) -> None:
            seen.add(name)

        await sim.run(run_of(sim, find), sim.env.bind(Directory).to(make()))

    passes(scenario, 40, without=CALM)
    assert {"user0", "user1"} <= seen
    assert not {"sk-1", "hunter2"} & seen
