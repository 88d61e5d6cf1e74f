"""Every failure as one line that ends in a next step."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from uaifx.agents import JournalBusy, Outcome, StaleAnswer
from uaifx.effect._nursery import leaves
from uaifx.integrations.mcp import McpError
from uaifx.llm import ErrorKind, JsonObject, Model, ModelError, StorageError
from uaifx.store import StoreError
from uaifx.tools import InvalidRule

from ._text import one_line

_MAX_QUOTED_CHARS = 1000

_NEXT_STEP: dict[ErrorKind, str] = {
    "authentication": "Check the provider's key.",
    "rate_limit": "Wait a little and try again.",
    "invalid_request": "Check --model, --base-url and the other options.",
    "context_length": "Shorten the prompt, add --compact or start a new conversation.",
    "not_found": "Check the name in --model, and --base-url if you gave one.",
    "overloaded": "Try again later, or choose another --model.",
    "server": "Try again; if it lasts, look at the server's status or log.",
    "content_filter": "Reword the prompt.",
    "quota": "Add credit to the account, or choose another --model.",
    "incomplete": "Try again.",
    "timeout": "Check that the server is working, and try again.",
    "connection": "Check the network and --base-url, and that the server is running.",
    "unsupported": "Choose another --model, or leave out what it lacks.",
    "over_budget": "Raise --budget or --max-cost.",
    "other": "Check that --model and --base-url suit this server, and try again.",
}


_UNFINISHED: dict[Outcome | None, str] = {
    "truncated": "The answer was cut short (truncated). Raise --max-tokens, or ask for less.",
    "filtered": "The provider's filter stopped the answer (filtered). Reword the prompt.",
    "no_answer": "The model gave no usable answer (no_answer). Try again, or another --model.",
    "step_limit": "The model was still calling tools (step_limit). Raise --max-steps.",
    "over_budget": "The budget is spent (over_budget). Raise --budget or --max-cost.",
    "suspended": "A call waits for an answer (suspended). A new prompt would drop it.",
    "cancelled": "Another process stopped the run (cancelled). Go on with no prompt.",
}


class CommandError(Exception):
    """Its message is for the person. `details` are further fields of its JSON line."""

    kind = "command"
    status = 1
    in_json = True

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.details: JsonObject = details


class UsageError(CommandError):
    """A mistake in the arguments, or in what they name. Nothing was sent."""

    kind = "usage"
    status = 2


class Stopped(CommandError):
    kind = "interrupted"

    def __init__(self, signum: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signum).name}.", outcome="cancelled")
        self.status = 128 + signum


@contextmanager
def writing(path: str, failure: type[CommandError], flag: str = "-o") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(
            f"Cannot write {path}: {error.strerror}. Name another file with {flag}."
        ) from None


def why_unfinished(outcome: Outcome | None) -> str | None:
    if outcome in ("finished", "signalled"):
        return None
    return _UNFINISHED.get(outcome, f"The run did not finish ({outcome}).")


def summary(error: BaseException) -> str:
    """The type and message of an exception, or of each one in a group."""
    named = (f"{type(leaf).__name__}: {leaf}".removesuffix(": ") for leaf in leaves(error))
    return one_line("; ".join(named), _MAX_QUOTED_CHARS)


def crash(doing: str, error: BaseException) -> str:
    return f"{doing}: {summary(error).rstrip('.')}. Add --verbose for the traceback."


def as_command_error(error: BaseException, model: Model | None = None) -> CommandError:
    first, *others = leaves(error)
    if isinstance(first, CommandError) and not others:
        return first
    if isinstance(first, ModelError) and not others:
        failure = CommandError(f"{str(first).rstrip('.')}. {_next_step(first, model)}")
        failure.kind = first.kind
    elif isinstance(first, McpError | StoreError | StorageError) and not others:
        failure = CommandError(str(first))
    elif isinstance(first, InvalidRule | StaleAnswer) and not others:
        failure = UsageError(str(first))
    elif isinstance(first, JournalBusy) and not others:
        failure = UsageError("Another command is using this conversation. Try again after it.")
    else:
        failure = CommandError(crash("Unexpected error", error))
    failure.__cause__ = error
    return failure


def _next_step(error: ModelError, model: Model | None) -> str:
    if error.kind == "authentication" and model is not None and model.key_variables:
        return f"Check the key in {model.key_variables[0]}."
    if error.kind == "rate_limit" and error.retry_after:
        return f"Try again in {error.retry_after:g} s."
    return _NEXT_STEP[error.kind]
