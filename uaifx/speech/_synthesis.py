"""Every form of synthesis, from a provider that can say one text."""

import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager

import trio

from uaifx.effect import Emit, open_producer
from uaifx.llm import InvalidRequestError

from ._audio import SPEECH_FORMAT, Audio, AudioFormat, check_size
from ._convert import AudioConverter
from ._sentences import SentenceSplitter, is_speakable
from ._services import SentenceEnd, SentenceStart, SpeechEvent

# A stream queues 64 events, so this also bounds how far it runs ahead of its reader.
_CHUNK_SECONDS = 0.2
# Well inside every provider's limit for one request.
_MAX_REQUEST_CHARS = 1500


class AudioSink:
    """Takes a provider's audio in any format, and passes it on in short chunks of one."""

    def __init__(
        self, format: AudioFormat, deliver: Callable[[Audio], Awaitable[None]], *, streaming: bool
    ) -> None:
        self.streaming = streaming
        """Whether the caller gets each chunk at once, and not only the whole."""
        self.delivered = False
        """Whether the caller has any audio, so that it is too late to try again."""
        self._converter = AudioConverter(format)
        self._deliver = deliver

    async def write(self, audio: Audio) -> None:
        """Waits while the reader is behind."""
        self.delivered = self.streaming
        for chunk in audio.chunks(_CHUNK_SECONDS):
            await trio.lowlevel.checkpoint()
            await self._pass_on(self._converter.feed(chunk))

    async def flush(self) -> None:
        await self._pass_on(self._converter.flush())

    async def _pass_on(self, audio: Audio) -> None:
        for chunk in audio.chunks(_CHUNK_SECONDS):
            await self._deliver(chunk)


class BaseSynthesizer(ABC):
    """A `SpeechSynthesizer` that gets all three forms from its `render`."""

    @abstractmethod
    async def render(self, text: str, voice: str | None, sink: AudioSink) -> None:
        """Write the speech for one short text to `sink`."""

    async def synthesize(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> Audio:
        data = bytearray()

        async def collect(chunk: Audio) -> None:
            data.extend(chunk.data)
            check_size(len(data), "The speech")

        await self._say(_checked(text), voice, AudioSink(format, collect, streaming=False))
        return Audio(data, format)

    def stream(
        self, text: str, /, *, voice: str | None = None, format: AudioFormat = SPEECH_FORMAT
    ) -> AbstractAsyncContextManager[AsyncIterable[Audio]]:
        async def produce(emit: Emit[Audio]) -> None:
            await self._say(text, voice, AudioSink(format, emit.buffered, streaming=True))

        _checked(text)
        return open_producer(produce, None)

    def speak(
        self,
        deltas: AsyncIterable[str] | str,
        /,
        *,
        voice: str | None = None,
        format: AudioFormat = SPEECH_FORMAT,
    ) -> AbstractAsyncContextManager[AsyncIterable[SpeechEvent]]:
        return open_producer(functools.partial(self._speak, deltas, voice, format), None)

    async def _speak(
        self,
        deltas: AsyncIterable[str] | str,
        voice: str | None,
        format: AudioFormat,
        emit: Emit[SpeechEvent],
    ) -> None:
        sink = AudioSink(format, emit.buffered, streaming=True)

        async def say(sentence: str) -> None:
            await emit.buffered(SentenceStart(sentence))
            await self._say(sentence, voice, sink)
            await emit.buffered(SentenceEnd(sentence))

        await for_each_sentence(deltas, say)

    async def _say(self, text: str, voice: str | None, sink: AudioSink) -> None:
        for passage in filter(is_speakable, _passages(text)):
            await self.render(passage.strip(), voice, sink)
        await sink.flush()


async def for_each_sentence(
    deltas: AsyncIterable[str] | str, handle: Callable[[str], Awaitable[None]]
) -> None:
    splitter = SentenceSplitter()

    async def feed(delta: object) -> None:
        if not isinstance(delta, str):
            raise TypeError(
                f"speak() takes a str or an async iterable of str, not {type(delta).__name__}."
            )
        for sentence in splitter.feed(delta):
            await handle(sentence)
        await trio.lowlevel.checkpoint()

    if isinstance(deltas, AsyncIterable):
        async for delta in deltas:
            await feed(delta)
    else:
        await feed(deltas)
    for sentence in splitter.flush():
        await handle(sentence)


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"The text is a str, not {type(text).__name__}. speak() takes a stream.")
    if not is_speakable(text):
        raise InvalidRequestError("There is nothing to say: the text has no letter or digit.")
    return text


def _passages(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _MAX_REQUEST_CHARS:
        passage = "".join(SentenceSplitter().feed(text[start : start + _MAX_REQUEST_CHARS]))
        yield passage
        start += len(passage)
    yield text[start:]
