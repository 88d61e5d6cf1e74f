"""Talk to an agent that has tools. It speaks while it writes, and "stop" interrupts it.

python docs/recipes/voice_loop.py --provider=mistral
python docs/recipes/voice_loop.py --input question.wav --output answer.wav
"""

import argparse
import datetime
import re
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, closing, suppress
from typing import Any, Protocol

import numpy as np
import trio

from uaifx import (
    Client,
    Env,
    LanguageModel,
    Message,
    ModelError,
    Request,
    TextDelta,
    ToolCallDelta,
    Toolkit,
    TurnComplete,
    UnsupportedError,
    agent,
    assistant,
    model,
    service,
    speech,
    tool,
    user,
)
from uaifx.effect import open_plain_nursery
from uaifx.encoding import visible
from uaifx.llm import Part, Text
from uaifx.speech import Audio, AudioError, AudioFormat, SpeechSynthesizer, Transcriber

STACKS = {  # the transcriber, the model and the synthesizer
    "elevenlabs": ("elevenlabs", "gemini:gemini-3-flash-preview", "elevenlabs"),
    "mistral": ("mistral", "mistral:mistral-small-latest", "mistral"),
}
SYSTEM = "Your words are read aloud. Answer in a few short sentences, with no Markdown."

STOP_WORDS = {"stop"}
FILLERS = re.compile(
    r"hey|oh|ok|okay|no|wait|u[hm]+|sorry|please|just|can|could|would|you"  # before a stop word
    r"|it|now|talking|thanks?|that['\u2019]s|enough"  # and after it
)
WORD = re.compile(r"\b\w++(?:[-'\u2019]\w++)*+(?=\W)")
MAX_FOLLOW_UPS = 8

CHUNK_SECONDS = 0.1
# These cut the audio for a transcriber that has no live form.
SILENCE_LEVEL = 0.005  # of full scale
PAUSE_SECONDS = 0.8
MAX_UTTERANCE_SECONDS = 30


@tool
async def local_time() -> str:
    """The date and time where the user is."""
    return datetime.datetime.now().strftime("%A %d %B %Y, %H:%M")


class Speaker(Protocol):
    format: AudioFormat

    async def play(self, audio: Audio) -> None:
        """Waits for room in the speaker's buffer."""

    async def drain(self) -> None:
        """Waits until the buffer has been heard."""

    def discard(self) -> None:
        """Empties the buffer."""


class VoiceLoop:
    """However `run` ends, `history` can be sent, and holds no sentence that was not heard."""

    def __init__(self, request: Request, toolkit: Toolkit[Any], speaker: Speaker) -> None:
        self.history = tuple(request.messages)
        self._request, self._toolkit, self._speaker = request, toolkit, speaker

    async def run(
        self,
        env: Env[Transcriber | LanguageModel | SpeechSynthesizer],
        microphone: AsyncIterable[Audio],
        language: str | None = None,
    ) -> None:
        """Returns when the audio has ended and all is answered. A failed service raises."""
        ask, prompts = trio.open_memory_channel[str](MAX_FOLLOW_UPS)
        answering = trio.CancelScope()

        # It never waits for the answers, or a stop word would queue up behind them.
        def heard(event: speech.TranscriptEvent) -> None:
            is_final = isinstance(event, speech.Transcript)
            # The last word of a partial transcript may yet grow into "stopwatch".
            found = WORD.findall(event.text.lower() + (" " if is_final else ""))
            words = [word for word in found if not FILLERS.fullmatch(word)]
            stops = bool(words) and words[0] in STOP_WORDS
            if stops:
                answering.cancel()
                with suppress(trio.WouldBlock):
                    while True:
                        prompts.receive_nowait()
            if is_final and found:
                show("you", event.text)
                try:
                    if not (stops and STOP_WORDS.issuperset(words)):
                        ask.send_nowait(event.text)
                except trio.WouldBlock:
                    show("dropped", "too many questions are waiting")

        async def listen_to_the_end() -> None:
            await listen(service(env, Transcriber), microphone, language, heard)
            ask.close()

        async with open_plain_nursery() as nursery:
            nursery.start_soon(listen_to_the_end)
            while True:
                with answering:
                    async for prompt in prompts:
                        await self._answer(env, prompt)
                    return
                answering = trio.CancelScope()

    async def _answer(self, env: Env[LanguageModel | SpeechSynthesizer], prompt: str) -> None:
        self.history = asked = (*self.history, user(prompt))
        send, deltas = trio.open_memory_channel[str](256)
        written = [""]  # for each of the model's turns
        played = 0  # characters of them

        async def write(text: str) -> None:
            written[-1] += text
            await send.send(text)

        async def speak() -> None:
            nonlocal played
            voice, speaker = service(env, SpeechSynthesizer), self._speaker
            async with voice.speak(deltas, format=speaker.format) as events:
                async for event in events:
                    if isinstance(event, Audio):
                        await speaker.play(event)
                    elif isinstance(event, speech.SentenceEnd):
                        await speaker.drain()
                        played += len(event.text)
                        show("agent", event.text)

        run = None
        try:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(speak)
                answer = agent(self._request.evolve(messages=asked), self._toolkit)
                async with answer.open(env) as run:
                    async for event in run:
                        if isinstance(event, TextDelta):
                            await write(event.text)
                        elif isinstance(event, ToolCallDelta | TurnComplete):
                            if written[-1][-1:] not in ("", "\n"):
                                await write("\n")  # or its last sentence would wait for the tools
                            if isinstance(event, TurnComplete):
                                written.append("")
                send.close()
            if run.state.outcome != "finished":
                show("no whole answer", str(run.state.outcome))
        finally:
            added = run.state.history[len(asked) :] if run else ()
            self.history = (*asked, *as_played(added, written, played))
            self._speaker.discard()


def as_played(added: Sequence[Message], written: list[str], played: int) -> Iterator[Message]:
    """Cut what a run added to the characters that were played. Calls and results all stay."""
    said = deque[str]()
    for text in written:
        said.append(text[:played].strip())
        played = max(0, played - len(text))
    for message in added:
        text = said.popleft() if message.role == "assistant" else message.text
        if "".join(text.split()) == "".join(message.text.split()):
            yield message
        else:
            # New text, without the signatures that the provider gave to the whole.
            parts: list[Part] = [part for part in message.parts if not isinstance(part, Text)]
            if text:
                kinds = [type(part) for part in message.parts]
                parts.insert(kinds.index(Text) if Text in kinds else 0, Text(text))
            if text or message.tool_calls:
                yield assistant(*parts)
    if said and said[0]:  # the run leaves out an unfinished turn, but the user has heard this much
        yield assistant(said[0])


async def listen(
    ears: Transcriber,
    microphone: AsyncIterable[Audio],
    language: str | None,
    heard: Callable[[speech.TranscriptEvent], None],
) -> None:
    async def transcribe(utterance: Audio) -> None:
        heard(await ears.transcribe(utterance, language=language))

    try:
        live = ears.transcribe_live(microphone, language=language)
    except UnsupportedError:
        await cut_at_pauses(microphone, transcribe)
    else:
        async with live as events:
            async for event in events:
                heard(event)


async def cut_at_pauses(
    microphone: AsyncIterable[Audio], handle: Callable[[Audio], Awaitable[None]]
) -> None:
    floats = speech.AudioConverter(AudioFormat("pcm_f32le", 16_000))
    lead_in = deque[Audio](maxlen=3)  # a word begins softly
    utterance: list[Audio] = []
    length = pause = 0.0
    async for chunk in microphone:
        samples = np.frombuffer(floats.feed(chunk).data, "<f4")
        is_loud = samples.size > 0 and samples.std() > SILENCE_LEVEL
        if not (utterance or is_loud):
            lead_in.append(chunk)
            continue
        utterance += [*lead_in, chunk]
        lead_in.clear()
        length, pause = length + chunk.duration, 0 if is_loud else pause + chunk.duration
        if pause >= PAUSE_SECONDS or length >= MAX_UTTERANCE_SECONDS:
            await handle(Audio.join(utterance))
            utterance, length = [], 0
    if utterance:
        await handle(Audio.join(utterance))


def show(who: str, text: str) -> None:
    if words := text.split():
        print(f"{who}: {visible(' '.join(words))}", flush=True)


async def in_real_time(audio: Audio) -> AsyncGenerator[Audio, None]:
    """As a microphone would give it, so that a stop word comes when it is said."""
    due = trio.current_time()
    for chunk in audio.chunks(CHUNK_SECONDS):
        due += chunk.duration
        await trio.sleep_until(due)
        yield chunk


class Tape:
    """A speaker that keeps what it plays, and takes as long over it as a real one."""

    format = speech.SPEECH_FORMAT

    def __init__(self) -> None:
        self.chunks: list[Audio] = []

    async def play(self, audio: Audio) -> None:
        await trio.sleep(audio.duration)
        self.chunks.append(audio)

    async def drain(self) -> None:
        pass

    def discard(self) -> None:
        pass


class DeviceSpeaker:
    """For a `sounddevice.RawOutputStream`, whose own small buffer is the only queue."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.format = AudioFormat("pcm_s16le", round(stream.samplerate))

    async def play(self, audio: Audio) -> None:
        if self._stream.stopped:
            await trio.to_thread.run_sync(self._stream.start)
        for chunk in audio.chunks(CHUNK_SECONDS):  # a cancellation waits for one write
            await trio.to_thread.run_sync(self._stream.write, chunk.data)

    async def drain(self) -> None:
        await trio.sleep(self._stream.latency)

    def discard(self) -> None:
        self._stream.abort()


async def record(stream: Any, queue: trio.MemorySendChannel[Audio]) -> None:
    """Read a `sounddevice.RawInputStream`, which cannot be asked to wait."""
    format = AudioFormat("pcm_s16le", round(stream.samplerate))
    frames, was_losing = round(format.sample_rate * CHUNK_SECONDS), False
    while True:
        data, is_losing = await trio.to_thread.run_sync(stream.read, frames)
        try:
            queue.send_nowait(Audio(data, format))
        except trio.WouldBlock:
            is_losing = True
        if is_losing and not was_losing:
            show("dropped", "some audio, since it was not read in time")
        was_losing = is_losing


async def open_devices(stack: AsyncExitStack) -> tuple[AsyncIterable[Audio], Speaker]:
    try:
        import sounddevice  # type: ignore[import-not-found, import-untyped, unused-ignore]
    except (ImportError, OSError) as error:
        raise AudioError(f"Install sounddevice and PortAudio, or use --input: {error}") from None
    try:
        source = stack.enter_context(sounddevice.RawInputStream(channels=1, dtype="int16"))
        sink = stack.enter_context(closing(sounddevice.RawOutputStream(channels=1, dtype="int16")))
    except sounddevice.PortAudioError as error:
        raise AudioError(f"Cannot open the microphone and speaker: {error}") from None
    queue, microphone = trio.open_memory_channel[Audio](300)
    nursery = await stack.enter_async_context(open_plain_nursery())
    stack.callback(nursery.cancel_scope.cancel)
    nursery.start_soon(record, source, queue)
    return microphone, DeviceSpeaker(sink)


async def open_files(
    stack: AsyncExitStack, input: str, output: str
) -> tuple[AsyncIterable[Audio], Speaker]:
    microphone, tape = in_real_time(await speech.read_audio(input)), Tape()

    async def save(failure: object, *_: object) -> None:
        if tape.chunks:
            with trio.CancelScope(shield=True):
                await speech.write_wav(output, Audio.join(tape.chunks))
        elif failure is None:
            raise AudioError(f"Nothing in {input} got an answer, so {output} was not written.")

    stack.push_async_exit(save)
    return await stack.enter_async_context(aclosing(microphone)), tape


async def converse(args: argparse.Namespace) -> None:
    ears, brain, voice = STACKS[args.provider]
    request = Request(model(args.model or brain, base_url=args.base_url), system=SYSTEM)
    async with Client() as client, AsyncExitStack() as stack:
        hearing = speech.transcriber(
            args.transcriber or ears, base_url=args.transcriber_url, client=client
        )
        saying = speech.synthesizer(
            args.synthesizer or voice,
            voice=args.voice,
            base_url=args.synthesizer_url,
            client=client,
        )
        env = await stack.enter_async_context(client.env.provide(hearing.merge(saying)))
        if args.input:
            microphone, speaker = await open_files(stack, args.input, args.output)
        else:
            microphone, speaker = await open_devices(stack)
        loop = VoiceLoop(request, Toolkit.make(local_time), speaker)
        await loop.run(env, microphone, args.language)


async def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description='Talk to an agent. "Stop" interrupts it.')
    parser.add_argument("--provider", choices=STACKS, default="elevenlabs")
    for name in ("--transcriber", "--model", "--synthesizer"):
        parser.add_argument(name, metavar="PROVIDER:ID")
    for name in ("--transcriber-url", "--base-url", "--synthesizer-url"):
        parser.add_argument(name, metavar="URL")
    parser.add_argument("--voice")
    parser.add_argument("--language")
    parser.add_argument("--input", metavar="FILE", help="in place of the microphone")
    parser.add_argument("--output", metavar="WAV", help="in place of the speaker")
    args = parser.parse_args(argv)
    if bool(args.input) != bool(args.output):
        parser.error("--input and --output go together")
    try:
        await converse(args)
    except (ModelError, AudioError, OSError) as error:
        sys.exit(visible(str(error)))


if __name__ == "__main__":
    status = 0
    try:
        trio.run(main, sys.argv[1:])
    except* KeyboardInterrupt:
        status = 130
    sys.exit(status)
