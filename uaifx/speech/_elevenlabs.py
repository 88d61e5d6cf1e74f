"""ElevenLabs: Scribe for transcription, and synthesis over HTTP and WebSocket."""

import base64
import re
from collections import deque
from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager
from urllib.parse import quote, urlencode

import attrs
import trio

from uaifx.effect import Emit, open_plain_nursery, open_producer
from uaifx.llm import (
    AuthenticationError,
    IncompleteError,
    InvalidRequestError,
    JsonObject,
    ModelError,
    OverloadedError,
    RateLimitError,
    ServerError,
)
from uaifx.wire import Body, WebSocket, provider_error
from uaifx.wire._adapting._failures import text_field

from ._audio import RECOGNITION_FORMAT, SPEECH_FORMAT, Audio, AudioFormat
from ._remote import (
    IncomingAudio,
    RemoteSynthesizer,
    RemoteTranscriber,
    audio_field,
    given,
    read_audio_body,
    send_live_audio,
)
from ._sentences import is_speakable
from ._services import (
    PartialTranscript,
    SentenceEnd,
    SentenceStart,
    SpeechEvent,
    Transcript,
    TranscriptEvent,
)
from ._synthesis import AudioSink, for_each_sentence

_PCM_NAME, _PCM = "pcm_24000", AudioFormat("pcm_s16le", 24_000)
# Scribe refuses to commit less than 0.3 s of audio, so the last commit brings half a second.
_CLOSING_SILENCE = base64.b64encode(bytes(RECOGNITION_FORMAT.sample_rate)).decode()
_SETTLE_SECONDS = 2.0
# The server hangs up after 20 s without text, which a tool call may well take.
_KEEP_ALIVE_SECONDS = 10.0
# `stream-input` answers 403 from v3 on, so these get a request for each sentence.
_WITHOUT_SOCKET = re.compile(r"eleven_v[3-9]")
_ERRORS: Mapping[str, type[ModelError]] = {
    "auth_error": AuthenticationError,
    "unaccepted_terms": AuthenticationError,
    "commit_throttled": RateLimitError,
    "queue_overflow": OverloadedError,
    "resource_exhausted": OverloadedError,
    "input_error": InvalidRequestError,
    "chunk_size_exceeded": InvalidRequestError,
    "transcriber_error": ServerError,
    "session_time_limit_exceeded": IncompleteError,
    "insufficient_audio_activity": IncompleteError,
}


@attrs.frozen
class ElevenLabsTranscriber(RemoteTranscriber):
    live_model: str

    def _form(self, language: str | None, size: int) -> tuple[str, Mapping[str, str | None]]:
        fields = {"model_id": self.remote.model.id, "language_code": language}
        return "/speech-to-text", {**fields, "tag_audio_events": "false"}

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        query = {
            "model_id": self.live_model,
            "audio_format": f"pcm_{RECOGNITION_FORMAT.sample_rate}",
            "commit_strategy": "vad",
            "language_code": language,
        }
        converse = self.remote.websocket(f"/speech-to-text/realtime?{urlencode(given(query))}")
        return open_producer(lambda emit: converse(_Scribe(audio, language, emit)), None)


@attrs.define
class _Scribe:
    """The protocol has no last message, and the answer to the closing commit looks like the end
    of any utterance. So the stream is over once the server has answered and then stays quiet."""

    _audio: AsyncIterable[Audio]
    _language: str | None
    _emit: Emit[TranscriptEvent]
    _ended: bool = False

    async def begin(self, socket: WebSocket) -> None:
        while _unless_error(await socket.receive()).get("message_type") != "session_started":
            pass

    async def talk(self, socket: WebSocket) -> None:
        async def send(audio: str, commit: bool = False) -> None:
            chunk = {"audio_base_64": audio, "sample_rate": RECOGNITION_FORMAT.sample_rate}
            await socket.send({"message_type": "input_audio_chunk", "commit": commit, **chunk})

        await send_live_audio(self._audio, send)
        self._ended = True
        await send(_CLOSING_SILENCE, commit=True)

    async def listen(self, socket: WebSocket) -> None:
        answered, partial = False, ""
        while True:
            if not answered or partial:
                event = await socket.receive()
            elif (late := await socket.receive_within(_SETTLE_SECONDS)) is not None:
                event = late
            else:
                return
            kind = event.get("message_type")
            if kind == "commit_throttled" and self._ended and not partial:
                return  # the server had just committed by itself
            _unless_error(event)
            if kind == "partial_transcript":
                if (text := text_field(event, "text").strip()) and text != partial:
                    await self._emit.buffered(PartialTranscript(partial := text))
            elif kind == "committed_transcript":
                answered, partial = self._ended, ""
                if text := text_field(event, "text").strip():
                    await self._emit.buffered(Transcript(text, self._language))


class ElevenLabsSynthesizer(RemoteSynthesizer):
    def _request(self, text: str, voice: str, streaming: bool) -> tuple[str, JsonObject]:
        path = f"{_voice_path(voice)}{'/stream' if streaming else ''}?output_format={_PCM_NAME}"
        return path, {"text": text, "model_id": self.remote.model.id}

    async def _read(self, body: Body, sink: AudioSink) -> None:
        await read_audio_body(body, sink, _PCM)

    def speak(
        self,
        deltas: AsyncIterable[str] | str,
        /,
        *,
        voice: str | None = None,
        format: AudioFormat = SPEECH_FORMAT,
    ) -> AbstractAsyncContextManager[AsyncIterable[SpeechEvent]]:
        if _WITHOUT_SOCKET.match(self.remote.model.id):
            return super().speak(deltas, voice=voice, format=format)
        query = {"model_id": self.remote.model.id, "output_format": _PCM_NAME}
        converse = self.remote.websocket(
            f"{_voice_path(voice or self.voice)}/stream-input?{urlencode(query)}"
            "&sync_alignment=true"
        )
        return open_producer(lambda emit: converse(_Speaking(deltas, format, emit)), None)


class _Speaking:
    """Each chunk of audio names the characters in it, which shows where a sentence ends."""

    def __init__(
        self, deltas: AsyncIterable[str] | str, format: AudioFormat, emit: Emit[SpeechEvent]
    ) -> None:
        self._deltas = deltas
        self._emit = emit
        self._sink = AudioSink(format, emit.buffered, streaming=True)
        self._incoming = IncomingAudio(self._sink, _PCM)
        self._unspoken: deque[str] = deque()
        self._first_has_started = False
        self._letters_heard = 0
        self._delivering = trio.Lock()
        self._said_any = False
        self._ended = False

    async def begin(self, socket: WebSocket) -> None:
        await socket.post({"text": " "})

    async def talk(self, socket: WebSocket) -> None:
        async def say(sentence: str) -> None:
            async with self._delivering:  # so that a slow reader slows the text too
                self._unspoken.append(sentence)
            if is_speakable(sentence):
                self._said_any = True
                self._incoming.next_text()
                await socket.send({"text": f"{sentence.strip()} ", "flush": True})

        async def keep_alive() -> None:
            while True:
                await trio.sleep(_KEEP_ALIVE_SECONDS)
                await socket.send({"text": " "})

        async with open_plain_nursery() as nursery:
            nursery.start_soon(keep_alive)
            await for_each_sentence(self._deltas, say)
            nursery.cancel_scope.cancel()
        self._ended = True
        await socket.send({"text": ""})

    async def listen(self, socket: WebSocket) -> None:
        while True:
            event = _unless_error(await socket.receive())
            async with self._delivering:
                if event.get("audio"):
                    await self._play(event)
                if event.get("isFinal"):
                    return await self._finish()

    async def _play(self, event: JsonObject) -> None:
        await self._start_sentence()
        await self._incoming.feed(audio_field(event, "audio"))
        match event.get("alignment"):
            case {"chars": list(chars)}:
                self._letters_heard += _letters("".join(map(str, chars)))
        while self._unspoken and (size := _letters(self._unspoken[0])) <= self._letters_heard:
            self._letters_heard -= size
            await self._end_sentence()

    async def _finish(self) -> None:
        if not self._ended:
            raise IncompleteError("The server ended the speech before the text did.")
        if self._said_any:
            await self._incoming.finish()
        while self._unspoken:
            await self._end_sentence()
        await self._sink.flush()

    async def _start_sentence(self) -> None:
        if self._unspoken and not self._first_has_started:
            self._first_has_started = True
            await self._emit.buffered(SentenceStart(self._unspoken[0]))

    async def _end_sentence(self) -> None:
        await self._start_sentence()
        await self._sink.flush()
        self._first_has_started = False
        await self._emit.buffered(SentenceEnd(self._unspoken.popleft()))


def _letters(text: str) -> int:
    """Spaces and punctuation are not counted, since the server may change them."""
    return sum(map(str.isalnum, text))


def _voice_path(voice: str) -> str:
    return f"/text-to-speech/{quote(voice, safe='')}"


def _unless_error(event: JsonObject) -> JsonObject:
    if "error" not in event and "message" not in event:
        return event
    # Scribe names the error in `message_type`; synthesis does so in `error`, beside a `message`.
    name = str(event.get("message_type") or event.get("error"))
    error = provider_error(event, code=name)
    raise _ERRORS[name](error.message) if name in _ERRORS else error
