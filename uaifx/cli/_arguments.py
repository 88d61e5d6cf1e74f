"""The command line. It imports no subcommand, so that `--help` is quick."""

import argparse
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, get_args

from uaifx.agents import DEFAULT_MAX_STEPS
from uaifx.llm import Effort, Price

from ._errors import UsageError

_EXAMPLES = """\
examples:
  uaifx run --tools uaifx.cli.demo:toolkit "How many primes are below 250000?"
  uaifx run --model openai:gpt-5 "Summarise this." < report.txt > summary.txt
  uaifx chat --model ollama:qwen3 --tools app:toolkit --history chat.json
  uaifx batch questions.txt -o answers.jsonl --model openai:gpt-5 --max-cost 5
  uaifx show --store chats.db ticket-7 --html ticket.html
  uaifx prepare --model openai:gpt-5 --tools app:toolkit "Hello"
  uaifx chat --model openai:gpt-5 --mcp mcp.json --shell work --ask 'bash*'
  uaifx tools app:toolkit
"""
_STORE = "a SQLite file or a postgresql:// URL"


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
    parser, commands = _parsers()
    args, extra = parser.parse_known_args(words)
    if extra:
        unquoted = "prompt" in args and not any(word.startswith("-") for word in extra)
        advice = ". Put the prompt in quotes" if unquoted else ""
        commands[args.command].error(f"unrecognized arguments: {' '.join(extra)}{advice}")
    if mistake := _mistake_in(args):
        commands[args.command].error(mistake)
    return args


@functools.cache
def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    """That of the whole command, and each subcommand's."""
    parser = _Parser(prog="uaifx", description="Run tool-calling LLM agents.", epilog=_EXAMPLES)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", required=True)

    def command(
        name: str, summary: str, details: str, *, has_json: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=details)
        sub.set_defaults(json=False)
        if has_json:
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
    run.add_argument(
        "prompt",
        nargs="?",
        type=_text,
        metavar="PROMPT",
        help="piped input is added; - is only that",
    )
    _add_output_type(_add_agent_options(run, budget_for="a prompt"))
    _add_conversation_options(run)
    resuming = run.add_argument_group("answering a saved conversation's questions, with no prompt")
    _repeatable(resuming, "--approve", "ID", "let this call run")
    _repeatable(resuming, "--deny", "ID[=REASON]", "refuse this call or question")
    _repeatable(resuming, "--answer", "ID=JSON", "answer this question")

    chat = command(
        "chat",
        "hold a conversation",
        "Hold a conversation. Ctrl-C stops a turn and Ctrl-D leaves.\n"
        "From a pipe, each line is one message.",
    )
    _add_agent_options(chat, budget_for="a prompt")
    _add_conversation_options(chat)
    chat.set_defaults(output_type=None)

    _add_batch_options(
        command(
            "batch",
            "answer a file of prompts",
            "Run one agent for each input, and write one JSON record for each, in order.\n"
            "After a stop or a crash, the same command goes on and repeats no finished input.",
            has_json=False,
        )
    )

    show = command(
        "show",
        "list saved conversations, or print one",
        "List the conversations in a store, or print one with its times, tokens and cost.",
    )
    show.add_argument("conversation", nargs="?", type=_text, metavar="ID", help="in --store")
    source = show.add_mutually_exclusive_group(required=True)
    source.add_argument("--store", metavar="DB", help=_STORE)
    source.add_argument("--history", metavar="FILE", help="a history file, which has no times")
    show.add_argument(
        "--prefix", default="", type=_text, metavar="TEXT", help="list only ids that begin so"
    )
    show.add_argument("--html", metavar="FILE", help="write a page with a timeline instead")

    prepare = command(
        "prepare",
        "show the native request without sending it",
        "Print the first request that `run` would send, redacted, and the patches that shaped it.\n"
        "It needs no key, and sends, downloads and saves nothing.",
    )
    prepare.add_argument(
        "prompt",
        nargs="?",
        type=_text,
        metavar="PROMPT",
        help="as for run; optional with --history",
    )
    _add_model_options(prepare)
    _add_tool_options(prepare)
    prepare.add_argument("--history", metavar="FILE", help="the conversation so far")

    tools = command(
        "tools",
        "list tools with their schemas and requirements",
        "List each tool's name, kind, description, schema and required services.",
    )
    tools.add_argument("specs", nargs="*", metavar="MODULE:ATTR", help="the same as --tools")
    _add_tool_options(tools)

    serve = command(
        "serve",
        "offer tools as an MCP server",
        "Offer tools to an MCP client on stdin and stdout, until stdin closes.",
        has_json=False,
    )
    _add_service_options(_add_tool_options(serve, has_mcp=False))
    serve.add_argument("--name", default="uaifx", help="the server's name (default: %(default)s)")

    generate = command(
        "generate",
        "write a typed Python client for MCP servers",
        "Start the servers of an mcpServers file, and write a class with a method for each tool.",
        has_json=False,
    )
    _repeatable(generate, "--mcp", "FILE", "an mcpServers JSON file", required=True)
    generate.add_argument("-o", "--output", metavar="FILE", help="where to write (default: stdout)")
    generate.add_argument(
        "--class-name", default="Tools", metavar="NAME", help="(default: %(default)s)"
    )

    login = command(
        "login",
        "log in to an MCP server",
        "Log in to an MCP server with your browser. Later commands use the stored tokens.",
        has_json=False,
    )
    login.add_argument("server", nargs="?", metavar="NAME", help="if the file has several")
    _repeatable(login, "--mcp", "FILE", "an mcpServers JSON file", required=True)
    login.add_argument("--logout", action="store_true", help="delete the tokens instead")

    worker = command(
        "worker",
        "run durable agents for a Temporal server",
        "Run durable agents for the server in TEMPORAL_ADDRESS (default: localhost:7233).\n"
        "Ctrl-C or SIGTERM lets running turns and calls finish; a second one does not wait.",
        has_json=False,
    )
    worker.add_argument("agents", metavar="MODULE:ATTR", help="the result of durable(...)")
    worker.add_argument("--task-queue", metavar="NAME", help="(default: uaifx)")
    worker.add_argument(
        "--drain",
        type=_at_least(0, float),
        default=30.0,
        metavar="SECONDS",
        help="how long a stopping worker waits (default: %(default)g)",
    )
    worker.set_defaults(shell=None)
    _add_service_options(worker.add_argument_group("services"))

    command(
        "plugins",
        "list the plugins that are installed",
        "List the tools, agents and middleware that installed packages publish. None is imported.",
    )

    transcribe = command(
        "transcribe", "print the words of a recording", "Print the words of a recording."
    )
    transcribe.add_argument("file", metavar="FILE", help="WAV, MP3, FLAC, Ogg or AIFF")
    _add_speech_options(transcribe)
    transcribe.add_argument("--language", metavar="CODE", help="such as en (default: detect it)")

    speak = command("speak", "save a text as speech", "Save a text as speech, in a WAV file.")
    speak.add_argument(
        "text", type=_text, metavar="TEXT", help="what to say; - reads it from stdin"
    )
    speak.add_argument("-o", "--output", required=True, metavar="FILE", help="ending in .wav")
    _add_speech_options(speak)
    speak.add_argument("--voice", metavar="ID", help="as the provider names it")

    return parser, commands.choices


def _mistake_in(args: argparse.Namespace) -> str | None:
    """Options that are wrong only together."""
    if args.command in ("run", "chat") and (args.store is None) != (args.conversation is None):
        return "--store DB and --conversation ID go together"
    if getattr(args, "window", None) and not args.compact:
        return "--window needs --compact"
    if args.command == "run":
        is_saved = args.history is not None or args.store is not None
        if (args.approve or args.deny or args.answer) and not (is_saved and args.prompt is None):
            return "--approve, --deny and --answer take --history or --store, and no prompt"
        if args.prompt is None and not is_saved:
            return "the following arguments are required: PROMPT"
    if args.command == "show":
        if args.history is not None and (args.conversation is not None or args.prefix):
            return "a --history file holds one conversation, which has no ID"
        if args.html is not None and args.history is None and args.conversation is None:
            return "--html needs the ID of a conversation"
        if args.html is not None and args.json:
            return "give either --html or --json"
    return None


def _add_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    model = parser.add_argument_group("model")
    model.add_argument(
        "--model",
        metavar="PROVIDER:ID",
        help="such as openai:gpt-5, openai-compatible:NAME or local:FILE.gguf "
        "(default: a small embedded model, downloaded once)",
    )
    model.add_argument("--base-url", metavar="URL", help="such as http://localhost:8000/v1")
    model.add_argument("--system", type=_text, metavar="TEXT", help="the system prompt")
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


def _add_speech_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        required=True,
        metavar="PROVIDER[:ID]",
        help="elevenlabs, mistral, openai or openai-compatible:NAME",
    )
    parser.add_argument("--base-url", metavar="URL", help="such as http://localhost:8000/v1")


def _add_agent_options(
    parser: argparse.ArgumentParser, *, budget_for: str
) -> argparse._ArgumentGroup:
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
    tools = _add_tool_options(parser)
    _add_service_options(tools)
    _repeatable(tools, "--ask", "GLOB", "calls of the tools with such names need approval too")
    agent = parser.add_argument_group("agent")
    agent.add_argument(
        "--max-steps",
        type=_at_least(1, int),
        default=DEFAULT_MAX_STEPS,
        metavar="N",
        help="the most model requests for one prompt (default: %(default)s)",
    )
    agent.add_argument(
        "--budget",
        type=_at_least(1, int),
        metavar="TOKENS",
        help=f"ask the model no more once {budget_for} has used this many, sub-agents included",
    )
    agent.add_argument(
        "--max-cost",
        type=_at_least(0, float),
        metavar="DOLLARS",
        help="ask the model no more once this much is spent in all",
    )
    model.add_argument(
        "--price",
        type=_price,
        metavar="IN,OUT",
        help="dollars for a million tokens (default: the list in the `prices` extra)",
    )
    agent.add_argument(
        "--compact", action="store_true", help="summarise older messages when the window is full"
    )
    agent.add_argument(
        "--window",
        type=_at_least(256, int),
        metavar="TOKENS",
        help="the window for --compact (default: the model's own)",
    )
    return agent


def _add_output_type(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--output-type",
        metavar="MODULE:ATTR",
        help="the type of the answer, or a .json file with its JSON Schema",
    )


def _add_conversation_options(parser: argparse.ArgumentParser) -> None:
    saving = parser.add_argument_group("saving the conversation as it happens, and continuing it")
    place = saving.add_mutually_exclusive_group()
    place.add_argument("--history", metavar="FILE", help="a JSON file")
    place.add_argument("--store", metavar="DB", help=_STORE)
    saving.add_argument("--conversation", type=_text, metavar="ID", help="its name in --store")


def _add_batch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        help='a prompt a line, or JSON Lines with "prompt" and perhaps "id"; - is stdin',
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="for the records (default: stdout)")
    parser.add_argument("--store", metavar="DB", help=f"{_STORE} (default: INPUTS.db)")
    pace = parser.add_argument_group("pace")
    pace.add_argument(
        "--concurrency",
        type=_at_least(1, int),
        default=16,
        metavar="N",
        help="inputs at once (default: %(default)s)",
    )
    for unit in ("requests", "tokens"):
        pace.add_argument(
            f"--{unit}-per-minute", type=_at_least(1, int), metavar="N", help="the provider's limit"
        )
    _add_output_type(_add_agent_options(parser, budget_for="the batch"))


def _add_tool_options(
    parser: argparse.ArgumentParser, *, has_mcp: bool = True
) -> argparse._ArgumentGroup:
    tools = parser.add_argument_group("tools")
    _repeatable(
        tools,
        "--tools",
        "MODULE:ATTR",
        "a Toolkit, a Tool or a list of them; MODULE may be a path to a .py file",
    )
    _repeatable(tools, "--plugin", "NAME", "the tools of a plugin; see `uaifx plugins`")
    parser.set_defaults(mcp=[])
    if has_mcp:
        _repeatable(tools, "--mcp", "FILE", "the tools of the servers in an mcpServers JSON file")
    tools.add_argument(
        "--shell", metavar="FOLDER", help="bash, in a sandbox with only FOLDER and no network"
    )
    return tools


def _add_service_options(group: argparse._ArgumentGroup) -> None:
    _repeatable(
        group,
        "--env",
        "MODULE:ATTR",
        "a Layer, or an @layer function without arguments, that provides what the tools need",
    )
    _repeatable(group, "--middleware", "NAME", "a plugin's middleware, for every tool")


def _repeatable(
    parser: argparse._ActionsContainer, flag: str, metavar: str, help: str, **options: Any
) -> None:
    parser.add_argument(
        flag, action="append", default=[], metavar=metavar, help=f"{help}; repeatable", **options
    )


def _text(text: str) -> str:
    """Python keeps an argument's undecodable bytes as surrogates, which no model can read."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(
            f"this is not {sys.getfilesystemencoding()} text. Convert it, for example with iconv"
        ) from None
    return text


def _price(text: str) -> Price:
    try:
        input, output = map(float, text.split(","))
        return Price(input=input, output=output)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected two prices, as in 3,15, not {text!r}") from None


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
