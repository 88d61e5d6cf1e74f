"""Stand-ins for the speech services, which hear and say what a test tells them to."""

import math
import struct
from collections import deque
from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager

import trio

from uaifx.effect import Emit, open_producer
from uaifx.llm import UnsupportedError
from uaifx.speech import (
    SPEECH_FORMAT,
    Audio,
    AudioFile,
    AudioSink,
    BaseSynthesizer,
    PartialTranscript,
    Transcript,
    TranscriptEvent,
    read_audio,
)

__all__ = ["ScriptedSynthesizer", "ScriptedTranscriber"]

_PERIOD = struct.pack("<60h", *(round(8000 * math.sin(math.tau * n / 60)) for n in range(60)))


class ScriptedTranscriber:
    """A `Transcriber` whose script holds utterances, and exceptions to raise.

    `transcribe` gives the next one. `transcribe_live` gives them all, word by word, and then reads
    the audio to its end; there a number in the script first waits for that many seconds of audio.
    With `live=False` it has no live form.
    """

    def __init__(self, *script: str | float | Exception, live: bool = True) -> None:
        self._script = deque(script)
        self._live = live
        self.heard: list[Audio] = []
        """Each recording, and each chunk of a live stream."""

    async def transcribe(
        self, audio: Audio | AudioFile, /, *, language: str | None = None
    ) -> Transcript:
        await trio.lowlevel.checkpoint()
        self.heard.append(audio if isinstance(audio, Audio) else await read_audio(audio))
        while self._script:
            if isinstance(step := self._script.popleft(), Exception):
                raise step
            if isinstance(step, str):
                return Transcript(step, language)
        raise AssertionError("The script has no utterance left.")

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        if not self._live:
            raise UnsupportedError("This scripted transcriber cannot transcribe live audio.")
        chunks = aiter(audio)

        async def hear(seconds: float) -> None:
            while seconds > 1e-9 and (chunk := await anext(chunks, None)) is not None:
                await trio.lowlevel.checkpoint()
                self.heard.append(chunk)
                seconds -= chunk.duration

        async def produce(emit: Emit[TranscriptEvent]) -> None:
            while self._script:
                if isinstance(step := self._script.popleft(), Exception):
                    raise step
                if isinstance(step, str):
                    words = step.split()
                    for count in range(1, len(words) + 1):
                        await emit.buffered(PartialTranscript(" ".join(words[:count])))
                    await emit.buffered(Transcript(step, language))
                else:
                    await hear(step)
            await hear(math.inf)

        return open_producer(produce, None)


class ScriptedSynthesizer(BaseSynthesizer):
    """A `SpeechSynthesizer` that hums `seconds_per_word` for each word, after `latency` seconds.

    On reaching a word that is in `failures`, it raises that exception.
    """

    def __init__(
        self,
        *,
        seconds_per_word: float = 0.25,
        latency: float = 0.0,
        failures: Mapping[str, Exception] | None = None,
    ) -> None:
        size = round(seconds_per_word * SPEECH_FORMAT.sample_rate) * SPEECH_FORMAT.frame_size
        self._word = Audio((_PERIOD * (size // len(_PERIOD) + 1))[:size], SPEECH_FORMAT)
        self._latency = latency
        self._failures = failures or {}
        self.texts: list[str] = []
        """What it was asked to say: whole texts, and the sentences of `speak`."""

    async def render(self, text: str, voice: str | None, sink: AudioSink) -> None:
        self.texts.append(text)
        await trio.sleep(self._latency)
        for word in text.split():
            if word in self._failures:
                raise self._failures[word]
            await sink.write(self._word)
