"""The command line. It imports no subcommand, so that `--help` is quick."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from uaifx.agents import DEFAULT_MAX_STEPS

from ._errors import UsageError

_EXAMPLES = """\
examples:
  uaifx run --tools uaifx.cli.demo:toolkit "How many primes are below 250000?"
  uaifx run --model openai-chat:gpt-4.1 - < question.txt > answer.txt
  uaifx chat --model ollama:qwen3 --tools app:toolkit --history chat.json
  uaifx tools app:toolkit
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation would stop working when a new flag shares its start.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"uaifx {version('uaifx')}")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="uaifx", description="Run tool-calling LLM agents.", epilog=_EXAMPLES)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", required=True)

    def command(name: str, summary: str, details: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=details)
        sub.add_argument("--json", action="store_true", help="print one JSON object a line")
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="show tracebacks and whole tool results"
        )
        return sub

    run = command(
        "run",
        "answer one prompt",
        "Answer one prompt. The answer goes to stdout and everything else to stderr.",
    )
    run.add_argument("prompt", metavar="PROMPT", help="what to ask; - reads it from stdin")
    _add_agent_options(run)

    chat = command(
        "chat",
        "hold a conversation",
        "Hold a conversation. Ctrl-C stops a turn and Ctrl-D leaves.\n"
        "From a pipe, each line is one message.",
    )
    _add_agent_options(chat)

    tools = command(
        "tools",
        "list tools with their schemas and requirements",
        "List each tool's name, kind, description, schema and required services.",
    )
    tools.add_argument("specs", nargs="*", metavar="MODULE:ATTR", help="the same as --tools")
    _add_tools_option(tools)

    args, extra = parser.parse_known_args(words)
    if extra:
        unquoted = args.command == "run" and not any(word.startswith("-") for word in extra)
        advice = ". Put the prompt in quotes" if unquoted else ""
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(extra)}{advice}")
    return args


def _add_agent_options(parser: argparse.ArgumentParser) -> None:
    model = parser.add_argument_group("model")
    model.add_argument(
        "--model",
        metavar="PROVIDER:ID",
        help="such as openai-chat:gpt-4.1, openai-compatible:NAME or local:FILE.gguf "
        "(default: a small embedded model, downloaded once)",
    )
    model.add_argument("--base-url", metavar="URL", help="such as http://localhost:8000/v1")
    model.add_argument("--system", metavar="TEXT", help="the system prompt")
    model.add_argument(
        "--max-tokens", type=_at_least(1, int), metavar="N", help="the most output tokens a step"
    )
    model.add_argument(
        "--temperature", type=_at_least(0, float), metavar="T", help="the sampling temperature"
    )
    model.add_argument(
        "--retries",
        type=_at_least(0, int),
        default=3,
        metavar="N",
        help="further attempts after a transient failure (default: %(default)s)",
    )
    agent = parser.add_argument_group("agent")
    _add_tools_option(agent)
    agent.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="MODULE:ATTR",
        help="a Layer, or an @layer function without arguments, that provides what the tools "
        "need; repeatable",
    )
    agent.add_argument(
        "--max-steps",
        type=_at_least(1, int),
        default=DEFAULT_MAX_STEPS,
        metavar="N",
        help="the most model requests for one prompt (default: %(default)s)",
    )
    agent.add_argument(
        "--history",
        metavar="FILE",
        help="continue the conversation in FILE if it exists, and save it there",
    )


def _add_tools_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="MODULE:ATTR",
        help="a Toolkit, a Tool or a list of them; MODULE may be a path to a .py file; repeatable",
    )


def _at_least(lowest: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not lowest <= value < math.inf:
            noun = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"expected {noun}, {lowest} or more, not {text!r}")
        return value

    return convert
