"""`uaifx speak`: save a text as speech."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from uaifx.effect import Env, service
from uaifx.speech import SpeechSynthesizer, synthesizer, write_wav

from ._errors import CommandError, UsageError
from ._input import read_prompt
from ._output import Output
from ._speech import run_with_service
from ._text import versioned_line


def main(args: Namespace, output: Output) -> int:
    path = args.output
    if not path.lower().endswith(".wav") or os.path.isdir(path):
        raise UsageError(f"-o {path!r} is not a WAV file. Name a file that ends in .wav.")
    with _writing(path, UsageError):  # before the speech is paid for
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    text = read_prompt("-", "speak") if args.text == "-" else args.text
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no letter or digit. Give some words, in quotes.")

    async def speak(env: Env[SpeechSynthesizer]) -> float:
        audio = await service(env, SpeechSynthesizer).synthesize(text, voice=args.voice)
        with _writing(path, CommandError):
            await write_wav(path, audio)
        return audio.duration

    seconds = run_with_service(synthesizer, speak, args, output)
    if args.json:
        output.stdout.write(versioned_line({"type": "speech", "file": path, "seconds": seconds}))
    return 0


@contextmanager
def _writing(path: str, failure: type[CommandError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(
            f"Cannot write {path}: {error.strerror}. Name another file with -o."
        ) from None
