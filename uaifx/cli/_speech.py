"""What `uaifx transcribe` and `uaifx speak` share."""

import os
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from uaifx._extras import require_extra
from uaifx.effect import Env, Layer
from uaifx.llm import AuthenticationError, ModelError
from uaifx.speech import SPEECH_PROVIDERS, AudioError

from ._errors import UsageError
from ._output import Output
from ._signals import Signals, run_until_signal

S = TypeVar("S")
T = TypeVar("T")


def run_with_service(
    make_layer: Callable[..., Layer[S]],
    work: Callable[[Env[S]], Awaitable[T]],
    args: Namespace,
    output: Output,
) -> T:
    """Run `work` with the service that --model and --base-url name."""
    require_extra("speech", f"`uaifx {args.command}`", UsageError)
    if args.model.partition(":")[0].strip() not in SPEECH_PROVIDERS:
        raise UsageError(
            f"--model {args.model!r} names no speech provider. Write PROVIDER or PROVIDER:ID, "
            f"where PROVIDER is one of {', '.join(SPEECH_PROVIDERS)}."
        )
    try:
        layer = make_layer(args.model, base_url=args.base_url)
    except ModelError as error:
        # The library's advice names Python arguments, which are of no use here.
        cause = error.message.partition(" Pass ")[0]
        raise UsageError(f"{cause} Check --model and --base-url.") from None

    async def run(_: Signals) -> T:
        async with Env.empty().provide(layer) as env:
            return await work(env)

    try:
        with nullcontext() if args.verbose else _without_stderr():
            return run_until_signal(run, output)
    except AudioError as error:
        raise UsageError(str(error)) from error
    except AuthenticationError as error:
        cause, is_missing, _ = error.message.partition(" or pass api_key=")
        if not is_missing:
            raise
        failure = UsageError(f"{cause}.")
        failure.kind = error.kind
        raise failure from None


@contextmanager
def _without_stderr() -> Iterator[None]:
    """libsndfile's MP3 decoder prints notes of its own there, and cannot be told not to."""
    with open(os.dup(2), "wb") as stderr, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
