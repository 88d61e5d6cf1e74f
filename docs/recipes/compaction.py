"""Replaces the older part of a history with a summary, never parting a call from its result.

python docs/recipes/compaction.py chat.json shorter.json anthropic:claude-haiku-4-5
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from uaifx import (
    Client,
    Context,
    Failure,
    HostedToolCall,
    HostedToolResult,
    LanguageModel,
    Message,
    Model,
    Ok,
    Request,
    ToolCall,
    agent,
    dump_history,
    effect,
    load_history,
    model,
    user,
)

SUMMARIZE = "Summarize this conversation for whoever continues it: goals, facts, and open work."


def safe_cut(history: Sequence[Message], keep: int) -> int:
    """The latest index that leaves at least `keep` messages and parts no call from its result."""
    asked_at: dict[str, int] = {}
    pairs = []
    for index, message in enumerate(history):
        for part in message.parts:
            match part:
                case ToolCall() | HostedToolCall():  # a paused turn can end between a hosted pair
                    asked_at[part.id] = index
                case Ok() | Failure() | HostedToolResult() if part.call_id in asked_at:
                    pairs.append((asked_at[part.call_id], index))
    cut = max(0, len(history) - keep)
    for call, result in reversed(pairs):
        if call < cut <= result:
            cut = call
    return cut


@effect
async def compact(
    ctx: Context[LanguageModel], history: Sequence[Message], summarizer: Model, keep: int = 6
) -> tuple[Message, ...]:
    """The last round always stays, so a suspended run can still be resumed."""
    cut = safe_cut(history, max(1, keep))
    old, recent = history[:cut], history[cut:]
    rules = [message for message in old if message.role == "system"]
    if len(old) - len(rules) < 2:
        return tuple(history)
    state = await agent(Request(summarizer, messages=old, prompt=SUMMARIZE)).drain().run(ctx)
    if state.outcome != "finished" or not state.text.strip():
        raise RuntimeError(f"The model gave no whole summary ({state.outcome}).")
    return (*rules, user(f"A summary of our conversation so far:\n\n{state.text}"), *recent)


def save_as_new(path: Path, history: Sequence[Message]) -> None:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(dump_history(history), "utf-8")


async def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Compact a saved history.")
    parser.add_argument("history", type=trio.Path, help="as `uaifx chat --history` saves it")
    parser.add_argument("output", type=Path, help="a new file")
    parser.add_argument("model", metavar="PROVIDER:ID")
    parser.add_argument("--base-url")
    parser.add_argument("--keep", type=int, default=6, help="recent messages to keep")
    args = parser.parse_args(argv)
    if args.output.exists():
        parser.error(f"{args.output} exists already")

    history = load_history(await args.history.read_text("utf-8-sig"))
    summarizer = model(args.model, base_url=args.base_url)
    async with Client() as client:
        shorter = await compact(history, summarizer, args.keep).run(client.env)
    save_as_new(args.output, shorter)
    print(f"{len(history)} messages became {len(shorter)}")


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
