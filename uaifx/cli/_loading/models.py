"""Finds the model that `--model` and `--base-url` name, and what to ask of it."""

from argparse import Namespace
from collections.abc import Iterable

import attrs

from uaifx.client import model
from uaifx.integrations.local._spec import DEFAULT_SPEC
from uaifx.llm import Message, Model, ModelError, Request
from uaifx.providers import PROVIDERS
from uaifx.wire import find_key

from .._errors import UsageError


@attrs.frozen
class Embedded:
    spec: str


def choose_model(
    name: str | None, base_url: str | None, *, needs_key: bool = True
) -> Model | Embedded:
    provider, _, id = ("local" if name is None else name).strip().partition(":")
    if provider == "local":
        if base_url is not None:
            raise UsageError(
                "--base-url needs the name of a model on that server. "
                "Add --model openai-compatible:NAME."
            )
        return Embedded(id or DEFAULT_SPEC)
    if provider not in PROVIDERS:
        if base_url is not None:
            raise UsageError(
                f"--model {name!r} names no known provider. For a server that speaks OpenAI's "
                f"Chat Completions, write --model openai-compatible:{name or 'NAME'}."
            )
        raise UsageError(
            f"--model {name!r} names no known provider. Write PROVIDER:ID, where PROVIDER is one "
            f"of {', '.join(sorted([*PROVIDERS, 'local']))}."
        )
    if not id:
        raise UsageError(f"--model {name!r} names no model. Write {provider}:ID.")
    try:
        chosen = model(f"{provider}:{id}", base_url=base_url)
    except ModelError as error:
        # The library's advice names Python arguments, which are of no use here.
        cause = error.message.partition(" Pass ")[0]
        step = "Pass --base-url." if base_url is None else "Correct --base-url."
        raise UsageError(f"{cause} {step}") from None
    if needs_key and chosen.key_required and chosen.key_variables and find_key(chosen) is None:
        failure = UsageError(f"There is no key for {provider}. Set {chosen.key_variables[0]}.")
        failure.kind = "authentication"
        raise failure
    return chosen


def build_request(
    args: Namespace, chosen: Model, history: Iterable[Message], prompt: str | None
) -> Request:
    return Request(
        chosen,
        system=args.system,
        messages=history,
        prompt=prompt,
        max_tokens=args.max_tokens,
        temperature=args.temperature,
        reasoning=args.reasoning,
    )
