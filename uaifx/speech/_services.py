"""The two speech services, and what they give."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias, final

import attrs

from ._audio import SPEECH_FORMAT, Audio, AudioFormat
from ._files import AudioFile


@final
@attrs.frozen
class Transcript:
    """The final text of a recording, or of one utterance in a live stream."""

    text: str
    language: str | None = None
    """As the provider names it, if it does."""


@final
@attrs.frozen
class PartialTranscript:
    """The current utterance so far. The next event replaces it."""

    text: str


@final
@attrs.frozen
class SentenceStart:
    """The audio that follows speaks `text`."""

    text: str


@final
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
        """The words of a whole recording: a path, a file's bytes or an `Audio`.

        `language` is a hint such as "fr". MP3, FLAC and Ogg are uploaded as they are, and the rest
        as 16 kHz mono WAV.

        Raises:
            AudioError: The audio is unusable or too large for the provider. Nothing was sent.
            ModelError: The provider failed, after the client's retries.
        """
        ...

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        """A block that gives partial transcripts, and a final one after each utterance.

        Another task reads `audio`, in any format, from the first read of the events until the
        block ends. Closing it is up to you, and its exceptions leave the block as themselves.
        ElevenLabs does not mark the end of a stream, so there it ends after 2 s of silence.

        Raises:
            UnsupportedError: The provider takes no live audio. This call raises it at once.
            IncompleteError: The connection ended early. The events before that are given first.
        """
        ...


class SpeechSynthesizer(Protocol):
    """Text to speech. All audio comes in `format`, whatever the provider sends."""

    async def synthesize(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> Audio:
        """The whole text at once. A long one goes in several requests, cut between sentences."""
        ...

    def stream(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> AbstractAsyncContextManager[AsyncIterable[Audio]]:
        """A block that gives chunks of at most 0.2 s. Leaving it stops the provider."""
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

        Each sentence is a request, except for ElevenLabs' models before v3, which use one
        WebSocket. There the ends are placed by the server's alignment of characters; if it sends
        none, they all come last. Only the first sentence is retried.
        """
        ...
