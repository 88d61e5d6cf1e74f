"""The two speech services, and what they give."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias

import attrs

from ._audio import SPEECH_FORMAT, Audio, AudioFormat
from ._files import AudioFile


@attrs.frozen
class Transcript:
    """The final text of a recording, or of one utterance in a live stream."""

    text: str
    language: str | None = None
    """As the provider names it, if it does."""


@attrs.frozen
class PartialTranscript:
    """The current utterance so far. The next event replaces it."""

    text: str


@attrs.frozen
class SentenceStart:
    """The audio that follows speaks `text`."""

    text: str


@attrs.frozen
class SentenceEnd:
    """All the audio for `text` has been given."""

    text: str


TranscriptEvent: TypeAlias = PartialTranscript | Transcript
SpeechEvent: TypeAlias = SentenceStart | Audio | SentenceEnd


class Transcriber(Protocol):
    """Speech to text."""

    async def transcribe(
        self, audio: Audio | AudioFile, /, *, language: str | None = None
    ) -> Transcript:
        """A whole recording. Unusable audio raises `AudioError` before anything is sent."""
        ...

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        """A block that gives partial transcripts, and a final one after each utterance.

        Another task reads `audio`, from the first read of the events until the block ends. A
        provider with no live form raises `UnsupportedError` from this call.
        """
        ...


class SpeechSynthesizer(Protocol):
    """Text to speech. All audio comes in `format`, whatever the provider sends."""

    async def synthesize(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> Audio:
        """The whole text at once."""
        ...

    def stream(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> AbstractAsyncContextManager[AsyncIterable[Audio]]:
        """A block that gives short chunks as they are made. Leaving it stops the provider."""
        ...

    def speak(
        self,
        deltas: AsyncIterable[str] | str,
        /,
        *,
        voice: str | None = None,
        format: AudioFormat = SPEECH_FORMAT,
    ) -> AbstractAsyncContextManager[AsyncIterable[SpeechEvent]]:
        """A block that speaks each sentence of a text, or of `deltas` as soon as they end it.

        A sentence's audio stands between its start and its end, and the sentences, joined, are
        exactly the text. Another task reads `deltas`, until the block ends.
        """
        ...
