"""A cheap model answers what it can, and signals for a strong one when it cannot.

python docs/recipes/escalation.py "Is 2**67 - 1 prime?" openai:gpt-5-nano openai:gpt-5
"""

import argparse
import sys

import attrs
import trio

from uaifx import Client, Request, Tool, Toolkit, agent, model
from uaifx.encoding import visible


@attrs.frozen
class Escalation:
    reason: str


escalate = Tool.signal(
    "escalate",
    description="Hand the conversation to a stronger model, if you are not sure of the answer.",
    parameters=Escalation,
)


async def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Escalate from a cheap model to a strong one.")
    parser.add_argument("prompt")
    parser.add_argument("cheap", metavar="CHEAP_PROVIDER:ID")
    parser.add_argument("strong", metavar="STRONG_PROVIDER:ID")
    parser.add_argument("--base-url")
    args = parser.parse_args(argv)
    cheap, strong = (model(name, base_url=args.base_url) for name in (args.cheap, args.strong))

    async with Client() as client:
        attempt = agent(Request(cheap, prompt=args.prompt), Toolkit.make(escalate))
        state = await attempt.drain().run(client.env)
        if state.outcome == "signalled":
            print("escalating:", visible(state.signals[0].value.reason), file=sys.stderr)
            # The signal has a result like any call, so any provider accepts this history.
            handover = Request(
                strong,
                system="A smaller model has escalated this conversation to you. Answer the user.",
                messages=state.history,
            )
            state = await agent(handover).drain().run(client.env)
    if state.outcome != "finished":
        sys.exit(f"There is no whole answer: {state.outcome}")
    print(visible(state.text))


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
