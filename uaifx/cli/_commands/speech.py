"""`uaifx transcribe` and `uaifx speak`."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from uaifx._extras import require_extra
from uaifx.effect import Env, Layer, service
from uaifx.encoding import visible
from uaifx.llm import AuthenticationError, ModelError
from uaifx.speech import (
    SPEECH_PROVIDERS,
    AudioError,
    SpeechSynthesizer,
    Transcriber,
    Transcript,
    synthesizer,
    transcriber,
    write_wav,
)

from .._errors import CommandError, UsageError, writing
from .._terminal.input import read_stdin
from .._terminal.output import Output
from .._terminal.reporting import warn
from .._terminal.signals import Signals, run_until_signal
from .._text import versioned_line

S = TypeVar("S")
T = TypeVar("T")


def transcribe(args: Namespace, output: Output) -> int:
    async def transcribe(env: Env[Transcriber]) -> Transcript:
        return await service(env, Transcriber).transcribe(args.file, language=args.language)

    heard = _run_with_service(transcriber, transcribe, args, output)
    if args.json:
        record = {"type": "transcript", "text": heard.text, "language": heard.language}
        output.stdout.write(versioned_line(record))
    elif heard.text:
        output.stdout.write(f"{visible(heard.text)}\n")
    else:
        warn("The model heard no words.", output)
    return 0


def speak(args: Namespace, output: Output) -> int:
    path = args.output
    if not path.lower().endswith(".wav") or os.path.isdir(path):
        raise UsageError(f"-o {path!r} is not a WAV file. Name a file that ends in .wav.")
    with writing(path, UsageError):  # before the speech is paid for
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    text = read_stdin() if args.text == "-" else args.text
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no letter or digit. Give some words, in quotes.")

    async def speak(env: Env[SpeechSynthesizer]) -> float:
        audio = await service(env, SpeechSynthesizer).synthesize(text, voice=args.voice)
        with writing(path, CommandError):
            await write_wav(path, audio)
        return audio.duration

    seconds = _run_with_service(synthesizer, speak, args, output)
    if args.json:
        output.stdout.write(versioned_line({"type": "speech", "file": path, "seconds": seconds}))
    return 0


def _run_with_service(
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
