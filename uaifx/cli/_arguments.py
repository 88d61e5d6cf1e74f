"""The command line. It imports no subcommand, so that `--help` is quick."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, get_args

from uaifx.agents import DEFAULT_MAX_STEPS
from uaifx.llm import Effort

from ._errors import UsageError

_EXAMPLES = """\
examples:
  uaifx run --tools uaifx.cli.demo:toolkit "How many primes are below 250000?"
  uaifx run --model openai:gpt-5 - < question.txt > answer.txt
  uaifx chat --model ollama:qwen3 --tools app:toolkit --history chat.json
  uaifx prepare --model openai:gpt-5 --tools app:toolkit "Hello"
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

    prepare = command(
        "prepare",
        "show the native request without sending it",
        "Print the first request that `run` would send, redacted, and the patches that shaped it.\n"
        "It needs no key, and sends, downloads and saves nothing.",
    )
    prepare.add_argument(
        "prompt", nargs="?", metavar="PROMPT", help="as for run; optional with --history"
    )
    _add_model_options(prepare)
    _add_tools_option(prepare)
    prepare.add_argument("--history", metavar="FILE", help="the conversation so far")

    tools = command(
        "tools",
        "list tools with their schemas and requirements",
        "List each tool's name, kind, description, schema and required services.",
    )
    tools.add_argument("specs", nargs="*", metavar="MODULE:ATTR", help="the same as --tools")
    _add_tools_option(tools)

    args, extra = parser.parse_known_args(words)
    if extra:
        unquoted = "prompt" in args and not any(word.startswith("-") for word in extra)
        advice = ". Put the prompt in quotes" if unquoted else ""
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(extra)}{advice}")
    return args


def _add_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    model = parser.add_argument_group("model")
    model.add_argument(
        "--model",
        metavar="PROVIDER:ID",
        help="such as openai:gpt-5, openai-compatible:NAME or local:FILE.gguf "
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
        "--reasoning",
        type=_reasoning,
        metavar="EFFORT",
        help=f"{', '.join(get_args(Effort))}, or a budget in tokens",
    )
    return model


def _add_agent_options(parser: argparse.ArgumentParser) -> None:
    model = _add_model_options(parser)
    model.add_argument(
        "--retries",
        type=_at_least(0, int),
        default=3,
        metavar="N",
        help="further attempts after a transient failure (default: %(default)s)",
    )
    model.add_argument(
        "--restart", action="store_true", help="also retry an answer that has begun, from its start"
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


def _reasoning(text: str) -> str | int:
    if text in get_args(Effort):
        return text
    if text.isdecimal():
        return int(text)
    raise argparse.ArgumentTypeError(
        f"expected {', '.join(get_args(Effort))} or a number of tokens, not {text!r}"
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
