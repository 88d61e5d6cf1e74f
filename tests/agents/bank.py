"""An agent that pays, alone or through sub-agents. As a program, it resumes a saved run."""

import json
import sys

import attrs
import trio

from tests.support.runs import ask, run_agent
from uaifx import (
    Tool,
    ToolContext,
    Toolkit,
    agent_tool,
    load_history,
    service,
    tool,
    tool_call,
)
from uaifx.agents import open_questions
from uaifx.testing import ScriptedModel


@tool(needs_approval=lambda call: call.input["amount"] > 10)
async def pay(ctx: ToolContext[list], to: str, amount: int = 100) -> str:
    service(ctx, list).append(to)
    await trio.lowlevel.checkpoint()
    return "paid"


@attrs.frozen
class Age:
    years: int = attrs.field(validator=attrs.validators.ge(0))


def delegating(name, *tools, **options):
    return agent_tool(name, ask(None, system=name), Toolkit.make(*tools), description="", **options)


KIT = Toolkit.make(
    pay, Tool.interaction("age", answer=Age), delegating("boss", pay, delegating("clerk", pay))
)


def paying(to, amount=100):
    return tool_call(to, "pay", {"to": to, "amount": amount})


def asking(name):
    return tool_call(name, name, {"prompt": "Pay."})


EVERYTHING = {
    "top": [
        paying("small", 1),
        tool_call("a", "pay", {"to": "a"}),
        tool_call("age", "age"),
        asking("boss"),
    ],
    "boss": [paying("boss_small", 1), asking("clerk")],
    "clerk": [paying("clerk_small", 1), paying("b"), paying("c")],
}


class Bank:
    """Each agent makes its calls, and then says that it is done."""

    def __init__(self, *top, **calls):
        self.calls, self.paid = {"top": top, **calls}, []
        self.model = ScriptedModel(self.reply)
        self.env = self.model.env.bind(list).to(self.paid)

    def reply(self, request):
        name = request.system[0].text if request.system else "top"
        return self.calls[name] if len(request.messages) == 1 else f"{name} is done"

    async def run(self, history=None, *answers, kit=KIT, env=None):
        request = ask(None, messages=history) if history else ask()
        state, self.events = await run_agent(
            self.model, kit, request=request, env=env or self.env, answers=answers
        )
        return state


def questions(history):
    return {question.call.id: question for question in open_questions(history)}


def agreeing(question):
    return question.approve() if question.kind == "approval" else question.answer(Age(7))


async def resume(document):
    bank, history = Bank(**EVERYTHING), load_history(document)
    state = await bank.run(history, *map(agreeing, open_questions(history)))
    return {"outcome": state.outcome, "paid": sorted(bank.paid), "text": state.text}


if __name__ == "__main__":
    json.dump(trio.run(resume, sys.stdin.read()), sys.stdout)
