"""Asks several models at once. The first whole answer wins, and the rest are cancelled.

python docs/recipes/race_models.py "Why is the sky blue?" groq:openai/gpt-oss-20b openai:gpt-5-mini
"""

import argparse
import sys

import trio

from uaifx import (
    Client,
    Context,
    LanguageModel,
    Model,
    ModelError,
    Request,
    agent,
    effect,
    model,
    race,
)
from uaifx.encoding import visible


@effect
async def ask(
    ctx: Context[LanguageModel], contender: Model, prompt: str, delay: float
) -> tuple[Model, str]:
    await trio.sleep(delay)
    state = await agent(Request(contender, prompt=prompt)).drain().run(ctx)
    if state.outcome != "finished":  # a quick refusal or half an answer must not win
        raise RuntimeError(f"{contender.id} gave no whole answer: {state.outcome}")
    return contender, state.text


async def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Race models for one answer.")
    parser.add_argument("prompt")
    parser.add_argument("models", nargs="+", metavar="PROVIDER:ID")
    parser.add_argument("--base-url")
    parser.add_argument("--stagger", type=float, default=0, help="seconds between the starts")
    args = parser.parse_args(argv)

    contenders = [
        ask(model(name, base_url=args.base_url), args.prompt, place * args.stagger)
        for place, name in enumerate(args.models)
    ]
    reasons: list[str] = []
    try:
        async with Client() as client:
            winner, answer = await race(*contenders).timeout(120).run(client.env)
    except* (ModelError, RuntimeError, trio.TooSlowError) as losses:
        reasons = [visible(str(error) or "Time ran out.") for error in losses.exceptions]
    if reasons:  # early releases of Python 3.11 wrap an exit inside `except*` in a group
        sys.exit("\n".join(["No model won.", *reasons]))
    print(f"{winner.id} won", file=sys.stderr)
    print(visible(answer))


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
