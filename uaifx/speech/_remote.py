"""What the providers' HTTP and WebSocket forms have in common."""

import base64
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager

import attrs
import trio

from uaifx.llm import (
    IncompleteError,
    Json,
    JsonObject,
    MalformedResponseError,
    UnsupportedError,
    encode_json,
)
from uaifx.wire import Body, Remote
from uaifx.wire._adapting._failures import json_object, text_field

from ._audio import RECOGNITION_FORMAT, Audio, AudioError, AudioFormat, CutShort, check_size
from ._convert import AudioConverter
from ._decoder import AudioDecoder, NotRawAudio
from ._extra import load
from ._files import AudioFile, as_upload, read_audio
from ._services import Transcript, TranscriptEvent
from ._synthesis import AudioSink, BaseSynthesizer

_MESSAGE_SECONDS = 0.1


@attrs.frozen
class RemoteTranscriber(ABC):
    remote: Remote

    @abstractmethod
    def _form(self, language: str | None, size: int) -> tuple[str, Mapping[str, str | None]]:
        """The path and the fields for a file of `size` bytes."""

    async def transcribe(
        self, audio: Audio | AudioFile, /, *, language: str | None = None
    ) -> Transcript:
        upload = await as_upload(audio)
        path, fields = self._form(language, len(upload.data))

        def encode() -> tuple[str, bytes]:
            files = {"file": (upload.name, upload.data, upload.media_type)}
            form = load("httpx").Request("POST", "/", data=given(fields), files=files)
            return form.headers["content-type"], form.read()

        async def read(body: Body) -> Transcript:
            reply = json_object(await body.read_all())
            return Transcript(text_field(reply, "text").strip(), _language_in(reply))

        return await self.remote.post(path, *await trio.to_thread.run_sync(encode), read)

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        raise UnsupportedError(
            f"{self.remote.model} cannot transcribe live audio. Use transcribe() for each "
            "recording, or a provider that can: mistral or elevenlabs."
        )


def _language_in(reply: JsonObject) -> str | None:
    match reply:
        case {"languages": [{"code": str(code)}, *_]} | {"language": str(code)} if code:
            return code
        case {"language_code": str(code)} if code:
            return code
    return None


async def send_live_audio(
    audio: AsyncIterable[Audio], send: Callable[[str], Awaitable[None]]
) -> None:
    """Pass audio on as recognizers take it: 16 kHz mono, in base64, a short piece at a time."""
    if not isinstance(audio, AsyncIterable):
        raise TypeError(
            f"A live stream is an async iterable, not {type(audio).__name__}. "
            "transcribe() takes a whole recording."
        )
    converter = AudioConverter(RECOGNITION_FORMAT)
    async for chunk in audio:
        if not isinstance(chunk, Audio):
            raise TypeError(f"A live stream holds Audio values, not {type(chunk).__name__}.")
        await trio.lowlevel.checkpoint()
        for piece in chunk.chunks(_MESSAGE_SECONDS):
            if data := converter.feed(piece).data:
                await send(base64.b64encode(data).decode())
    if data := converter.flush().data:
        await send(base64.b64encode(data).decode())


class IncomingAudio:
    """One reply's bytes on their way to a sink. `raw` is their format if they have no header."""

    def __init__(self, sink: AudioSink, raw: AudioFormat | None) -> None:
        self._sink = sink
        self._decoder = AudioDecoder(raw)
        self._compressed: bytearray | None = None
        self._held: list[Audio] = []
        self._size = 0
        self._heard = False

    async def feed(self, data: bytes) -> None:
        with _as_provider_fault():
            self._size += len(data)
            check_size(self._size, "It")
            if self._compressed is not None:
                self._compressed += data
                return
            try:
                await self._write(self._decoder.feed(data))
            except NotRawAudio as unstreamable:  # some servers answer in MP3 whatever is asked
                self._compressed = bytearray(unstreamable.data)

    def next_text(self) -> None:
        """The limit on size holds for the speech of one text, and a socket carries many."""
        if self._compressed is None:
            self._size = 0

    async def finish(self) -> None:
        with _as_provider_fault():
            if self._compressed is None:
                await self._write(self._decoder.close())
            else:
                await self._write(await read_audio(bytes(self._compressed)))
            if not self._heard:
                raise IncompleteError("The reply ended without any audio.")
            for audio in self._held:
                await self._sink.write(audio)

    async def _write(self, audio: Audio | None) -> None:
        if audio is None:
            return
        self._heard = True
        if self._sink.streaming:
            await self._sink.write(audio)
        else:  # so that an attempt that fails leaves nothing behind
            self._held.append(audio)


@attrs.frozen
class RemoteSynthesizer(BaseSynthesizer):
    remote: Remote
    voice: str

    @abstractmethod
    def _request(self, text: str, voice: str, streaming: bool) -> tuple[str, JsonObject]:
        """The path and the body."""

    @abstractmethod
    async def _read(self, body: Body, sink: AudioSink) -> None: ...

    async def render(self, text: str, voice: str | None, sink: AudioSink) -> None:
        path, request = self._request(text, voice or self.voice, sink.streaming)
        await self.remote.post(
            path,
            "application/json",
            encode_json(request),
            lambda body: self._read(body, sink),
            too_late=lambda: sink.delivered,
        )


async def read_audio_body(body: Body, sink: AudioSink, raw: AudioFormat | None) -> None:
    """For a reply that is nothing but audio."""
    kind = body.media_type
    if kind.startswith("text/") or kind.endswith("json"):
        raise await body.unexpected("audio")
    # An MP3 file need not begin with anything that tells it from samples.
    incoming = IncomingAudio(sink, None if kind in ("audio/mpeg", "audio/mp3") else raw)
    while data := await body.read():
        await incoming.feed(data)
    await incoming.finish()


def audio_field(message: JsonObject, name: str) -> bytes:
    try:
        return base64.b64decode(text_field(message, name), validate=True)
    except ValueError:
        raise MalformedResponseError("The server sent audio that is not base64.") from None


def given(fields: Mapping[str, Json]) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def _as_provider_fault() -> Iterator[None]:
    try:
        yield
    except CutShort:
        raise IncompleteError("The reply ended in the middle of its audio.") from None
    except AudioError as error:
        raise MalformedResponseError(f"The server sent unusable audio. {error}") from None
