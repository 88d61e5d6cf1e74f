"""`uaifx transcribe`: print the words of a recording."""

from argparse import Namespace

from uaifx.effect import Env, service
from uaifx.encoding import visible
from uaifx.speech import Transcriber, Transcript, transcriber

from ._errors import warn
from ._output import Output
from ._speech import run_with_service
from ._text import versioned_line


def main(args: Namespace, output: Output) -> int:
    async def transcribe(env: Env[Transcriber]) -> Transcript:
        return await service(env, Transcriber).transcribe(args.file, language=args.language)

    heard = run_with_service(transcriber, transcribe, args, output)
    if args.json:
        record = {"type": "transcript", "text": heard.text, "language": heard.language}
        output.stdout.write(versioned_line(record))
    elif heard.text:
        output.stdout.write(f"{visible(heard.text)}\n")
    else:
        warn("The model heard no words.", output)
    return 0
