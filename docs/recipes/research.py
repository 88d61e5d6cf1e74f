"""A lead agent sends researchers through a folder of Markdown files, all on one budget.

python docs/recipes/research.py "How do I stop a run?" anthropic:claude-sonnet-4-5 --folder docs
"""

import argparse
import sys
from pathlib import Path

import trio

from uaifx import (
    Client,
    Ok,
    Request,
    ToolContext,
    ToolFailure,
    Toolkit,
    ToolOutput,
    ToolProgress,
    agent,
    agent_tool,
    model,
    service,
    tool,
)
from uaifx.agents import Budget
from uaifx.encoding import visible

LEAD = "Split the question into parts, send a researcher after each at once, and then answer."
RESEARCHER = "Search the library, read what matters, and report briefly, naming your sources."
WRAP_UP = "The research is over. Answer from what you have, and say what remains open."


class Library(dict[str, str]):
    """The text of each document, by name."""


def load_library(folder: Path) -> Library:
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*.md")}
    return Library({name: path.read_text("utf-8-sig", "replace") for name, path in files.items()})


@tool
async def search(ctx: ToolContext[Library], phrase: str) -> list[str]:
    """The names of up to 20 documents that hold a word or an exact phrase."""
    await ctx.emit(f"searching for {phrase}")
    documents = service(ctx, Library).items()
    return [name for name, text in documents if phrase.casefold() in text.casefold()][:20]


@tool
async def read(ctx: ToolContext[Library], name: str) -> str:
    """The text of a document."""
    await ctx.emit(f"reading {name}")
    if name not in service(ctx, Library):
        raise ToolFailure("There is no such document. Use a name that search gave.")
    return service(ctx, Library)[name]


async def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Research a question with sub-agents.")
    parser.add_argument("question")
    parser.add_argument("model", metavar="PROVIDER:ID")
    parser.add_argument("--base-url")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=30, help="model turns, for all agents")
    args = parser.parse_args(argv)
    if not (library := load_library(args.folder)):
        parser.error(f"{args.folder} holds no .md files")

    chosen = model(args.model, base_url=args.base_url)
    researcher = agent_tool(
        "researcher",
        Request(chosen, system=RESEARCHER),
        Toolkit.make(search, read),
        description="Researches one narrow question in the library.",
    )
    team, request = Toolkit.make(researcher), Request(chosen, system=LEAD, prompt=args.question)
    budget = Budget(steps=args.steps, tokens=300_000, seconds=300)

    async with Client() as client:
        env = client.env.bind(Library).to(library).with_policy(budget)
        async with agent(request, team, concurrency=4).open(env) as run:
            async for event in run:
                match event:
                    case ToolProgress(ToolProgress(str(doing))):  # a researcher's tool
                        print(visible(doing), file=sys.stderr)
                    case ToolOutput(result):
                        news = "reported" if isinstance(result, Ok) else "was cut short"
                        print(f"a researcher {news}", file=sys.stderr)
        turn = run.state.turn
        if run.state.outcome in ("over_budget", "step_limit"):
            # One turn beyond the budget, so that what it paid for is not lost.
            last = request.evolve(messages=run.state.history, prompt=WRAP_UP)
            turn = await client.generate(last.evolve(tools=team, tool_choice="none"))
    print(f"budget used: {budget.steps_used} steps, {budget.tokens_used} tokens", file=sys.stderr)
    if turn is None or turn.finish != "stop":
        sys.exit("The lead gave no whole answer.")
    print(visible(turn.text))


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
